"""The shape is a star: the library imports no outer part, and no outer part imports another."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OUTER = {"pipelines": "pipelines", "launch": "launch", "conf": "conf", "rl_integration": "integration"}
WITHOUT_RAY = ("tools", "geometry", "scoring", "grasping")


def breaches(path, source):
    inside = path.parts[0]
    banned = {f"toolshed.{name}" for name in OUTER.values()} | set(OUTER)
    if inside == "toolshed" and path.parts[1] in WITHOUT_RAY:
        # The code executor is a client of the other tools.
        is_executor = path.stem == "code_executor_tool" or path.parent.name == "_code"
        banned |= {"ray"} if is_executor else {"ray", "toolshed.runtime"}
    if path.parts[:2] in (("toolshed", "geometry"), ("toolshed", "scoring")):
        banned |= {"torch", "toolshed.tools"}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            if node.level >= len(path.parts):
                yield f"{path}:{node.lineno} leaves its package"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (start + alias.name for alias in node.names):
                if any(f"{name}.".startswith(f"{module}.") for module in banned):
                    yield f"{path}:{node.lineno} imports {name}"


def test_the_source_keeps_the_rules():
    paths = [path for folder in ("toolshed", *OUTER) for path in (ROOT / folder).rglob("*.py")]
    assert len(paths) > 50
    assert [each for path in paths for each in breaches(path.relative_to(ROOT), path.read_text())] == []


def test_no_folder_but_the_tool_catalogue_has_more_than_16_python_files():
    tops = ("toolshed", *OUTER, "tests", "benchmarks", "examples")
    sizes = Counter(path.parent.relative_to(ROOT) for top in tops for path in (ROOT / top).rglob("*.py"))
    assert [str(folder) for folder, size in sizes.items() if size > 16] == ["toolshed/tools"]


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("toolshed/a.py", "from toolshed import launch"),
        ("launch/a.py", "import toolshed.pipelines.runner"),
        ("launch/a.py", "from toolshed.launch import cli"),
        ("pipelines/a.py", "from ..launch import cli"),
        ("toolshed/tools/a.py", "def f():\n    import ray"),
    ],
)
def test_a_breach_is_found(path, source):
    assert list(breaches(Path(path), source))


def test_the_public_names_and_the_tools_load_no_heavy_library():
    code = """if True:
        import sys, toolshed
        assert "ray" not in sys.modules
        [toolshed.get_tool_class(name) for name in toolshed.list_available_tools()]
        [getattr(toolshed, name) for name in toolshed.__all__]
        print(sorted({"torch", "transformers", "weave", "wandb", "openai", "anthropic"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
