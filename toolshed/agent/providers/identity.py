"""Which model is behind a provider, as a run records it and a resume compares it.

An identity maps names such as `weights` to text. None stands for a fact that matters but cannot be found.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolshed._util.fingerprints import code_fingerprints, is_hub_id, weights_fingerprint
from toolshed._util.redaction import redact_text

Identity = dict[str, str | None]


def checkpoint_identity(model: str) -> Identity:
    """For a folder or a hub id that is loaded on this machine."""
    return {
        "name": model,
        "weights": _hub_revision(model) if is_hub_id(model) else weights_fingerprint(model),
    }


def server_identity(name: str, card: Mapping[str, Any], address: str) -> Identity:
    """For a model on a server of the user's.

    Args:
        name: What requests call the model. It is often an alias that many checkpoints share.
        card: What the server says of it. `root` is the folder or hub id that it was loaded from.
        address: The server's, which is all that sets two models apart where there is only an alias.
    """
    root = card.get("root")
    source = root if isinstance(root, str) and root else name if "/" in name else None
    if source is None:
        return {"name": name, "address": redact_text(address), "weights": None}
    # A relative path starts at the server's folder, and its hub cache may hold any revision.
    identity = {"name": source, "weights": weights_fingerprint(source) if os.path.isabs(source) else None}
    if not os.path.isabs(source) and (nearby := weights_fingerprint(source)):
        identity["weights_at_that_path_here"] = nearby
    if card.get("weight_version") not in (None, "default"):  # SGLang can take new weights while it runs
        identity["weight_version"] = str(card["weight_version"])
    return identity


def code_identity(thing: Any) -> Identity:
    """For a class or function that plays the model. The library's own providers only pass requests on."""
    if not (found := code_fingerprints(thing)):
        return {"code": None}  # as in a notebook
    passes_on = ("toolshed.agent.", "toolshed.model_server.")
    return {f"code.{module}": each for module, each in found.items() if not module.startswith(passes_on)}


def _hub_revision(model: str) -> str | None:
    """The commit that loading the model now would get: the hub's newest, or offline the cached one."""
    try:
        import huggingface_hub

        return Path(huggingface_hub.hf_hub_download(model, "config.json")).parent.name[:12]
    except Exception:  # loading the weights will report what is wrong
        return None
