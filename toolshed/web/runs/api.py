"""The Runs page's API. It only reads."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar, cast

from fastapi import APIRouter, Query, Response
from PIL.Image import Image
from pydantic import Field

from toolshed._util.files import inside
from toolshed.errors import InputError, ToolshedError
from toolshed.images import load_image, to_rgb
from toolshed.records import ImageRef, Record
from toolshed.records.cards import Store, annotation_card, plain_card, question_card
from toolshed.records.report import Card, card_front, card_inside
from toolshed.web.image_store import to_jpeg
from toolshed.web.responses import FOREVER, Json, explain
from toolshed.web.runs import figures as runs_figures
from toolshed.web.runs.figures import Filters, change, mean_score
from toolshed.web.runs.folders import RunFolders
from toolshed.web.runs.index import Row, RunIndex
from toolshed.web.site import Site

PAGE = 48
MAX_GROUP = 64
_MASK_SIDE = 960

T = TypeVar("T")


class Listing(Filters):
    run: str
    view: Literal["records", "groups"] = "records"
    start: int = Field(0, ge=0)
    known: str = ""  # the `version` that the page already shows


class Comparison(Filters):
    """The filters choose among the first run's records."""

    a: str
    b: str
    change: Literal["", "better", "worse", "same", "unscored"] = ""
    start: int = Field(0, ge=0)


def router(site: Site) -> APIRouter:
    routes, folders = APIRouter(), RunFolders(site.runs)

    def store(mask: Image) -> ImageRef:
        small = to_rgb(mask).copy()
        small.thumbnail((_MASK_SIDE, _MASK_SIDE))
        return cast(ImageRef, site.images.put(small))

    def cards(index: RunIndex, rows: Sequence[Row], opened: bool = False) -> list[dict[str, Any]]:
        made = [_card(record, store) for record in index.records(rows)]
        return [
            card_front(card)
            | (card_inside(card) if opened else {})
            | {"at": row.at, "score": row.score, "step": row.step, "group": row.group}
            for card, row in zip(made, rows, strict=True)
        ]

    @routes.get("")
    def every_run() -> Json:
        runs = []
        for name in folders.scan():
            try:
                runs.append(folders.describe(name))
            except InputError as error:
                runs.append({"name": name, "state": "unreadable", "error": explain(error), "changed_at": 0})
        return Json(
            {"roots": list(folders.roots.values()), "runs": sorted(runs, key=lambda run: -run["changed_at"])}
        )

    @routes.get("/records")
    def records(asked: Annotated[Listing, Query()]) -> Json:
        run, index = folders.describe(asked.run), folders.index(asked.run)
        found = index.refresh()
        head = {"version": f"{found.version}-{run['state']}", "read": found.read}
        if head["version"] == asked.known:
            return Json(head)
        rows = asked.apply(found.rows)
        if asked.view == "groups":  # a group matches if any of its records does
            every = runs_figures.groups(found.rows)
            chosen = sorted(
                map(every.__getitem__, runs_figures.groups(rows)), key=lambda g: asked.rank(mean_score(g))
            )
            start, shown = _page(chosen, asked.start)
            items = [
                card | {"scores": [row.score for row in group[:MAX_GROUP]], "score": mean_score(group)}
                for card, group in zip(cards(index, [group[0] for group in shown]), shown, strict=True)
            ]
        else:
            start, page = _page(rows, asked.start)
            items = cards(index, page)
        listed = {
            "items": items,
            "start": start,
            "page": PAGE,
            "matches": len(chosen if asked.view == "groups" else rows),
        }
        return Json(
            head | listed | {"run": run, "damaged": found.damaged, **runs_figures.overview(found.rows)}
        )

    @routes.get("/record")
    def record(run: str, at: int) -> Json:
        index = folders.index(run)
        rows = [row for row in index.refresh().rows if row.at == at]
        if not rows:
            raise InputError("The run no longer has this record. Reload the page.")
        return Json(cards(index, rows, opened=True)[0])

    @routes.get("/group")
    def group(run: str, group: str) -> Json:
        index = folders.index(run)
        found = index.refresh()
        if found.read < 1:
            return Json({"read": found.read})
        rows = Filters(order="highest").apply([row for row in found.rows if row.group == group])
        if not rows:
            raise InputError(f"The run has no group {group[:100]!r}. Choose one from its Groups view.")
        members = cards(index, rows[:MAX_GROUP], opened=True)
        return Json({"read": 1, "size": len(rows), "mean": mean_score(rows), "members": members})

    @routes.get("/compare")
    def compare(asked: Annotated[Comparison, Query()]) -> Json:
        runs = [folders.describe(name) for name in (asked.a, asked.b)]
        index = folders.index(asked.a)
        first, second = index.refresh(), folders.index(asked.b).refresh()
        if (read := min(first.read, second.read)) < 1:
            return Json({"read": read})
        paired = runs_figures.pairs(asked.apply(first.rows), second.rows)
        scored = [pair for pair in paired if change(*pair) != "unscored"]
        matches = [pair for pair in paired if asked.change in ("", change(*pair))]
        start, page = _page(matches, asked.start)
        items = [
            card | {"change": change(a, b), "other": {"at": b.at, "score": b.score}}
            for card, (a, b) in zip(cards(index, [a for a, _ in page]), page, strict=True)
        ]
        notes = [f"{run['name']}: {caveat}" for run in runs for caveat in run["caveats"]]
        if scored and _scoring(index, scored[0][0]) != _scoring(folders.index(asked.b), scored[0][1]):
            notes.append("The two runs were not scored alike. `toolshed compare` says what differs.")
        figures = {
            "notes": notes,
            "pairs": len(paired),
            "means": [mean_score([pair[side] for pair in scored]) for side in (0, 1)],
            "changes": Counter(change(*pair) for pair in paired),
        }
        listed = {"items": items, "start": start, "page": PAGE, "matches": len(matches)}
        return Json({"read": 1, "runs": runs} | figures | listed)

    @routes.get("/picture")
    def picture(run: str, blob: str, side: Annotated[int, Query(ge=16, le=4096)] = 2048) -> Response:
        folder = folders.run(run)
        folder.blobs.path({"blob": blob, "width": 0, "height": 0})  # refuses any other kind of name
        image = load_image(inside(folder.path, blob))
        return Response(to_jpeg(image, side), media_type="image/jpeg", headers=FOREVER)

    return routes


def _page(items: Sequence[T], start: int) -> tuple[int, Sequence[T]]:
    start = min(start, max(0, len(items) - 1) // PAGE * PAGE)
    return start, items[start : start + PAGE]


def _scoring(index: RunIndex, row: Row) -> object:
    """The scorers' settings and code that a record was scored with."""
    return (index.records([row])[0].get("input") or {}).get("scoring")


def _card(record: Record, store: Store) -> Card:
    """A record of a user's own pipeline can hold anything, and then gets the plain card."""
    with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError, ToolshedError):
        if "ground_truth" in record["input"]:
            return question_card(record, store)
        if "file" in record["input"]:
            return annotation_card(record)
    return plain_card(record)
