import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.agent.fake_tools import photo
from toolshed.agent import Message, ToolCall, hermes

CALL = '{"name": "a.b", "arguments": {"x": 1}}'
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "prose", "arguments"),
    [
        (f"Hm.\n<tool_call>\n{CALL}\n</tool_call>", "Hm.", [{"x": 1}]),
        (f"<tool_call>{CALL}", "", [{"x": 1}]),
        (f"<tool_call>{CALL}\n<tool_call>{CALL}</tool_call> After.", "After.", [{"x": 1}] * 2),
        (f"<tool_call>{CALL}\n{CALL}</tool_call>", "", [{"x": 1}] * 2),
        (f"<tool_call>[{CALL}, {CALL}]</tool_call>", "", [{"x": 1}] * 2),
        (f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>", "", [{"x": 1}]),
        (f"```json\n{CALL}\n```", "", [{"x": 1}]),
        (
            f"<think>Use <tool_call> tags.</think><tool_call>{CALL}",
            "<think>Use <tool_call> tags.</think>",
            [{"x": 1}],
        ),
        ('<tool_call>{"name": "a.b"}</tool_call>', "", [{}]),
        ('<tool_call>{"name": "a.b", "arguments": ""}', "", [{}]),
        ('<tool_call>{"name": "a.b", "arguments": null}', "", [{}]),
        ('<tool_call>{"name": "a.b", "arguments": "{\\"x\\": 1}"}', "", [{"x": 1}]),
        (
            '<tool_call>{"name": "a.b", "parameters": {"x": "a\n</tool_call>"}}',
            "",
            [{"x": "a\n</tool_call>"}],
        ),
    ],
)
def test_calls_as_models_write_them(text, prose, arguments):
    turn = hermes.parse(text, ["a.b"])
    assert (turn.text, turn.tool_calls) == (prose, [ToolCall("a.b", each) for each in arguments])
    assert hermes.render_assistant(turn) == text


@pytest.mark.parametrize(
    "text", ["", " Plain. ", "[1, 2]", "null", CALL, '{"name": "c.d"}', f"I would send {CALL}"]
)
def test_an_answer_is_no_call(text):
    turn = hermes.parse(text, ["c.d"])
    assert (turn.text, turn.tool_calls) == (text, [])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("{'name': 'a.b', 'arguments': {x=1}}", "a.b"),
        ("<function=a.b>\n<parameter=x>1</parameter><parameter=x>2</parameter></function>", "a.b"),
        (CALL[:-3], "a.b"),
        ("", ""),
        ("a.b(x=1)", ""),
        ('{"x": 1}', ""),
        ("[]", ""),
    ],
)
def test_a_broken_call_is_kept_and_spares_the_next(body, name):
    broken, good = hermes.parse(f"<tool_call>{body}</tool_call><tool_call>{CALL}</tool_call>").tool_calls
    assert (broken.name, good) == (name, ToolCall("a.b", {"x": 1}))
    assert '{"name": "..."' in broken.problem


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>" * 100_000,
        '<tool_call>{"' * 100_000,
        "<tool_call>" + "[" * 100_000,
        "<tool_call>" + "{}" * 100_000,
        '<tool_call>{"name": "a", "arguments": {"x": ' + "9" * 100_000 + "}}",
        '<tool_call>{"name": "a", "arguments": {"x": ' + "[" * 500 + "]" * 500 + "}}",
    ],
    ids=range(6),
)
def test_runaway_text_gives_a_bounded_number_of_bad_calls(text):
    calls = hermes.parse(text).tool_calls
    assert 0 < len(calls) <= hermes.MAX_CALLS + 1
    assert all(call.problem for call in calls)


PIECES = [
    "<tool_call>",
    "</tool_call>",
    "</think>",
    CALL,
    '"name"',
    "null",
    "```",
    "\ud800",
    *'{}[]":,\\ \n1',
]
VALUES = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(PIECES[:5]),
    lambda inner: st.lists(inner, max_size=3),
)


@quick
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_whatever_is_parsed_can_be_sent(text):
    turn = hermes.parse(text, ["a.b"])
    assert all(call.name or call.problem for call in turn.tool_calls)
    assert len(hermes.render_assistant(turn).encode().decode()) == len(text)


@quick
@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=3))
def test_rendered_calls_parse_back(arguments):
    calls = [ToolCall("a.b", each) for each in arguments]
    turn = hermes.parse(hermes.render_assistant(Message("assistant", "Hm.", tool_calls=calls)))
    assert (turn.text, turn.tool_calls) == ("Hm.", calls)


def test_a_conversation_renders_in_the_training_layout():
    one, two, call = photo(), photo((5, 5)), ToolCall("a.b", {"x": 1})
    schemas = [{"function": {"name": "a.b"}}, {"function": {"name": "é"}}]
    messages = [
        Message("system", "Be exact."),
        Message("user", "Look: <image> Well?", [one]),
        Message("assistant", "<think>Hm.</think>", tool_calls=[call, call]),
        Message("tool", "first", [two], call=call),
        Message("tool", "second", call=call),
    ]
    lines = "\n".join(json.dumps(schema, ensure_ascii=False) for schema in schemas)
    assert hermes.render(messages, schemas, "<tools>\n{tools}\n</tools>") == [
        ("system", [f"Be exact.\n\n<tools>\n{lines}\n</tools>"]),
        ("user", ["Look: ", one, " Well?"]),
        ("assistant", ["<think>Hm.</think>" + f"\n<tool_call>\n{CALL}\n</tool_call>" * 2]),
        (
            "user",
            ["<tool_response>\nfirst", two, "\n</tool_response>\n<tool_response>\nsecond\n</tool_response>"],
        ),
    ]


DRAFT = '<tool_call>{"name": "a.b", "arguments": {"x": 9}}</tool_call>'
MADE = f"<tool_call>{CALL}</tool_call>"


@pytest.mark.parametrize(
    ("text", "made"),
    [
        (f"<think>Maybe {DRAFT}, no.</think>{MADE}", 1),
        (f"Maybe {DRAFT}, no.</think>\n{MADE}", 1),
        (f"<think>{DRAFT}</think>", 0),
        (f"{DRAFT}</think><answer>5</answer>", 0),
        (f"{MADE}<think>{DRAFT}</think>{MADE}</think>", 2),
        (f"<think>Maybe {DRAFT}, no. <answer>5</answer>", 0),
        ("<think>No <tool_call> is needed. <answer>5</answer>", 0),
        (f"<think>Maybe {DRAFT}, no.\n{MADE}\n{MADE}\n", 2),
        (f"<think><tool_call>a.b<arg_key>x</arg_key><arg_value>9</arg_value></tool_call></think>{MADE}", 1),
    ],
)
def test_calls_drafted_in_thinking_are_not_made(text, made):
    turn = hermes.parse(text, ["a.b"])
    assert turn.tool_calls == [ToolCall("a.b", {"x": 1})] * made
    assert (DRAFT in turn.text) == (DRAFT in text)


@pytest.mark.parametrize(
    ("kept", "rest"),
    [
        ("<answer>A</answer>", " No, wait. <answer>B</answer>"),
        ("<think>In <answer></answer> tags.</think><answer>A</answer>", MADE),
        ("In <answer></answer> tags.</think><answer>A</answer>", "."),
        ('<tool_call>{"name": "a.b", "arguments": {"x": "</answer>"}}</tool_call> More.', ""),
        ("<think><answer>A</answer> or not", ""),
    ],
)
def test_a_stop_string_counts_only_outside_thinking_and_calls(kept, rest):
    assert hermes.cut_at_stop(kept + rest, ["</answer>"]) == kept


@pytest.mark.parametrize(
    "body",
    ["{'name': 'a.b', 'arguments': {'x': 1}}", '```json\n{name: "a.b", arguments: {x: 1,}, // why\n}\n```'],
)
def test_json5_is_read_up_to_its_limit(body):
    assert hermes.parse(f"<tool_call>{body}</tool_call>").tool_calls == [ToolCall("a.b", {"x": 1})]
    calls = hermes.parse(f"<tool_call>{body.replace('1', '1' + ' ' * 3000)}</tool_call>" * 2).tool_calls
    assert [bool(call.problem) for call in calls] == [False, True]


TYPES = {
    "text": "string",
    "count": "integer",
    "flag": "boolean",
    "points": "array",
    "maybe": ["string", "null"],
}
TYPED = [
    {"function": {"name": "a.b", "parameters": {"properties": {k: {"type": v} for k, v in TYPES.items()}}}}
]


def as_qwen(arguments):
    """As its chat template writes them: lists as JSON, and the rest as Python prints it."""
    values = {
        key: json.dumps(value) if isinstance(value, list) else value for key, value in arguments.items()
    }
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function=a.b>\n{body}</function>\n</tool_call>"


def as_glm(arguments, gap="\n"):
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    body = "".join(f"<arg_key>{k}</arg_key>{gap}<arg_value>{v}</arg_value>{gap}" for k, v in values.items())
    return f"<tool_call>a.b{gap}{body}</tool_call>"


CODE = st.lists(st.sampled_from(["5", "true", "None", "[1]", " ", "\n", "a<b", "</think>", '"', "é"])).map(
    "".join
)
XML_ARGUMENTS = st.fixed_dictionaries(
    {},
    optional={
        "text": CODE,
        "count": st.integers(),
        "flag": st.booleans(),
        "points": st.lists(st.lists(st.floats(0, 1), max_size=2), max_size=2) | st.just("$corners"),
        "maybe": st.sampled_from([None, "7"]),
    },
)


@settings(quick, max_examples=60)
@given(st.lists(XML_ARGUMENTS, min_size=1, max_size=2))
def test_xml_calls_parse_back_with_the_schemas_types(arguments):
    for write in (as_qwen, as_glm, lambda each: as_glm(each, gap="")):
        turn = hermes.parse("Hm.\n" + "\n".join(map(write, arguments)), TYPED)
        assert (turn.text, turn.tool_calls) == ("Hm.", [ToolCall("a.b", each) for each in arguments])


@pytest.mark.parametrize(
    "text",
    [
        "<function=a.b>\n<parameter=count>\n2\n</parameter>\n<parameter=text>\n3\n</parameter>\n</function>",
        "<tool_call>\n<function=a.b>\n<parameter=count>\n2\n<parameter=text>\n3\n</function>\n</tool_call>",
        "<tool_call><function=a.b><parameter=count>2</parameter><parameter=text>3</parameter>",
    ],
)
def test_xml_calls_with_missing_tags(text):
    assert hermes.parse(text, TYPED).tool_calls == [ToolCall("a.b", {"count": 2, "text": "3"})]


@pytest.mark.parametrize("whole", [as_qwen({"text": "abc"}), as_glm({"text": "abc"})])
def test_an_xml_call_that_is_cut_in_a_value_is_not_run(whole):
    (call,) = hermes.parse(whole.partition("bc")[0], TYPED).tool_calls
    assert call.problem
