"""Videos in rows, in trainers' prompts, in episodes and in `annotate`."""

import json
import zipfile

import pyarrow.parquet as parquet
import pytest
from PIL import Image

from tests.views.videos import number_of, write_video
from toolshed import Episode
from toolshed.datasets import Dataset
from toolshed.datasets.rl_table import write_rl_table
from toolshed.errors import InputError
from toolshed.images import frame_of, load_video, video
from toolshed.pipelines.annotate.inputs import find_inputs
from toolshed.pipelines.annotate.settings import DataSettings
from toolshed.tools.video import VideoTool
from toolshed.values import safe

FRAMES = "A video of 2.00 s, as 2 frames:\nImage {}, at 0.00 s: <image>\nImage {}, at 1.90 s: <image>"


@pytest.fixture
def folder(tmp_path):
    write_video(tmp_path / "walk.mp4", 20)
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    return tmp_path


def table(folder, *rows, **settings):
    lines = (json.dumps({"question": "How many?", "answer": "2"} | row) for row in rows)
    (folder / "rows.jsonl").write_text("\n".join(lines))
    return Dataset(path=folder / "rows.jsonl", **{"video_frames": 2} | settings)


@pytest.mark.parametrize(
    "row",
    [
        {"video": "walk.mp4"},
        {"videos": [{"video": "walk.mp4"}], "question": "<video>How many?"},
        {"question": [{"content": [{"type": "video", "video": "walk.mp4"}, {"text": "How many?"}]}]},
    ],
)
def test_a_rows_video_becomes_frames_with_their_times(folder, row):
    (question,) = table(folder, row)
    assert question.text == FRAMES.format(0, 1) + "\nHow many?"
    assert [number_of(picture.load()) for picture in question.pictures] == [0, 19]


def test_questions_about_one_video_decode_it_once(folder, monkeypatch):
    calls, decode = [], video.decode_frames
    monkeypatch.setattr(video, "decode_frames", lambda *given: calls.append(given) or decode(*given))
    questions = list(table(folder, *[{"video": "walk.mp4"}] * 3))
    assert not calls
    assert len([picture.load() for question in questions for picture in question.pictures]) == 6
    assert len(calls) == 1


def test_a_video_beside_images_is_shown_only_if_it_is_asked_for(folder):
    row = {"video": "walk.mp4", "image": "photo.png"}
    data = table(folder, row)
    assert len(next(iter(data)).pictures) == 1 and "not shown the images in video" in data.describe()
    (question,) = table(folder, row | {"question": "Is <image> in <video>?"})
    assert question.text == f"Is <image> in {FRAMES.format(1, 2)}\n?"
    assert len(next(iter(table(folder, row, columns={"video": "video"}))).pictures) == 3


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"video": "gone.mp4"}, "the video 'gone.mp4' is missing"),
        ({"video": "photo.png"}, "is not a video"),
        ({"video": "https://example.com/a.mp4"}, "download it"),
        ({"video": {"video": "walk.mp4", "video_start": 1}}, "video_start"),
        ({"video": "walk.mp4", "question": "<video> or <video>?"}, "2 <video> marks"),
        ({"image": "walk.mp4"}, "data.columns.video"),
    ],
)
def test_unusable_videos_are_reported_before_the_run(folder, row, cause):
    with pytest.raises(InputError, match=cause):
        table(folder, row).check()


def test_a_table_for_training_names_the_video_and_reads_back_alike(folder):
    rows = (
        {"video": "walk.mp4"},
        {"video": "walk.mp4", "image": "photo.png", "question": "<video>\nIs <image> in it?"},
    )
    questions = list(table(folder, *rows, {"image": "photo.png"}))
    write_rl_table(questions, folder / "train.parquet")
    written = parquet.read_table(folder / "train.parquet").to_pylist()
    assert written[0]["prompt"][1]["content"] == "<video>\nHow many?" and not written[0]["images"]
    assert written[0]["videos"] == [{"video": str(folder / "walk.mp4"), "nframes": 2}]
    assert [one.text for one in Dataset(path=folder / "train.parquet")][:2] == [
        one.text for one in questions[:2]
    ]


def test_trainers_see_a_video_as_evaluation_does(folder):
    from toolshed.integration._problem import read_prompt

    cell = {"video": str(folder / "walk.mp4"), "nframes": 2}
    parts = [{"type": "video", **cell}, {"type": "text", "text": "\nHow many?"}]
    (in_verl,) = read_prompt([{"role": "user", "content": parts}])
    (in_openrlhf,) = read_prompt("<video>\nHow many?", videos=[cell])
    assert in_verl.text == in_openrlhf.text == next(iter(table(folder, {"video": "walk.mp4"}))).text
    assert number_of(in_verl.images[1]) == 19 and in_verl.images[1] is in_openrlhf.images[1]


def test_vsibench_is_read_from_its_published_layout_and_averaged_as_its_own_code_does(folder, monkeypatch):
    from toolshed.results.lines import lines_of
    from toolshed.results.questions import QuestionScores

    monkeypatch.setenv("TOOLSHED_HOME", str(folder / "home"))
    with zipfile.ZipFile(folder / "scannet.zip", "w") as archive:
        archive.write(folder / "walk.mp4", "scannet/scene0001_00.mp4")
    choice = {"options": ["A. left", "B. right"], "ground_truth": "B"}
    kinds = ["object_counting", "object_rel_direction_easy", *["object_rel_direction_hard"] * 2]
    about = {"dataset": "scannet", "scene_name": "scene0001_00", "question": "Which?"}
    rows = [
        about | {"id": n, "question_type": kind} | (choice if n else {"options": None, "ground_truth": "4"})
        for n, kind in enumerate(kinds)
    ]
    (folder / "test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    questions = list(Dataset(benchmarks=["vsibench"], path=folder))
    assert [(one.task, one.truth, len(one.pictures)) for one in questions[:2]] == [
        ("number", "4", 20),
        ("choice", "B", 20),
    ]
    headline = lines_of(
        {one.id: QuestionScores("vsibench", one.type, one.task, "", "") for one in questions}
    )[-1]
    assert headline.weights == [1 / 2, 1 / 4, 1 / 8, 1 / 8]


def test_a_tool_gives_other_frames_also_after_the_frames_have_crossed_http(folder):
    frames = safe.loads(safe.dumps(load_video(folder / "walk.mp4", 2)))
    (folder / "walk.mp4").unlink()
    with Episode(None, [Image.new("RGB", (8, 8)), *frames], local_tools=[VideoTool()]) as episode:
        result = episode.call("video.get_frames", {"times": [0.72, 2.0]})
        assert result.text == "The frames at 0.70, 1.90 s.\nReturned as image_index 3, 4."
        assert (number_of(episode.images[3]), frame_of(episode.images[3]).number) == (7, 7)
        assert "0 to 2.00 s" in episode.call("video.get_frames", {"times": [9]}).text
        assert episode.call("video.get_frames", {"times": [1], "video": 1}).outcome == "bad_call"


def test_a_video_that_is_too_large_to_travel_has_only_its_sampled_frames(folder, monkeypatch):
    monkeypatch.setattr(video, "MAX_CARRIED_BYTES", 10)
    assert VideoTool().get_frames([1], _images=load_video(folder / "walk.mp4", 2)).outcome == "no_result"


def test_annotate_takes_a_videos_frames_as_photos(folder):
    photos = find_inputs(folder / "walk.mp4", DataSettings(video_frames=3)).photos
    assert list(photos) == ["walk.mp4#t=0.000", "walk.mp4#t=0.900", "walk.mp4#t=1.900"]
    assert [number_of(photo.read().image) for photo in photos.values()] == [0, 9, 19]
    assert len({photo.digest() for photo in photos.values()}) == 3

    among_photos = find_inputs(folder, DataSettings())
    assert list(among_photos.photos) == ["photo.png"] and "walk.mp4" in among_photos.warnings[0]
    assert len(find_inputs(folder, DataSettings(video_frames=2)).photos) == 3

    (folder / "photo.png").unlink()
    (folder / "broken.MOV").write_bytes(b"no video")
    photos = find_inputs(folder, DataSettings()).photos
    assert len(photos) == 21
    with pytest.raises(InputError, match="not a video"):
        photos["broken.MOV"].read()
