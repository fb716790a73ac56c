"""The Episode, on tools in this process and on a real pool."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.runtime.fake_tools import FakeTool, fake, lines, wait_until
from toolshed import Episode, ToolFault, ToolResult, ToolshedError, tool_method


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools({"fake": fake(num_actors=2)})


@pytest.fixture(params=["local", "pool"])
def begin(request):
    def make(**options):
        images = [Image.new("RGB", (300, 200))]
        if request.param == "local":
            return Episode(None, images, local_tools=[FakeTool()], **options)
        return request.getfixturevalue("toolkit").episode(images, **options)

    return make


def test_variables_chain_and_earlier_values_stay(begin):
    with begin() as episode:
        episode.call("fake.cloud", {"seed": 1})
        assert "$cloud_1" in episode.call("fake__cloud", '{"seed": 2}').text
        totals = [
            episode.call("fake.total", {"cloud": name}).value for name in ("$cloud", "$cloud_1", "$cloud_2")
        ]
        assert totals == [200_000, 100_000, 200_000]
        assert list(episode.variables) == ["cloud", "cloud_1"]
        assert episode.variables["cloud"][0] == 2
        assert not episode.had_side_effects
    with pytest.raises(ToolshedError, match="closed"):
        episode.call("fake.cloud", {"seed": 1})


def test_variables_inside_text_and_containers(begin):
    with begin(variables={"n": 3, "red-mug_detections": [1]}) as episode:
        written = {"a": ["$n", "$n mugs cost $5", "$5", "$$n"], "b": "$red-mug_detections"}
        assert episode.call("fake.echo", {"value": written}).value == {
            "a": [3, "3 mugs cost $5", "$5", "$n"],
            "b": [1],
        }
    with begin(enable_variables=False) as episode:
        episode.call("fake.cloud", {"seed": 1})
        assert episode.call("fake.echo", {"value": "$cloud"}).value == "$cloud"
        assert not episode.variables


def test_tool_images_get_the_next_index(begin):
    with begin() as episode:
        result = episode.call("fake.crop", {"image_index": "0", "width": 7})
        assert "image_index 1" in result.text
        assert episode.images[1] is result.image[0]
        assert episode.call("fake.crop", {"image_index": 1}).value == (7, 1)
        assert [call.images for call in episode.calls] == [[1], [2]]


@pytest.mark.parametrize(
    ("name", "arguments", "text"),
    [
        ("fake.nope", {}, "Valid: fake.act, fake.cloud"),
        ("fake__nope", {}, "Valid: fake__act, fake__cloud"),
        ("fake.environment", {}, "Unknown tool"),
        ("fake.crop", {}, "Missing argument: image_index"),
        ("fake.crop", {"image_index": 1}, "Valid image_index: 0 to 0"),
        ("fake.crop", {"image_index": -1}, "Valid image_index: 0 to 0"),
        ("fake.crop", {"image": "/etc/passwd"}, "image_index must be a whole number"),
        ("fake.crop", {"image_index": 0, "wide": 1}, "Valid: image_index, width, gate"),
        ("fake.echo", {"_secret": 1}, "Unknown argument '_secret'"),
        ("fake.echo", {"value": "$clod"}, "Valid: $known"),
        ("fake.echo", '{"value": ', "not valid JSON"),
        ("fake.echo", "[1]", "one JSON object"),
        ("fake.echo", '{"value": ' + "[" * 50 + "]" * 50 + "}", "nested more than 32"),
        ("fake.echo", "[" * 100_000, "not valid JSON"),
        ("fake.echo", " " * 1_000_001, "longer than 1,000,000"),
        ("fake.total", {"cloud": "cloud"}, "'$name'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_call_says_how_to_mend_it(begin, name, arguments, text):
    with begin(variables={"known": 1}) as episode:
        result = episode.call(name, arguments)
        assert result.outcome == "bad_call"
        assert text in result.text


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["$a", "$", "$a_1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.sampled_from(["echo", "total", "crop"]), st.sampled_from(["value", "cloud", "image_index"]), JSON)
def test_whatever_a_model_writes_gets_one_reply(method, name, value):
    with Episode(None, [Image.new("L", (2, 2))], variables={"a": 1}, local_tools=[FakeTool()]) as episode:
        assert episode.call(f"fake.{method}", {name: value}).outcome in ("ok", "bad_call")
        assert episode.call(f"fake.{method}", value).outcome in ("ok", "bad_call")
        assert len(episode.calls) == 2


def test_a_fault_is_raised_and_recorded(begin):
    with begin() as episode:
        with pytest.raises(ToolFault, match="unplugged"):
            episode.call("fake.fail", {"how": "fault"})
        assert episode.call("fake.fail", {"how": "raise"}).outcome == "tool_error"
        assert [call.outcome for call in episode.calls] == ["fault", "tool_error"]


def test_side_effects_are_noted_only_when_the_call_ran(begin):
    with begin() as episode:
        episode.call("fake.act", {"x": "no number"})
        assert not episode.had_side_effects
        episode.call("fake.act", {"x": 1})
        assert episode.had_side_effects


def test_context_filter_and_reply_limit(begin):
    with begin(context={"_secret": 5}, allowed={"fake.echo"}, max_reply_chars=20) as episode:
        assert [schema["function"]["name"] for schema in episode.schemas()] == ["fake.echo"]
        assert episode.call("fake.double", {"x": 1}).outcome == "bad_call"
        result = episode.call("fake.echo", {"value": "x" * 50})
        assert result.value == ("x" * 50, 5)
        assert len(result.text) == 20 and result.text.endswith("[cut]")
        assert len(episode.call("y" * 90).text) == 20


async def test_calls_run_together_but_wait_for_their_variables(begin, tmp_path):
    log, gate = str(tmp_path / "log"), tmp_path / "gate"
    async with await asyncio.to_thread(begin) as episode:
        await episode.acall("fake.cloud", {"seed": 1})
        calls = [
            asyncio.ensure_future(episode.acall(*call))
            for call in [
                ("fake.cloud", {"seed": 2, "gate": str(gate), "log": log}),
                ("fake.total", {"cloud": "$cloud"}),
                ("fake.cloud", {"seed": 3}),
                ("fake.double", {"x": 4}),
            ]
        ]
        assert (await calls[3]).value == 8  # it did not wait for the first
        await asyncio.to_thread(wait_until, lambda: lines(log))
        assert not any(call.done() for call in calls[:3])
        gate.touch()
        assert (await calls[1]).value == 200_000  # neither the earlier cloud nor the later one
        await calls[2]
        assert episode.variables["cloud"][0] == 3


async def test_images_are_numbered_in_the_order_of_the_calls(begin, tmp_path):
    gate = tmp_path / "gate"
    async with await asyncio.to_thread(begin) as episode:
        calls = asyncio.gather(
            episode.acall("fake.crop", {"image_index": 0, "width": 5, "gate": str(gate)}),
            episode.acall("fake.crop", {"image_index": 0, "width": 6}),
            episode.acall("fake.crop", {"image_index": 2}),
        )
        await episode.acall("fake.double", {"x": 1})
        gate.touch()
        assert (await calls)[2].value == (6, 1)


class FakeRobot(FakeTool):
    exclusive = True

    @tool_method(pure=True, stores=("pose",))
    def plan(self, outcome: str):
        return ToolResult(variables={"pose": 7} if outcome == "ok" else {}, outcome=outcome)


@pytest.mark.parametrize("failure", ["fault", "no_result", "bad_call"])
async def test_a_robot_does_not_act_on_a_variable_that_failed_to_renew(failure, tmp_path):
    move = {"x": "$pose", "log": str(tmp_path / "log")}
    with Episode(None, local_tools=[FakeRobot()]) as episode:
        await episode.acall("fake.plan", {"outcome": "ok"})
        _, moved = await asyncio.gather(
            episode.acall("fake.plan", {"outcome": failure}),
            episode.acall("fake.act", move),
            return_exceptions=True,
        )
        assert isinstance(moved, ToolFault) if failure == "fault" else moved.outcome == "bad_call"
        assert not episode.had_side_effects and not lines(move["log"])
        assert (await episode.acall("fake.act", {"x": "$pose_1"})).value == 7
        await episode.acall("fake.plan", {"outcome": "ok"})
        assert (await episode.acall("fake.act", move)).value == 7


async def test_a_robots_motions_keep_their_order(tmp_path):
    log, gate = str(tmp_path / "log"), tmp_path / "gate"
    with Episode(None, local_tools=[FakeRobot()]) as episode:
        moves = asyncio.gather(
            episode.acall("fake.act", {"x": 1, "log": log, "gate": str(gate)}),
            episode.acall("fake.act", {"x": 2, "log": log}),
        )
        await asyncio.to_thread(wait_until, lambda: lines(log))
        await episode.acall("fake.double", {"x": 1})
        assert lines(log) == ["1"]
        gate.touch()
        await moves
        assert lines(log) == ["1", "2"]


async def test_a_motion_in_flight_counts_and_the_camera_waits_for_it(tmp_path):
    log, gate = str(tmp_path / "log"), tmp_path / "gate"
    with Episode(None, local_tools=[FakeRobot()]) as episode:
        move = asyncio.ensure_future(episode.acall("fake.act", {"x": 1, "log": log, "gate": str(gate)}))
        look = asyncio.ensure_future(episode.acall("fake.scan"))
        await asyncio.to_thread(wait_until, lambda: lines(log))
        await episode.acall("fake.double", {"x": 1})
        assert episode.had_side_effects and not look.done()
        gate.touch()
        await asyncio.gather(move, look)


def test_a_failed_search_outdates_its_own_variable_only():
    class FakeFinder(FakeRobot):
        @tool_method(pure=True, stores=("*_at",))
        def find(self, name: str, there: bool):
            return ToolResult(variables={f"{name}_at": 7}) if there else ToolResult(outcome="no_result")

    with Episode(None, local_tools=[FakeFinder()]) as episode:
        for name, there in [("cup", True), ("jar", True), ("cup", False)]:
            episode.call("fake.find", {"name": name, "there": there})
        assert episode.call("fake.act", {"x": "$jar_at"}).outcome == "ok"
        assert episode.call("fake.act", {"x": "$cup_at"}).outcome == "bad_call"
        episode.store("cup_at", 8)
        assert episode.call("fake.act", {"x": "$cup_at"}).value == 8


@pytest.mark.parametrize("how", ["text", "wrapped", "quoted", "exit"])
def test_a_failure_that_the_tool_has_caught_is_still_a_fault(how):
    class FakeCatcher(FakeTool):
        @tool_method
        def infer(self):
            try:
                raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
            except RuntimeError as error:
                if how == "wrapped":
                    raise RuntimeError("inference failed")  # noqa: B904
                text = f"Error: {error}"
            if how == "text":
                return ToolResult(text=text, is_error=True)
            raise ValueError(text) if how == "quoted" else SystemExit(1)

    with Episode(None, local_tools=[FakeCatcher()]) as episode, pytest.raises(ToolFault):
        episode.call("fake.infer")
