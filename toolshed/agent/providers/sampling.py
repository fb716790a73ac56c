"""Every setting that decides how a token is drawn, so that none comes from the checkpoint unnoticed.

vLLM, SGLang and transformers fill whatever a request leaves out from the checkpoint's
`generation_config.json`. Qwen2.5-VL's has a repetition penalty of 1.05, which trainers do not apply.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

#: For vLLM and SGLang: the values that leave the model's distribution as it is.
NEUTRAL_SAMPLING: Mapping[str, Any] = {
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
#: The options that transformers shares with them.
TRANSFORMERS_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
#: Those of transformers' settings that apply only above the temperature 0, with their neutral values.
WHEN_SAMPLING: Mapping[str, Any] = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
}


def transformers_sampling(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of transformers' `generate` that stand for these options."""
    samples = options.get("temperature", 0) > 0
    settings = {"do_sample": samples, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
    settings |= WHEN_SAMPLING if samples else {}
    settings |= {key: options[key] for key in TRANSFORMERS_OPTIONS if key in options and key in settings}
    if settings.get("top_k") == -1:  # the engines' way to turn it off
        settings["top_k"] = 0
    return settings
