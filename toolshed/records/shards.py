"""A run split over several jobs, and put together again."""

from __future__ import annotations

import operator
import os
import re
import shutil
from pathlib import Path
from typing import Any

from toolshed._util.files import replacing
from toolshed.errors import ConfigError, InputError
from toolshed.records.folder import RunFolder
from toolshed.records.resume import Caveat, combined, compare
from toolshed.records.shapes import Record
from toolshed.records.writer import RunWriter, amend_run


def shard_path(out: str | os.PathLike[str], index: int, count: int) -> Path:
    """Where shard `index` (from 0) of `count` writes: `out` itself if there is only one."""
    if type(index) is not int or type(count) is not int or not 0 <= index < count:
        raise ConfigError(
            f"shard.index={index!r} and shard.count={count!r}: give whole numbers with 0 <= index < count."
        )
    return Path(out) if count == 1 else Path(out) / "shards" / f"{index}-of-{count}"


def merge_shards(out: str | os.PathLike[str]) -> dict[str, Any]:
    """Make `out` the run that its shards add up to, with its summary and report, and return the summary.

    The shards stay, so a shard with faults can be resumed and the merge repeated.
    """
    whole = RunFolder(out)
    shards = _ended_shards(whole.path)
    reference = next((shard for shard in shards[::-1] if "identity" in shard.info()), shards[-1])
    info, accepted = reference.info(), any(shard.config().get("accept_changes") is True for shard in shards)
    caveats = combined((c for shard in shards for c in _caveats(shard, reference, accepted)), operator.add)
    info.pop("caveats", None)
    if warnings := [warning for shard in shards for warning in shard.info().get("warnings", ())]:
        info["warnings"] = list(dict.fromkeys(warnings))
    alone = {"shard": {"index": 0, "count": 1}}
    config = (
        reference.config() | alone | {"out": str(whole.path)} | ({"accept_changes": True} if accepted else {})
    )
    pipeline = _pipeline(config)
    summaries = [shard.summary() or {} for shard in shards]
    ends = {
        one["id"]: one["ended_at"] for shard in shards for one in shard.records() if one["status"] == "ok"
    }

    def was_redone(record: Record) -> bool:
        return ends.get(record["id"], 0) > record["ended_at"]

    with RunWriter(whole, config, info | alone, was_redone) as writer:
        earlier = [caveat for caveat in whole.info().get("caveats", ()) if caveat["kind"] != "unverified"]
        amend_run(whole, caveats=combined([*earlier, *caveats], max))
        for shard in shards:
            for blob in shard.path.glob("blobs/[!.]*"):
                _link_or_copy(blob, whole.path / "blobs" / blob.name)
        for results in (True, False):  # a result wins over a failure
            for shard in shards:
                for record in shard.records():
                    if (record["status"] == "ok") == results and record["id"] not in writer.done:
                        writer.append(record)
        stopped = next((summary["stopped"] for summary in summaries if summary.get("stopped")), None)
        return dict(pipeline.finish(whole, stopped))


def _caveats(shard: RunFolder, reference: RunFolder, accepted: bool) -> list[Caveat]:
    """A shard's own caveats, and those for how it differs from the shard that describes the merged run."""
    found, info = compare(shard, reference.info()), shard.info()
    if found.changes and not (accepted and found.can_be_accepted):
        way_on = ", or run it again with accept_changes=true" if found.can_be_accepted else ""
        raise ConfigError(
            f"{shard.path} and {reference.path} ran with other settings, code or weights:\n"
            f"{found.listing()}\n"
            f"Delete the outdated shard and run it again{way_on}."
        )
    samples = (shard.summary() or {}).get("samples", {}).get("ok", 0)
    caveats: list[Caveat] = list(info.get("caveats", ()))
    if found.changes:
        caveats.append({"kind": "accepted", "samples": samples, "details": found.details()})
    if "identity" not in info and reference.info().get("identity"):
        caveats.append({"kind": "first_release", "samples": samples, "details": ["identity"]})
    return caveats


def _ended_shards(out: Path) -> list[RunFolder]:
    """The shards of the split that has ended, the latest if there were several."""
    splits: dict[int, float] = {}
    for path in out.glob("shards/*"):
        if name := re.fullmatch(r"\d+-of-(\d{1,6})", path.name):
            splits[int(name[1])] = max(splits.get(int(name[1]), 0), path.stat().st_mtime)
    if not splits:
        raise InputError(f"{out} has no shards. Give the out=DIR of a run made with shard.count above 1.")
    count = max(splits, key=lambda count: splits[count])
    shards = [RunFolder(shard_path(out, index, count)) for index in range(count)]
    if waiting := [str(index) for index, shard in enumerate(shards) if shard.summary() is None]:
        raise InputError(
            f"Of the {count} shards in {out}, these have not ended: {', '.join(waiting)}. "
            "Wait for them, or run them again with that shard.index."
        )
    return shards


def _pipeline(config: dict[str, Any]) -> Any:
    """The pipeline that made the run, which alone knows how to summarise it."""
    from hydra.utils import get_class
    from omegaconf import OmegaConf

    target = str((config.get("pipeline") or {}).get("_target_"))
    try:
        kind = get_class(target)
    except (ImportError, ValueError) as error:
        raise ConfigError(f"Cannot import {target}, the pipeline that made this run: {error}") from error
    if not hasattr(kind, "finish"):
        raise ConfigError(f"{target} is not a pipeline.")
    return kind(OmegaConf.create(_literal(config)))


def _literal(value: Any) -> Any:
    """A saved config is already resolved, so a `${` in it is text."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _link_or_copy(source: Path, target: Path) -> None:
    if target.exists():
        return
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        with source.open("rb") as original, replacing(target) as copy:
            shutil.copyfileobj(original, copy)
