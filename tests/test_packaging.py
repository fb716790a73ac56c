"""The demo runs from a wheel and from a git install, outside the checkout."""

import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install(source, tmp_path):
    package = f"git+file://{ROOT}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=tmp_path)
        (package,) = (tmp_path / "dist").glob("*.whl")
        tops = {name.split("/")[0] for name in zipfile.ZipFile(package).namelist()}
        assert {top for top in tops if not top.endswith(".dist-info")} == {"toolshed"}
    # The new environment borrows this one's libraries, to spare installing torch again.
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/python", "-m", "pip", "install", "--no-deps", package, cwd=tmp_path)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "work").mkdir()
    where = run("../env/bin/python", "-c", "import toolshed; print(toolshed.__file__)", cwd=tmp_path / "work")
    assert where.startswith(str(site))
    assert "motorcycle" in run("../env/bin/toolshed", "demo", cwd=tmp_path / "work")
    (summary,) = (tmp_path / "work" / "outputs").rglob("summary.json")
    assert json.loads(summary.read_text())["exit_code"] == 0
