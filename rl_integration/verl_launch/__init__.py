"""GRPO on verl, for `toolshed dirl`. verl runs in a process, an environment and a Ray cluster of its own."""

from __future__ import annotations

import contextlib
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolshed.errors import ConfigError
from toolshed.records import redact_text
from toolshed.tracing import TracingSettings

from ._checkpoints import Checkpoints
from ._cluster import NodeSettings, trainer_cluster
from ._overrides import all_overrides, as_lines, last_value, ray_cpus
from ._process import environment_for, find_python, run_verl

if TYPE_CHECKING:
    from toolshed import ToolkitClient

__all__ = ["train"]


def train(
    *,
    model: str,
    data: Path,
    out: Path,
    toolkit: ToolkitClient,
    functions: Sequence[str],
    limits: Mapping[str, Any],
    seed: int,
    tracing: Mapping[str, Any],
    gpus: int,
    python: str | None = None,
    freeze_vision: bool = True,
    settings: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    scoring: Mapping[str, Any] | None = None,
    trainer_nodes: int = 1,
) -> Path:
    """Train, or go on from the newest checkpoint in `out`, and return the final model's folder.

    Args:
        gpus: On each node.
        python: That of verl's environment, which has Toolshed too; by default this one.
        freeze_vision: Keep the vision encoder's weights fixed.
        settings: Keys of verl's config, nested as they are there.
        overrides: More of verl's overrides, as on its command line. They win.
        scoring: Fields of `toolshed.scoring.ScoringSettings`, such as `task`.
        trainer_nodes: How many of the job's trainer nodes to use.
    """
    from .._sharing import shared

    traced, python, users = TracingSettings.parse(tracing), find_python(python), _users(settings, overrides)
    lines = all_overrides(
        model=model,
        data=data,
        out=out,
        limits=limits,
        seed=seed,
        traced=traced,
        gpus=gpus,
        nodes=trainer_nodes,
        freeze_vision=freeze_vision,
        users=users,
    )
    environment, checkpoints, host = environment_for(python, traced), Checkpoints(lines), "127.0.0.1"
    own: dict[str, Any] = {"out": str(out / "rollouts"), "tracing": dict(tracing), "limits": dict(limits)}
    if last_value(lines, "ray_kwargs.ray_init.address") == "local":
        # Ray's switch for "loopback only". verl's servers have no token, and listen where its Ray does.
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if trainer_nodes > 1:
            each = NodeSettings(python, dict(environment), gpus, ray_cpus(gpus, users), out.absolute())
            environment["RAY_ADDRESS"] = stack.enter_context(trainer_cluster(trainer_nodes, each))
            host = environment["RAY_ADDRESS"].rpartition(":")[0].strip("[]")  # every node runs rollouts
        stack.enter_context(shared(toolkit, out, functions, host, **own, **scoring or {}))
        stack.enter_context(checkpoints.pruning())
        run_verl([python, "-m", __name__, *lines], environment, out / "verl.log")
    return checkpoints.final_model()


def check_train(
    python: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    **_: Any,
) -> None:
    """Find every missing module, and let verl's config judge the keys, before a job waits for its GPUs."""
    script = Path(__file__).with_name("_check.py")
    command = [find_python(python), "-P", str(script), *_users(settings, overrides)]
    ran = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if ran.returncode:
        raise ConfigError(
            f"verl cannot start in {command[0]}: {ran.stderr.strip()[-2000:]}\n"
            "The trainer's `python` names verl's environment. Its `overrides` can add a key to verl's."
        )


def describe_train(
    *,
    model: str,
    data: Path,
    out: Path,
    limits: Mapping[str, Any],
    seed: int,
    tracing: Mapping[str, Any],
    gpus: int,
    trainer_nodes: int = 1,
    python: str | None = None,
    freeze_vision: bool = True,
    settings: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    **_: Any,
) -> str:
    """The command that `train` would run, for a dry run to print."""
    lines = all_overrides(
        model=model,
        data=data,
        out=out,
        limits=limits,
        seed=seed,
        traced=TracingSettings.parse(tracing),
        gpus=gpus,
        nodes=trainer_nodes,
        freeze_vision=freeze_vision,
        users=_users(settings, overrides),
    )
    program = shlex.join([str(Path(python or sys.executable).expanduser()), "-m", __name__])
    return " \\\n  ".join([program, *(_for_shell(redact_text(line)) for line in lines)])


def _users(settings: Mapping[str, Any] | None, overrides: Sequence[str]) -> list[str]:
    if isinstance(overrides, str) or not isinstance(settings or {}, Mapping):
        raise ConfigError("verl's `settings` must be a mapping, and its `overrides` a list of KEY=VALUE.")
    return [*as_lines(settings or {}), *overrides]


def _for_shell(word: str) -> str:
    """In double quotes where they are safe, since Hydra's own are single."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)
