"""A run never reports the score of another model, or of tools that have since been mended."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.agent.fake_apis import Say
from tests.agent.fake_server import KEY, FakeModelServer
from tests.evaluation.tables import evaluate, letters
from tests.pipeline.fakes import Squares, squares
from toolshed import BaseTool, ConfigError
from toolshed._util.operational import Operational
from toolshed.launch.cli import main
from toolshed.launch.config.compose import Composer
from toolshed.launch.running.sweep import plan_sweep
from toolshed.records import RunFolder, merge_shards
from toolshed.run_settings import deciding_settings

SAVED = Path(__file__).parents[1] / "compat/saved"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("toolshed.runtime.episode.retry.FIRST_PAUSE_S", 0)
    letters(tmp_path / "q.jsonl", 2)


@pytest.fixture
def serve():
    """Starts a fake engine, each time on another port, whose model always gives one answer."""
    with contextlib.ExitStack() as stack:

        def start(answer, **card):
            server = stack.enter_context(FakeModelServer())
            stack.callback(server.shutdown)
            server.script, server.models = [Say(f"<answer>{answer}</answer>")], [{"id": "policy", **card}]
            return server

        yield start


def ask(server, *more, policy="vllm"):
    """`toolshed eval` with the default `out`."""
    return main(
        ["eval", f"policy={policy}", f"policy.base_url={server.url}/engine/v1", "data.path=q.jsonl", *more]
    )


def the_run():
    (path,) = Path("outputs").iterdir()
    return RunFolder(path)


def interrupt(run):
    """Leave the folder as a kill after the first sample would."""
    path = run.path / "records.jsonl"
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    (run.path / "summary.json").unlink()


def checkpoint(folder, weights):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "model.safetensors").write_bytes(weights)
    return str(Path(folder).absolute())


def test_another_checkpoint_at_another_address_does_not_get_the_first_ones_score(serve, capsys):
    assert ask(serve("A", root="/far/step-100")) == 0
    second = serve("B", root="/far/step-200")
    capsys.readouterr()
    assert ask(second) != 0
    said = capsys.readouterr()
    assert 'model.name: "/far/step-100" -> "/far/step-200"' in said.err and "accept_changes=true" in said.err
    assert "100.00" not in said.out and the_run().summary()["headline"]["score"] == 100
    assert ask(second, "out=afresh") == 0 and RunFolder("afresh").summary()["headline"]["score"] == 0


def test_a_copy_of_the_checkpoint_on_a_new_port_resumes_and_a_retrained_folder_does_not(serve, capsys):
    assert ask(serve("A", root=checkpoint("one", b"first"))) == 0
    interrupt(the_run())
    copy = serve("A", root=checkpoint("two", b"first"))
    assert ask(copy) == 0 and len(copy.seen) == 1 and "caveats" not in the_run().summary()
    assert ask(serve("B", root=checkpoint("two", b"again"))) != 0
    assert "model.weights" in capsys.readouterr().err


def test_going_on_after_a_change_stays_with_the_figures(serve, capsys):
    ask(serve("A", root=checkpoint("model", b"first")))
    interrupt(run := the_run())
    retrained = serve("B", root=checkpoint("model", b"again"))
    for more in (["accept_changes=true"], []):
        capsys.readouterr()
        assert ask(retrained, *more) == 0
        assert "1 sample was made before this changed" in capsys.readouterr().out
        assert run.summary()["headline"].items() >= {"score": 50, "made_before_a_change": 1}.items()
        assert "kept by accept_changes=true: model.weights" in (run.path / "report.html").read_text()
    assert ask(retrained, "accept_changes=true", "pipeline.seed=1", f"out={run.path}") != 0


@pytest.mark.slow
def test_weights_out_of_reach_resume_with_a_note_and_a_mere_alias_only_at_its_address(serve, capsys):
    ask(serve("A", root="/far/step-100"))
    interrupt(the_run())
    assert ask(serve("A", root="/far/step-100")) == 0
    assert "could not be checked: model.weights" in capsys.readouterr().out
    nameless = serve("A")
    assert ask(nameless, "out=alias") == ask(nameless, "out=alias") == 0
    assert ask(serve("B"), "out=alias") != 0 and "model.address" in capsys.readouterr().err


@pytest.mark.slow
def test_sglang_is_asked_for_the_path_behind_its_alias(serve, capsys):
    first, second = (serve("A", root="policy", owned_by="sglang") for _ in range(2))
    first.pages["/engine/model_info"] = {"model_path": "/far/a", "weight_version": "default"}
    second.pages["/engine/get_model_info"] = {"model_path": "/far/a", "weight_version": "step-2"}
    assert ask(first, policy="sglang") == 0 and ask(second, policy="sglang") != 0
    assert (
        capsys.readouterr().err.split("weights:\n")[1].startswith('  model.weight_version: (not set) -> "st')
    )


@pytest.mark.slow
def test_a_server_that_is_down_cannot_vouch_for_a_finished_run(serve, capsys):
    ask(server := serve("A", root="/far/a"))
    server.shutdown(), server.server_close()
    assert ask(server, "policy.max_retries=0") != 0 and "No answer from vllm" in capsys.readouterr().err


def test_the_request_is_saved_once_with_every_sampling_setting(serve):
    server = serve("A", root="/far/a")
    ask(server, f"+policy.api_key={KEY}", "pipeline.concurrency=1")
    request, body = the_run().info()["request"], server.seen[0].body
    assert request.pop("extra_body") == {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
    (_, question), (system, _) = request.pop("messages"), body["messages"]
    assert request.items() < body.items() and request["temperature"] == 0
    assert {"type": "image_url", "image_url": {"url": "<image>"}} in question["content"]
    assert (
        json.dumps(system["content"]) in (text := (the_run().path / "run.json").read_text())
        and KEY not in text
    )


def test_a_scripts_helper_is_part_of_the_model(capsys):
    Path("own_script.py").write_text("def reply(messages):\n    import own_words\n    return own_words.A\n")
    Path("own_words.py").write_text("A = '<answer>B</answer>'")
    assert evaluate("run", "data.path=q.jsonl", script="own_script:reply")[0] == 0
    os.utime("own_words.py", (0, 0))
    assert evaluate("run", "data.path=q.jsonl", script="own_script:reply")[0] == 0
    Path("own_words.py").write_text("A = '<answer>A</answer>'")
    assert evaluate("run", "data.path=q.jsonl", script="own_script:reply")[0] != 0
    assert "model.code.own_words" in capsys.readouterr().err


TOOL = '''
from toolshed import BaseTool, ToolResult, tool_method

import own_letters


class Oracle(BaseTool):
    """Knows."""

    def __init__(self, weights):
        super().__init__()

    def get_name(self):
        return "oracle"

    @tool_method(pure=True)
    def tell(self) -> ToolResult:
        """Tell the letter."""
        return ToolResult(None, text=own_letters.RIGHT)
'''


def repeat_the_oracle(messages):
    last = messages[-1]
    return f"<answer>{last.text}</answer>" if last.role == "tool" else {"name": "oracle.tell"}


def test_a_mended_tool_does_not_resume_the_old_score_or_its_cached_results(
    start_tools_once, tmp_path, capsys
):
    Path("own_tool.py").write_text(TOOL)
    config = {
        "import_path": "own_tool:Oracle",
        "args": {"weights": "w.pt"},
        "cache_dir": str(tmp_path / "cache"),
    }

    def attached(helper, weights):
        Path("own_letters.py").write_text(helper)
        Path("w.pt").write_text(weights)
        toolkit = start_tools_once({"oracle": config})
        return "data.path=q.jsonl", "cluster=existing", f"cluster.router_name={toolkit.router_name}"

    script = f"{__name__}:repeat_the_oracle"
    status, run = evaluate("run", *attached("RIGHT = 'B'", "first"), script=script)
    assert (status, run.summary()["headline"]["score"]) == (0, 0)
    assert "oracle.tell" in json.dumps(run.info()["request"])
    mended = attached("RIGHT = 'A'  # mended", "again")
    assert evaluate("run", *mended, script=script)[0] != 0
    changed = [line.split(":")[0] for line in capsys.readouterr().err.splitlines() if " -> " in line]
    assert changed == ["  tools.oracle.code.own_letters", "  tools.oracle.files.weights"]
    assert evaluate("afresh", *mended, script=script)[1].summary()["headline"]["score"] == 100


def with_code(version, *overrides):
    pipeline = squares("split", "shard.count=2", "data.rows=6", *overrides)
    pipeline.identities = lambda: {"helper": version}
    return pipeline.run(None)


def test_shards_made_with_other_code_merge_only_when_that_is_accepted():
    with_code("old", "shard.index=0"), with_code("new", "shard.index=1")
    with pytest.raises(ConfigError, match='helper: "old" -> "new"'):
        merge_shards("split")
    with_code("new", "shard.index=0", "accept_changes=true")
    for _ in range(2):
        (caveat,) = merge_shards("split")["caveats"]
        assert caveat.startswith("3 samples were made before this changed")


class Remote(BaseTool):
    def __init__(self, url="", patience: Operational[float] = 1): ...


def test_only_settings_that_are_marked_may_change():
    class Own:
        cache: Operational[dict]
        timeout: float

    class Marked(Squares):
        settings_types = {"data": Own}  # noqa: RUF012
        operational = ("pipeline.log_*",)

    config = {
        "pipeline": {"concurrency": 2, "host": "a", "log_level": 1},
        "data": {"cache": {"gb": 1}, "timeout": 2, "judge": {"name": "vllm", "model": "m", "timeout": 1}},
        "policy": {"name": "local", "device": "cpu", "api_key": "k", "options": {"device": 1}},
        "tools": {
            "t": {"import_path": f"{__name__}:Remote", "timeout": 1, "args": {"url": "u", "patience": 2}}
        },
    }
    assert sorted(deciding_settings(config, Marked)) == [
        *("data.judge.model", "data.judge.name", "data.timeout", "pipeline.host", "policy.name"),
        *("policy.options.device", "tools.t", "tools.t.args.url", "tools.t.import_path"),
    ]


def test_a_pipeline_may_keep_its_model_in_an_attribute_called_provider():
    pipeline = squares("run")
    pipeline.provider = "anything"
    assert pipeline.run(None)["complete"]


def as_the_first_release_wrote(run, *left_out):
    info = {key: value for key, value in run.info().items() if key not in ("identity", "request")}
    info["settings"] = {key: value for key, value in info["settings"].items() if key not in left_out}
    (run.path / "run.json").write_text(json.dumps(info))


def test_a_setting_that_the_first_release_ignored_is_compared_with_its_config():
    squares("run", "data.url=a").run(None)
    as_the_first_release_wrote(RunFolder("run"), "data.url")
    with pytest.raises(ConfigError, match=r'data\.url: "a" -> "b"'):
        squares("run", "data.url=b").run(None)
    assert squares("run", "data.url=a").run(None)["complete"]


@pytest.mark.slow
def test_a_run_of_the_first_release_is_checked_against_the_name_in_its_records(serve, capsys):
    ask(serve("A", id="step-100"))
    as_the_first_release_wrote(the_run())
    assert ask(serve("B", id="step-200")) != 0 and '"step-100" -> "step-200"' in capsys.readouterr().err
    assert (
        ask(serve("A", id="step-100")) == 0 and "2 samples were made by a Toolshed" in capsys.readouterr().out
    )


def test_an_unfinished_run_of_the_first_release_resumes(start_tools_once, capsys):
    shutil.copytree(SAVED, ".", dirs_exist_ok=True)
    Path("script.py").write_text("def reply(messages):\n    return '<answer>Yes</answer>'\n")
    interrupt(run := RunFolder("run"))
    (kept,) = run.records()
    toolkit = start_tools_once({"vision_ops": {}})
    overrides = ["data.path=questions.csv", "pipeline.system_prompt='Answer yes or no.'", "cluster=existing"]
    status, _ = evaluate(
        "run", *overrides, f"cluster.router_name={toolkit.router_name}", script="script:reply"
    )
    assert status == 0 and len(records := list(run.records())) == 2 and records[0] == kept
    assert "1 sample was made by a Toolshed that did not record" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("eval policy=guess", "eval-generated-fa423d34"),
        ("eval policy=sglang tools=sim data=refspatial", "eval-refspatial-59d2700f"),
        ("annotate data.path=photos", "annotate-photos-efd77a95"),
    ],
)
def test_a_command_finds_the_default_folder_that_the_first_release_gave_it(line, folder):
    """If this fails after a key was added to conf/, default it to null, or list it in ADDED_SETTINGS."""
    command, *overrides = line.split()
    Path("outputs", folder).mkdir(parents=True)
    composed = Composer(command, [], serving=False).compose(overrides)
    assert plan_sweep(command, [overrides], [composed], False).root.name == folder
