"""Direct calls: outcomes, merging, the cache, handles and the client's surface."""

import asyncio
import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray
from PIL import Image
from rich.console import Console

from tests.runtime.fake_tools import fake, lines, wait_until
from toolshed import ToolResult, get_toolkit
from toolshed.runtime.status import render


@pytest.fixture(scope="module")
def toolkit(start_tools):
    config = fake(num_actors=2, cache_mb=4, resources={"num_cpus": 2}, env_vars={"COLOUR": "red"})
    return start_tools({"key": config})


def test_a_tool_goes_by_its_key_or_its_name(toolkit):
    assert toolkit.get_active_tools() == ["key"]
    assert toolkit.get_available_tools() == ["fake"]
    assert toolkit.fake.double(2).value == toolkit.call_tool("key", "double", x=2).value == 4
    assert get_toolkit(toolkit.router_name).fake.double("3").value == 6


def test_an_unknown_tool_is_a_value_error_that_lists_the_tools(toolkit):
    with pytest.raises(ValueError, match="Did you mean 'fake'"):
        toolkit.call_tool("fkae", "double", 1)
    with pytest.raises(ValueError, match="Valid: fake, key"):
        toolkit.nothing.double(1)
    assert not hasattr(toolkit, "nothing")


@pytest.mark.parametrize(
    ("method", "arguments", "outcome", "text"),
    [
        ("fail", {"how": "raise"}, "tool_error", "KeyError: 'oops'"),
        ("fail", {"how": "bad"}, "bad_call", "send less"),
        ("fail", {"how": "nothing"}, "no_result", "[]"),
        ("fail", {"how": "fault"}, "fault", "the camera is unplugged. It was tried 3 times"),
        ("double", {"x": "many"}, "bad_call", "x: Input should be a valid number"),
        ("double", {"y": 1}, "bad_call", "Valid: x, log, gate, scale"),
        ("double", {}, "bad_call", "needs x"),
        ("triple", {}, "bad_call", "Unknown method 'triple'"),
    ],
)
def test_outcomes(toolkit, method, arguments, outcome, text):
    result = toolkit.call_tool("fake", method, **arguments)
    assert result.outcome == outcome
    assert result.is_error == (outcome != "no_result")
    assert text in result.text


async def test_identical_pure_calls_run_once(toolkit, tmp_path):
    log, gate = str(tmp_path / "log"), tmp_path / "gate"
    calls = asyncio.gather(*(toolkit.acall_tool("fake", "double", 7, log, str(gate)) for _ in range(16)))
    await asyncio.to_thread(wait_until, lambda: lines(log))
    gate.touch()
    results = await calls
    assert [result.value for result in results] == [14] * 16
    assert [result.info.source for result in results].count("computed") == 1
    respelled = toolkit.fake.double(gate=str(gate), log=log, x=7.0, scale=2)
    assert respelled.info.source == "cache"
    assert lines(log) == ["7.0"]
    assert toolkit.fake.double(7, log, str(gate), scale=3).value == 21


def test_impure_calls_and_errors_are_never_cached(toolkit, tmp_path):
    log = str(tmp_path / "log")
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: toolkit.fake.act(1, log).value, range(8))) == [1] * 8
    assert len(lines(log)) == 8
    log = str(tmp_path / "errors")
    assert toolkit.fake.fail("raise", log, times=2).outcome == "tool_error"  # on both replicas
    assert toolkit.fake.fail("raise", log, times=2).value == "recovered"
    log = str(tmp_path / "faults")
    assert toolkit.fake.fail("fault", log, times=3).outcome == "fault"
    assert toolkit.fake.fail("fault", log, times=3).value == "recovered"


def test_images_are_keyed_by_content(toolkit):
    image = Image.new("RGB", (300, 300))
    toolkit.fake.crop(image)
    assert toolkit.fake.crop(image.copy()).info.source == "cache"
    image.putpixel((299, 299), (1, 0, 0))
    assert toolkit.fake.crop(image).info.source == "computed"


def test_a_caller_cannot_alter_a_cached_value(toolkit):
    first = toolkit.fake.cloud(1).value
    first["tags"].append("mine")
    with pytest.raises(ValueError, match="read-only"):
        first["cloud"][0] = 9
    with pytest.raises(ValueError, match="WRITEABLE"):
        first["cloud"].flags.writeable = True
    toolkit.fake.cloud(1, 10).value["cloud"][:] = 9
    assert toolkit.fake.cloud(1).value["tags"] == [1]
    assert toolkit.fake.cloud(1, 10).value["cloud"].sum() == 10


def test_the_cache_is_bounded_in_bytes(toolkit):
    for seed in range(100, 110):  # 0.8 MB each
        toolkit.fake.cloud(seed)
    assert 2 * 2**20 < toolkit.get_tool_status()["key"]["cache_bytes"] <= 4 * 2**20
    assert toolkit.fake.cloud(109).info.source == "cache"
    assert toolkit.fake.cloud(100).info.source == "computed"


def test_a_payload_is_stored_once_and_passed_on_without_loading(toolkit, monkeypatch):
    result = toolkit.fake.cloud(3)
    assert len(result.stored) == 1  # the value and the variable share it
    monkeypatch.setattr(ray, "put", None)
    with monkeypatch.context() as patch:
        patch.setattr("toolshed.runtime.transport.payloads.fetch", None)
        assert toolkit.fake.total(result.handle("cloud")).value == 300_000
    loaded = toolkit.fake.total(result.value["cloud"])  # a loaded array goes back as the same handle
    assert (loaded.value, loaded.info.source) == (300_000, "cache")


def test_a_result_pickles_as_a_plain_one(toolkit):
    for clone in (pickle.loads(pickle.dumps(toolkit.fake.cloud(2))), copy.deepcopy(toolkit.fake.cloud(2))):
        assert type(clone) is ToolResult
        assert np.array_equal(clone.to_dict()["variables"][0]["value"], np.full(100_000, 2.0))


def test_an_episode_frees_its_objects_without_the_garbage_collector(toolkit):
    gc.disable()
    try:
        with toolkit.episode([Image.new("RGB", (400, 400), "blue")]) as episode:
            episode.call("fake.crop", {"image_index": 0})
            episode.call("fake.scan")
            handles = episode.variables.handle("scan"), episode._images._packed[0].result()
            watched = [weakref.ref(handle.buffers[0]) for handle in handles]
            del handles
        wait_until(lambda: not any(stored() for stored in watched), 20)
    finally:
        gc.enable()


def test_a_worker_gets_its_threads_and_variables_and_no_gpu(toolkit):
    seen = toolkit.fake.environment("OMP_NUM_THREADS", "COLOUR", "CUDA_VISIBLE_DEVICES").value
    assert seen["OMP_NUM_THREADS"] == str(min(2, int(ray.cluster_resources()["CPU"])))
    assert (seen["COLOUR"], seen["CUDA_VISIBLE_DEVICES"]) == ("red", "")


def test_a_client_works_from_a_ray_task(toolkit):
    task = ray.remote(num_cpus=0)(lambda client: client.fake.double(21).value)
    assert ray.get(task.remote(toolkit)) == 42


def test_status_schemas_and_documentation(toolkit):
    toolkit.fake.double(1)
    status = toolkit.get_tool_status()["key"]
    assert (status["total_actors"], status["available_actors"], status["busy_actors"]) == (2, 2, 0)
    assert status["initialized"] and status["tool_config"]["num_actors"] == 2
    assert sum(stats["total_calls"] for stats in toolkit.get_per_actor_stats("fake")) > 0
    console = Console(record=True, width=100)
    console.print(render({"key": status}))
    assert "2 (0 busy)" in console.export_text()
    names = [schema["function"]["name"] for schema in toolkit.export_openai_schemas()]
    assert names == sorted(names) and "fake.double" in names and "fake.environment" not in names
    assert "toolkit.fake.double(x, " in toolkit.get_documentation()
    assert "## sam2" not in toolkit.get_documentation()
    assert "## sam2" in toolkit.get_documentation(active_only=False)


async def test_one_unread_image_file_can_serve_a_whole_group(toolkit, tmp_path):
    Image.effect_noise((900, 900), 60).save(tmp_path / "photo.png")
    with Image.open(tmp_path / "photo.png") as image:
        results = await asyncio.gather(*(toolkit.acall_tool("fake", "crop", image) for _ in range(5)))
    assert [result.info.source for result in results].count("computed") == 1


async def test_calls_that_share_an_rpc_do_not_share_the_tools_buffer(toolkit):
    for first in range(0, 120, 30):
        numbers = range(first, first + 30)
        results = await asyncio.gather(*(toolkit.acall_tool("fake", "refill", number) for number in numbers))
        assert [result.value[0] for result in results] == list(numbers)


def test_an_argument_that_cannot_travel_is_a_bad_call(toolkit):
    assert "cannot be sent" in toolkit.fake.echo(each for each in "ab").text
