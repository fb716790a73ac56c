"""verl imports this as the model's `external_lib`, and then builds the model with its vision encoder fixed.

verl 0.9 accepts `actor.freeze_vision_tower`, but none of its engines reads it.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

from toolshed.errors import ConfigError

_ENCODERS = ("visual", "vision_tower", "vision_model")
_engine = importlib.import_module("verl.workers.engine.fsdp.transformer_impl").FSDPEngine
_build = _engine._build_module


@functools.wraps(_build)
def _build_frozen(engine: Any) -> Any:
    model = _build(engine)
    encoders = [part for name, part in model.named_modules() if name.rpartition(".")[2] in _ENCODERS]
    if not encoders:
        raise ConfigError(
            f"{type(model).__name__} has no part named as a vision encoder. Set freeze_vision=false."
        )
    if not engine.engine_config.forward_only:  # the reference model is not trained
        for encoder in encoders:
            encoder.requires_grad_(False)
    return model


_engine._build_module = _build_frozen
