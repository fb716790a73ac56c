import base64
import json
from collections import Counter

import huggingface_hub
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evaluation.tables import data_uri, paper_copy, png, write_rows
from toolshed.datasets import PAPER_KEYS, Dataset, tables
from toolshed.errors import ConfigError, InputError

CLEAN = 'question,answer,image\n"Is the café left, or right?",A,a.png\nPoint to it,"[(0.1, 0.2)]",a.png\n'
EXPECTED = [("Is the café left, or right?", "A", "choice"), ("Point to it", "[(0.1, 0.2)]", "point_in_hull")]
ROWS = [{"question": question, "answer": answer, "image": "a.png"} for question, answer, _ in EXPECTED]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "a.png").write_bytes(png())

    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(one.text, one.truth, one.task) for one in Dataset(path=tmp_path / name, **options)]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "```csv\n" + CLEAN.replace("the café", "the\xa0café") + "```\n"),
        ("q.csv", CLEAN.encode("utf-8-sig")),
        ("q.csv", CLEAN.encode("utf-16")),
        ("q.csv", CLEAN.encode("cp1252")),
        ("q.csv", CLEAN.replace("\n", "\r\n,,\r\n\r\n")),
        (
            "q.CSV",
            "My questions, May\n\n" + CLEAN.replace("question,answer,image", " Question ,ANSWER,Image Path"),
        ),
        (
            "q.csv",
            "sep=;\nquestion;answer;image;\nIs the café left, or right?;A;a.png;\n"
            "Point to it;[(0.1, 0.2)];.\\a.png;",
        ),
        ("q.json", json.dumps(ROWS, indent=2).encode("utf-8-sig")),
        ("q.json", json.dumps({"version": 2, "data": ROWS})),
        ("q.json", "\n\n".join(map(json.dumps, ROWS))),
        ("q.jsonl", "\r\n".join(json.dumps({key.title(): row[key] for key in row}) for row in ROWS)),
        ("q.json", "```json\n// mine\n" + json.dumps(ROWS, indent=1)[:-2] + ",\n]\n```"),
        ("q.jsonl", json.dumps(ROWS[0]) + "\n" + json.dumps(ROWS[1] | {"size": float("nan"), "key": 10**30})),
        ("q.json", json.dumps(ROWS[:1]) + json.dumps(ROWS[1])),
        ("q.json", json.dumps(ROWS, ensure_ascii=False).encode("cp1252")),
        ("q.csv", CLEAN.replace("\n", "\n#" + " " * 2**21 + "\n", 1).encode("cp1252")),
        ("q.csv", ("#" * (2**20 - CLEAN.index("é") - 2) + "\n" + CLEAN).encode()),
    ],
    ids=range(17),
)
def test_files_as_people_save_them_read_like_clean_ones(read, name, content):
    assert read(name, content) == EXPECTED


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text(max_size=30) | st.none() | st.floats(allow_nan=False)),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_json_reads_alike_wherever_the_chunks_are_cut(tmp_path_factory, values, indent, as_array):
    rows, path = [{"v": value} for value in values], tmp_path_factory.getbasetemp() / "chunks.json"
    texts = [json.dumps(row, indent=indent) for row in rows]
    path.write_text(json.dumps(rows, indent=indent) if as_array else "\n".join(texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "MAX_ROW_CHARS", 64 * 11)
        assert [row for _, row in tables.read_table(path, lambda names: True)] == rows


@pytest.mark.parametrize(
    "cell",
    [
        png(7),
        [{"bytes": png(7), "path": "gone.png"}],
        [{"bytes": None, "path": "images/x.png"}],
        base64.b64encode(png(7)).decode(),
        data_uri(7),
        [{"image": data_uri(7)}],
        ["images/x.png"],
    ],
    ids=range(7),
)
def test_an_image_may_be_bytes_base64_a_uri_or_a_relative_path(tmp_path, cell):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/x.png").write_bytes(png(7))
    path = write_rows(tmp_path / "data/q.parquet", [{"question": "Q", "answer": "A", "images": cell}])
    (question,) = Dataset(path=path)
    assert question.pictures[0].load().getpixel((0, 0)) == (7, 0, 90)


def test_choices_are_lettered_and_a_worded_answer_becomes_its_letter(read):
    expected = [("Where?\n(A) left\n(B) right", "B", "choice")]
    assert read("q.csv", "question,choices,answer,image\nWhere?,left|right,Right,a.png") == expected
    assert read("q.csv", "question,A,B,answer,image\nWhere?,left,right,(B),a.png") == expected
    assert read("q.csv", "question,options,answer,image\nWhere?,\"['left', 'right']\",b,a.png") == expected


def test_columns_can_be_mapped(read):
    columns = {"question": "Frage", "answer": "Antwort", "image": "Bild"}
    assert read("q.csv", "Frage;Antwort;Bild\nWo?;no;a.png", columns=columns) == [("Wo?", "no", "yes_no")]


def test_images_may_be_elsewhere(read, tmp_path):
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "a.png").rename(tmp_path / "far/away/a.png")
    assert read("q.csv", CLEAN, image_root=str(tmp_path / "far/away")) == EXPECTED


def test_every_unusable_row_is_reported_at_once(read):
    with pytest.raises(InputError) as caught:
        read("q.csv", CLEAN + "Q,A,gone.png\nQ,,a.png\nQ,(0.1 0.2,a.png\nQ,A,https://example.com/a.png\n")
    for part in ("4 of 6 rows", "line 4: the image 'gone.png'", "line 5: the answer", "line 6", "line 7"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "", "no header"),
        ("q.csv", "question,answer,image\n", "has no rows"),
        ("q.csv", "question,answer,Answer\n", "two columns"),
        ("q.csv", "question,answer,image\nQ,[(0.1, 0.2)],a.png", "line 2: 4 cells under 3"),
        ("q.csv", 'question,image,answer\n"Q,a.png,A\nR,a.png,B\n"S",a.png,C', "line 2"),
        ("q.csv", "question,choices,answer,image\nQ,left|right,1,a.png", "not one of the choices"),
        ("q.jsonl", json.dumps(ROWS[0]) + "\n{oops}\n", "line 2: not valid JSON"),
        ("q.json", json.dumps(ROWS)[:-1], "ends before"),
        ("q.json", '{"a":' + "[" * 100_000, "too deep"),
        ("q.jsonl", json.dumps(ROWS[0]) + '\n{"question": "cu', "line 2: not valid JSON"),
        ("q.json", "[1, 2]", "must be a JSON object"),
        ("q.parquet", "version https://git-lfs", "git lfs pull"),
        ("q.parquet", "PAR1 and no more", "is damaged"),
        ("q.xlsx", b"PK\x03\x04", "Save it as CSV"),
    ],
    ids=range(14),
)
def test_a_broken_file_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_an_oversized_row_is_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROW_CHARS", 1000)
    with pytest.raises(InputError, match="a row is over"):
        read("q.jsonl", json.dumps({"question": "?" * 500_000}))


def test_limit_takes_evenly_from_types_and_grows_by_adding(tmp_path):
    kinds = ["common"] * 90 + ["middling"] * 20 + ["rare"] * 2
    rows = [{"question": "Q", "answer": "A", "image": data_uri(), "category": kind} for kind in kinds]
    path = write_rows(tmp_path / "q.jsonl", rows)
    assert Counter(one.type for one in Dataset(path=path, limit=12)) == {
        "common": 5,
        "middling": 5,
        "rare": 2,
    }
    small, large, other = (
        {q.id for q in Dataset(path=path, limit=n, seed=s)} for n, s in [(6, 0), (12, 0), (12, 1)]
    )
    assert small < large != other


def test_a_fingerprint_follows_an_images_content_and_not_its_name(tmp_path):
    for name, shade in (("a.bmp", 1), ("b.bmp", 1), ("c.bmp", 2)):
        (tmp_path / name).write_bytes(png(shade, "BMP"))
    rows = [{"question": "Q", "answer": "A", "image": f"{name}.bmp"} for name in "abc"]
    a, b, c = Dataset(path=write_rows(tmp_path / "q.jsonl", rows)).fingerprints.values()
    assert a == b != c


def test_repeated_ids_stay_apart(read, tmp_path):
    read("q.csv", "id,question,answer,image\n" + "".join(f"{i},Q,A,a.png\n" for i in ("x", "x#2", "x", "x")))
    assert len({question.id for question in Dataset(path=tmp_path / "q.csv")}) == 4


def test_the_papers_sets_come_from_a_copy_or_the_hub(tmp_path, monkeypatch):
    copy, asked = paper_copy(tmp_path), []
    tasks = {(one.benchmark, one.task) for one in Dataset(benchmarks=PAPER_KEYS, path=copy)}
    assert len(tasks) == 10
    assert tasks > {("robospatial", "yes_no"), ("refunseen", "point_in_mask"), ("boppose", "pose")}

    def fake_download(repository, **options):
        asked.append((repository, options["repo_type"], options["allow_patterns"]))
        return str(copy)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fake_download)
    assert [one.system for one in Dataset(benchmarks=["bopgrasp"])] == ["The set's own prompt."] * 2
    assert asked == [("siyich/spacetools-eval-benchmarks", "dataset", ["data/bopgrasp.parquet"])]


def test_an_unreachable_hub_is_answered_with_the_way_to_a_copy(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="hf download RussRobin/SpatialBench"):
        Dataset(benchmarks=["spatialbench"]).check()


def test_spatialbench_reads_from_its_own_layout(tmp_path):
    (tmp_path / "positional").mkdir()
    (tmp_path / "positional/1.jpg").write_bytes(png(kind="JPEG"))
    row = {"image": "positional/1.jpg", "question": "Which is closer? (A) cup (B) pen", "answer": "B"}
    (tmp_path / "positional.json").write_text(json.dumps([row]))
    (question,) = Dataset(benchmarks=["spatialbench"], path=tmp_path)
    assert (question.benchmark, question.task, question.truth) == ("spatialbench", "choice", "B")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "data.limit=0"),
        ({"limt": 1}, "'limit'"),
        ({"benchmarks": ["blinkdept"]}, "blinkdepth"),
        ({}, "data.path"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Dataset(**options).check()
