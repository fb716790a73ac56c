"""Object detection with any transformers detector, open-vocabulary or fixed-label."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from PIL import Image

from toolshed.errors import BadCall, ConfigError, require, unknown
from toolshed.sdk.base import tool_method
from toolshed.sdk.batching import batched
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.drawing import draw_boxes
from toolshed.tools._vision.models import Pretrained, hub_ids, in_groups
from toolshed.tools._vision.pointing import MAX_NAME, Point, PointingTool, variable_name
from toolshed.tools._vision.replies import rounded

DEFAULT_MODEL = "facebook/detr-resnet-50"

# Scores are not comparable between families: DETR's softmax is sure of itself, OWL's sigmoid is not.
_THRESHOLDS = {"detr": 0.7, "yolos": 0.7, "owlv2": 0.2, "owlvit": 0.1}
_MAX_OVERLAP = 0.7
_IRREGULAR = {"people": "person", "mice": "mouse", "knives": "knife"}

#: An image, and the names to look for; none for a fixed-label model, whose one pass serves every name.
Query = tuple[Image.Image, tuple[str, ...]]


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

    def __init__(
        self,
        model_id: str = DEFAULT_MODEL,
        threshold: float | None = None,
        labels: Sequence[str] = (),
        dtype: str | None = None,
        device: str | None = None,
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
        self._threshold = _THRESHOLDS.get(config.model_type, 0.35) if threshold is None else threshold
        if self._open:
            self._net.load("AutoModelForZeroShotObjectDetection", "AutoProcessor")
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
    def detect_boxes(self, image: Image.Image, obj_name: str | None = None) -> ToolResult:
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
            image=None if self.no_output_image else draw_boxes(image, captions),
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

    def _find(self, image: Image.Image, name: str | None) -> list[Detection]:
        wanted = (self._label(name),) if name else self._labels
        if self._open and not wanted:
            raise BadCall(
                "Send obj_name: this detector finds what it is asked for, and has no list of labels."
            )
        found = self._forward((image, wanted if self._open else ()))
        return [
            Detection(label=one["label"], score=one["score"], box=list(one["box"]))
            for one in found
            if not wanted or one["label"] in wanted
        ]

    @batched(max_size=8, keep=256)
    def _forward(self, queries: list[Query]) -> list[list[Detection]]:
        run = self._run_open if self._open else self._run_fixed
        return in_groups(queries, lambda query: (query[0].size, len(query[1])), run)

    def _run_fixed(self, queries: list[Query]) -> list[list[Detection]]:
        images, processor = [image for image, _ in queries], self._net.processor
        outputs = self._net.forward(processor(images=images, return_tensors="pt"))
        sizes = [image.size[::-1] for image in images]
        results = processor.post_process_object_detection(
            outputs, threshold=self._threshold, target_sizes=sizes
        )
        return [_tidy(result, self._net.config.id2label, images[0].size) for result in results]

    def _run_open(self, queries: list[Query]) -> list[list[Detection]]:
        images, processor = [image for image, _ in queries], self._net.processor
        phrases = [[name.lower().replace(".", " ") for name in names] for _, names in queries]
        sizes = [image.size[::-1] for image in images]
        if "grounding-dino" in self._net.config.model_type:
            prompts = [". ".join(names) + "." for names in phrases]
            inputs = processor(
                images=images, text=prompts, padding=True, truncation=True, return_tensors="pt"
            )
            results = self._by_phrase(
                self._net.forward(inputs), inputs["input_ids"], len(phrases[0]), sizes[0]
            )
        else:
            inputs = processor(images=images, text=phrases, truncation=True, return_tensors="pt")
            results = processor.post_process_grounded_object_detection(
                self._net.forward(inputs), threshold=self._threshold, target_sizes=sizes
            )
        return [
            _tidy(result, dict(enumerate(names)), image.size)
            for result, (image, names) in zip(results, queries, strict=True)
        ]

    def _by_phrase(
        self, outputs: Any, input_ids: Any, count: int, size: Sequence[int]
    ) -> list[dict[str, Any]]:
        """Grounding DINO scores tokens, and its processor labels boxes with fragments. Score whole names."""
        torch, tokenizer = self._net.torch, self._net.processor.tokenizer
        corners = require("torchvision.ops", "vision").box_convert(
            outputs.pred_boxes.float(), "cxcywh", "xyxy"
        )
        results = []
        for logits, boxes, ids in zip(outputs.logits.float().cpu(), corners.cpu(), input_ids, strict=True):
            ids = ids[: logits.shape[1]]
            stops = ids == tokenizer.convert_tokens_to_ids(".")
            words = ~stops & (ids != tokenizer.cls_token_id)
            spans = (stops.cumsum(0) == torch.arange(count)[:, None]) & words
            scores, labels = (logits[:, None, : len(ids)].sigmoid() * spans).amax(-1).max(-1)
            keep = scores > self._threshold
            scale = torch.tensor([size[1], size[0]] * 2)
            results.append({"scores": scores[keep], "labels": labels[keep], "boxes": boxes[keep] * scale})
        return results


def _tidy(result: Mapping[str, Any], names: Mapping[int, str], size: tuple[int, int]) -> list[Detection]:
    """Detections inside the image, the surest first, with each label's duplicates suppressed."""
    boxes, scores, labels = result["boxes"].float(), result["scores"].float(), result["labels"]
    order = require("torchvision.ops", "vision").batched_nms(boxes, scores, labels, _MAX_OVERLAP)
    boxes = (boxes / boxes.new_tensor(size * 2)).clamp(0, 1)
    rows = zip(labels[order].tolist(), scores[order].tolist(), rounded(boxes[order].tolist(), 4), strict=True)
    return [
        Detection(label=names[label], score=round(score, 4), box=box)
        for label, score, box in rows
        if names.get(label, "N/A") != "N/A" and box[0] < box[2] and box[1] < box[3]
    ][: checks.MAX_POINTS]
