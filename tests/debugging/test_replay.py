"""Tracebacks in records, labelled log lines, `data.ids` and `toolshed replay`, all in this process."""

import io
import logging
import signal
import sys
import uuid

import pytest

from tests.debugging import planted
from tests.debugging.planted import pipeline_of
from tests.evaluation.tables import evaluate, letters
from tests.pipeline.fake_vision import TOOLS, write_rgbd
from tests.pipeline.test_annotate import annotate
from toolshed._util.log_context import call_context, sample_context
from toolshed._util.tracebacks import MAX_TRACEBACK_CHARS, traceback_text
from toolshed.launch.cli import main
from toolshed.records import RunFolder
from toolshed.records.cards import question_card
from toolshed.records.report import card_inside
from toolshed.runtime.local import LocalToolkit


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the tool's module, as a new process would find it, and gives its import path."""
    name = f"ruler_{uuid.uuid4().hex}"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / f"{name}.py").write_text(source)
        sys.modules.pop(name, None)
        return f"{name}:Ruler"

    return write


@pytest.fixture
def run(tmp_path, install):
    data = f"data.path={planted.write_questions(tmp_path / 'q.jsonl')}"
    with LocalToolkit({"ruler": {"import_path": install(planted.SOURCE)}}) as toolkit:
        pipeline_of(
            tmp_path / "run", data, "policy=scripted", f"policy.replies={planted.__name__}:model"
        ).run(toolkit)
    return RunFolder(tmp_path / "run")


def replay(run, capsys, *options):
    capsys.readouterr()
    status = main(["replay", str(run.path), *options])
    return status, "".join(capsys.readouterr())


def test_the_record_has_the_traceback_and_the_log_has_the_sample_and_call(run, caplog):
    good, failed = run.sorted_records()
    assert ["traceback" in call for call in (*good["calls"], *failed["calls"])] == [False] * 5 + [True]
    assert failed["calls"][2]["text"] == "KeyError: 'dm'"
    shown = card_inside(question_card(failed, run.blobs.put))["calls"][2]["traceback"]
    assert "in width" in shown and "PER_METRE[unit]" in shown
    lines = [record.getMessage() for record in caplog.get_records("setup")]
    assert "[sample q/dm, call 3 ruler.width] ruler.width raised" in lines
    assert "[sample q/cm, call 1 ruler.width] measuring in m" in lines


def test_an_id_cannot_break_a_log_line(caplog):
    with sample_context("100%s\nERROR"), call_context("a.b"), call_context("inner"):
        logging.getLogger("any").warning("%d calls", 2)
    logging.getLogger("any").warning("outside")
    assert caplog.messages == ["[sample '100%s\\nERROR', call 1 a.b] 2 calls", "outside"]


def test_a_traceback_is_bounded_and_has_no_secret():
    text = traceback_text(ValueError(f"api_key=hunter2 {'x' * 10**6} end"))
    assert len(text) < MAX_TRACEBACK_CHARS + 20 and "hunter2" not in text and text.endswith("end\n")


def broken_scorer(sample):
    return {}["reward"]


def test_a_scorers_traceback_is_kept_and_replay_prints_it(tmp_path, capsys):
    data = f"data.path={letters(tmp_path / 'q.jsonl', 1)}", f"data.task={__name__}:broken_scorer"
    _, run = evaluate(tmp_path / "run", *data, "pipeline.retries=0")
    assert "in broken_scorer" in next(run.records())["traceback"]
    assert "in broken_scorer" in replay(run, capsys, "00000")[1]


def test_replay_finds_nothing_until_the_tool_changes(run, install, capsys):
    saved = run.records_path.read_bytes()
    status, shown = replay(run, capsys, "dm")
    assert status == 0 and "tool_error, as recorded" in shown and "PER_METRE[unit]" in shown
    assert "skipped: it was not run" in shown
    install(planted.MENDED)
    status, shown = replay(run, capsys, "q/dm")
    assert status == 1 and shown.endswith("differ from the record: 3.\n")
    assert "outcome: tool_error in the record, ok now" in shown and "-KeyError: 'dm'\n    +320" in shown
    assert replay(run, capsys, "cm")[0] == 0 and run.records_path.read_bytes() == saved


@pytest.mark.parametrize(
    ("options", "keys", "status", "seen"),
    [
        (["--break", "3"], "p unit * 2\nc\n", 0, "'dmdm'"),
        (["--break", "1"], "p unit * 2\nq\n", 130, "'mm'"),
        (["--pdb"], "p unit * 2\nc\n", 0, "'dmdm'"),
        (["--break", "4"], "", 2, "has 3 calls"),
    ],
)
def test_the_debugger_stops_in_the_tools_own_code(options, keys, status, seen, run, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(keys))
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    found, shown = replay(run, capsys, "dm", *options)
    assert signal.getsignal(signal.SIGINT) is on_ctrl_c
    assert found == status and seen in shown


def test_replay_names_what_it_cannot_do(run, install, capsys):
    assert "The closest: q/dm" in replay(run, capsys, "q/dn")[1]
    install(planted.SOURCE.replace("    def get_name", "    exclusive = True\n\n    def get_name"))
    assert "add --act" in replay(run, capsys, "dm")[1] and replay(run, capsys, "dm", "--act")[0] == 0
    install("import a_library_of_its_own")
    status, shown = replay(run, capsys, "dm")
    assert status == 2 and "a_library_of_its_own" in shown and "own environment" in shown


def test_a_call_that_was_not_compared_is_no_match(run, capsys):
    run.records_path.write_text(run.records_path.read_text().replace('"ruler.width"', '"execute_python"'))
    status, shown = replay(run, capsys, "dm")
    assert status == 2 and "no tool of their name: 1, 3." in shown and "No reply differs" not in shown


def test_an_annotation_is_replayed_with_its_measured_depth(tmp_path, capsys):
    for name in ("one", "two"):
        write_rgbd(tmp_path / "photos", name)
    with LocalToolkit(TOOLS) as toolkit:
        annotate(tmp_path / "photos", "data.ids=[two.png]").run(toolkit)
    run = RunFolder(tmp_path / "out")
    assert [record["id"] for record in run.records()] == ["two.png"]
    status, shown = replay(run, capsys, "two.png")
    assert status == 0 and "ok, as recorded: Fitted a box" in shown, shown


def test_ids_choose_questions_or_single_repeats(tmp_path, capsys):
    data = f"data.path={letters(tmp_path / 'q.jsonl', 6)}", "pipeline.repeats=2", "data.limit=1"
    status, run = evaluate(tmp_path / "run", *data, "data.ids=[00004,q/00001@1]")
    assert [record["id"] for record in run.sorted_records()] == ["q/00001@1", "q/00004@0", "q/00004@1"]
    assert status == 0 and run.summary()["complete"]
    for ids, cause in (
        ("[q/00009]", "The closest: q/0000"),
        ("[00001@2]", "pipeline.repeats=2"),
        ("[]", "is empty"),
    ):
        assert evaluate(tmp_path / "other", *data, f"data.ids={ids}")[0] == 2
        assert cause in capsys.readouterr().err
