"""Reading videos: the sampling rule, times, rotation, limits and sharing."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.views.videos import number_of, numbered, write_video
from toolshed.errors import InputError
from toolshed.images import frame_of, is_video, load_video, video, video_file, video_text


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mov", "libx265"),
        ("a.mkv", "libx264"),
        ("a.webm", "libvpx-vp9"),
        ("a.avi", "mjpeg"),
        ("b.avi", "libx264"),
        ("a.mts", "libx264"),
    ],
)
def test_frames_are_spaced_evenly_and_carry_their_times(tmp_path, name, codec):
    path = write_video(tmp_path / name, 50, codec)
    assert is_video(path) and is_video(path.read_bytes())
    frames = load_video(path, 6)
    assert [number_of(frame) for frame in frames] == [0, 9, 19, 29, 39, 49]
    assert [frame_of(frame).time for frame in frames] == pytest.approx([0, 0.9, 1.9, 2.9, 3.9, 4.9])
    assert frame_of(frames[0]).duration == pytest.approx(5)
    wanted = [47, 11, 12, 13, 35, 11, 24]  # around the key frames, and out of order
    assert [number_of(frame) for frame in video.frames_at(path, [n / 10 for n in wanted])] == wanted


def test_a_short_video_with_uneven_times_gives_each_frame_once(tmp_path):
    frames = load_video(write_video(tmp_path / "a.mp4", 4, stamps=[0, 1, 7, 8]).read_bytes())
    assert video_text(frames, 2).splitlines() == [
        "A video of 0.90 s, as 4 frames:",
        "Image 2, at 0.00 s: <image>",
        "Image 3, at 0.10 s: <image>",
        "Image 4, at 0.70 s: <image>",
        "Image 5, at 0.80 s: <image>",
    ]


def test_frames_that_were_trimmed_off_stay_hidden(tmp_path):
    frames = load_video(write_video(tmp_path / "a.mp4", 20, stamps=range(-5, 15)), 3)
    assert [(number_of(frame), frame_of(frame).time) for frame in frames] == [(5, 0), (12, 0.7), (19, 1.4)]


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_rotation_is_applied(tmp_path, degrees, mirrored):
    (frame,) = load_video(write_video(tmp_path / "a.mov", [numbered(5)], rotation=(degrees, mirrored)))
    shown = np.rot90(numbered(5), degrees // 90)  # FFmpeg counts anticlockwise, and mirrors afterwards
    assert np.abs(np.asarray(frame, float) - (shown[:, ::-1] if mirrored else shown)).mean() < 10


def test_frames_have_square_pixels_and_a_bounded_size(tmp_path):
    assert load_video(write_video(tmp_path / "a.mp4", 2, aspect=Fraction(2)))[0].size == (192, 64)
    assert load_video(write_video(tmp_path / "b.mp4", [numbered(1, (2048, 64))]))[0].size == (1024, 32)


@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.mkv", "a.avi"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name):
    noise = list(np.random.default_rng(0).integers(0, 255, (40, 64, 96, 3), np.uint8))
    options = {"movflags": "faststart"} if name == "fast.mp4" else {}
    data = write_video(tmp_path / name, noise, options=options).read_bytes()
    with pytest.raises(InputError, match=r"damaged|incomplete"):
        load_video(data[: len(data) // 2])


def test_other_files_are_refused_with_their_cause(tmp_path):
    write_video(tmp_path / "real.mp4", 3)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    (tmp_path / "empty.mp4").touch()
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        container.mux([*stream.encode(sound), *stream.encode()])
    causes = {"list": "not a video", "empty": "is empty", "sound": "no video track", "none": "does not exist"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load_video(tmp_path / f"{name}.mp4")
    assert not is_video(Path(__file__).parents[1] / "vision" / "portrait.heic")


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_SECONDS", -1, "to decode"),
        ("MAX_VIDEO_FRAMES", 5, "over 5 frames"),
        ("MAX_VIDEO_BYTES", 100, "GB"),
        ("MAX_FRAME_PIXELS", 1000, "too large"),
    ],
)
def test_decoding_is_bounded(tmp_path, monkeypatch, limit, value, cause):
    monkeypatch.setattr(video_file, limit, value)
    with pytest.raises(InputError, match=cause):
        load_video(write_video(tmp_path / "a.mp4", 10))


def test_callers_at_once_share_one_decoding_until_the_file_changes(tmp_path):
    path = write_video(tmp_path / "a.mp4", 20)
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(load_video, [path] * 8))
    assert len({id(frames[3]) for frames in results}) == 1
    write_video(path, 10)
    assert len(load_video(path)) == 10
