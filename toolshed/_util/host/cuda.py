"""Which cards a process has, and why its PyTorch cannot use them.

This file needs only the standard library. Run by any environment's Python, it tries that environment's
PyTorch on every card, and exits with the reason if one fails.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import warnings
from typing import Any

#: The oldest Linux driver that runs each major version of CUDA, from NVIDIA's release notes.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


def granted_cards() -> list[str]:
    """The cards that Ray, Slurm or the user has given this process by name."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    return [card for card in listed if card not in ("", "-1", "NoDevFiles")]


def driver_version() -> str | None:
    """That of NVIDIA's driver, or None if no driver answers."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()[
            0
        ]
    except (OSError, IndexError, subprocess.SubprocessError):
        return None


def cuda_problem(torch: Any) -> str | None:
    """Why this PyTorch cannot use CUDA, with the fix, or None if it can."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its warning about an old driver is the reason given below
        if torch.cuda.is_available():
            return None
    built, driver = torch.version.cuda, driver_version()
    ours = f"PyTorch {torch.__version__} in {sys.prefix}"
    if driver is None:
        return (
            f"{ours} cannot use CUDA: no NVIDIA driver answers `nvidia-smi`. Use a machine with a card; "
            "a container must be started with it, as by Docker's --gpus or Apptainer's --nv."
        )
    release = int(driver.partition(".")[0]) if driver.partition(".")[0].isdecimal() else 0
    newest = max((major for major, oldest in _OLDEST_DRIVER.items() if oldest <= release), default=11)
    install = f"a PyTorch built for CUDA {newest} (pytorch.org/get-started has the command)"
    if built is None:
        return f"{ours} is built without CUDA. For the NVIDIA driver {driver}, install {install}."
    if release < (needed := _OLDEST_DRIVER.get(int(built.partition(".")[0]), 0)):
        return (
            f"{ours} is built for CUDA {built}, which needs NVIDIA's driver {needed} or newer, and this "
            f"machine has {driver}. Update the driver, or install {install}."
        )
    try:
        torch.cuda.init()
        cause = "it finds no card"
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
    return (
        f"{ours}, built for CUDA {built}, cannot use the NVIDIA driver {driver}: {cause}. "
        f"Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, which is {os.environ.get('CUDA_VISIBLE_DEVICES')!r}."
    )


def unusable_card(torch: Any) -> str | None:
    """The message for a process that was given a card which it cannot use. It would crawl on the CPU."""
    if granted_cards() and (problem := cuda_problem(torch)):
        return f"This process was given a GPU, but {problem}"
    return None


def _try_every_card() -> str:
    torch = importlib.import_module("torch")
    if problem := cuda_problem(torch):
        sys.exit(problem)
    for index in range(count := torch.cuda.device_count()):
        try:
            ones = torch.ones(8, 8, device=f"cuda:{index}")
            (ones @ ones).sum().item()
        except RuntimeError as error:  # as when this PyTorch has no kernels for so old or so new a card
            name, cause = torch.cuda.get_device_name(index), str(error).strip().partition("\n")[0]
            sys.exit(f"PyTorch {torch.__version__} fails on card {index}, {name}: {cause}")
    return f"PyTorch {torch.__version__} computes on {count} card(s), with driver {driver_version()}"


if __name__ == "__main__":
    print(_try_every_card())
