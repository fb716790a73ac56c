"""Runs that Toolshed 0.2.0 began. It recorded no identity, and chose the settings to compare by name."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolshed.records.folder import RunFolder
from toolshed.records.settings import flatten

_LEFT_OUT = re.compile(
    r"(?!.*\.schema\.).*\.((max_)?(concurrency|retries|connections)|(\w+_)?(timeout(_s)?|url)|\w*backoff\w*"
    r"|host|port|device|cache_dir|router_name|namespace|api_key_env|max_batch_size|repeat_side_effects)"
)


def as_first_release_saw(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings without those that it left out."""
    return {key: value for key, value in settings.items() if not _LEFT_OUT.fullmatch(key)}


def as_recorded_today(run: RunFolder, now: Mapping[str, Any]) -> dict[str, Any]:
    """The run's entries, completed from its other files so that they can be compared with `now`."""
    saved = run.info()
    given = flatten(run.config()) | flatten({"tools": saved.get("tools") or {}})
    for entry in ("settings", "tool_settings"):
        left_out = filter(_LEFT_OUT.fullmatch, now.get(entry, {}).keys() & given.keys())
        saved[entry] = {key: given[key] for key in left_out} | saved.get(entry, {})
    for key, version in saved["tool_settings"].items():
        if key.endswith(".version") and _is_untouched_folder(str(version)):
            saved["tool_settings"][key] = now.get("tool_settings", {}).get(key, version)

    saved["identity"] = dict(now.get("identity", {}))
    # The one thing that can still be checked: every turn has the name that the server gave its model.
    names = (turn.get("model") for _, record in run.lines() if record for turn in record.get("turns", ()))
    if now.get("model") and (name := next(filter(None, names), now["model"])) != now["model"]:
        saved["identity"] |= {"model.name": name, "model.weights": None}
    return saved


def _is_untouched_folder(version: str) -> bool:
    """A folder's version was `FOLDER@HASH`, from its files' sizes and times."""
    folder, _, recorded = version.rpartition("@")
    if not folder or not Path(folder).expanduser().is_dir():
        return False
    files = sorted(path for path in Path(folder).expanduser().rglob("*") if path.is_file())
    listing = repr([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    return hashlib.sha256(listing.encode()).hexdigest()[:12] == recorded
