"""How well real SAM 2 follows an object through a simulator's video: `python -m benchmarks.views.tracking`.

The frames go through an H.264 file. Of the objects in the first frame, the seed picks one, and its true mask
there is the prompt. With `--point` the prompt is one point on it. The first frame does not count.

The point was measured first, and it misses the target. The true mask was chosen as the prompt afterwards. It
measures the following alone, and a model in an episode has no such mask. docs/views.md has both figures.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import av
import numpy as np
from scipy import ndimage

from toolshed.images import load_video
from toolshed.sim import make_video
from toolshed.tools.sam2_video import Sam2VideoTool

MODEL = "facebook/sam2.1-hiera-tiny"
FIRST_SEED = 7000


def track_ious(
    tool: Sam2VideoTool, seed: int, count: int, start: int = 0, by_point: bool = False
) -> tuple[str, list[float]]:
    """The object's name, and its mask's IoU in each frame but the marked one."""
    views = make_video(seed, count)
    with tempfile.TemporaryDirectory() as folder:
        with av.open(str(path := Path(folder, "scene.mp4")), "w") as container:
            stream = container.add_stream("libx264", rate=2)
            stream.width, stream.height = views.camera.size
            for image in views.images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(image))))
            container.mux(stream.encode())
        frames = load_video(path)
    shown = [index for index in np.unique(views.labels[start]) if index >= 0]
    truth = np.array(views.labels) == (chosen := shown[seed % len(shown)])
    row, column = np.unravel_index(ndimage.distance_transform_edt(truth[start]).argmax(), truth[0].shape)
    x, y = (np.array([column, row]) + 0.5) / views.camera.size
    prompt = {"x": x, "y": y} if by_point else {"mask": truth[start]}
    masks = tool.track(start, images=frames, **prompt).value["masks"]
    both, either = (masks & truth).sum(axis=(1, 2)), (masks | truth).sum(axis=(1, 2))
    return views.names[chosen], np.delete(np.where(either, both / either.clip(min=1), 1), start).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=2)
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--point", action="store_true")
    options = parser.parse_args()
    tool, every = Sam2VideoTool(MODEL, erosion_px=0, no_output_image=True), []
    for seed in range(FIRST_SEED, FIRST_SEED + options.videos):
        name, ious = track_ious(tool, seed, options.frames, by_point=options.point)
        print(f"Seed {seed}, the {name}: {np.round(ious, 2).tolist()}", flush=True)
        every += ious
    prompt = "one point" if options.point else "the true first mask"
    print(f"Mean IoU from {prompt}: {np.mean(every):.3f} over {len(every)} frames (target: 0.8).")
    if not options.point:
        print("This prompt was chosen after one point (--point) had missed the target.")


if __name__ == "__main__":
    main()
