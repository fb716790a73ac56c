"""Open-vocabulary detectors in two steps: the work on an image, which is kept, and the work on a name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from PIL import Image

from toolshed.errors import require
from toolshed.tools._vision.models import Pretrained, in_groups

#: The tensors `boxes` (corners, in pixels), `scores` and `labels` (indices into the names asked for).
Candidates = Mapping[str, Any]
Size = tuple[int, int]  # width, height

_OWL_FEATURE_BYTES = 256 * 2**20


class OpenDetector:
    """Any zero-shot detector of transformers. This base class runs the whole model for each name."""

    #: How many images' features a worker holds.
    kept_images = 0

    def __init__(self, net: Pretrained, threshold: float) -> None:
        self._net, self._threshold = net, threshold

    def encode(self, images: list[Image.Image]) -> list[Any]:
        """Each image's features: all that can be computed before a name is known."""
        return images

    def detect(self, features: Any, names: list[str], size: Size) -> Candidates:
        """The boxes that score above the threshold for one of the names."""
        inputs = self._net.processor(images=[features], text=[names], truncation=True, return_tensors="pt")
        return self._candidates(self._net.forward(inputs), size)

    def _candidates(self, outputs: Any, size: Size) -> Candidates:
        finish = self._net.processor.post_process_grounded_object_detection
        found: Candidates = finish(outputs, threshold=self._threshold, target_sizes=[size[::-1]])[0]
        return found

    def _pixels(self, images: list[Image.Image]) -> dict[str, Any]:
        return self._net.place(self._net.processor.image_processor(images=images, return_tensors="pt"))


@dataclass(frozen=True)
class _Patches:
    embeddings: Any  # 1 × patches × channels
    boxes: Any  # 1 × patches × 4


class Owl(OpenDetector):
    """OWL-ViT and OWLv2. Each patch of the image has a box, and a name only scores the patches."""

    def __init__(self, net: Pretrained, threshold: float) -> None:
        super().__init__(net, threshold)
        vision = net.config.vision_config
        numbers = (vision.image_size // vision.patch_size) ** 2 * (vision.hidden_size + 4)
        self.kept_images = min(256, max(1, _OWL_FEATURE_BYTES // (numbers * net.model.dtype.itemsize)))

    def encode(self, images: list[Image.Image]) -> list[_Patches]:
        return in_groups(images, lambda image: image.size, self._encode_alike)

    def _encode_alike(self, images: list[Image.Image]) -> list[_Patches]:
        grid, _ = self._net.model.image_embedder(self._pixels(images)["pixel_values"])
        embeddings = grid.flatten(1, 2)
        boxes = self._net.model.box_predictor(embeddings, grid)
        # Indexing by a list copies. A view would hold its whole batch in memory for as long as it is kept.
        return [_Patches(embeddings[[index]], boxes[[index]]) for index in range(len(images))]

    def detect(self, features: _Patches, names: list[str], size: Size) -> Candidates:
        net = self._net
        tokens = net.place(net.processor(text=[names], truncation=True, return_tensors="pt"))
        text = getattr(net.model, net.config.model_type).get_text_features(**tokens).pooler_output
        queries = text / text.norm(dim=-1, keepdim=True)
        logits, _ = net.model.class_predictor(features.embeddings, queries[None])
        return self._candidates(SimpleNamespace(logits=logits.float(), pred_boxes=features.boxes), size)


@dataclass(frozen=True)
class _Encoded:
    pixels: dict[str, Any]  # the model's image inputs
    output: Any  # of the last of its layers that sees no text


class GroundingDino(OpenDetector):
    """Grounding DINO and MM Grounding DINO. They mix image and text right after the image's backbone."""

    kept_images = 8

    def encode(self, images: list[Image.Image]) -> list[_Encoded]:
        backbone = self._net.model.model.backbone.conv_encoder
        inputs = [self._pixels([image]) for image in images]
        return [_Encoded(each, backbone(each["pixel_values"], each["pixel_mask"])) for each in inputs]

    def detect(self, features: _Encoded, names: list[str], size: Size) -> Candidates:
        net, tokenizer = self._net, self._net.processor.tokenizer
        tokens = net.processor(text=[". ".join(names) + "."], truncation=True, return_tensors="pt")
        with _returning(net.model.model.backbone.conv_encoder, features.output):
            outputs = net.forward({**tokens, **features.pixels})
        # The model scores tokens, and its processor labels boxes with fragments of names. Here a name gets
        # the best score among its tokens, which lie between two full stops.
        logits = outputs.logits[0].float().cpu()
        ids = tokens["input_ids"][0, : logits.shape[1]]
        stops = ids == tokenizer.convert_tokens_to_ids(".")
        words = ~stops & (ids != tokenizer.cls_token_id)
        spans = (stops.cumsum(0) == net.torch.arange(len(names))[:, None]) & words
        scores, labels = (logits[:, None, : len(ids)].sigmoid() * spans).amax(-1).max(-1)
        convert = require("torchvision.ops", "vision").box_convert
        boxes = convert(outputs.pred_boxes[0].float().cpu(), "cxcywh", "xyxy") * net.torch.tensor(size * 2)
        keep = scores > self._threshold
        return {"scores": scores[keep], "labels": labels[keep], "boxes": boxes[keep]}


class OmDet(OpenDetector):
    """OmDet-Turbo. Only its decoder sees the text."""

    kept_images = 16

    def encode(self, images: list[Image.Image]) -> list[_Encoded]:
        model = self._net.model
        inputs = [self._pixels([image]) for image in images]
        return [_Encoded(each, model.encoder(model.vision_backbone(each["pixel_values"]))) for each in inputs]

    def detect(self, features: _Encoded, names: list[str], size: Size) -> Candidates:
        net, blank = self._net, Image.new("RGB", (32, 32))  # its processor takes no text without an image
        tokens = net.processor(images=[blank], text=[names], truncation=True, return_tensors="pt")
        with _returning(net.model.vision_backbone, None), _returning(net.model.encoder, features.output):
            return self._candidates(net.forward({**tokens, **features.pixels}), size)


_FAMILIES: dict[str, type[OpenDetector]] = {
    "owlvit": Owl,
    "owlv2": Owl,
    "grounding-dino": GroundingDino,
    "mm-grounding-dino": GroundingDino,
    "omdet-turbo": OmDet,
}


def open_detector(net: Pretrained, threshold: float) -> OpenDetector:
    """The two steps for a loaded model's family."""
    return _FAMILIES.get(net.config.model_type, OpenDetector)(net, threshold)


@contextlib.contextmanager
def _returning(module: Any, output: Any) -> Iterator[None]:
    """Make a part of a model give a kept output and not run. These models take no features as an argument."""
    module.forward = lambda *args, **kwargs: output
    try:
        yield
    finally:
        del module.forward
