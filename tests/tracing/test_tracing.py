"""The real Weave and W&B clients, against the stub."""

import io
import json
import logging
import socket

import psutil
import pytest
from hydra import compose, initialize_config_module
from PIL import Image

from tests.runtime.fake_tools import wait_until
from tests.tracing.records import episode, failed_chain
from tests.tracing.stub import Stub
from toolshed._util.files import write_json
from toolshed.agent import create_tool_agent
from toolshed.agent.providers.scripted import ScriptedProvider
from toolshed.errors import ConfigError, InputError
from toolshed.pipelines.upload import main as upload
from toolshed.tracing import Recorder, TracingSettings, open_tracer
from toolshed.tracing.spans import span_tree

SECRET = "sk-not-for-upload"
CONFIG = {"policy": {"model": "vlm", "api_key": SECRET}, "data": {"path": "questions.jsonl"}}
PATIENT = {"patience_s": 120}  # these tests share the machine
TABLE = [{"name": "depth", "n": 2, "value": 0.5, "paper": None, "published": {"value": 0.25}}]


def point_at(stub, folder, patch):
    for name, value in stub.environment(folder).items():
        patch.setenv(name, value)


@pytest.fixture
def stub(tmp_path, monkeypatch):
    with Stub() as stub:
        point_at(stub, tmp_path, monkeypatch)
        yield stub
    assert stub.outside == []


def write_run(path, tracing=None, records=None):
    recorder = Recorder(path, tracing, CONFIG)
    for record in records or (episode("a"), episode("b", 0.0), failed_chain("c")):
        recorder.record(record)
    return recorder.close()


def senders():
    children = psutil.Process().children()
    return [p for p in children if p.status() != "zombie" and "toolshed.tracing.sender" in p.cmdline()]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """What both backends got from a run, whose first episode arrived before the run had ended."""
    folder = tmp_path_factory.mktemp("live")
    with Stub() as stub, pytest.MonkeyPatch.context() as patch:
        point_at(stub, folder, patch)
        patch.setenv("WANDB_SWEEP_ID", "a-trainers-sweep")  # which must not take over our run
        settings = {"weave": True, "wandb": True, "group": "sweep-1", "table_rows": 2} | PATIENT
        with Recorder(folder / "run") as recorder, open_tracer(settings, folder / "run", CONFIG) as tracer:
            recorder.record(episode("a"))
            wait_until(lambda: stub.named("episode"))
            recorder.record(episode("b", 0.0))
            recorder.record(failed_chain("c"))
            deliveries = tracer.finish({"exit_code": 1, "headline": {"accuracy": 0.5}, "table": TABLE})
        assert [delivery.problem for delivery in deliveries] == ["", ""]
        yield stub


def labels(calls):
    return [call["display_name"] for call in calls]


def root(stub, name):
    (found,) = [call for call in stub.named("episode") if call["display_name"] == name]
    return found


def picture(stub, value):
    return Image.open(io.BytesIO(stub.files[value["files"]["image.jpg"]]))


def test_weave_gets_one_nested_tree_per_episode(live):
    top = root(live, "a")
    turns = live.children(top)
    assert top["parent_id"] is None and labels(turns) == ["turn 1", "turn 2"]
    model, segment, depth, bad = steps = live.children(turns[0])
    assert labels(steps) == ["vlm", "sam2.segment", "depth.estimate", "no such/tool ?"]
    assert labels(live.children(turns[1])) == ["vlm"]
    assert {call["trace_id"] for call in turns + steps} == {top["trace_id"]} != {root(live, "b")["trace_id"]}

    assert (segment["started_at"], segment["ended_at"]) == (
        "2027-01-15T08:00:01Z",
        "2027-01-15T08:00:01.750000Z",
    )
    shown = [segment["output"][key] for key in ("outcome", "queue_s", "run_s", "cache_hit", "variables")]
    assert shown == ["ok", 0.25, 0.5, False, ["mask"]] and depth["output"]["cache_hit"]
    assert picture(live, segment["inputs"]["images"][0]).size == (64, 48)
    assert picture(live, segment["output"]["images"][0]).getpixel((0, 0))[2] > 240
    assert picture(live, model["inputs"]["messages"][0]["images"][0]).size == (64, 48)
    assert "bad_call" in bad["exception"] and top["exception"] is None
    assert top["summary"]["usage"]["vlm"] == {"requests": 2, "input_tokens": 200, "output_tokens": 20}


def test_a_fault_is_marked_and_not_scored(live):
    top = root(live, "c")
    assert "a worker died" in top["exception"] and labels(live.children(top)) == ["detector.detect"]
    assert len(live.named("Evaluation.predict_and_score")) == 2


def test_scores_become_a_weave_evaluation(live):
    (evaluation,) = live.named("Evaluation.evaluate")
    rows = live.named("Evaluation.predict_and_score")
    assert evaluation["output"]["accuracy"] == 0.5 and {row["parent_id"] for row in rows} == {
        evaluation["id"]
    }
    assert [row["output"]["scores"]["reward"] for row in rows] == [1.0, 0.0]
    assert rows[0]["inputs"]["example"]["question"] == "Is a nearer?"
    assert rows[0]["output"]["output"]["episode"].endswith(root(live, "a")["id"])


def test_wandb_gets_the_config_metrics_and_tables(live):
    sent = [given for name, given in live.graphql if name == "UpsertBucket"]
    assert (sent[0]["groupName"], sent[0]["displayName"]) == ("sweep-1", "run")
    assert json.loads(sent[0]["config"])["policy"]["value"] == {"model": "vlm", "api_key": "<redacted>"}
    summary = live.streamed("wandb-summary.json")[-1]
    shown = [summary[key] for key in ("accuracy", "mean/reward", "total/samples", "total/calls_fault")]
    assert shown == [0.5, 0.5, 3, 1] and summary["mean/cache_hit"] == pytest.approx(2 / 7)
    samples, results = (
        json.loads(live.uploads[summary[f"tables/{n}"]["path"]]) for n in ("samples", "results")
    )
    assert [row[0] for row in samples["data"]] == ["a", "b"]
    assert dict(zip(results["columns"], *results["data"], strict=True))["published/value"] == 0.25
    assert live.streams[-1]["exitcode"] == 1


def test_nothing_else_leaves_the_machine(live):
    assert live.outside == []  # Sentry, telemetry and the version check would go through the stub's proxy
    assert not any(SECRET.encode() in body for body in live.bodies)
    sources = [content for content in live.files.values() if content.startswith(b"import weave")]
    assert sources and all(b"Code-capture was disabled" in source for source in sources)


@pytest.mark.slow
def test_an_offline_run_is_uploaded_later(stub, tmp_path, capsys):
    run = tmp_path / "sweep" / "0"
    weave, wandb = write_run(run, {"weave": True, "wandb": True, "offline": True, "sample": 0.5} | PATIENT)
    assert "offline" in weave.problem and not wandb.problem and stub.bodies == []
    (saved,) = run.glob("tracing/wandb/offline-run-*/*.wandb")
    assert b"mean/reward" in saved.read_bytes() and SECRET.encode() not in saved.read_bytes()

    chosen = [name for name in "abc" if TracingSettings(sample=0.5).samples(name)]
    assert upload([str(run.parent), "--to", "weave"]) == 0
    assert sorted(labels(stub.named("episode"))) == chosen and 0 < len(chosen) < 3
    assert f"{stub.url}/team/toolshed/weave" in capsys.readouterr().err


@pytest.mark.parametrize("state", ["refuses", "hangs", 503])
def test_a_dead_backend_is_a_warning(stub, tmp_path, monkeypatch, caplog, state):
    stub.fail = lambda path: "hang" if state == "hangs" else state
    with socket.socket() as unused, caplog.at_level(logging.WARNING):
        if state == "refuses":
            unused.bind(("127.0.0.1", 0))
            for name in ("WANDB_BASE_URL", "WF_TRACE_SERVER_URL"):
                monkeypatch.setenv(name, f"http://127.0.0.1:{unused.getsockname()[1]}")
        deliveries = write_run(tmp_path / "run", {"weave": True, "wandb": True, "patience_s": 0.5})
    assert len(deliveries) == 2 and all(delivery.problem for delivery in deliveries)
    assert f"toolshed upload {tmp_path / 'run'}" in caplog.text and senders() == []


def test_a_backend_that_hangs_midway_is_left_behind(stub, tmp_path):
    recorder = Recorder(tmp_path / "run", {"weave": True, "patience_s": 1})
    recorder.record(episode("a"))
    wait_until(lambda: list(tmp_path.glob("run/tracing/*.sent")))
    stub.fail = lambda path: None if path.endswith("server_info") else "hang"  # it still looks well
    recorder.record(episode("b"))
    assert recorder.close()[0].problem == "it took nothing for 1 s" and senders() == []
    assert len(next(tmp_path.glob("run/tracing/*.sent")).read_text().split()) == 1


@pytest.mark.slow
def test_what_a_server_refused_is_reported_and_sent_by_the_next_upload(stub, tmp_path):
    write_run(tmp_path / "run")
    stub.fail = lambda path: 403 if path.endswith("calls/complete") else None
    assert upload([str(tmp_path / "run"), "--to", "weave"]) == 1
    stub.fail = lambda path: None
    assert upload([str(tmp_path / "run")]) == 0
    assert len(stub.named("episode")) == 3 and stub.streamed("wandb-summary.json")[-1]["samples"] == 2


@pytest.mark.slow
def test_nothing_is_sent_twice(stub, tmp_path):
    write_run(tmp_path / "run", {"weave": True} | PATIENT, [episode("a")])
    write_run(tmp_path / "run", {"weave": True} | PATIENT, [episode("b")])
    sent = len(stub.deliveries)
    assert upload([str(tmp_path / "run")]) == 0 and len(stub.deliveries) == sent
    assert [stub.deliveries.count(call["id"]) for call in stub.named("episode")] == [1, 1]
    assert len(stub.children(stub.named("Evaluation.evaluate")[-1])) == 3  # both rows, and the summary


def test_an_agents_response_becomes_a_tree(tmp_path):
    with Recorder(tmp_path / "run") as recorder:
        script = [{"name": "ruler", "arguments": {}}, "I cannot measure it."]
        agent = create_tool_agent(None, provider=ScriptedProvider(script), tracer=recorder)
        agent.quick_query("How long is it?", [Image.new("RGB", (8, 6))])
    (record,) = recorder.run.records()
    tree = span_tree(record, recorder.run.blobs.open)
    assert [[span.kind for span in turn.children] for turn in tree.children] == [
        ["model", "bad_call"],
        ["model"],
    ]
    assert tree.inputs["images"][0].size == (8, 6) and tree.output["response"] == "I cannot measure it."


@pytest.mark.slow
def test_a_missing_key_is_named_and_never_asked_for(stub, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    deliveries = write_run(tmp_path / "run", {"weave": True, "wandb": True} | PATIENT)
    assert ["wandb login" in delivery.problem for delivery in deliveries] == [True, True]


def test_upload_refuses_what_is_no_run(stub, tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        upload([str(tmp_path)])
    write_run(tmp_path / "run")
    with pytest.raises(ConfigError, match="sample"):
        upload([str(tmp_path / "run"), "--sample", "50"])
    write_json(tmp_path / "run" / "records.jsonl", {"not": "a record"})
    with pytest.raises(InputError, match="Line 1"):
        upload([str(tmp_path / "run")])


def test_without_backends_there_are_only_local_records(tmp_path):
    assert write_run(tmp_path / "run") == [] and not (tmp_path / "run" / "tracing").exists()
    with Recorder(tmp_path / "run") as recorder:
        recorder.record({"output": {"response": "later"}})
    assert recorder.run.summary()["headline"]["samples"] == 3


def test_sampling_is_by_id_and_in_proportion():
    few, many = ({i for i in range(2000) if TracingSettings(sample=share).samples(i)} for share in (0.1, 0.5))
    assert few < many and 150 < len(few) < 250 and 900 < len(many) < 1100


@pytest.mark.parametrize(("name", "backends"), [("none", 0), ("weave", 1), ("wandb", 1), ("both", 2)])
def test_the_hydra_options_match_the_names(name, backends):
    with initialize_config_module("toolshed.conf", version_base=None):
        composed = compose(overrides=[f"+tracing={name}"]).tracing
    assert TracingSettings.parse(composed) == TracingSettings.parse(name)
    assert len(TracingSettings.parse(name).backends) == backends


@pytest.mark.parametrize(("given", "said"), [("wave", "'weave'"), ({"projcet": "x"}, "'project'")])
def test_a_misspelt_setting_gets_the_right_one(given, said):
    with pytest.raises(ConfigError, match=f"Did you mean {said}"):
        TracingSettings.parse(given)


def test_an_untested_weave_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda package: "9.0.0")
    with pytest.raises(ConfigError, match=r"this is 9\.0\.0\. Run: pip install 'weave>="):
        Recorder(tmp_path / "run", "weave")


@pytest.mark.parametrize("given", [{"project": "team/name"}, {"tags": ["t" * 65]}, {"tags": [""]}])
def test_what_wandb_would_refuse_is_refused_before_the_run(given):
    with pytest.raises(ConfigError, match=f"tracing.{next(iter(given))}"):
        TracingSettings.parse({"wandb": True} | given)
