"""Real DETR and SAM 2.1 tiny in Ray workers, on a Middlebury photo with measured depth."""

import asyncio

import numpy as np
import pytest
import skimage.data
from PIL import Image
from scipy import ndimage

from tests.vision.batches import invoke_together
from tests.vision.scenes import call
from toolshed import load_tool_configs
from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.tools.bounding_box import BoundingBoxTool
from toolshed.tools.depth_estimator import DepthEstimatorTool
from toolshed.tools.detector import DetectorTool
from toolshed.tools.sam2 import Sam2SegmentationTool

SAM2 = "facebook/sam2.1-hiera-tiny"


@pytest.fixture(scope="module")
def photo():
    left, _, disparity = skimage.data.stereo_motorcycle()
    camera = Camera(994.978, 994.978, 311.193, 254.877, 741, 500)
    return attach_depth(Image.fromarray(left), camera.fx * 0.193001 / (disparity + 31.086), camera)


def count(toolkit, tool, name):
    stats = toolkit.get_per_actor_stats(tool)
    return sum(each.get(name, 0) for each in (stats.values() if isinstance(stats, dict) else stats))


async def test_five_points_at_once_run_the_encoder_once(vision_toolkit, photo):
    image = photo.copy()
    image.info["test"] = "unseen by any other test"
    before = await asyncio.to_thread(count, vision_toolkit, "sam2", "encode_items")
    points = [(0.55, 0.36), (0.3, 0.4), (0.8, 0.45), (0.5, 0.95), (0.76, 0.13)]  # tank, seat, bin, floor, box
    results = await asyncio.gather(
        *(vision_toolkit.acall_tool("sam2", "segment_from_point", image, x=x, y=y) for x, y in points)
    )
    assert await asyncio.to_thread(count, vision_toolkit, "sam2", "encode_items") == before + 1
    for (x, y), result in zip(points, results, strict=True):
        assert result.value["mask"].shape == (500, 741) and result.value["mask"][int(y * 500), int(x * 741)]
        assert f"({x:.3f}, {y:.3f}); predicted IoU {result.value['iou_score']:.3f}" in result.text
    assert len({result.value["mask"].sum() for result in results}) == 5
    both = await vision_toolkit.acall_tool("sam2", "segment_from_points", image, points[:2])
    assert both.value["mask"][200, 222] and both.value["iou_scores"].shape == (3,)


def test_the_motorcycle_is_measured(vision_toolkit, photo):
    with vision_toolkit.episode(images=[photo]) as episode:
        (found,) = episode.call("detector.detect_boxes", {"image_index": 0, "obj_name": "Motorcycles"}).value
        episode.call("sam2.segment_from_box", {"image_index": 0, "box": found["box"]})
        episode.call("depth_estimator.estimate_depth_with_pointcloud", {"image_index": 0})
        names = {
            "point_cloud": "$point_cloud",
            "mask": "$segmentation_mask",
            "focal_length_px": "$focal_length_px",
        }
        box = episode.call("bounding_box.compute_bbox", names).value
        cloud, mask = episode.variables["point_cloud"], episode.variables["segmentation_mask"]
    assert found["label"] == "motorcycle" and mask.sum() > 80_000
    assert 2.3 < np.linalg.norm(box["centre"]) < 2.5 and 1.4 < box["extent"][0] < 2.0
    for grown in (3, 5):  # the figure does not hang on where the mask's edge falls
        looser = ndimage.binary_dilation(mask, np.ones((3, 3)), iterations=grown)
        assert 1.4 < BoundingBoxTool().compute_bbox(cloud, looser, 995).value["extent"][0] < 1.5
    assert BoundingBoxTool(remove_outliers=False).compute_bbox(cloud, mask, 995).value["extent"][0] > 2.3


def test_one_pass_of_a_fixed_label_detector_serves_every_name(vision_toolkit, photo):
    detector = vision_toolkit.detector
    x0, y0, x1, y1 = detector.detect_boxes(photo).value[0]["box"]
    before = count(vision_toolkit, "detector", "forward_items")
    one = detector.detect_one(photo, "the motorcycle")
    assert one.value == [pytest.approx(((x0 + x1) / 2, (y0 + y1) / 2), abs=1e-3)]
    assert list(one.variables) == ["the_motorcycle_detections"]
    assert detector.detect_all(photo, "giraffe").outcome == "no_result"
    unknown = detector.detect_all(photo, "motorbike")
    assert unknown.outcome == "bad_call" and "Did you mean 'motorcycle'" in unknown.text
    assert "toothbrush" in unknown.text and "N/A" not in unknown.text
    assert count(vision_toolkit, "detector", "forward_items") == before
    assert vision_toolkit.versions()["detector"]["version"].startswith("facebook/detr-resnet-50@")


@pytest.mark.parametrize(
    ("method", "arguments", "advice"),
    [
        ("segment_from_point", {"x": 370.5, "y": 250}, "send (0.500, 0.500)"),
        ("segment_from_points", {"points": []}, "got shape"),
        ("segment_from_box", {"box": [0.9, 0.1, 0.1, 0.9]}, "x0 < x1"),
    ],
)
def test_sam2_refuses_bad_prompts(vision_toolkit, photo, method, arguments, advice):
    result = vision_toolkit.call_tool("sam2", method, photo, **arguments)
    assert result.outcome == "bad_call" and advice in result.text


@pytest.mark.slow
def test_a_batch_of_images_gives_each_its_own_mask(photo):
    tool = Sam2SegmentationTool(SAM2)
    calls = [
        ("segment_from_point", {"image": photo, "x": 0.8, "y": 0.45}),
        ("segment_from_point", {"image": photo.transpose(Image.FLIP_LEFT_RIGHT), "x": 0.2, "y": 0.45}),
        ("segment_from_point", {"image": photo, "x": 2, "y": 0.45}),
    ]
    plain, mirrored, bad = invoke_together(tool, calls)
    a, b = plain.value["mask"], mirrored.value["mask"][:, ::-1]
    assert (a & b).sum() / (a | b).sum() > 0.8 and bad.outcome == "bad_call"
    assert (tool.get_stats()["encode_items"], tool.get_stats()["encode_batches"]) == (2, 1)


@pytest.mark.slow
def test_bfloat16_finds_the_same_motorcycle(photo, monkeypatch):
    """Most CPUs emulate bfloat16 products very slowly, so they are summed in float32, as a GPU sums them."""
    import torch

    def widened(function):
        def run(*args, **options):
            if {each.dtype for each in args if torch.is_tensor(each)} != {torch.bfloat16}:
                return function(*args, **options)  # which refuses mixed types
            products.append(function)
            return function(
                *(each.float() if torch.is_tensor(each) else each for each in args), **options
            ).bfloat16()

        return run

    products = []
    for name in ("linear", "conv2d", "scaled_dot_product_attention"):
        monkeypatch.setattr(torch.nn.functional, name, widened(getattr(torch.nn.functional, name)))
    found = call(DetectorTool(dtype="bfloat16"), "detect_boxes", image=photo, obj_name="motorcycle").value
    sam2 = Sam2SegmentationTool(SAM2, dtype="bfloat16")
    mask = call(sam2, "segment_from_box", image=photo, box=found[0]["box"]).value["mask"]
    assert 80_000 < mask.sum() < 100_000 and len(set(products)) == 3


@pytest.mark.slow
def test_zoedepth_puts_the_motorcycle_within_a_fifth_of_its_measured_distance(vision_toolkit, photo):
    plain = Image.fromarray(np.asarray(photo))
    (found,) = vision_toolkit.detector.detect_boxes(photo, "motorcycle").value
    segmented = vision_toolkit.sam2.segment_from_box(photo, found["box"], _draw=False)
    assert segmented.image == []
    tool = DepthEstimatorTool(**load_tool_configs("cpu_zoe")["depth_estimator"]["args"])
    depth = tool.estimate_depth_with_pointcloud(plain).value
    assert (depth["depth_source"], depth["focal_source"]) == ("estimated", "field_of_view")
    box = BoundingBoxTool().compute_bbox(
        depth["point_cloud"], segmented.value["mask"], depth["focal_length_px"]
    )
    assert np.linalg.norm(box.value["centre"]) == pytest.approx(2.42, rel=0.2)
