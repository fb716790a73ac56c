"""`toolshed doctor`: check this machine, then start a tool set and really call each tool."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import itertools
import platform
import shutil
import sys
import uuid
from collections.abc import Iterator

import psutil

import toolshed
from toolshed._util.home import home
from toolshed.errors import ToolshedError
from toolshed.runtime.cluster.placement import card_memory_gb
from toolshed.runtime.tool_sets import load_tool_configs

from ..preflight.calls import call_each
from ..preflight.cards import try_cuda
from ..preflight.findings import Finding, attempt, show
from ..running.gpus import visible_cards

_EXTRAS = {
    "vision": "transformers",
    "formats": "pi-heif",
    "video": "av",
    "views": "opencv-python-headless",
    "agent": "openai",
    "eval": "pyarrow",
    "sim": "mujoco",
    "tracing": "weave",
    "web": "fastapi",
    "mcp": "mcp",
    "trl": "trl",
    "metrics": "prometheus-client",
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed doctor", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", default="minimal", help="a tool set's file or name (default: minimal)")
    source.add_argument("--router-name", help="check a running toolkit instead")
    parser.add_argument("--namespace", default="toolshed")
    options = parser.parse_args(argv)
    return int(any(finding.failed for finding in show(itertools.chain(_machine(), _tools(options)))))


def _machine() -> Iterator[Finding]:
    yield Finding("ok", "Python", f"{platform.python_version()}, Ray {importlib.metadata.version('ray')}")
    memory = psutil.virtual_memory().available / 2**30
    seen = f"{psutil.cpu_count()} cores, {memory:.0f} GB of memory free"
    yield Finding("ok" if memory > 4 else "note", "machine", seen)
    if psutil.LINUX:
        shared = shutil.disk_usage("/dev/shm").free / 2**30
        advice = "" if shared > 2 else "; Ray will use the disk. In Docker, pass --shm-size"
        yield Finding("note" if advice else "ok", "shared memory", f"{shared:.1f} GB free{advice}")
    yield _gpu()
    try:
        yield Finding("ok", "home", f"{home()}, {shutil.disk_usage(home()).free / 2**30:.0f} GB free")
    except OSError as error:
        yield Finding("FAIL", "home", f"{error}. Set TOOLSHED_HOME to a folder that you can write to.")
    for extra, package in _EXTRAS.items():
        try:
            yield Finding("ok", f"extra {extra}", f"{package} {importlib.metadata.version(package)}")
        except importlib.metadata.PackageNotFoundError:
            yield Finding("note", f"extra {extra}", f"not installed: pip install '.[{extra}]'")
    for program, use in {"bwrap": "the code sandbox", "sbatch": "cluster=slurm"}.items():
        path = shutil.which(program)
        yield Finding("ok" if path else "note", program, path or f"not found; {use} needs it")


def _gpu() -> Finding:
    """A card counts only if PyTorch computes on it."""
    if not visible_cards():
        return Finding("note", "GPU", "none; use a CPU tool set")
    size = f"{card:g} GB a card" if (card := card_memory_gb()) else "cards of unknown size"
    if importlib.util.find_spec("torch") is None:
        return Finding("note", "GPU", f"{size}, not tried: this environment has no PyTorch")
    return attempt("GPU", lambda: f"{size}; {try_cuda(sys.executable)}")


def _tools(options: argparse.Namespace) -> Iterator[Finding]:
    try:
        if options.router_name:
            yield from call_each(toolshed.get_toolkit(options.router_name, options.namespace))
            return
        name = f"doctor-{uuid.uuid4().hex[:8]}"
        with toolshed.start_toolkit(load_tool_configs(options.config), name, ray_address="local") as toolkit:
            yield from call_each(toolkit)
    except ToolshedError as error:
        yield Finding("FAIL", "tools", str(error))
