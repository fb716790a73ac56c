"""`toolshed annotate policy=openai`, with the real SDK against the fake API."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent.fake_apis import Say
from tests.agent.fake_server import KEY
from tests.agent.fake_tools import photo
from toolshed import ConfigError
from toolshed.launch.config.compose import Composer
from toolshed.launch.config.settings import as_config
from toolshed.pipelines.annotate import Annotate
from toolshed.records import RunFolder

SCHEMA = {"type": "object", "properties": {"area": {"type": "integer"}}, "required": ["area"]}


def saving(data):
    return Say("", [("annotation__save_data", {"data": data})])


@pytest.fixture
def overrides(tmp_path, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (tmp_path / "photos").mkdir()
    for number in range(6):
        photo((40 + number, 30)).save(tmp_path / "photos" / f"{number}.png")
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    return [
        "policy=openai",
        f"policy.base_url={server.url}/v1",
        "tools=minimal",
        f"data.path={tmp_path / 'photos'}",
        f"pipeline.agent.schema={tmp_path / 'schema.json'}",
        "pipeline.agent.instruction=Measure the top row.",
        f"out={tmp_path / 'run'}",
    ]


def pipeline(*overrides):
    built = Annotate(as_config(Composer("annotate").compose(overrides)))
    built.check()
    return built


def test_agents_share_the_pools_and_mend_their_data(toolkit, server, overrides, tmp_path):
    measuring = Say("Hm.", [("scene__segment", {"image_index": 0}), ("scene__area", {"mask": "$mask"})])
    server.script = [measuring, saving({"area": "wide"}), saving({"area": 40})]
    server.troubles = [500, 500]

    summary = pipeline(*overrides, "policy.max_retries=0", f"+policy.api_key={KEY}").run(toolkit)

    assert (summary["exit_code"], summary["samples"]["ok"]) == (0, 6)
    run = RunFolder(tmp_path / "run")
    records = list(run.sorted_records())
    assert sum(record["attempts"] for record in records) == 8
    for number, record in enumerate(records):
        assert (record["output"]["data"], record["stop_reason"]) == ({"area": 40}, "done")
        assert [call["outcome"] for call in record["calls"]] == ["ok", "ok", "bad_call", "ok"]
        assert record["calls"][1]["text"] == str(40 + number)
        assert "data.area: 'wide' is not of type 'integer'" in record["calls"][2]["text"]
        assert [run.blobs.open(image).width for image in record["images"]] == [40 + number, 20, 30]
        assert record["usage"]["output_tokens"] == 30
    asked = server.seen[0].body["input"][0]["content"][1]["text"]
    assert asked.startswith("Measure the top row.")
    assert json.dumps(SCHEMA) in asked
    assert not any(KEY.encode() in path.read_bytes() for path in run.path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("text", "data"), [('```json\n{"area": 1}\n```', {"area": 1}), ('{"area": "1"}', None)]
)
def test_an_answer_in_place_of_a_call_counts_only_if_it_is_valid(server, overrides, tmp_path, text, data):
    server.script = [Say(text)]
    summary = pipeline(*overrides, "data.limit=1").run(None)
    (record,) = RunFolder(tmp_path / "run").records()
    assert (record["output"]["data"], summary["exit_code"]) == (data, int(data is None))


def test_a_wrong_key_stops_the_run_and_a_missing_one_prevents_it(server, overrides, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-secret")
    with pytest.raises(ConfigError, match="401"):
        pipeline(*overrides, "pipeline.concurrency=1").run(None)
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        pipeline(*overrides)
    assert len(server.times) == 1


@pytest.mark.slow
def test_the_example_runs_the_command(server, overrides, tmp_path):
    data = {"nearest": "cup", "distance_m": 3}
    server.script = [Say("", [("calculator__add", {"a": 1, "b": 2})]), saving(data)]
    example = Path(__file__).parents[2] / "examples/agent_annotation.py"
    printed = subprocess.check_output([sys.executable, example, *overrides[1:4]], cwd=tmp_path, text=True)
    assert f"5.png {data} after 2 calls" in printed
    images = json.loads((tmp_path / "outputs/nearest/annotations.json").read_text())["images"]
    assert [image["data"] for image in images] == [data] * 6
    assert "= 3" in server.seen[-1].replies[0]
