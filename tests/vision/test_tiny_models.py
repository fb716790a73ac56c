"""The models that are too large for tests run as tiny copies of their real architectures."""

import io
import math
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.vision.batches import invoke_together
from tests.vision.scenes import call
from toolshed.errors import ConfigError, StartError
from toolshed.geometry import Camera
from toolshed.images import attach_camera, load_image
from toolshed.tools.depth_estimator import DEPTH_PRO, DepthEstimatorTool
from toolshed.tools.detector import DetectorTool
from toolshed.tools.sam2 import Sam2SegmentationTool

PHOTOS = [
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(*shape, 3), dtype=np.uint8))
    for seed, shape in enumerate([(60, 80), (60, 80), (90, 50)])
]


@pytest.mark.parametrize("family", ["owlv2", "grounding_dino", "omdet", "rt_detr"])
def test_each_detector_family_answers_alike_alone_and_in_a_batch(tiny, family):
    options = {"model_id": tiny(family), "threshold": 0, "labels": ["cat", "red mug"]}
    alone, together = DetectorTool(**options), DetectorTool(**options)
    names = ["cat", "red mug", None]
    calls = [("detect_boxes", {"image": image, "obj_name": name}) for image in PHOTOS for name in names]
    results = invoke_together(together, calls)
    assert sum(len(result.value) for result in results) > 3
    for (method, arguments), batched in zip(calls, results, strict=True):
        single = call(alone, method, **arguments)
        assert not single.is_error and len(single.value) == len(batched.value)
        assert [one["score"] for one in single.value] == pytest.approx(
            [one["score"] for one in batched.value], abs=1e-3
        )
        for one in single.value:
            assert one["label"] in ([arguments["obj_name"]] if arguments["obj_name"] else names)
            assert 0 <= one["box"][0] < one["box"][2] <= 1 and 0 <= one["box"][1] < one["box"][3] <= 1
    assert together.get_stats()["forward_items"] == 3
    assert together.get_stats()["forward_batches"] <= 2


def test_grounding_dinos_tokens_are_scored_as_whole_names(tiny, monkeypatch):
    tool = DetectorTool(tiny("grounding_dino"), labels=["red mug", "cat"])
    torch = tool._net.torch
    logits = torch.full((1, 3, 256), -9.0)  # [CLS] red mug . cat . [SEP]
    logits[0, 0, 2], logits[0, 1, 4], logits[0, 2, [0, 3, 6]] = 1, 2, 9
    boxes = torch.tensor([[[0.25, 0.5, 0.1, 0.2], [0.75, 0.5, 0.1, 0.2], [0.5, 0.5, 1, 1]]])
    monkeypatch.setattr(tool._net, "forward", lambda _: SimpleNamespace(logits=logits, pred_boxes=boxes))
    assert tool.detect_boxes(PHOTOS[0]).value == [
        {"label": "cat", "score": 0.8808, "box": [0.7, 0.4, 0.8, 0.6]},
        {"label": "red mug", "score": 0.7311, "box": [0.2, 0.4, 0.3, 0.6]},
    ]


def test_an_open_detector_needs_a_name_and_takes_a_long_one(tiny):
    tool = DetectorTool(tiny("owlv2"), threshold=1, dtype="bf16")
    assert "Send obj_name" in call(tool, "detect_boxes", image=PHOTOS[0]).text
    nothing = call(tool, "detect_all", image=PHOTOS[0], obj_name="cat " * 100)
    assert (nothing.outcome, nothing.value, nothing.variables) == ("no_result", [], {})
    assert tool._net.model.dtype == tool._net.torch.bfloat16


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_depth_pro_gives_its_own_focal_length_and_yields_to_a_calibration(tiny, dtype):
    tool = DepthEstimatorTool(checkpoint_path=tiny("depth_pro"), dtype=dtype)
    value = tool.estimate_depth(PHOTOS[0]).value
    assert (value["focal_source"], value["depth_map"].shape) == ("model", (60, 80))
    assert (value["focal_length_px"], value["depth_map"].mean()) == pytest.approx((40, 2), rel=0.02)
    known = tool.estimate_depth(attach_camera(PHOTOS[0], Camera.centred(80, 80, 60))).value
    assert (known["focal_length_px"], known["depth_map"].mean()) == pytest.approx((80, 4), rel=0.02)


def test_without_a_predicted_focal_length_exif_comes_before_the_field_of_view(tiny):
    tool = DepthEstimatorTool(model_id=tiny("depth_anything"), field_of_view=90)
    file, exif = io.BytesIO(), Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 50
    PHOTOS[0].save(file, "JPEG", exif=exif)
    images = [load_image(file.getvalue()), PHOTOS[1].convert("L"), PHOTOS[2]]
    results = invoke_together(
        tool, [("estimate_depth_with_pointcloud", {"image": image}) for image in images]
    )
    assert [result.value["focal_length_px"] for result in results] == pytest.approx(
        [5000 / math.hypot(36, 24), 40, 45]
    )
    assert "from EXIF" in results[0].text and "assumed field of view" in results[1].text
    assert results[2].value["point_cloud"].shape == (4500, 3)
    assert (tool.get_stats()["estimate_items"], tool.get_stats()["estimate_batches"]) == (3, 1)


def test_zoedepth_chooses_indoors_or_outdoors_for_each_image_of_a_batch(tiny):
    tool, voters = DepthEstimatorTool(model_id=tiny("zoedepth")), []
    classifier = tool._net.model.metric_head.mlp_classifier
    classifier.register_forward_hook(lambda _, inputs, votes: voters.append(len(votes)))
    results = invoke_together(tool, [("estimate_depth", {"image": image}) for image in PHOTOS])
    assert voters == [1, 1, 1]  # transformers adds up the votes of a batch
    assert [result.value["depth_map"].shape for result in results] == [(60, 80), (60, 80), (90, 50)]


def test_zoedepths_padding_is_taken_off_again(tiny, monkeypatch):
    """With a fake model whose depth is the brightness, each edge must come back where it was."""
    from transformers.modeling_outputs import DepthEstimatorOutput

    tool, photo = DepthEstimatorTool(model_id=tiny("zoedepth")), Image.new("RGB", (120, 80))
    photo.paste("white", (10, 8, 50, 30))
    monkeypatch.setattr(
        tool._net, "forward", lambda given: DepthEstimatorOutput(predicted_depth=given.pixel_values[:, 0] + 2)
    )
    value = tool.estimate_depth(photo).value
    assert Image.fromarray(value["depth_map"] > 2).getbbox() == pytest.approx((10, 8, 50, 30), abs=1)
    assert (value["depth_source"], value["focal_source"]) == ("estimated", "field_of_view")
    assert Camera(**value["camera"]) == Camera.from_field_of_view(60, 120, 80)


def test_a_program_can_do_without_one_calls_picture(tiny):
    detector, depth = DetectorTool(tiny("owlv2"), threshold=0), DepthEstimatorTool(model_id=tiny("zoedepth"))
    for tool, method, arguments in [
        (detector, "detect_boxes", {"obj_name": "cat"}),
        (detector, "detect_all", {"obj_name": "cat"}),
        (depth, "estimate_depth_with_pointcloud", {}),
    ]:
        drawn, bare = (call(tool, method, image=PHOTOS[0], _draw=on, **arguments) for on in (True, False))
        assert (len(drawn.image), bare.image, bare.text) == (1, [], drawn.text)


def test_a_model_that_cannot_be_loaded_is_given_an_alternative(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(StartError, match=r"Depth-Anything.*tools=cpu_zoe.*model_id=Intel/zoedepth-nyu-kitti"):
        DepthEstimatorTool(device="cpu")
    with pytest.raises(StartError, match="tools=cpu_open"):
        DetectorTool("IDEA-Research/grounding-dino-base")


def test_apples_checkpoint_stands_for_the_same_weights_on_the_hub():
    assert DepthEstimatorTool.models({"checkpoint_path": "checkpoints/depth_pro.pt"}) == [DEPTH_PRO]
    with pytest.raises(ConfigError, match="converted first"):
        DepthEstimatorTool(checkpoint_path="my_finetune.pt")


def test_a_wrong_model_or_setting_is_refused(tiny, tmp_path):
    headless, checkpoint = tmp_path / "headless", DetectorTool(tiny("owlv2"))._net
    checkpoint.model.owlv2.save_pretrained(headless)
    checkpoint.processor.save_pretrained(headless)
    for build, message in [
        (lambda: DepthEstimatorTool(model_id=tiny("relative_depth")), "relative depth"),
        (lambda: Sam2SegmentationTool(tiny("owlv2")), "not a SAM 2"),
        (lambda: DetectorTool(str(headless)), "lacks"),
        (lambda: DetectorTool(str(tmp_path / "gone")), "does not exist"),
        (lambda: DetectorTool(str(tmp_path)), "has no config.json"),
        (lambda: DetectorTool(tiny("rt_detr"), dtype="float17"), "Did you mean 'float16'"),
        (lambda: DetectorTool(tiny("rt_detr"), labels=["dog"]), "Valid: red mug, cat"),
    ]:
        with pytest.raises(ConfigError, match=message):
            build()
