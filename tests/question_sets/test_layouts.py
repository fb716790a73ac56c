"""Tables as VLMEvalKit, lmms-eval and the benchmarks themselves lay them out, made here at a small size."""

import base64
import csv
import random
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.evaluation.tables import MASK, evaluate, png, shades, struct, write_rows
from toolshed.datasets import Dataset, dataset, tables
from toolshed.datasets.cells import decoded
from toolshed.datasets.pictures import load_picture
from toolshed.errors import InputError
from toolshed.scoring import score


def b64(shade):
    return base64.b64encode(png(shade)).decode()


@pytest.fixture
def load(tmp_path):
    """Rows with a question, an answer and an image unless they say otherwise; `...` removes a column."""
    (tmp_path / "a.png").write_bytes(png())

    def load(*rows, name="q.jsonl", **options):
        rows = [{"question": "Q?", "answer": "A", "image": "a.png"} | row for row in rows]
        rows = [{key: cell for key, cell in row.items() if cell is not ...} for row in rows]
        if name.endswith(".tsv"):
            with (tmp_path / name).open("w", newline="") as file:
                writer = csv.DictWriter(file, {key: 0 for row in rows for key in row}, delimiter="\t")
                writer.writeheader()
                writer.writerows(rows)
        else:
            write_rows(tmp_path / name, rows)
        return Dataset(path=tmp_path / name, **options)

    return load


def test_vlmevalkits_images_are_lists_paths_or_another_rows_index(load, tmp_path):
    (tmp_path / "images/q").mkdir(parents=True)
    for shade in (4, 5):
        (tmp_path / f"images/q/{shade}.png").write_bytes(png(shade))
    large = base64.b64encode(png(3) + bytes(300_000)).decode()
    rows = [
        {"index": 10, "image": 11},
        {"index": 11, "image": [b64(1), b64(2)], "image_path": ["x.png", "y.png"]},
        {"index": 12, "image": large},
        {"index": 13, "image": "", "image_path": ["4.png", "5.png"]},
        {"index": 14, "image": 12.0},
    ]
    assert list(map(shades, load(*rows, name="q.tsv"))) == [[1, 2], [1, 2], [3], [4, 5], [3]]
    with pytest.raises(InputError, match="'99' is missing"):
        load(*rows, {"index": 15, "image": 99}, name="q.tsv").check()
    with pytest.raises(InputError, match="several rows have it"):
        load(*rows, {"index": 12, "image": b64(9)}, name="q.tsv").check()


def test_a_line_over_the_limit_is_refused_and_not_cut(load, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROW_CHARS", 1000)
    with pytest.raises(InputError, match="a row is over"):
        load({"image": b64(1) + "A" * 2000}, name="q.tsv").check()


def test_a_hint_is_shown_once(load):
    hints = ["It faces north.", "", float("nan"), "Q", "Look up."]
    rows = [{"hint": hint, "question": "Look up. Q?"} for hint in hints]
    assert [one.text.removesuffix("Look up. Q?") for one in load(*rows)] == [
        "Hint: It faces north.\n", "", "", "Hint: Q\n", ""
    ]  # fmt: skip
    assert next(iter(load(*rows, columns={"hint": []}))).text == "Look up. Q?"


@pytest.mark.parametrize(
    "cells",
    [
        {"A": "cup", "B": "", "C": "it's a pen", "D": None},
        {"A": "cup", "B": float("nan"), "C": "it's a pen"},
        {"option_1": "cup", "option_2": None, "option_3": "it's a pen"},
        {"Choice C": "it's a pen", "Choice A": "cup"},
        {"options": ["cup", None, "it's a pen"]},
        {"options": {"C": "it's a pen", "A": "cup"}},
        {"candidates": ["A. cup", "C. it's a pen"]},
        {"options": str(["cup", None, "it's a pen"])},
        {"options": "['cup' '' 'it\\'s a pen']"},
        {"choices": "cup||it's a pen"},
    ],
    ids=range(10),
)
def test_a_gap_among_the_options_moves_no_letter(load, cells):
    for one in load(cells | {"answer": "C"}, cells | {"answer": "It's a pen"}):
        assert (one.text, one.truth) == ("Q?\n(A) cup\n(C) it's a pen", "C")
        assert one.options == {"A": "cup", "C": "it's a pen"}


def test_options_go_past_h_and_may_share_a_line(load):
    many, inline = load(
        {letter: f"option {letter}" for letter in "ABCDEFGHIJ"} | {"answer": "J", "X": 0.5},
        {"options": "A: a cup, B: a pen", "answer": "B"},
    )
    assert ("".join(many.options), many.truth) == ("ABCDEFGHIJ", "J")
    assert inline.options == {"A": "a cup", "B": "a pen"}


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text() | st.none() | st.integers(-99, 10**6), max_size=5), st.sampled_from([", ", " "]))
def test_a_list_that_python_printed_reads_back(items, between):
    assert decoded(f"[{between.join(map(repr, items))}]") == items


WORDS, COUNTS = ["cup", "pen", "box"], ["2", "0", "1"]


@pytest.mark.parametrize(
    ("rows", "form", "expected"),
    [
        ([(WORDS, 0), (WORDS, "2"), (COUNTS, 2)], None, "ACC"),
        ([(WORDS, 3), (WORDS, 1.0), (COUNTS, 2)], None, "CAB"),
        ([(COUNTS, "2"), (COUNTS, "0")], None, "AB"),
        ([(WORDS, "pen"), (COUNTS, 2)], None, "BA"),
        ([(WORDS, "C"), (["B", "A"], "A")], None, "CA"),
        ([(WORDS, "box"), (["B", "A"], "A")], None, "CB"),
        ([(WORDS, 1)], "index", "B"),
        ([(WORDS, 1)], "index_from_1", "A"),
        ([(COUNTS, 2)], "text", "A"),
        ([(WORDS, 1), (WORDS, 2)], None, None),
        ([(COUNTS, 2)], None, None),
        ([(["B", "A"], "A")], None, None),
        ([(["5", "1", "3"], "1"), (["5", "1", "3"], "0")], None, None),
        ([(WORDS, 0), (WORDS, 3)], None, None),
    ],
    ids=range(14),
)
def test_the_whole_table_decides_how_an_answer_names_its_option(load, rows, form, expected):
    data = load(*({"options": options, "answer": answer} for options, answer in rows), answer_as=form)
    if expected is None:
        with pytest.raises(InputError, match=r"data\.answer_as"):
            data.check()
    else:
        assert "".join(one.truth for one in data) == expected


def test_one_bad_answer_does_not_spoil_the_indices_of_other_rows(load):
    with pytest.raises(InputError, match="1 of 3 rows"):
        load(*({"options": WORDS, "answer": answer} for answer in (0, "#REF!", 1))).check()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"options": WORDS, "answer": "A. pen"}, "not one of the choices"),
        ({"options": WORDS, "answer": "(A) and (C)"}, "not one of the choices"),
        ({"answer": ["A", "C"]}, "several letters"),
        ({"options": "['cup', 'pen"}, "quote or bracket"),
        ({"A": "cup", "B": ""}, r"choices=\[\]"),
        ({"options": WORDS[:2], "question": "Which? (A) pen (B) cup"}, "other letters"),
        ({"image_1": "a.png"}, r"data.columns.image=\[image,image_1\]"),
        ({"question": "<image> or <image>?"}, "asks for 2 images"),
        ({"question": "<image 1> or <image 2>?"}, "asks for <image 2>"),
        ({"answer": "gone.png"}, "taken for a mask"),
        ({"answer": ..., "reward_model": {"ground_truth": None, "style": "rule"}}, "answer is missing"),
        ({"question": [{"role": "user", "content": [{"type": "audio"}, {"text": "Q?"}]}]}, "not audio"),
    ],
    ids=range(12),
)
def test_a_row_that_would_be_misread_is_refused(load, row, message):
    with pytest.raises(InputError, match=message):
        load(row).check()


def test_images_in_columns_of_their_own_are_all_shown(load):
    row = {"image": ..., "image_10": b64(10), "image_2": b64(2), "image_1": b64(1), "image_3": None}
    for named, expected in ((None, [1, 2, 10]), ("image_1", [1, 2, 10]), (["image_2", "image_1"], [2, 1])):
        assert list(map(shades, load(row, columns={"image": named}))) == [expected]
    assert list(map(shades, load({"image2": b64(2)}))) == [[0, 2]]


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ({"question": "Is <image 1> like <image_2>?"}, "Is <image> like <image>?"),
        ({"question": "Is <image0> like <image1>?"}, "Is <image> like <image>?"),
        ({"question": "Is  like ?", "visual_indices": [3, 9]}, "Is <image> like <image>?"),
        ({"question": "Alike?", "visual_indices": [0, 0]}, "Alike?"),
        ({"question": "<image 2> or <image 1>?"}, "Image 1: <image>\nImage 2: <image>\nimage 2 or image 1?"),
        ({"question": "Which?", "options": ["<image 1>", "<image 2>"]}, "Which?\n(A) <image>\n(B) <image>"),
    ],
    ids=range(6),
)
def test_marks_place_the_images_without_reordering_them(load, cells, text):
    (one,) = load(cells | {"image": [b64(1), b64(2)]})
    assert (one.text, shades(one)) == (text, [1, 2])


def test_a_mask_may_be_a_file_bytes_or_a_struct(load, tmp_path):
    Image.fromarray(MASK).convert("L").resize((200, 100)).save(tmp_path / "m.jpg")
    Image.fromarray(MASK).save(tmp_path / "m.bmp")
    data = (tmp_path / "m.bmp").read_bytes()
    for cell in ("m.jpg", "m.bmp", data, {"bytes": data, "path": "x"}, {"bytes": None, "path": "m.jpg"}):
        (one,) = load({"answer": ..., "mask": cell}, name="q.parquet")
        hits = [score(one.task, point, one.truth)["correct"] for point in ("(0.7, 0.3)", "(0.2, 0.3)")]
        assert hits == [True, False]


@pytest.mark.parametrize(
    ("cells", "task", "right", "wrong"),
    [
        ({"answer": 1.5}, "number", "1.5", "4"),
        ({"answer": 0}, "number", "0", "4"),
        ({"answer": "floor"}, "text", "The floor.", "wall"),
        ({"answer": ["floor", "ground", "Floor"]}, "text", "ground", "wall"),
        ({"answer": str(["it's up", "above"])}, "text", "above", "below"),
        ({"answer": ..., "answers": ["3", "40"]}, "number", "40", "400"),
        ({"answer": ..., "answers": [{"answer": "yes"}, {"answer": "Yes"}]}, "yes_no", "yes", "no"),
        ({"answer": [0.1, 0.1, 0.5, 0.5]}, "boxes", "[0.1, 0.1, 0.5, 0.5]", "[0.6, 0.6, 0.9, 0.9]"),
        ({"answer": "(B)", "task": "Count", "choices": ["3", "2"]}, "choice", "B", "A"),
    ],
    ids=range(9),
)
def test_numbers_words_and_lists_of_accepted_answers(load, cells, task, right, wrong):
    (one,) = load(cells)
    assert (one.task, [score(task, reply, one.truth)["reward"] for reply in (right, wrong)]) == (task, [1, 0])


def test_a_users_scorer_gets_the_truth_as_it_is(load):
    answers = [["A", "C"], {"depth": 2}, "plan.png"]
    data = load(*({"answer": answer, "options": WORDS} for answer in answers), task="mine:reward")
    assert [one.truth for one in data] == ['["A", "C"]', '{"depth": 2}', "plan.png"]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_an_animation_is_refused_and_a_phones_photo_is_not(load, tmp_path, kind):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("black", "white"))
    first.save(tmp_path / "moving", kind, save_all=True, append_images=[second])
    first.save(tmp_path / "still", kind)
    assert len(load({"image": "still"})) == 1
    assert list(map(shades, load({"image": "moving"}, first_frame=True))) == [[0]]
    if kind == "MPO":
        assert list(map(shades, load({"image": "moving"}))) == [[0]]
        return
    for cell in ("moving", base64.b64encode((tmp_path / "moving").read_bytes()).decode()):
        with pytest.raises(InputError, match="first_frame"):
            load({"image": cell}).check()
    with pytest.raises(InputError, match="several frames"):  # as a trainer loads it
        load_picture("moving", [tmp_path])


def test_the_check_lists_the_columns_that_it_did_not_use(load):
    data = load({"prompt": "P?", "hint": "", "Notes": "x", "side_view": "a.png", "task": "depth"})
    assert data.columns()["q"] == {
        "used": {"answer": "answer", "image": "image", "prompt": "question", "hint": "hint", "task": "task"},
        "unused": ["question", "notes", "side_view"],
        "unused_images": ["side_view"],
    }
    for part in ("Not used: question, notes, side_view.", "not shown the images in side_view", "by choice"):
        assert part in data.describe()
    with pytest.raises(InputError, match="'tip', which the table does not have"):
        load({}, columns={"hint": "tip"}).check()


def test_limit_chooses_in_one_pass_what_a_sort_of_all_rows_would(load, monkeypatch):
    rng = random.Random(0)
    kinds = [{"answer": answer} for answer in ("A", "no", "[(0.1, 0.2)]", "2 m", "floor", "a.png")]
    kinds += [{"options": WORDS}, {"options": WORDS, "task": "Count"}, {"task": "choice", "data_source": "s"}]
    rows = [
        rng.choice(kinds) | {"id": rng.randrange(500), "type": rng.choice(["", "", n // 9])}
        for n in range(600)
    ]
    strata = defaultdict(list)
    for one in load(*rows):
        strata[one.benchmark, one.type].append(one.id)
    monkeypatch.setattr(dataset, "_HELD", 50)
    for limit, seed in ((1, 0), (7, 1), (50, 2), (120, 3), (700, 4)):
        data, expected = load(*rows, limit=limit, seed=seed), list(dataset.evenly(strata, seed))[:limit]
        assert [one.id for one in data.mixed()] == expected
        assert sorted(one.id for one in data) == sorted(expected)


def test_a_large_table_is_sampled_anew_once_it_has_changed(load, monkeypatch):
    monkeypatch.setattr(dataset, "_LARGE", 1)
    assert [one.text for one in load({"question": "Old?"}, limit=1)] == ["Old?"]
    assert [one.text for one in load({"question": "Newer?"}, limit=1)] == ["Newer?"]


def test_rows_keep_the_fingerprints_of_the_first_release(load, tmp_path):
    """Unfinished runs resume by them. The values are what that release printed for these rows."""
    (tmp_path / "b.ppm").write_bytes(b"P6 1 1 255 abc")
    rows = [
        {"choices": "left|right", "answer": "right"},
        {"A": "2", "B": "3", "answer": "2", "hint": ""},
        {"question": "<image>Which? (A) x (B) y", "options": ["A. x", "B. y"], "answer": "(B)"},
        {"answer": [[0.1, 0.2], [0.3, 0.4]], "system": "Point."},
        {"answer": True, "task": "depth"},
    ]
    data = load(*(row | {"image": "b.ppm"} for row in rows))
    released = "225ae30d51b5f722 3dbc1703f1c2ba84 0f9203a787320cdb 0e82fdb8a64acdfa aa397db4f38c6b21"
    assert " ".join(data.fingerprints.values()) == released


def test_mathvistas_image_is_the_one_inside_the_table(load):
    (question,) = load({"image": "images/1.jpg", "decoded_image": struct(70)}, name="q.parquet")
    assert shades(question) == [70]


def test_a_label_that_hides_a_mask_is_reported(tmp_path, capsys):
    row = {"question": "Point to it. say: (0.5, 0.5)", "image": b64(0), "label": "cup", "mask": b64(255)}
    evaluate(tmp_path / "run", f"data.path={write_rows(tmp_path / 'q.jsonl', [row])}")
    assert "data.columns.answer=mask" in "".join(capsys.readouterr())
