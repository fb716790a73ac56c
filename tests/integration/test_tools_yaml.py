import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from toolshed.errors import InputError
from toolshed.launch.export_schemas import main as export
from toolshed.tools_yaml import Place, build_tools_yaml, read_tools_yaml, verl_overrides

METHOD = "class_name: toolshed.integration.verl.ToolshedMethodTool"


def entry(name="a.b", config="type: native"):
    return f"- {METHOD}\n  config: {{{config}}}\n  tool_schema: {{function: {{name: {name}}}}}\n"


def test_an_exported_file_reads_back_with_every_flag(toolkit, tmp_path):
    path = tmp_path / "my tools, v2.yaml"
    flags = ["--include-code-executor", "--use-image-by-index", "--timeout", "9", "--namespace", "toolshed"]
    flags += ["--trace-project", "spatial", "--trace-experiment", "1e3", "--router-name", toolkit.router_name]
    assert export(["-o", str(path), *flags]) == 0
    file = read_tools_yaml(path)
    assert file.schemas[:-1] == toolkit.episode().schemas() and file.place == Place(toolkit.router_name)
    assert file.targets["execute_python"] == "code_executor.exec"
    assert file.trace == {"project": "spatial", "name": "1e3"}
    pasted = shlex.split(" ".join(line[1:] for line in path.read_text().splitlines()[1:10]))
    assert pasted == verl_overrides(path)
    assert str(path) in [each.value() for each in OverridesParser.create().parse_overrides(pasted)]


def test_other_tools_are_passed_over_and_variables_expand(tmp_path, monkeypatch):
    monkeypatch.setenv("WHERE", "http://tools:1")
    own = entry("a__b", "url: '${oc.env:WHERE}', token_file: t")
    (path := tmp_path / "tools.yaml").write_text(f"tools:\n- class_name: verl.tools.Search\n{own}", "utf-16")
    file = read_tools_yaml(path)
    assert file.targets == {"a__b": "a.b"} and file.place == Place(url="http://tools:1", token_file="t")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sam2: {num_actors: 1}", "no `tools:` list"),
        ("tools: []", "lists no tool of Toolshed"),
        (f"tools:\n- {METHOD}", "Entry 1 of .* needs"),
        (f"tools:\n{entry()}{entry()}", "lists 'a.b' twice"),
        (f"tools:\n{entry()}{entry('c.d', 'router_name: other')}", "several toolkits"),
        (f"toolshed: yes\ntools:\n{entry()}", "must hold keys and values"),
        ("tools: ['${nowhere}']", "nowhere"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, message):
    (path := tmp_path / "tools.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_tools_yaml(path)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.sampled_from(["${", "}", "\\", "???", "1e3", "no", "\n", "\t", "\xa0", ": ", "é", " ", "```"])
    )
)
def test_every_description_reads_back_unchanged(tmp_path_factory, pieces):
    schema = {"type": "function", "function": {"name": "a.b", "description": "".join(pieces)}}
    (path := tmp_path_factory.getbasetemp() / "tools.yaml").write_text(build_tools_yaml([schema]), "utf-8")
    assert read_tools_yaml(path).schemas == [schema]
