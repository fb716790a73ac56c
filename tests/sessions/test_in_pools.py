"""Sessions and kernels in pools on Ray, from an episode up to `toolshed eval`, `score` and `export-sft`."""

import asyncio
import json

import pytest
from PIL import Image

from tests.evaluation.tables import evaluate
from tests.runtime.fake_tools import wait_until
from tests.sessions.fakes import TOOLS, WALK_CELLS, write_walks
from toolshed.integration._rollouts import Rollouts
from toolshed.launch.cli import main
from toolshed.launch.export_schemas import main as export_schemas
from toolshed.serving.http_client import RemoteToolkit
from toolshed.serving.http_server import EpisodeServer


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools(TOOLS)


@pytest.fixture(autouse=True)
def no_session_is_left(toolkit):
    yield
    wait_until(lambda: not any(status["sessions"] for status in toolkit.get_tool_status().values()))


@pytest.fixture
def run_eval(toolkit, tmp_path):
    def run(script, *overrides, **extra):
        given = [f"data.path={write_walks(tmp_path, 4, **extra)}", "data=table", "policy=scripted"]
        given += [f"policy.replies=tests.sessions.fakes:{script}", "data.task=tests.sessions.fakes:reached"]
        given += ["cluster=existing", f"cluster.router_name={toolkit.router_name}", *overrides]
        status, run = evaluate(tmp_path / "run", *given, script=None)
        assert status == 0
        records = list(run.sorted_records())
        assert [record["output"]["answer"] for record in records] == ["13", "23", "33", "43"]
        assert [record["sessions"]["walk"] for record in records] == [{"end": x} for x in (13, 23, 33, 43)]
        assert [record["scores"]["reward"] for record in records] == [1] * 4
        return run

    return run


def test_cells_are_evaluated_scored_again_and_exported(run_eval, tmp_path):
    run = run_eval("walk_in_cells", "pipeline.interface=code")
    before = list(run.sorted_records())
    assert main(["score", str(run.path)]) == 0 and list(run.sorted_records()) == before
    assert main(["export-sft", str(run.path), str(tmp_path / "sft")]) == 0
    examples = json.loads((tmp_path / "sft" / "data" / "train.json").read_text())
    said = [turn["content"] for turn in examples[0]["conversations"]]
    assert len(examples) == 4 and said[1::2] == WALK_CELLS and len(examples[0]["images"]) == 2
    assert said[2].startswith("<output>\nVariables: step = function; seen = [") and "<image>" in said[2]
    assert "toolkit.walk.step(*, by=1)" in examples[0]["system"] and "<tools>" not in examples[0]["system"]


@pytest.mark.slow
def test_a_sample_whose_session_was_lost_runs_again(run_eval, tmp_path):
    run = run_eval("walk_in_calls", crash=str(tmp_path / "crashed"))
    assert max(record["attempts"] for record in run.records()) > 1
    assert not any(record.get("had_side_effects") for record in run.records())


async def test_one_worker_serves_cells_that_wait_together_and_their_call_runs_once(toolkit, tmp_path):
    def steps_served():
        return toolkit.get_tool_status()["code_executor"]["outcomes"].get("ok", 0)

    before = steps_served()
    code = {"code": f"toolkit.ruler.width(images[0].resize((9, 9)), {str(tmp_path / 'gate')!r})['width']"}
    episodes = [toolkit.episode([Image.new("RGB", (40, 30))]) for _ in range(4)]
    waiting = [asyncio.create_task(episode.acall("code_executor.exec", code)) for episode in episodes[:3]]
    await asyncio.to_thread(wait_until, lambda: steps_served() >= before + 3)
    (tmp_path / "gate").touch()
    results = [*await asyncio.gather(*waiting), await episodes[3].acall("code_executor.exec", code)]
    assert [result.value[0] for result in results] == [9] * 4
    assert toolkit.get_per_actor_stats("ruler")[0]["widths"] == 1
    for episode in episodes:
        episode.close()


def test_an_exported_tools_yaml_lets_a_trainer_use_cells(toolkit, tmp_path):
    path = tmp_path / "tools.yaml"
    assert (
        export_schemas(["-o", str(path), "--router-name", toolkit.router_name, "--use-image-by-index"]) == 0
    )
    assert Rollouts.from_file(path, interface="code").tools.schemas == toolkit.episode().schemas()


async def test_sessions_and_cells_work_over_http(toolkit):
    with EpisodeServer(toolkit, "token") as server:
        remote = await asyncio.to_thread(RemoteToolkit, server.url, "token")
        async with remote.episode(context={"start": 5}) as episode:
            await episode.acall("code_executor.exec", {"code": "x = toolkit.walk.step()"})
            assert (await episode.acall("code_executor.eval", {"expression": "x"})).text.startswith(
                "Result: 6"
            )
            assert await episode.aclose_sessions() == {"code_executor": None, "walk": {"end": 6}}
        await asyncio.to_thread(remote.close)


@pytest.mark.slow
def test_code_without_a_lasting_kernel_reaches_the_episodes_sessions_and_images(start_tools_once):
    toolkit = start_tools_once(TOOLS | {"code_executor": {"timeout": 300, "args": {"timeout": 60}}})
    with toolkit.episode([Image.new("RGB", (40, 30))], context={"start": 5}) as episode:
        code = "toolkit.walk.step(), toolkit.ruler.width(image_index=0)"
        assert episode.call("code_executor.exec", {"code": code}).value[0] == (6, {"width": 40})
        assert episode.call("walk.step").value == 7 and episode.close_sessions() == {"walk": {"end": 7}}
