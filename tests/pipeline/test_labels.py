"""The parts of annotation that need no cluster: masks, duplicates, caveats and the tools' settings."""

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from toolshed import load_tool_configs
from toolshed._util.host.allocator import KEEP_TENSORS
from toolshed.geometry import Camera
from toolshed.images import attach_camera
from toolshed.pipelines.annotate import rle
from toolshed.pipelines.annotate.duplicates import merge_duplicates
from toolshed.pipelines.annotate.inputs import LoadedPhoto
from toolshed.pipelines.annotate.objects import ImageAnnotations, View, add_box, add_mask, blank_annotation
from toolshed.pipelines.annotate.overlay import draw_overlay
from toolshed.pipelines.annotate.tuning import fits_in_process, tune
from toolshed.pipelines.annotate.working_copy import WorkingCopy
from toolshed.records.annotations import completed, object_row
from toolshed.tools.bounding_box import BoundingBoxTool


@pytest.mark.parametrize("seed", range(40))
def test_masks_encode_overlap_and_scale_as_whole_arrays_do(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 30, 2).tolist()
    first, second = (rng.random((height, width)) < rng.choice([0, 0.02, 0.5, 0.98, 1]) for _ in range(2))
    first[: rng.integers(0, 3), :] = first[:, : rng.integers(0, 3)] = False
    encoded = rle.encode(first)
    assert encoded["counts"].encode() == coco_masks.encode(np.asfortranarray(first, np.uint8))["counts"]
    assert rle.area(rle.runs(encoded)) == first.sum()
    assert rle.shared_area(rle.runs(encoded), rle.runs(rle.encode(second))) == (first & second).sum()
    size = (int(width * 2.45), int(height * 2.45))
    grey = np.asarray(Image.fromarray(first.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))
    is_clear = np.abs(grey - 0.5) > 0.01
    assert np.array_equal(rle.decode(rle.resized(encoded, *size))[is_clear], (grey > 0.5)[is_clear])


def detected(label, left, top, right, bottom):
    found = blank_annotation(
        {"label": label, "score": 0.9, "box": [left / 100, top / 100, right / 100, bottom / 100]}
    )
    mask = np.zeros((100, 100), bool)
    mask[top:bottom, left:right] = True
    add_mask(found, mask)
    return found


WHOLE, NEARLY, PART = (10, 10, 90, 90), (12, 10, 90, 86), (20, 30, 80, 80)
LEFT, RIGHT = (10, 10, 50, 90), (50, 10, 90, 90)


@pytest.mark.parametrize(
    (
        "given",
        "expected",
    ),  # the most confident first; each survivor's position, and the labels that it absorbed
    [
        ([("couch", WHOLE), ("chair", NEARLY), ("bed", NEARLY)], {0: ["chair", "bed"]}),
        ([("oven", WHOLE), ("oven", PART)], {0: ["oven"]}),
        ([("oven", PART), ("microwave", PART), ("oven", WHOLE)], {2: ["oven", "microwave"]}),
        ([("oven", WHOLE), ("oven", LEFT), ("oven", RIGHT)], {0: ["oven", "oven"]}),
        ([("book", LEFT), ("book", RIGHT), ("book", WHOLE)], {0: ["book"], 1: []}),
        ([("cup", (40, 40, 50, 50)), ("table", WHOLE)], {0: [], 1: []}),
        ([("couch", WHOLE), ("person", PART)], {0: [], 1: []}),
        ([("person", (10, 10, 55, 90)), ("person", (40, 10, 90, 90))], {0: [], 1: []}),
    ],
)
def test_one_object_gets_one_annotation(given, expected):
    objects = [detected(label, *place) for label, place in given]
    kept = merge_duplicates(objects)
    assert {objects.index(found): [other["label"] for other in found["merged"]] for found in kept} == expected


def test_an_object_without_a_mask_is_kept():
    bare = blank_annotation({"label": "oven", "score": 0.5, "box": [0.1, 0.1, 0.9, 0.9]})
    assert len(merge_duplicates([detected("oven", *WHOLE), bare])) == 2


@pytest.mark.parametrize(
    ("place", "truncated"),
    [((0, 9, 20, 20), True), ((9, 0, 20, 20), True), ((9, 9, 100, 20), True), ((9, 9, 20, 100), True),
     ((1, 1, 99, 99), False)],
)  # fmt: skip
def test_an_object_at_any_edge_is_truncated(place, truncated):
    assert detected("fridge", *place)["truncated"] is truncated


GUESSED = Camera.from_field_of_view(60, 100, 100)


@pytest.mark.parametrize(
    ("photo", "view", "caveats"),
    [
        ({}, View(GUESSED, "estimated", "field_of_view"), ["estimated_depth", "guessed_focal_length"]),
        ({}, View(GUESSED, "estimated", "exif"), ["estimated_depth"]),
        ({}, View(), ["estimated_depth"]),  # a user's own tools, which do not say
        ({"is_nominal": True}, View(GUESSED, "measured", "calibration"), ["published_camera"]),
        ({"warnings": ("It may not fit.",)}, View(GUESSED, "measured", "calibration"), ["input_warning"]),
    ],
)
def test_a_size_says_why_it_is_an_estimate(photo, view, caveats):
    image = Image.new("RGB", (100, 100))
    loaded = LoadedPhoto(attach_camera(image, GUESSED) if photo else image, **photo)
    found, points = detected("cat", *PART), np.random.default_rng(0).uniform(-0.1, 0.1, (2000, 3))
    add_box(
        found, BoundingBoxTool().compute_bbox(points + np.array([0, 0, 2]), np.ones((100, 100)), 87).value
    )
    output = WorkingCopy(loaded, 10_000).output(ImageAnnotations([found], view, 0), lambda overlay: None)
    assert output["objects"][0]["size_caveats"] == caveats
    assert [cell[0] for cell in object_row(output, output["objects"][0])[2:4]] == ["~", "~"]


def test_a_label_does_not_hide_a_small_object():
    small, below = detected("cup", 52, 46, 56, 49), detected("book", 50, 50, 60, 60)
    image, output = Image.new("RGB", (100, 100), "white"), {"objects": [below, small]}
    overlay = np.asarray(draw_overlay(image, completed(output | {"depth": None})))
    is_label = overlay.max(axis=2) < 80
    assert is_label.sum() > 5000 and not is_label[589:627, 666:717].any()


def test_tuning_keeps_what_a_tool_set_says_and_reserves_no_cores_on_a_shared_cluster(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8))
    own = {"cache_mb": 64, "resources": {"num_cpus": 3}}
    tools = {
        "detector": own,
        "sam2": {"num_actors": 2, "env_vars": {"MALLOC_MMAP_MAX_": 9}},
        "depth_estimator": {"gpu_memory_gb": 9},
        "bounding_box": None,
    }
    assert tune(tools, is_local=True, keep_cache=False) == {
        "detector": own,
        "sam2": {"num_actors": 2, "cache_mb": 0, "resources": {"num_cpus": 4}}
        | {"env_vars": KEEP_TENSORS | {"MALLOC_MMAP_MAX_": 9}},
        "depth_estimator": {"gpu_memory_gb": 9, "cache_mb": 0},
        "bounding_box": {"cache_mb": 0},
    }
    assert tune(tools, is_local=False, keep_cache=True) == tools | {"bounding_box": {}}


@pytest.mark.parametrize("name", ["demo", "cpu", "cpu_zoe", "cpu_open"])
def test_the_tool_sets_for_a_cpu_need_no_pools(name):
    assert fits_in_process(load_tool_configs(name))


@pytest.mark.parametrize(
    "setting",
    [
        {"num_actors": 2},
        {"timeout": "60"},
        {"max_batch_size": 4},
        {"cache_dir": "cache"},
        {"import_path": "mine:Segmenter"},
        {"python": "/opt/env/bin/python"},
        {"env_vars": {"OMP_NUM_THREADS": 1}},
        {"resources": {"num_gpus": 1}},
        {"args": {"device": "cuda"}},
    ],
    ids=str,
)
def test_a_setting_that_only_a_pool_honours_gets_a_pool(setting):
    tools = load_tool_configs("cpu")
    assert not fits_in_process(tools | {"sam2": tools["sam2"] | setting})
    assert not fits_in_process(tools | {"vlm": tools["sam2"]})
