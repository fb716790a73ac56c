"""Asking Slurm about jobs. Only `squeue` is used: `sacct` lags, and not every site has it."""

from __future__ import annotations

import math
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from toolshed.errors import ConfigError, StartError

#: The job was stopped through no fault of its own, so it can go on from its records.
INTERRUPTED = frozenset({"TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"})
ENDED = INTERRUPTED | {"COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", "REVOKED", "GONE"}
DEFAULT_ARRAY_SIZE = 1001  # Slurm's MaxArraySize, unless the site sets another


@dataclass(frozen=True)
class JobState:
    state: str = "GONE"  # Slurm forgets a job some minutes after its end
    nodes: str = ""
    reason: str = ""

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    def __str__(self) -> str:
        if self.state == "PENDING" and self.reason not in ("", "None"):
            return f"pending ({self.reason})"
        return self.state.lower() + (f" on {self.nodes}" if self.nodes else "")


def slurm(*command: str, script: str = "") -> str:
    """Run one of Slurm's commands. If it refuses, the error carries its own words."""
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))
    }
    try:
        done = subprocess.run(
            command, input=script, capture_output=True, text=True, timeout=120, env=environment
        )
    except FileNotFoundError as error:
        raise ConfigError(
            f"{command[0]} is not on the PATH. Run this on a Slurm login host, or use cluster=local."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise StartError(f"{command[0]} gave no answer in 120 s. Is Slurm's controller up?") from error
    if done.returncode:
        raise StartError(f"Slurm refused:\n{(done.stderr or done.stdout).strip()}")
    return done.stdout


def job_states(folder: Path) -> dict[str, JobState]:
    """This user's jobs whose script is under `folder`. Ids alone will not do, because Slurm reuses them."""
    listing = slurm(
        "squeue",
        "--noheader",
        "--all",
        "--array",
        "--states=all",
        f"--user={os.getuid()}",
        "--format=%i|%T|%N|%r|%o",
    )
    rows = (line.split("|", 4) for line in listing.splitlines())
    return {
        row[0]: JobState(*row[1:4]) for row in rows if len(row) == 5 and Path(row[4]).is_relative_to(folder)
    }


def max_array_size() -> int:
    """The most tasks in one array at this site; 1 where arrays are off."""
    config = slurm("scontrol", "show", "config")
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)", config, re.MULTILINE)
    return max(1, min(map(int, limits), default=DEFAULT_ARRAY_SIZE))


def without_amd_masks(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment with `CUDA_VISIBLE_DEVICES` as the only list of cards, if it is set.

    Unless gres.conf names a vendor, Slurm lists a job's cards in every vendor's variable, and verl's workers
    refuse to start with two. AMD's runtime reads CUDA's variable too.
    """
    masks = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES") if "CUDA_VISIBLE_DEVICES" in environment else ()
    return {name: value for name, value in environment.items() if name not in masks}


def minutes(time: str) -> int | None:
    """A time limit in any of sbatch's forms, rounded up as Slurm does. None if there is no limit."""
    if time.upper() in ("0", "UNLIMITED", "INFINITE"):
        return None
    found = re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,7}(?::\d{1,7}){0,2})", time, re.ASCII)
    if not found:
        raise ConfigError(f"cluster.time is {time!r}. Write minutes, HOURS:MM:SS or DAYS-HH:MM:SS.")
    fields = [int(field) for field in found[2].split(":")]
    if found[1] is None and len(fields) < 3:
        fields.insert(0, 0)  # without days, the first of one or two fields is minutes
    hours, whole, seconds = [*fields, 0, 0][:3]
    return int(found[1] or 0) * 1440 + hours * 60 + whole + math.ceil(seconds / 60) or None
