"""Tell all of a training job's rollout workers that one has seen too many faults.

The V1 trainer only logs what a rollout raises. It stops when a step has no rollout left, so all must refuse.
"""

from __future__ import annotations

import ray
from ray.experimental import internal_kv


def sound(cause: str) -> None:
    if ray.is_initialized():
        internal_kv._internal_kv_put(_key(), cause.encode(errors="replace"))


def heard() -> str:
    return (internal_kv._internal_kv_get(_key()) or b"").decode() if ray.is_initialized() else ""


def _key() -> str:
    return f"toolshed/too-many-faults/{ray.get_runtime_context().get_job_id()}"
