"""Object detection with any transformers detector, open-vocabulary or fixed-label."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from PIL import Image

from toolshed._util.operational import Operational
from toolshed.errors import BadCall, ConfigError, require, unknown
from toolshed.sdk.base import tool_method
from toolshed.sdk.batching import batched
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.drawing import draw_boxes
from toolshed.tools._vision.models import Pretrained, hub_ids, in_groups
from toolshed.tools._vision.open_detectors import Candidates, OpenDetector, open_detector
from toolshed.tools._vision.pointing import MAX_NAME, PointingTool, variable_name
from toolshed.tools._vision.replies import rounded
from toolshed.tools.point_formats import Point

DEFAULT_MODEL = "facebook/detr-resnet-50"


@dataclass(frozen=True)
class _Family:
    """How to ask a family of models, and which of its boxes to believe."""

    threshold: float = 0.35  # the lowest score that counts
    share_of_best: float = 0.0  # a box also needs this share of the best score for its name
    max_overlap: float = 0.7  # the intersection over union above which two boxes show one object
    prompt: str = ""  # goes before each name


# Scores are not comparable between families: DETR's are near 1 for a plain object, and OWL's far lower.
_FAMILIES = {
    "detr": _Family(0.7),
    "yolos": _Family(0.7),
    "owlv2": _Family(0.2),
    # OWL-ViT misses a cat that fills the picture if it is asked for the bare word. Its scores differ from
    # name to name, and it draws several loose boxes around one object.
    "owlvit": _Family(0.15, share_of_best=0.5, max_overlap=0.3, prompt="a photo of a "),
}
_KEPT_DETECTIONS = 256  # images, for a fixed-label model
_IRREGULAR = {"people": "person", "mice": "mouse", "knives": "knife"}


class Detection(TypedDict):
    label: str
    score: float
    box: list[float]


class DetectorTool(PointingTool):
    """Find objects by name, as boxes or as the centres of their boxes.

    Args:
        model_id: A hub id or a folder.
        threshold: The lowest score that counts. By default it suits the model's family.
        labels: What `detect_boxes` looks for when it is given no name. An open-vocabulary model needs it
            for that; a fixed-label model looks for all that it knows.
        dtype: `float32`, `float16`, `bfloat16` or `auto`.
        device: By default CUDA if the worker has a GPU, else the CPU.
    """

    _open_detector: OpenDetector | None = None

    def __init__(
        self,
        model_id: str = DEFAULT_MODEL,
        threshold: float | None = None,
        labels: Sequence[str] = (),
        dtype: str | None = None,
        device: Operational[str | None] = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if threshold is not None and not 0 <= threshold <= 1:
            raise ConfigError(f"The detector's threshold is {threshold}; set it between 0 and 1.")
        self._net = Pretrained(model_id, dtype, device)
        config = self._net.config
        self._open = type(config) in self._net.transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING
        self._known: list[str] = (
            [] if self._open else [name for name in config.id2label.values() if name != "N/A"]
        )
        try:
            self._labels = tuple(map(self._label, [labels] if isinstance(labels, str) else labels))
        except BadCall as error:
            raise ConfigError(f"The detector's labels: {error}") from None
        self._family = _FAMILIES.get(config.model_type, _Family())
        if threshold is not None:
            self._family = replace(self._family, threshold=threshold, share_of_best=0)
        if self._open:
            self._net.load("AutoModelForZeroShotObjectDetection", "AutoProcessor")
            self._open_detector = open_detector(self._net, self._family.threshold)
        else:
            self._net.load("AutoModelForObjectDetection", "AutoImageProcessor")
        self.version = self._net.version

    @classmethod
    def models(cls, args: Mapping[str, Any]) -> list[str]:
        """The hub ids that a tool with these arguments downloads."""
        return hub_ids(args.get("model_id", DEFAULT_MODEL))

    def get_name(self) -> str:
        return "detector"

    @tool_method(pure=True, stores=("*_boxes",), facts=("count", "detections", "variable"))
    def detect_boxes(
        self, image: Image.Image, obj_name: str | None = None, *, _draw: bool = True
    ) -> ToolResult:
        """Find the boxes of objects in an image, the surest first.

        [[if:text]]Gives each label, score and [x0, y0, x1, y1] box, in fractions of the image.[[/if:text]]
        [[if:image]]Returns the image with the boxes drawn.[[/if:image]]
        [[if:vars]]Stores the list as $<obj_name>_boxes, with _ for each space, or as $all_boxes.[[/if:vars]]

        Args:
            image: The image to search.
            obj_name: The kind of object, such as "mug". Leave it out for every kind that the detector knows.
        """
        image = checks.photo(image)
        name = checks.text("obj_name", obj_name, MAX_NAME) if obj_name else None
        found = self._find(image, name)
        shown = [{**one, "score": rounded(one["score"]), "box": rounded(one["box"])} for one in found]
        variable = variable_name(name or "all", "boxes")
        text = f"Found {len(found)} " + (f"instance(s) of '{name}'" if name else "object(s)") + f": {shown}."
        facts = {"count": len(found), "detections": shown, "variable": variable}
        if not found:
            return ToolResult(found, text=text, outcome="no_result", facts=facts)
        captions = [(one["box"], f"{one['label']} {one['score']:.2f}") for one in found]
        return ToolResult(
            found,
            text=text if self.no_output_vars else f"{text} Stored ${variable}.",
            image=draw_boxes(image, captions) if _draw and not self.no_output_image else None,
            variables={variable: found},
            facts=facts,
        )

    def _point(self, image: Image.Image, obj_name: str, every: bool) -> list[Point]:
        boxes = [one["box"] for one in self._find(image, obj_name)]
        return [((x0 + x1) / 2, (y0 + y1) / 2) for x0, y0, x1, y1 in boxes]

    def _label(self, name: str) -> str:
        """The model's own label for a name, whatever its case, article or number."""
        if self._open:
            return name
        known = {label.lower().replace("_", " "): label for label in self._known}
        plain = re.sub(r"^(an?|the) ", "", " ".join(name.lower().replace("_", " ").split()))
        for form in (plain, plain.removesuffix("s"), plain.removesuffix("es"), _IRREGULAR.get(plain, plain)):
            if form in known:
                return known[form]
        raise BadCall(f"This detector knows fixed labels only. {unknown('label', name, self._known)}")

    def _phrase(self, name: str) -> str:
        """What an open-vocabulary model is asked. A full stop would part two names for Grounding DINO."""
        phrase, prompt = name.lower().replace(".", " "), self._family.prompt
        return (
            prompt + re.sub(r"^(an? (photo|image|picture) of )?((an?|the) )?", "", phrase)
            if prompt
            else phrase
        )

    def _find(self, image: Image.Image, name: str | None) -> list[Detection]:
        wanted = (self._label(name),) if name else self._labels
        if self._open and not wanted:
            raise BadCall(
                "Send obj_name: this detector finds what it is asked for, and has no list of labels."
            )
        if self._open_detector is None:
            found = [one for one in self._forward(image) if not wanted or one["label"] in wanted]
            return copy.deepcopy(found)  # the caller may change them, and they are kept
        features, phrases = self._forward(image), [self._phrase(name) for name in wanted]
        with self._net.torch.inference_mode():
            candidates = self._open_detector.detect(features, phrases, image.size)
        return _tidy(candidates, dict(enumerate(wanted)), image.size, self._family)

    def _kept_images(self) -> int:
        return _KEPT_DETECTIONS if self._open_detector is None else self._open_detector.kept_images

    @batched(max_size=8, keep=_kept_images)
    def _forward(self, images: list[Image.Image]) -> list[Any]:
        """The work that serves every name: each image's detections, or its features if any name may come."""
        if self._open_detector is None:
            return in_groups(images, lambda image: image.size, self._detect_fixed)
        with self._net.torch.inference_mode():
            return self._open_detector.encode(images)

    def _detect_fixed(self, images: list[Image.Image]) -> list[list[Detection]]:
        processor = self._net.processor
        outputs = self._net.forward(processor(images=images, return_tensors="pt"))
        sizes = [image.size[::-1] for image in images]
        results = processor.post_process_object_detection(
            outputs, threshold=self._family.threshold, target_sizes=sizes
        )
        return [_tidy(result, self._net.config.id2label, images[0].size, self._family) for result in results]


def _tidy(
    result: Candidates, names: Mapping[int, str], size: tuple[int, int], family: _Family
) -> list[Detection]:
    """Detections inside the image, the surest first, with each label's duplicates suppressed."""
    boxes, scores, labels = result["boxes"].float(), result["scores"].float(), result["labels"]
    order = require("torchvision.ops", "vision").batched_nms(boxes, scores, labels, family.max_overlap)
    boxes = (boxes / boxes.new_tensor(size * 2)).clamp(0, 1)
    rows = zip(labels[order].tolist(), scores[order].tolist(), rounded(boxes[order].tolist(), 4), strict=True)
    found: list[Detection] = []
    best: dict[int, float] = {}
    for label, score, box in rows:
        usable = names.get(label, "N/A") != "N/A" and box[0] < box[2] and box[1] < box[3]
        if usable and score >= family.share_of_best * best.setdefault(label, score):
            found.append(Detection(label=names[label], score=round(score, 4), box=box))
    return found[: checks.MAX_POINTS]
