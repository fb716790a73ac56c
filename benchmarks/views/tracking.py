"""How well real SAM 2 follows an object through a simulator's video: `python -m benchmarks.views.tracking`.

The frames go through an H.264 file. Of the objects in the first frame, the seed picks one, and the prompt
is the one point that lies deepest inside it. The first frame does not count. With `--mask` the prompt is the
object's true mask, which no model has: that measures the following alone.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from scipy import ndimage

from toolshed.images import load_video
from toolshed.sim import make_video
from toolshed.tools.sam2_video import Sam2VideoTool

MODEL = "facebook/sam2.1-hiera-tiny"
FIRST_SEED, TARGET = 7000, 0.8


def track_ious(
    tool: Sam2VideoTool, seed: int, count: int, start: int = 0, by_mask: bool = False
) -> tuple[str, list[float]]:
    """The object's name, and its mask's IoU in each frame."""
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
    prompt = {"mask": truth[start]} if by_mask else {"x": x, "y": y}
    masks = tool.track(start, images=frames, **prompt).value["masks"]
    both, either = (masks & truth).sum(axis=(1, 2)), (masks | truth).sum(axis=(1, 2))
    return views.names[chosen], np.where(either, both / either.clip(min=1), 1).tolist()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=10)
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--mask", action="store_true")
    options = parser.parse_args()
    tool, means = Sam2VideoTool(MODEL, erosion_px=0, no_output_image=True), []
    for seed in range(FIRST_SEED, FIRST_SEED + options.videos):
        name, (marked, *later) = track_ious(tool, seed, options.frames, by_mask=options.mask)
        print(f"Seed {seed}, the {name}: {marked:.2f}, then {np.round(later, 2).tolist()}", flush=True)
        means.append(float(np.mean(later)))
    print(
        f"Mean IoU from {'the true first mask' if options.mask else 'one point'}: {np.mean(means):.3f} "
        f"(target: {TARGET}). The videos' own means run from {min(means):.2f} to {max(means):.2f}."
    )
    return int(np.mean(means) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
