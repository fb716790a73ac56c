"""Small question sets in the layouts that the readers meet, and a way to run them."""

import base64
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from toolshed.launch.cli import main
from toolshed.records import RunFolder
from toolshed.scoring.coordinates import GRASP_LABELS
from toolshed.scoring.regions import encode_mask

GRASP = [(0.5, 0.5), (0.4, 0.5), (0.6, 0.5), (0.4, 0.7), (0.6, 0.7)]
CUBE = [(0.2, 0.2), (0.4, 0.2), (0.4, 0.4), (0.2, 0.4), (0.3, 0.3), (0.5, 0.3), (0.5, 0.5), (0.3, 0.5)]
SQUARE = "[(0.2, 0.2), (0.4, 0.2), (0.4, 0.4), (0.2, 0.4)]"
MASK = np.zeros((10, 20), bool)
MASK[2:4, 10:20] = True


def labelled(points, order=range(5)):
    return ", ".join(f"{GRASP_LABELS[i]}: {list(points[i])}" for i in order)


def png(shade=0, kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (32, 24), (shade % 256, shade // 256, 90)).save(file, kind)
    return file.getvalue()


def struct(shade):
    return {"bytes": png(shade), "path": None}


def shades(question):
    return [picture.load().getpixel((0, 0))[0] for picture in question.pictures]


def data_uri(shade=0):
    return "data:image/png;base64," + base64.b64encode(png(shade)).decode()


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def letters(path, count, say=lambda number: "A"):
    """Questions whose truth is A, two to an image, and whose text tells `parrot` what to reply."""
    rows = [
        {"question": f"Q{n} say: {say(n)}", "answer": "A", "image": data_uri(n // 2)} for n in range(count)
    ]
    return write_rows(path, rows)


def paper_copy(folder):
    """The nine files in the hub's layout, each with right and wrong replies for `parrot`."""
    mask, hit, miss = encode_mask(MASK), "[(0.7, 0.3)]", "[(0.1, 0.9)]"
    mirrored = labelled([GRASP[i] for i in (0, 2, 1, 4, 3)])
    sets = {
        "robospatial": (
            "RoboSpatial/home",
            [(SQUARE, "[(0.3, 0.3)]"), (SQUARE, miss), *[("Yes", "yes.")] * 2],
        ),
        "reflocation": ("RefSpatial", [(mask, hit)] * 4),
        "refplacement": ("RefSpatial", [(mask, hit), (mask, miss)]),
        "refunseen": ("RefSpatial", [(mask, miss)] * 2),
        "blinkdepth": ("BLINK/Relative_Depth", [("B", "(B)"), ("A", "A or B")]),
        "cvb2drelation": ("CV-Bench/2D_Relation", [("A", "A. left")] * 2),
        "cvb3ddepth": ("CV-Bench/3D_Depth", [("A", "B")] * 2),
        "boppose": ("BOP-ASK-Bench-pose", [(str(CUBE), str(CUBE[::-1])), (str(CUBE), SQUARE)]),
        "bopgrasp": ("BOP-ASK-Bench-grasp", [(labelled(GRASP), mirrored)] * 2),
    }
    for key, (source, pairs) in sets.items():
        rows = [
            {
                "data_source": source,
                "prompt": [
                    {"role": "system", "content": "The set's own prompt."},
                    {"role": "user", "content": f"<image>{key} say: <answer>{reply}</answer>"},
                ],
                "images": [{"image": data_uri(index)}],
                "reward_model": {"ground_truth": truth, "style": "rule"},
            }
            | ({} if key.startswith("bop") else {"extra_info": {"index": index, "question": key}})
            for index, (truth, reply) in enumerate(pairs)
        ]
        write_rows(folder / "data" / f"{key}.parquet", rows)
    return folder


def parrot(messages):
    """A fake model that replies with what follows `say:`."""
    return next(message.text for message in messages if message.role == "user").partition("say: ")[2]


def evaluate(out, *overrides, script="tests.evaluation.tables:parrot"):
    """Run `toolshed eval` in this process. Returns its status and its folder."""
    policy = ["policy=scripted", f"policy.replies={script}"] if script else []
    return main(["eval", *policy, f"out={out}", *overrides]), RunFolder(out)


def table(run):
    return {entry["name"]: entry for entry in run.summary()["table"]}
