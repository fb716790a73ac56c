import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "tools"


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("grasp_generator", ["Right finger tip", "No collision-free grasps found."]),
        ("mock_robot", ["Captured a 64x48 image", "3,072 points", "Grasp execution succeeded."]),
        ("real_depth_estimator", ["307,200 points"]),
        pytest.param(
            "robot", ["Grasp execution succeeded.", "Placement execution succeeded."], marks=pytest.mark.slow
        ),
    ],
)
def test_the_example_runs(name, printed, ray_cluster, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert [text for text in printed if text not in output] == []
