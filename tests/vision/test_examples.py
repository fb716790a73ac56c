import runpy
from pathlib import Path

import pytest

from toolshed import ToolshedError, list_available_tools

ROOT = Path(__file__).parents[2]
slow = pytest.mark.slow


def run(name):
    runpy.run_path(str(ROOT / "examples" / "tools" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("calculator", "2 ^ 10 = 1024"),
        pytest.param("visual_io", "The image is 256x256", marks=slow),
        pytest.param("depth_estimator", "343,274 points", marks=slow),
        pytest.param("greeting", "Grace", marks=slow),
        pytest.param("bounding_box", "Extent (m)", marks=slow),
        pytest.param("vision_ops", "There is room", marks=slow),
        pytest.param("detector", "Found 1 instance(s) of 'spoon'", marks=slow),
        pytest.param("sam2", "The coffee covers", marks=slow),
        pytest.param("vlm", "cat", marks=slow),
    ],
)
def test_example(ray_cluster, capsys, name, printed):
    run(name)
    assert printed.lower() in capsys.readouterr().out.lower()


def test_the_roborefer_example_says_what_it_needs(ray_cluster):
    with pytest.raises(ToolshedError, match=r"GPU|env create roborefer"):
        run("roborefer")


def test_the_tool_reference_is_current_and_complete():
    page = (ROOT / "docs" / "tools.md").read_text(encoding="utf-8")
    assert page == runpy.run_path(str(ROOT / "docs" / "generate_tools.py"))["render"](), (
        "Run: python docs/generate_tools.py"
    )
    for name in list_available_tools():
        assert f"\n## {name}\n" in page
        assert any((ROOT / "examples" / "tools").rglob(f"{name}.py"))
    assert (ROOT / "docs" / "images" / "grasp.png").exists()
