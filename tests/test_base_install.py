"""An environment with the base dependencies alone: it runs tools, and names the extra for anything more."""

import importlib.metadata
import subprocess
import sys
import sysconfig
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
QUESTIONS = ROOT / "tests/compat/saved/questions.csv"

pytestmark = pytest.mark.slow


def with_dependencies(name, found):
    # By path, or the checkout's own egg-info would be found first.
    (distribution,) = importlib.metadata.distributions(name=name, path=[sysconfig.get_path("purelib")])
    if found.setdefault(distribution.name, distribution) is distribution:
        for requirement in map(Requirement, distribution.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                with_dependencies(requirement.name, found)
    return found


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python in a new environment, which has links to this one's copies of the base packages."""
    folder = tmp_path_factory.mktemp("base")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], cwd=folder, check=True)
    (site,) = folder.glob("env/lib/python*/site-packages")
    packages = with_dependencies(PROJECT["name"], {})
    assert "torch" not in packages
    for package in packages.values():
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).is_symlink():
                (site / top).symlink_to(package.locate_file(top))

    def run(*arguments):
        command = [folder / "env/bin/python", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    return run


def test_tools_run_and_the_doctor_lists_every_extra(python):
    done = python("-m", "toolshed.launch", "doctor")
    assert done.returncode == 0 and "add answered" in done.stdout, done.stdout + done.stderr
    extras = PROJECT["optional-dependencies"].keys() - {"all", "dev"}
    assert [extra for extra in extras if f"pip install '.[{extra}]'" not in done.stdout] == []


def test_a_missing_extra_is_answered_with_its_install_command(python):
    needs = {
        "launch demo": "vision",
        "launch download tools=demo": "vision",
        f"launch annotate tools=demo data.path={QUESTIONS.with_name('blocks.png')}": "vision",
        f"launch annotate policy=openai data.path={QUESTIONS.with_name('blocks.png')}": "agent",
        f"launch eval policy=guess data.path={QUESTIONS}": "eval",
        f"launch make-rl-data {QUESTIONS} train.parquet": "eval",
        f"launch upload {QUESTIONS.with_name('run')}": "tracing",
        "launch dirl recipe=tiny": "trl",
        "launch mcp": "mcp",
        "launch ui": "web",
        "web_ui": "web",
        "sim": "sim",
    }
    with ThreadPoolExecutor(2) as threads:
        ended = list(threads.map(lambda line: python("-m", *f"toolshed.{line}".split()), needs))
    wrong = {
        line: done.stderr
        for (line, extra), done in zip(needs.items(), ended, strict=True)
        if done.returncode != 1
        or f"pip install '.[{extra}]'" not in done.stderr
        or "Traceback" in done.stderr
    }
    assert not wrong, "\n".join(f"{line}: {text}" for line, text in wrong.items())
