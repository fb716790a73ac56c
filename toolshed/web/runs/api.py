"""The Runs page's API. It only reads."""

from __future__ import annotations

import contextlib
import re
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
from toolshed.results.questions import question_images
from toolshed.web.image_store import to_jpeg
from toolshed.web.responses import FOREVER, Json, explain
from toolshed.web.runs import figures as runs_figures
from toolshed.web.runs.figures import Filters, mean_score
from toolshed.web.runs.folders import RunFolders
from toolshed.web.runs.index import RunIndex
from toolshed.web.runs.pairs import pair_runs, typical
from toolshed.web.runs.results import results
from toolshed.web.runs.rows import Row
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


class Opening(Filters):
    """The record `offset` places after that with this `id`, among those that the filters choose."""

    run: str
    id: str
    offset: int = 0


class Comparison(Filters):
    """A question is listed if the filters choose one of its samples in either run."""

    a: str
    b: str
    change: Literal["", "gained", "lost", "same"] = ""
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
            | {"reward": row.reward, "question_images": _question_images(card)}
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
        head = {"version": f"{found.version}-{run['state']}-{run['changed_at']}", "read": found.read}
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
        whole = runs_figures.overview(found.rows) | results(folders.run(asked.run), index, found)
        return Json(head | listed | whole | {"run": run, "damaged": found.damaged})

    @routes.get("/record")
    def record(asked: Annotated[Opening, Query()]) -> Json:
        index = folders.index(asked.run)
        while (found := index.refresh()).read < 1 and _position(found.rows, asked.id) is None:
            pass  # an address may name the last record of a large run
        for rows in (asked.apply(found.rows), found.rows):  # the filters may no longer choose it
            if (position := _position(rows, asked.id)) is not None:
                position = max(0, min(position + asked.offset, len(rows) - 1))
                (card,) = cards(index, [rows[position]], opened=True)
                return Json(card | {"position": position, "matches": len(rows)})
        raise InputError(f"The run has no record {asked.id[:100]!r}. Choose one of its cards.")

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
        rewards = [row.reward for row in rows if row.reward is not None]
        about = {"size": len(rows), "mean": mean_score(rows), "is_evaluation": index.is_evaluation}
        about["has_equal_rewards"] = len(rewards) > 1 and max(rewards) - min(rewards) < 1e-9
        return Json({"read": 1, "members": members} | about)

    @routes.get("/compare")
    def compare(asked: Annotated[Comparison, Query()]) -> Json:
        runs = [folders.describe(name) for name in (asked.a, asked.b)]
        index = folders.index(asked.a)
        first, second = index.refresh(), folders.index(asked.b).refresh()
        if (read := min(first.read, second.read)) < 1:
            return Json({"read": read})
        paired = pair_runs(folders, asked.a, asked.b)
        matches = [pair for pair in paired.pairs if asked.change in ("", pair.change)]
        chosen = [{row.question for row in asked.apply(found.rows)} for found in (first, second)]
        matches = [one for one in matches if one.a[0].question in chosen[0] or one.b[0].question in chosen[1]]
        start, page = _page(matches, asked.start)
        items = [
            {"title": pair.a[0].question if index.is_evaluation else card["title"], "change": pair.change}
            | {"caption": card.get("caption"), "a": _side(pair.a), "b": _side(pair.b)}
            for card, pair in zip(cards(index, [pair.a[0] for pair in page]), page, strict=True)
        ]
        damaged = [
            f"Damaged lines of {run['name']} are left out: {found.damaged:,}."
            for run, found in zip(runs, (first, second), strict=True)
            if found.damaged
        ]
        whole = {key: getattr(paired, key) for key in ("stats", "tables", "titles")}
        whole |= {"notes": paired.notes + damaged, "pairs": len(paired.pairs)}
        whole["facets"] = runs_figures.facets([pair.a[0] for pair in paired.pairs])
        listed = {"items": items, "start": start, "page": PAGE, "matches": len(matches)}
        return Json({"read": 1, "runs": runs} | whole | listed)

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


def _position(rows: Sequence[Row], name: str) -> int | None:
    """In an address, a browser replaces the lone surrogates that a file's name may bring into an id."""
    names = (row.id if row.id.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", row.id) for row in rows)
    return next((position for position, each in enumerate(names) if each == name), None)


def _side(rows: Sequence[Row]) -> dict[str, Any]:
    """One run's samples of a question."""
    shown, tries = typical(rows), sum(row.score is not None for row in rows)
    return {"id": shown.id, "group": shown.group, "score": mean_score(rows), "tries": tries}


def _question_images(card: Card) -> list[ImageRef]:
    return question_images(card.record) if card.record and "Question" in card.fields else []


def _card(record: Record, store: Store) -> Card:
    """A record of a user's own pipeline can hold anything, and then gets the plain card."""
    with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError, ToolshedError):
        if "ground_truth" in record["input"]:
            return question_card(record, store)
        if "file" in record["input"]:
            return annotation_card(record)
    return plain_card(record)
