"""Open-vocabulary detectors encode an image once, and answer as the whole model does."""

import numpy as np
import pytest
import skimage.data
from PIL import Image

from tests.vision.batches import invoke_together
from tests.vision.test_tiny_models import PHOTOS
from toolshed.sdk.schema import describe
from toolshed.tools._vision import open_detectors
from toolshed.tools.detector import DetectorTool


def whole_model(net, image, names, threshold):
    """The scores and boxes by transformers' documented way, which runs the whole model."""
    inputs = net.processor(images=[image], text=[names], return_tensors="pt")
    with net.torch.inference_mode():
        outputs = net.model(**inputs)
    finish = net.processor.post_process_grounded_object_detection
    return finish(outputs, threshold=threshold, target_sizes=[image.size[::-1]])[0]


def assert_same(tool, image, names, threshold):
    features = tool._forward(image)
    with tool._net.torch.inference_mode():
        ours = tool._open_detector.detect(features, names, image.size)
    theirs = whole_model(tool._net, image, names, threshold)
    assert len(theirs["boxes"])
    np.testing.assert_allclose(ours["boxes"], theirs["boxes"], atol=1e-3)
    if "dino" in tool._net.config.model_type:  # its processor also counts the scores of [CLS] and full stops
        assert (ours["scores"] <= theirs["scores"] + 1e-6).all() and (
            ours["scores"] == theirs["scores"]
        ).any()
    else:
        np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-6)
        assert ours["labels"].tolist() == theirs["labels"].tolist()


@pytest.mark.parametrize(
    ("family", "backbone"),
    [
        ("owlvit", "owlvit.vision_model"),
        ("owlv2", "owlv2.vision_model"),
        ("grounding_dino", "model.backbone.conv_encoder.model"),
        ("mm_grounding_dino", "model.backbone.conv_encoder.model"),
        ("omdet", "vision_backbone.vision_backbone"),
    ],
)
def test_new_names_reuse_the_image_and_get_the_whole_models_answers(tiny, family, backbone):
    tool, runs = DetectorTool(tiny(family), threshold=0), []
    tool._net.model.get_submodule(backbone).register_forward_hook(lambda *_: runs.append(1))
    for name in ("cat", "red mug", "mug"):
        for image in PHOTOS[1:]:
            tool.detect_all(image.copy(), name)
    assert len(runs) == 2
    for image, names in [(PHOTOS[1], ["cat"]), (PHOTOS[2], ["red mug", "cat"]), (PHOTOS[1], ["red mug"])]:
        assert_same(tool, image, names, threshold=0)


def test_the_kept_features_are_bounded_and_the_pool_is_told_how_many(tiny, monkeypatch):
    one_image = 16 * (16 + 4) * 4  # patches × (channels + a box) × bytes
    monkeypatch.setattr(open_detectors, "_OWL_FEATURE_BYTES", 2 * one_image + 1)
    tool = DetectorTool(tiny("owlv2"), threshold=0)
    assert describe(tool).keeps == 2 and describe(DetectorTool(tiny("rt_detr"))).keeps == 256
    invoke_together(tool, [("detect_all", {"image": image, "obj_name": "cat"}) for image in PHOTOS])
    kept = tool._forward(PHOTOS[1])
    assert sum(each.untyped_storage().nbytes() for each in (kept.embeddings, kept.boxes)) == one_image
    counts = []
    for index in (2, 1, 0, 1):
        tool.detect_all(PHOTOS[index], "mug")
        counts.append(tool.get_stats()["forward_items"])
    assert counts == [3, 3, 4, 4]


def test_an_unknown_family_runs_the_whole_model(tiny, monkeypatch):
    known = DetectorTool(tiny("owlv2"), threshold=0).detect_all(PHOTOS[0], "cat").value
    monkeypatch.setattr(open_detectors, "_FAMILIES", {})
    tool = DetectorTool(tiny("owlv2"), threshold=0)
    assert tool.detect_all(PHOTOS[0], "cat").value == known and describe(tool).keeps == 0


@pytest.mark.slow
def test_real_owlvit_finds_each_object_once_as_the_whole_model_does():
    tool = DetectorTool("google/owlvit-base-patch32")
    garage = Image.fromarray(skimage.data.stereo_motorcycle()[0])
    expected = {  # the centres of the objects, model-labelled
        "motorcycle": [(0.53, 0.5)],
        "the Red Box": [(0.77, 0.43)],
        "cardboard box": [(0.76, 0.13), (0.83, 0.17), (0.88, 0.18), (0.88, 0.46)],
        "giraffe": [],
        "mug": [],
    }
    for name, centres in expected.items():
        found = sorted(tool.detect_all(garage, name).value, key=lambda point: point[1])
        np.testing.assert_allclose(found, centres, atol=0.04, err_msg=name)
    assert tool.get_stats()["forward_items"] == 1
    assert_same(tool, garage, ["a photo of a wheel", "a photo of a cardboard box"], threshold=0.15)
    assert len(tool.detect_all(Image.fromarray(skimage.data.chelsea()), "cat").value) == 1
    assert len(tool.detect_all(Image.fromarray(skimage.data.coins()), "coin").value) == 24
