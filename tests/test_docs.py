"""The manual's links lead somewhere, its programs run, and its commands are understood.

A Python block is a whole program if it starts with an import and uses no name that it does not define. It
runs unless the line above it is `<!-- not run: REASON -->`.
"""

import ast
import builtins
import re
import runpy
import shlex
import shutil
import symtable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.agent.fake_apis import Say
from tests.agent.fake_server import FakeModelServer
from tests.parsers import COMMANDS, parser_of
from toolshed._util.documents import parse_document
from toolshed.launch.cli import commands, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    place: str
    language: str
    code: str
    may_run: bool

    def is_whole_program(self):
        scopes = [symtable.symtable(self.code, self.place, "exec")]
        defined = {name.get_name() for name in scopes[0].get_symbols() if name.is_local()}
        for scope in scopes:
            scopes += scope.get_children()
        used = {name.get_name() for scope in scopes for name in scope.get_symbols() if name.is_global()}
        return self.code.startswith(("import ", "from ")) and used <= defined | set(dir(builtins))


def blocks(*languages):
    for page in PAGES:
        text = page.read_text()
        for found in FENCE.finditer(text):
            if found[2] in languages:
                line = text.count("\n", 0, found.start(3)) + 1
                yield Block(f"{page.name}:{line}", found[2], found[3], not found[1])


def command_lines():
    """Each line of a shell block that runs one of our commands, as that command and its arguments."""
    for block in blocks("bash", "sh"):
        for line in re.split(r"\n|&&", block.code.replace("\\\n", " ")):
            line = re.sub(r"^\s*(\w+=\S+ )*(\.venv/bin/)?", "", line)
            if line.startswith(("toolshed", "python -m toolshed")):
                words = shlex.split(re.split(r" [|>&]", line)[0], comments=True)
                length = {"toolshed": 2, "python": 3}.get(words[0], 1)
                yield pytest.param(" ".join(words[:length]), words[length:], id=block.place)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_names_of_commands(page):
    prose = FENCE.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert set(re.findall(r"`toolshed ([a-z][\w-]*)", prose)) <= set(commands())


@pytest.mark.parametrize("block", list(blocks("python")), ids=lambda block: block.place)
def test_python_compiles_and_imports_what_exists(block):
    compile(block.code, block.place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for node in ast.walk(ast.parse(block.code)):
        # Trainers live in environments of their own, so only our names are looked up.
        if isinstance(node, ast.Import | ast.ImportFrom) and ast.unparse(node).split()[1].startswith(
            "toolshed"
        ):
            exec(ast.unparse(node), {})


def test_json_and_yaml_are_readable():
    for block in blocks("json", "yaml"):
        assert parse_document(block.code, is_json=block.language == "json"), block.place


@pytest.fixture(scope="module")
def own_configs(tmp_path_factory):
    """The files that the manual has users write: the YAML blocks that start with their path."""
    folder = tmp_path_factory.mktemp("conf")
    for block in blocks("yaml"):
        if found := re.match(r"# \S*conf/(\w+/\w+\.yaml)", block.code):
            (folder / found[1]).parent.mkdir(exist_ok=True)
            (folder / found[1]).write_text(block.code)
    return folder


@pytest.mark.parametrize(("command", "arguments"), list(command_lines()))
def test_commands_parse_and_compose(command, arguments, own_configs, tmp_path, monkeypatch):
    assert command in COMMANDS
    name = command.removeprefix("toolshed ")
    if "config" in commands().get(name, {}):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("TOOLSHED_CONFIG_DIR", str(own_configs))
        assert main([name, *arguments, "--cfg"]) == 0
    else:
        parser_of(command).parse_args(arguments)


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The files that the programs name, and a fake of OpenAI's API."""
    monkeypatch.chdir(tmp_path)
    for name in ("docs", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "tests/compat/saved/run", "outputs/demo")
    for name in ("desk.jpg", "kitchen.jpg"):
        Image.new("RGB", (640, 480), "grey").save(name)
    Image.fromarray(np.full((480, 640), 900, np.uint16)).save("desk.png")
    Path("questions.csv").write_text(next(blocks("csv")).code)
    with FakeModelServer() as server:
        server.script = [Say("<answer>Yes</answer>")]
        settings = server.settings("openai")
        monkeypatch.setenv("OPENAI_BASE_URL", settings["base_url"])
        monkeypatch.setenv("OPENAI_API_KEY", settings["api_key"])
        yield
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    "block",
    [block for block in blocks("python") if block.may_run and block.is_whole_program()],
    ids=lambda block: block.place,
)
def test_whole_programs_run(block, users_folder, start_tools_once):
    if (
        wanted := re.search(r'get_toolkit\((?:"(\w+)")?\)', block.code)
    ) and "start_toolkit" not in block.code:
        start_tools_once({"calculator": {}}, router_name=wanted[1] or "toolshed_router")
    Path("program.py").write_text(block.code)
    runpy.run_path("program.py", run_name="__main__")
