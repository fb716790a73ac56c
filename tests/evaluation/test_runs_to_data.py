"""`toolshed export-sft` and `make-rl-data --pass-rate`."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.debugging.planted import pipeline_of
from tests.evaluation.tables import evaluate, letters, write_rows
from tests.pipeline.fake_vision import scene
from tests.pipeline.test_annotate import annotate
from tests.questions.runs import write_run
from toolshed import BaseTool, ToolResult, tool_method
from toolshed.agent import Message, Provider, ProviderFault, hermes
from toolshed.datasets import Dataset
from toolshed.datasets.sharegpt import read_sharegpt
from toolshed.formats import marked_text
from toolshed.launch.cli import main
from toolshed.runtime.local import LocalToolkit
from toolshed.tools.code_executor_tool import CodeExecutorTool

CALL = 'Let me see. <tool_call>{"arguments":{"image_index":0},"name":"mirror__flip"}</tool_call> Now wait.'
CELLS = ("Look.\n```python\nprint(6 * 7)\n```\nmade-up output", "```python\nfinal_answer('A')\n```")
asked = Counter()


class Mirror(BaseTool):
    """Mirrors."""

    def get_name(self):
        return "mirror"

    @tool_method
    def flip(self, image: Image.Image) -> ToolResult:
        """Mirror an image.

        Args:
            image: The image.
        """
        return ToolResult(text="long " * 40, image=image.transpose(Image.Transpose.FLIP_LEFT_RIGHT))


class Watched(Provider):
    """A fake model that keeps the last conversation that it was given, as a chat template gets it."""

    name = model = "watched"
    tool_calls = "hermes"
    turns = ()
    seen = None

    async def generate(self, messages, tools, options):
        Watched.seen = hermes.render(messages, tools, options["tools_prompt"])
        return Message("assistant", self.turns[sum(message.role == "assistant" for message in messages)])


def export(run, folder, *options):
    return main(["export-sft", str(run), str(folder), *options])


@pytest.mark.parametrize(
    ("setting", "turns", "images"),
    [
        ("pipeline.limits.max_reply_chars=100", (CALL, "<answer>A</answer> and more"), 2),
        ("pipeline.limits.max_image_pixels=2000", (CALL, "<answer>A</answer>"), 2),
        ("pipeline.hide_tool_images=true", (CALL, "<answer>A</answer>"), 1),
        ("pipeline.interface=code", CELLS, 1),
    ],
)
def test_an_example_is_what_the_policy_saw(setting, turns, images, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side, which a trainer would not undo
    scene().save(tmp_path / "photo.jpg", exif=exif)
    table = write_rows(
        tmp_path / "q.jsonl", [{"question": "Is <video> here?", "answer": "A", "image": "photo.jpg"}]
    )
    monkeypatch.setattr(Watched, "turns", turns)
    with LocalToolkit([CodeExecutorTool(persistent=True)] if turns is CELLS else [Mirror()]) as toolkit:
        pipeline_of(
            tmp_path / "run", f"data.path={table}", f"+policy._target_={__name__}.Watched", setting
        ).run(toolkit)
    assert export(tmp_path / "run", tmp_path / "sft") == 0
    [example] = read_sharegpt(tmp_path / "sft")
    *prompt, last = example["conversations"]
    written = [("system", example["system"]), *((turn["role"], turn["content"]) for turn in prompt)]
    assert written == [(role, marked_text(parts)) for role, parts in Watched.seen]
    assert last["content"] == turns[1].removesuffix(" and more")
    assert turns is CELLS or ("<tools>" in example["system"] and prompt[1]["content"] == CALL)
    shown = [part for _, parts in Watched.seen for part in parts if not isinstance(part, str)]
    assert len(shown) == images
    for path, image in zip(example["images"], shown, strict=True):
        with Image.open(path) as stored:
            assert np.array_equal(stored, image)


def right_n_times_in_four(messages):
    """Question n is answered rightly n times, and the last one never gets an answer."""
    number = int(messages[-1].text.split()[0][1:])
    asked[number] += 1
    if number == 5:
        raise ProviderFault("The server is away.")
    return "A" if asked[number] <= number else "B"


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeated")
    asked.clear()
    settings = f"data.path={letters(folder / 'q.jsonl', 6)}", "pipeline.repeats=4", "pipeline.retries=0"
    return evaluate(folder / "run", *settings, script=f"{__name__}:right_n_times_in_four")[1].path


def test_only_good_trajectories_are_exported(repeated, tmp_path, capsys):
    def exported(*options):
        assert export(repeated, tmp_path, "--force", *options) == 0
        return Counter(one["task_id"][6] for one in json.loads((tmp_path / "data/train.json").read_text()))

    assert exported() == {"1": 1, "2": 2, "3": 3, "4": 4}
    assert "10 left out: the answer is wrong\n  4 left out: the sample failed" in capsys.readouterr().out
    assert exported("--per-question", "2") == {"1": 1, "2": 2, "3": 2, "4": 2}
    assert exported("--min-reward", "0").total() == 20
    saved = (tmp_path / "data/train.json").read_bytes()
    assert export(repeated, tmp_path) == export(repeated, tmp_path, "--force", "--min-calls", "1") == 2
    assert (
        "no good trajectory" in capsys.readouterr().err
        and (tmp_path / "data/train.json").read_bytes() == saved
    )


def saving(messages):
    return {"name": "annotation.save_data", "arguments": {"data": {"objects": []}}}


def test_an_agents_annotations_are_exported_and_the_chains_are_refused(tmp_path):
    (tmp_path / "photos").mkdir()
    scene().save(tmp_path / "photos/a.png")
    with LocalToolkit([Mirror()]) as toolkit:
        annotate(tmp_path / "photos", f"policy.replies={__name__}:saving", policy="scripted").run(toolkit)
    assert export(tmp_path / "out", tmp_path / "sft") == 0
    [example] = read_sharegpt(tmp_path / "sft")
    assert "mirror.flip" in example["system"] and "save_data" in example["conversations"][-1]["content"]
    assert export(write_run(tmp_path / "chain", []).path, tmp_path / "none") == 2


def test_a_run_of_the_first_release_is_exported(tmp_path):
    assert export(Path(__file__).parents[1] / "compat/saved/run", tmp_path) == 0
    assert len(read_sharegpt(tmp_path)) == 1


@pytest.mark.parametrize(
    ("rates", "kept"),
    [([], "123"), (["0.25", "0.5"], "12"), (["0", "0"], "0"), (["0", "1"], "01234"), (["0.8", "0.9"], None)],
)
def test_pass_rate_keeps_the_questions_in_its_range(rates, kept, repeated, tmp_path):
    """The table's rows are in another order than the run's, so their ids differ."""
    rows = (repeated.parent / "q.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "other.jsonl").write_text("".join(rows[::-1]))
    files = [str(tmp_path / "other.jsonl"), str(tmp_path / "rl.parquet")]
    status = main(
        ["make-rl-data", *files, "--run", str(repeated), *(["--pass-rate", *rates] if rates else [])]
    )
    if kept is None:
        assert status == 2 and not (tmp_path / "rl.parquet").exists()
    else:
        assert "".join(sorted(one.extra["question"][1] for one in Dataset(path=files[1]))) == kept


def test_pass_rate_says_why_it_cannot_filter(repeated, tmp_path, capsys):
    table, other = letters(tmp_path / "q.jsonl", 2), letters(tmp_path / "other.jsonl", 2, lambda number: "B")
    once = evaluate(tmp_path / "once", f"data.path={table}")[1].path
    for source, options, cause in (
        (table, ["--pass-rate", "0.1", "0.9"], "needs --run"),
        (table, ["--run", str(repeated), "--pass-rate", "10", "90"], "from 0 to 1"),
        (other, ["--run", str(repeated)], "none of these questions"),
        (table, ["--run", str(once)], "pipeline.repeats=8"),
    ):
        assert main(["make-rl-data", str(source), str(tmp_path / "rl.parquet"), *options]) == 2
        assert cause in capsys.readouterr().err
