"""Whether a run may go on in a folder that already holds results.

Three entries of `run.json` are compared, each a flat mapping: `settings` from the config, `tool_settings`
from the running tools, and `identity`, which has fingerprints of the model and of the tools' code and files.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from toolshed.errors import ConfigError
from toolshed.records.first_release import as_recorded_today
from toolshed.records.folder import RunFolder
from toolshed.records.settings import changed_keys, difference_lines
from toolshed.records.shapes import Record

_OWN_FILES = ("records.jsonl", "config.yaml", "summary.json", "report.html", "annotations.json")
_LINES_SHOWN = 20
#: These say which samples a run has and what is asked of them, so no result carries over to other ones.
_NEVER_ACCEPTED = ("pipeline", "data", "seed")


class Caveat(TypedDict):
    """Why some of a run's results may not belong with the rest. It stays with the run's figures.

    `accepted`: something changed, and the user chose to go on. `unverified`: a part of the identity could
    not be found. `first_release`: the results are older than identities.
    """

    kind: Literal["accepted", "unverified", "first_release"]
    samples: int
    details: list[str]


class Comparison(NamedTuple):
    changes: dict[str, str]  # a line for each key that differs
    unknown: list[str]  # the keys of the identity that one side could not find

    @property
    def can_be_accepted(self) -> bool:
        return not any(key.partition(".")[0] in _NEVER_ACCEPTED for key in self.changes)

    def details(self) -> list[str]:
        return [line.strip() for line in self.changes.values()]

    def listing(self) -> str:
        lines = list(self.changes.values())
        more = [f"  and {len(lines) - _LINES_SHOWN} more"] if len(lines) > _LINES_SHOWN else []
        return "\n".join(lines[:_LINES_SHOWN] + more)


def compare(run: RunFolder, now: Mapping[str, Any]) -> Comparison:
    """How the entries of `now` differ from the run's. An entry that `now` lacks is not compared."""
    saved = run.info()
    if "identity" not in saved:
        saved = as_recorded_today(run, now)
    old: dict[str, Any] = {}
    new: dict[str, Any] = {}
    for entry in ("tool_settings", "settings", "identity"):
        if entry in now:
            old, new = old | saved.get(entry, {}), new | now[entry]
    unknown = sorted(key for key in old.keys() & new.keys() if old[key] is None or new[key] is None)
    keys = set(changed_keys(old, new)) - set(unknown)
    if "tool_settings" not in now:  # a config may leave the class out; the running tools will tell
        keys = {key for key in keys if not (key.endswith(".import_path") and (key in old) != (key in new))}
    # The same weights are the same model, wherever they lie. Before the model is asked, that is still open.
    weights = saved.get("identity", {}).get("model.weights")
    if weights and now.get("identity", {"model.weights": weights}).get("model.weights") == weights:
        keys -= {"policy.model", "model.name"}
    return Comparison(dict(zip(sorted(keys), difference_lines(old, new, sorted(keys)), strict=True)), unknown)


def check_resume(
    run: RunFolder,
    now: Mapping[str, Any],
    accept_changes: bool = False,
    is_stale: Callable[[Record], bool] = lambda record: False,
) -> dict[str, Any]:
    """Raise `ConfigError` unless a run with these entries may write here. Returns those to save instead.

    Args:
        now: Entries of `run.json`.
        accept_changes: Go on although the model or the tools have changed, with a caveat.
        is_stale: Tells the results that will be made again.
    """
    if run.path.exists() and not run.path.is_dir():
        raise ConfigError(f"out={run.path} is a file. Give a folder.")
    if not run.exists():
        for name in filter(lambda name: (run.path / name).exists(), _OWN_FILES):
            raise ConfigError(
                f"{run.path} is not a run folder, and its {name} would be overwritten. Give another out=DIR."
            )
        return dict(now)
    saved = run.info()
    if not run.has_results():
        return dict(now)
    found = compare(run, now)
    if found.changes and not (accept_changes and found.can_be_accepted):
        raise ConfigError(_refusal(run, found))
    if "identity" not in now:
        return dict(now)

    reasons = {
        "accepted": found.details(),
        "unverified": found.unknown if "identity" in saved else [],
        "first_release": ["identity"] if now["identity"] and "identity" not in saved else [],
    }
    caveats: list[Any] = [{"kind": kind, "details": details} for kind, details in reasons.items() if details]
    if caveats:
        kept = sum(bool(r and r["status"] == "ok" and not is_stale(r)) for _, r in run.lines())
        caveats = [caveat | {"samples": kept} for caveat in caveats if kept]
    # What was once known of an unchanged model stays, for the next resume to compare.
    before = saved.get("identity", {})
    remembered = {key: before.get(key) for key in found.unknown if now["identity"][key] is None}
    carried = {
        "identity": now["identity"] | ({} if found.changes else remembered),
        "caveats": combined([*saved.get("caveats", ()), *caveats], max),
        "request": saved.get("request"),
    }
    return {**now, **{key: value for key, value in carried.items() if value}}


def combined(caveats: Iterable[Caveat], add: Callable[[int, int], int]) -> list[Caveat]:
    """Each caveat once. `add` makes one number of samples from those of two that are alike."""
    found: dict[tuple[str, ...], Caveat] = {}
    for caveat in caveats:
        first = found.setdefault((caveat["kind"], *caveat["details"]), {**caveat, "samples": 0})
        first["samples"] = add(first["samples"], caveat["samples"])
    return list(found.values())


def in_words(caveat: Caveat) -> str:
    count, details = caveat["samples"], "; ".join(caveat["details"][:_LINES_SHOWN])
    made = "1 sample was" if count == 1 else f"{count:,} samples were"
    return {
        "accepted": f"{made} made before this changed, and kept by accept_changes=true: {details}.",
        "unverified": f"{made} kept from an earlier start, although this could not be checked: {details}. "
        "If it has changed, give another out=DIR.",
        "first_release": f"{made} made by a Toolshed that did not record the model's weights or the tools' "
        "code. If those have changed, give another out=DIR.",
    }[caveat["kind"]]


def _refusal(run: RunFolder, found: Comparison) -> str:
    if not found.can_be_accepted:
        return (
            f"{run.path} holds a run with other settings:\n{found.listing()}\n"
            "Go back to those settings to resume it, or give another out=DIR."
        )
    return (
        f"{run.path} holds a run with other settings, code or weights:\n{found.listing()}\n"
        "To start afresh, give another out=DIR or delete that folder. To keep its results and go on, add "
        "accept_changes=true; the figures will then say so."
    )
