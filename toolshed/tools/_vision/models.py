"""Loading and running transformers models: the device, the precision, the revision and batches."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from toolshed._util.fingerprints import weights_fingerprint
from toolshed._util.host.cuda import cuda_problem, driver_version, unusable_card
from toolshed.errors import ConfigError, StartError, require, unknown

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger(__name__)

ZOE_DEPTH = "Intel/zoedepth-nyu-kitti"

_OTHER_DEPTH = f"tools=cpu_zoe, or tools.depth_estimator.args.model_id={ZOE_DEPTH}"
_OTHER_POINTER = "tools=cpu_open, whose detector finds any object by name"
#: For the default models and those of the tool sets: what does the same job with other weights.
_ALTERNATIVES = {
    "depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf": _OTHER_DEPTH,
    "apple/DepthPro-hf": _OTHER_DEPTH,
    ZOE_DEPTH: "tools=cpu for a smaller indoor model, or tools.depth_estimator.args.model_id=null for none",
    "PekingU/rtdetr_v2_r50vd": "tools=cpu_zoe, or tools.detector.args.model_id=facebook/detr-resnet-50",
    "facebook/detr-resnet-50": _OTHER_POINTER,
    "IDEA-Research/grounding-dino-base": (
        "tools=cpu_open, or tools.detector.args.model_id=google/owlvit-base-patch32"
    ),
    "google/owlvit-base-patch32": "tools=cpu_zoe, whose detector knows the 80 kinds of object in COCO",
    "facebook/sam2.1-hiera-small": "tools.sam2.args.model_id=facebook/sam2.1-hiera-tiny",
    "facebook/sam2.1-hiera-tiny": "tools.sam2.args.model_id=facebook/sam2.1-hiera-small",
    "allenai/Molmo-7B-D-0924": _OTHER_POINTER,
    "Zhoues/RoboRefer-8B-SFT": _OTHER_POINTER,
    "depth-anything/DA3NESTED-GIANT-LARGE-1.1": "tools=views, which joins views by matching features",
    "adithyamurali/GraspGenModels": "tools.grasp_generator.args.backend=antipodal, which needs no weights",
}
_UNUSED_SHARE = 0.02  # good checkpoints may leave out a few weights that never run
_DTYPES = {"fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"}


def dtype_name(dtype: object) -> str:
    """The name that torch has for a precision, or `auto` for the checkpoint's own."""
    name = str(dtype or "float32").lower().removeprefix("torch.")
    valid = [*dict.fromkeys(_DTYPES.values()), "auto", *_DTYPES]
    if name not in valid:
        raise ConfigError(unknown("dtype", dtype, valid))
    return _DTYPES.get(name, name)


def pick_device(device: str | None = None) -> str:
    """CUDA if this process has been granted a GPU, else the CPU, unless a device is named.

    Raises ConfigError if PyTorch cannot use a GPU that was granted or named.
    """
    # PyTorch reads this before its first tensor. Huge pages spare a model on the CPU most of its page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    torch = require("torch", "vision")
    if device not in (None, "auto") and not str(device).startswith("cuda"):
        return str(device)
    if torch.cuda.is_available():
        return "cuda" if device in (None, "auto") else str(device)
    if problem := unusable_card(torch):
        raise ConfigError(f"{problem} To run on the CPU all the same, set device: cpu.")
    # A machine's cards are open to a process that has been told nothing about them.
    idle_card = "CUDA_VISIBLE_DEVICES" not in os.environ and driver_version()
    if device not in (None, "auto"):
        cause = cuda_problem(torch) if idle_card else "this worker has no GPU. Set resources.num_gpus."
        raise ConfigError(f"device is {device!r}, but {cause}")
    if idle_card:
        log.warning("Running on the CPU. %s", cuda_problem(torch))
    return "cpu"


def hub_ids(*model_ids: str | None) -> list[str]:
    """Those of the models that come from the hub, not from a folder."""
    return [name for name in model_ids if name and not _is_path(name)]


def _is_path(name: str) -> bool:
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or Path(name).is_dir()


def model_version(model_id: str) -> str:
    """`id@revision`: the commit that was downloaded, or a hash of a folder's weights."""
    if _is_path(model_id):
        return f"{model_id}@{weights_fingerprint(model_id)}"
    config = require("huggingface_hub", "vision").try_to_load_from_cache(model_id, "config.json")
    return f"{model_id}@{Path(config).parent.name[:12]}" if isinstance(config, str) else model_id


def model_folder(model_id: str) -> str:
    """The folder that holds a model's files, downloaded if it is a hub id."""
    if not _is_path(model_id):
        try:
            return str(require("huggingface_hub", "vision").snapshot_download(model_id))
        except OSError as error:
            raise _cannot_load(model_id, error) from error
    if not Path(model_id).expanduser().is_dir():
        raise ConfigError(f"The model folder {model_id} does not exist. Give a folder or a hub id.")
    return str(Path(model_id).expanduser())


def _cannot_load(model_id: str, error: Exception) -> StartError:
    instead = f" To use another model, set {_ALTERNATIVES[model_id]}." if model_id in _ALTERNATIVES else ""
    return StartError(
        f"The model {model_id} cannot be loaded.{instead} To use this one, check its name and your "
        f"connection to the model hub, or name a folder that holds it. Cause: {error}"
    )


class Pretrained:
    """A checkpoint's config, and after `load` its model and processor on this worker's device."""

    def __init__(self, model_id: str, dtype: object, device: str | None, **options: Any) -> None:
        self._dtype = dtype_name(dtype)
        self._options = options
        self.model_id = model_folder(model_id) if _is_path(model_id) else model_id
        if _is_path(model_id) and not Path(self.model_id, "config.json").is_file():
            raise ConfigError(f"The model folder {model_id} has no config.json. Give the folder that has it.")
        self.device = pick_device(device)
        self.torch: Any = require("torch", "vision")
        self.transformers: Any = require("transformers", "vision")
        self.transformers.logging.disable_progress_bar()
        self.config = self._fetch("AutoConfig")

    def load(
        self,
        model_class: str,
        processor_class: str,
        processor_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.processor = self._fetch(processor_class, **(processor_options or {}))
        dtype = "auto" if self._dtype == "auto" else getattr(self.torch, self._dtype)
        # Molmo's environment has transformers 4, which spells it differently.
        options["torch_dtype" if self.transformers.__version__.startswith("4.") else "dtype"] = dtype
        model, report = self._fetch(model_class, output_loading_info=True, **options)
        if missing := sorted(report["missing_keys"]):  # transformers fills them with random numbers
            lack = f"{self.model_id} lacks {len(missing)} of the model's weights, such as {missing[0]}."
            if len(missing) > _UNUSED_SHARE * len(model.state_dict()):
                raise ConfigError(f"{lack} Name a checkpoint that was trained for this tool's task.")
            log.warning(lack)
        self.model = (model if "device_map" in options else model.to(self.device)).eval()
        self.version = model_version(self.model_id)

    def _fetch(self, class_name: str, **options: Any) -> Any:
        loader = getattr(self.transformers, class_name)
        verbosity = self.transformers.logging.get_verbosity()
        self.transformers.logging.set_verbosity_error()  # even good checkpoints warn of their unused weights
        try:
            return loader.from_pretrained(self.model_id, **self._options, **options)
        except (OSError, ValueError) as error:  # the second for a kind of model that it does not know
            raise _cannot_load(self.model_id, error) from error
        finally:
            self.transformers.logging.set_verbosity(verbosity)

    def place(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A processor's output on the model's device, with floats in its precision."""
        return {
            name: value.to(self.device, self.model.dtype if value.is_floating_point() else value.dtype)
            if self.torch.is_tensor(value)
            else value
            for name, value in inputs.items()
        }

    def forward(self, inputs: Mapping[str, Any]) -> Any:
        with self.torch.inference_mode():
            return self.model(**self.place(inputs))


def in_groups(
    items: Sequence[Item], key: Callable[[Item], Hashable], run: Callable[[list[Item]], Sequence[Result]]
) -> list[Result]:
    """Run the items that share a key together. Padding would make a result depend on its batch."""
    groups: dict[Hashable, list[int]] = {}
    for index, item in enumerate(items):
        groups.setdefault(key(item), []).append(index)
    results: dict[int, Result] = {}
    for indices in groups.values():
        results.update(zip(indices, run([items[index] for index in indices]), strict=True))
    return [results[index] for index in range(len(items))]
