"""`toolshed doctor`: check this machine, then start a tool set and really call each tool."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import shutil
import time
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
from PIL import Image, ImageDraw

import toolshed
from toolshed._util.home import home
from toolshed.errors import ToolshedError
from toolshed.runtime.client import ToolkitClient
from toolshed.runtime.cluster.placement import card_memory_gb
from toolshed.runtime.tool_sets import load_tool_configs
from toolshed.sdk.spec import MethodSpec, ToolSpec

Finding = tuple[str, str, str]  # ok, note or FAIL; what was checked; what was seen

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
_BY_TYPE = {"number": 0.5, "integer": 1, "string": "test", "boolean": False, "array": [], "object": {}}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed doctor", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", default="minimal", help="a tool set's file or name (default: minimal)")
    source.add_argument("--router-name", help="check a running toolkit instead")
    parser.add_argument("--namespace", default="toolshed")
    options = parser.parse_args(argv)
    failed = False
    for findings in (_machine(), _tools(options)):
        for verdict, subject, seen in findings:
            print(f"{verdict:<5} {subject:<18} {seen}", flush=True)
            failed = failed or verdict == "FAIL"
    return int(failed)


def _machine() -> Iterator[Finding]:
    yield "ok", "Python", f"{platform.python_version()}, Ray {importlib.metadata.version('ray')}"
    memory = psutil.virtual_memory().available / 2**30
    yield (
        "ok" if memory > 4 else "note",
        "machine",
        f"{psutil.cpu_count()} cores, {memory:.0f} GB of memory free",
    )
    if psutil.LINUX:
        shared = shutil.disk_usage("/dev/shm").free / 2**30
        advice = "" if shared > 2 else "; Ray will use the disk. In Docker, pass --shm-size"
        yield "note" if advice else "ok", "shared memory", f"{shared:.1f} GB free{advice}"
    card = card_memory_gb()
    yield ("ok", "GPU", f"{card:g} GB a card") if card else ("note", "GPU", "none; use a CPU tool set")
    try:
        yield "ok", "home", f"{home()}, {shutil.disk_usage(home()).free / 2**30:.0f} GB free"
    except OSError as error:
        yield "FAIL", "home", f"{error}. Set TOOLSHED_HOME to a folder that you can write to."
    for extra, package in _EXTRAS.items():
        try:
            yield "ok", f"extra {extra}", f"{package} {importlib.metadata.version(package)}"
        except importlib.metadata.PackageNotFoundError:
            yield "note", f"extra {extra}", f"not installed: pip install '.[{extra}]'"
    for program, use in {"bwrap": "the code sandbox", "sbatch": "cluster=slurm"}.items():
        path = shutil.which(program)
        yield ("ok", program, path) if path else ("note", program, f"not found; {use} needs it")


def _tools(options: argparse.Namespace) -> Iterator[Finding]:
    try:
        if options.router_name:
            yield from _call_each(toolshed.get_toolkit(options.router_name, options.namespace))
            return
        name = f"doctor-{uuid.uuid4().hex[:8]}"
        with toolshed.start_toolkit(load_tool_configs(options.config), name, ray_address="local") as toolkit:
            yield from _call_each(toolkit)
    except ToolshedError as error:
        yield "FAIL", "tools", str(error)


def _call_each(toolkit: ToolkitClient) -> Iterator[Finding]:
    for spec in toolkit.specs.values():
        yield _call_one(toolkit.with_priority("interactive"), spec)


def _call_one(toolkit: ToolkitClient, spec: ToolSpec) -> Finding:
    """Try methods on made-up input until one answers. None with side effects is called: it may be a robot."""
    for method in spec.listed():
        if method.side_effects and spec.name != "code_executor":
            continue
        started = time.monotonic()
        result = toolkit.call_tool(spec.name, method.name, **_sample_arguments(method))
        if result.outcome in ("fault", "tool_error"):
            return "FAIL", spec.name, f"{method.name}: {result.text}"
        if not result.is_error:
            return "ok", spec.name, f"{method.name} answered in {time.monotonic() - started:.2f} s"
    result = toolkit.call_tool(spec.name, "get_stats")
    if result.is_error:
        return "FAIL", spec.name, result.text
    return "note", spec.name, "its worker answers, but no method without side effects takes made-up input"


def _sample_arguments(method: MethodSpec) -> dict[str, Any]:
    """A red block on a wall, with its mask and cloud. Its colour varies, so that no cache answers."""
    image = Image.new("RGB", (320, 240), (200, 200, 200))
    ImageDraw.Draw(image).rectangle((140, 100, 180, 140), fill=(200, *uuid.uuid4().bytes[:2]))
    mask = np.zeros((240, 320), bool)
    mask[100:140, 140:180] = True
    rows, columns = np.indices(mask.shape)
    depth = np.where(mask, 0.5 + rows / 4000, 0.6)
    cloud = np.stack([(columns - 160) * depth / 300, (rows - 120) * depth / 300, depth], -1).reshape(-1, 3)
    known = {"image": image, "mask": mask, "point_cloud": cloud, "data": depth, "focal_length_px": 300.0}
    known |= {"obj_name": "cup", "points": [[0.5, 0.5]], "box": [0.4, 0.4, 0.6, 0.6]}
    known |= {"code": "1 + 1", "expression": "1 + 1"}
    return {
        name: known.get(name, schema.get("enum", [_BY_TYPE[schema["type"]]])[0])
        for name, schema in method.properties.items()
        if name in method.required
    }
