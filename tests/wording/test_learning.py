import json
import re

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.wording import invented
from toolshed import Episode, get_tool_class
from toolshed.agent import hermes
from toolshed.errors import ConfigError
from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.launch.cli import main
from toolshed.pipelines.wording import command
from toolshed.sdk.templates import fill
from toolshed.sdk.wording import read_prompt_wording, read_wording


def learn(tmp_path, rows, *options):
    source, out = tmp_path / "set.jsonl", tmp_path / "wording.yaml"
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert main(["learn-wording", str(source), str(out), "--force", *map(str, options)]) == 0
    return yaml.safe_load(out.read_text())


def rows_of(wording, seed=0):
    return [invented.sharegpt(*each) for each in invented.exchanges(wording, seed)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("wording", [invented.FIRST, invented.SECOND], ids=["first", "second"])
def test_each_number_gets_the_fact_that_wrote_it(tmp_path, wording, seed):
    assert learn(tmp_path, rows_of(wording, seed))["replies"] == wording


def as_chat_api(function, arguments, reply):
    call = {"function": {"name": function.replace(".", "__"), "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "system", "content": [{"type": "text", "text": invented.SYSTEM}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": reply},
    ]
    return {"messages": messages, "tools": invented.SCHEMAS}


def as_llama_factory(function, arguments, reply):
    call = json.dumps({"name": function, "arguments": arguments})
    turns = [{"from": "function_call", "value": call}, {"from": "observation", "value": reply}]
    tools = json.dumps([schema["function"] for schema in invented.SCHEMAS])
    return {"conversations": turns, "system": invented.SYSTEM, "tools": tools}


def as_verl_dump(*exchange):
    row = invented.sharegpt(*exchange)
    turns = [{"role": "system", "content": row["system"]}, *row["conversations"]]
    text = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in turns)
    cut = text.index("<think>")
    return {"input": text[:cut], "output": text[cut:]}


@pytest.mark.parametrize("layout", [invented.sharegpt, as_chat_api, as_llama_factory, as_verl_dump])
def test_every_layout_gives_the_same_wording(tmp_path, layout):
    found = learn(tmp_path, [layout(*each) for each in invented.exchanges(invented.SECOND, 0)])
    assert found["replies"] == invented.SECOND and found["prompt"]["system_prompt"] == invented.SYSTEM
    assert [entry["tool_schema"] for entry in found["tools"]] == invented.SCHEMAS


def test_the_share_counts_what_cannot_be_reproduced(tmp_path, capsys):
    odd = [
        ("calculator.add", {"a": 1.0, "b": 2.0}, "1.0 and 5.0 make 3.0"),  # not this call's argument
        ("calculator.add", {"a": 1.0}, "Error: b is missing"),
        ("mine.count", {}, "7 things"),
        ("calculator.add", {"a": 1.0, "b": 2.0}, "1.0 and 2.0 make 3.0"),
    ]
    (tmp_path / "other.json").write_text(json.dumps([invented.sharegpt(*each) for each in odd]))
    learn(tmp_path, rows_of(invented.FIRST), "--check", tmp_path / "other.json")
    said = capsys.readouterr().out
    assert "600 of 600 replies of the set (100.0%)" in said and "1 of 4 replies" in said
    assert re.search(r"0 of 1 +mine.count  not: '7 things'", said)


def test_a_number_that_no_fact_explains_gives_no_template(tmp_path):
    said = [("calculator.add", {"a": 1.0, "b": n / 2}, f"Sum {1 + n / 2} after {n * 7} ms") for n in range(9)]
    assert learn(tmp_path, [invented.sharegpt(*each) for each in said])["replies"] == {}


def test_real_tools_speak_as_the_set_does(tmp_path):
    learn(tmp_path, rows_of(invented.FIRST))
    path = str(tmp_path / "wording.yaml")
    others = {"vision_ops": "index_at", "calculator": "add", "depth_estimator": "estimate_depth"}
    tools = [
        get_tool_class(name)(wording=path, **({"model_id": None} if "depth" in name else {}))
        for name in others
    ]
    tools += [get_tool_class(name)(wording=path) for name in ("mock_robot", "bounding_box")]
    depth = np.linspace(1, 3, 48 * 64, dtype=np.float32).reshape(48, 64)
    photo = attach_depth(Image.new("RGB", (64, 48)), depth, Camera.centred(50, 64, 48))
    with Episode(None, [photo], local_tools=tools) as episode:
        assert episode.schemas()[:3] == [invented.SCHEMAS[0], *invented.SCHEMAS[2:]]
        for _ in range(2):  # nothing is added about the picture, or about the values that are replaced
            reply = episode.call("depth_estimator.estimate_depth", {"image_index": 0})
            assert reply.text == "A 64x48 map, focal 50.0px, 1.00m..3.00m, about 2.00m (array, 48x64)"
        at = {"data": "$depth_map", "u": 0, "v": 0}
        assert episode.call("vision_ops.index_at", at).text == "At 0.000, 0.000: 1.0"
        assert (
            episode.call("robot.execute_grasp", {"grasp_pose": np.eye(4).tolist()}).text
            == "Got it, in 2.5 s."
        )
        for name, arguments in [("vision_ops.index_at", at | {"u": 9}), ("absent.tool", {})]:
            refusal = episode.call(name, arguments)
            assert refusal.outcome == "bad_call" and re.match(r"Error: (?!Error)", refusal.text)
    prompt = read_prompt_wording(path)
    shown = hermes.render_system(prompt.system_prompt, invented.SCHEMAS, prompt.tools_prompt)
    assert shown == invented.system_message()


def test_a_schema_keeps_the_types_of_the_set(tmp_path):
    from toolshed.sdk.schema import describe_class

    learn(tmp_path, rows_of(invented.FIRST))
    spec = describe_class(get_tool_class("sam2"), {"wording": str(tmp_path / "wording.yaml")})
    assert invented.SCHEMAS[1] in spec.openai_schemas(use_image_by_index=True)


def test_a_template_answers_only_its_own_status(tmp_path):
    learn(tmp_path, rows_of(invented.FIRST))
    wording = read_wording(tmp_path / "wording.yaml")
    motion, grasp = wording["robot.execute_grasp"], wording["grasp_generator.compute_grasp"]
    assert motion.render("f", "ok", {"status": "failed", "text": "It slipped."}) == "It slipped."
    assert "all 7 grasps" in grasp.render("f", "no_result", {"status": "approach", "candidates": 7})
    assert "bumps" in grasp.render("f", "no_result", {"status": "collision"})


@pytest.mark.parametrize(
    ("template", "text"),
    [("{p:(.3f)}", "[(0.500, 0.123)]"), ("{p:[.2r]}", "[[0.5, 0.12]]"), ("{p:()}", "[(0.5, 0.1234)]")],
)
def test_formats_of_lists(template, text):
    assert fill(template, {"p": [(0.5, 0.1234)]}) == text


CHAT_TEMPLATE = (
    "<|im_start|>system\n{{ messages[0].content }}{% if tools %}{{ '\\n\\n# Kit\\n<tools>' }}"
    "{% for tool in tools %}{{ '\\n' }}{{ tool | tojson }}{% endfor %}"
    "{{ '\\n</tools>\\nUse it.' }}{% endif %}<|im_end|>"
)


def test_the_released_wording_comes_from_the_set_and_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path / "home"))
    with pytest.raises(ConfigError, match="toolshed learn-wording spacetools"):
        read_wording("spacetools")
    (tmp_path / "set/data").mkdir(parents=True)
    rows = [row | {"system": "Teach."} for row in rows_of(invented.SECOND)]
    (tmp_path / "set/data/train.json").write_text(json.dumps(rows))
    (tmp_path / "model").mkdir()
    monkeypatch.setattr(command, "_download", lambda name, kind, _: tmp_path / kind.replace("dataset", "set"))
    assert main(["learn-wording", "spacetools"]) == 2  # it must not go on with our words in place of its own

    (tmp_path / "model/tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    entries = [{"tool_schema": schema} for schema in invented.SCHEMAS]
    (tmp_path / "model/toolshed_config.yaml").write_text(yaml.safe_dump({"tools": entries}))
    assert main(["learn-wording", "spacetools"]) == 0
    assert read_prompt_wording("spacetools").tools_prompt == "# Kit\n<tools>\n{tools}\n</tools>\nUse it."
    wording = read_wording("spacetools")["calculator.add"]
    assert (wording.position, wording.episode.error) == (3, "Error: {text}")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"question": "Why?"}', "is no conversation"),
        ('{"messages": [{"role": "user", "content": "Hi"}]}', "has a tool call with its reply"),
        ('{"messages": [{"role": "user", "content": "Hi"}], "tools": "[1]"}', "no function schemas"),
    ],
)
def test_a_set_that_teaches_nothing_is_refused(tmp_path, capsys, text, said):
    (tmp_path / "set.jsonl").write_text(text + "\n")
    assert main(["learn-wording", str(tmp_path / "set.jsonl"), str(tmp_path / "out.yaml")]) == 2
    assert said in capsys.readouterr().err and not (tmp_path / "out.yaml").exists()
