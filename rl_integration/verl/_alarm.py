"""Tell a training job's trainer and rollout workers that one worker has seen too many faults.

The V1 trainers only log what a rollout raises, so the news must go round them.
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
