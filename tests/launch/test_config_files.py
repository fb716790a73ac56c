import json

import hydra
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from toolshed import load_tool_configs
from toolshed._util.documents import decode_text, lenient_json
from toolshed.errors import ConfigError, InputError
from toolshed.launch.config.compose import Composer
from toolshed.tools_yaml import build_tools_yaml

CONFIG = {"robot": {"num_actors": 2, "args": {"robot_api_url": "http://café/#a,}", "_x": "/* kept */"}}}
CLEAN = json.dumps(CONFIG, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        ("// tools\n" + CLEAN).replace("\n", "\r").encode(),
        CLEAN.replace("2,", '2, // "two\n /* for\n now */ # really').encode(),
        CLEAN.replace("}\n", "},\n").encode(),
        CLEAN.replace("  ", "\xa0\t").encode(),
        CLEAN.replace('"num', '"_comment": "a", "_comment": "b", "num').encode(),
    ],
    ids=range(10),
)
def test_json_as_people_save_it(data, tmp_path):
    (tmp_path / "tools.json").write_bytes(data)
    assert load_tool_configs(tmp_path / "tools.json") == CONFIG


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '// note\n{"sam2": {\n"num_actors" 1}}', "line 3, column 14"),
        ("a.json", '{"sam2": {}, "sam2": {}}', "'sam2' is there twice"),
        ("a.json", r'{"sam2": {"args": {"model_id": "C:\data\sam"}},}', "each backslash twice"),
        ("a.json", "[]", "names no tools"),
        ("a.json", "", "is empty"),
        ("a.json", "[" * 100_000, "more than 64 deep"),
        ("a.json", " " * 2**21, "limit of 1,024 KB"),
        ("a.yaml", "a: &a [*a]", "more than 100,000 values"),
        (
            "a.yaml",
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 100,000",
        ),
        ("a.yaml", "just words", "names no tools"),
        ("a.yaml", "sam2: {}\nsam2: {}", "'sam2' is there twice"),
        ("a.yaml", "sam2: [\n", "not YAML at line 2"),
        ("a.yaml", "sam2: ${absent}", "absent"),
    ],
    ids=range(13),
)
def test_bad_files_are_refused_with_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_tool_configs(tmp_path / name)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text('a1 ,\n"é°“€×\xa0'), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]))
def test_short_text_keeps_its_letters_in_every_encoding(text, encoding):
    assert decode_text(f"q,a Tür {text}".encode(encoding)) == f"q,a Tür {text}"


def test_lenient_json_keeps_emoji_and_quoted_comment_marks():
    assert lenient_json("{a: '# \\ud83d\\ude00', # it's\n}") == {"a": "# 😀"}


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab"\\/*#,]} \n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"/,}'), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(values)
def test_clean_json_reads_as_json_does(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "clean.json"
    path.write_text(json.dumps({"tool": {"args": value}}))
    assert load_tool_configs(path) == {"tool": {"args": value}}


def test_built_in_sets_go_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "sam2" in load_tool_configs("vision_full")
    assert load_tool_configs("configs/vision_full.json") == load_tool_configs("original_vision_full")
    with pytest.raises(ConfigError, match="Did you mean 'vision_full'"):
        load_tool_configs("vision_ful")


def test_a_set_reads_as_hydra_composes_it(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    text = "defaults: [cpu, _self_]\nsam2: {timeout: 1e3}\ndetector: {args: {model_id: '${oc.env:HOME}'}}"
    (tmp_path / "tools" / "mine.yaml").write_text(text)
    monkeypatch.setenv("TOOLSHED_CONFIG_DIR", str(tmp_path))
    composer = Composer("config")
    for name in ("mine", "none", "vision_robot"):
        assert load_tool_configs(name) == composer.compose([f"tools={name}"])["tools"]
    (tmp_path / "tools" / "mine.yaml").write_text("defaults: [mine]")
    with pytest.raises(ConfigError, match="includes itself"):
        load_tool_configs("mine")


def test_a_programs_own_hydra_is_left_as_it_was(tmp_path):
    (tmp_path / "app.yaml").write_text("mine: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        assert load_tool_configs("demo")["depth_estimator"]["args"] == {"model_id": None}
        assert hydra.compose("app") == {"mine": 1} and str(hydra.version.getbase()) == "1.2"


def function(description):
    return {"type": "function", "function": {"name": "a.b", "description": description, "parameters": {}}}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from(["${", "}", "\\", "$", "oc.env:HOME", "1e3", "no", "\n", "\x85", "é", " ", "'"]))
)
def test_omegaconf_reads_every_description_back_unchanged(pieces):
    schema = function("".join(pieces))
    loaded = OmegaConf.to_container(OmegaConf.create(build_tools_yaml([schema])), resolve=True)
    assert loaded["tools"][0]["tool_schema"] == schema


def test_the_layout_of_tools_yaml():
    extra = {"project_name": "p", "experiment_name": None}
    text = build_tools_yaml(
        [function("d")], router_name="r", namespace="n", include_code_executor=True, extra_config=extra
    )
    method, code = OmegaConf.to_container(OmegaConf.create(text))["tools"]
    shared = {"type": "native", "router_name": "r", "namespace": "n", "timeout": 30, "project_name": "p"}
    assert method == {
        "class_name": "toolshed.integration.verl.ToolshedMethodTool",
        "config": shared | {"function_name": "a.b"},
        "tool_schema": function("d"),
    }
    assert (code["class_name"], code["config"]) == ("toolshed.integration.verl.ToolshedCodeTool", shared)
    assert code["tool_schema"]["function"]["name"] == "execute_python"
