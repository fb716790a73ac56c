"""`report.html`: figures and tables on top, then a card for each sample, to filter and to open.

The page asks no server for anything, and all that it is given stays text. It shows 48 cards at a time and
unpacks a card's details only when it is opened, so it stays quick with tens of thousands. The first
pictures are inside the file, up to `EMBEDDED_BYTES`; the rest are read from `blobs/` beside it.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from toolshed._util.files import plain, replacing
from toolshed.errors import InputError
from toolshed.records.blobs import Blobs
from toolshed.records.folder import RunFolder
from toolshed.records.shapes import ImageRef, Record
from toolshed.tool_result import OUTCOMES

EMBEDDED_BYTES = 24 * 2**20
_EMBEDDED_IMAGES = 300
_EMBEDDED_SIDE = 960
_CARDS_PER_BLOCK = 100

Tone = Literal["", "good", "warn", "bad"]


@dataclass(frozen=True)
class Stat:
    """A figure at the top of the page."""

    label: str
    value: object
    tone: Tone = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Mark:
    """A drawing over a card's picture. Points are (x, y) in fractions of its width and height.

    A `mask` has no points: it tints the picture where the black-and-white `image` is white.
    """

    kind: Literal["points", "line", "polygon", "mask"]
    points: Sequence[Sequence[float]] = ()
    color: str = "#22c55e"  # as #rrggbb
    label: str = ""  # for the legend
    image: ImageRef | None = None


@dataclass(frozen=True)
class Card:
    """One sample. `fields`, `table` and the record's turns and calls appear when the card is opened."""

    title: str
    caption: str = ""
    badge: str = ""
    tone: Tone = ""
    image: ImageRef | None = None
    marks: Sequence[Mark] = ()
    facets: Mapping[str, str | Sequence[str]] = field(default_factory=dict)  # each key becomes a filter
    fields: Mapping[str, object] = field(default_factory=dict)
    table: Table | None = None
    record: Record | None = None


def write_report(
    run: RunFolder,
    title: str,
    summary: Mapping[str, Any],
    cards: Iterable[Card],
    *,
    stats: Sequence[Stat] = (),
    tables: Sequence[Table] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write the run's page, reading `cards` once. The run's health, from `summary`, always comes first."""
    info = run.info()
    made = (run.path.resolve().name, info["created_at"][:10], f"Toolshed {info['packages']['toolshed']}")
    write_page(
        run.path / "report.html",
        run.blobs,
        title,
        " · ".join(made),
        cards,
        warning=" ".join(filter(None, [_warning(summary), *summary.get("caveats", ())])),
        stats=stats,
        tables=[*tables, *_tool_table(summary)],
        notes=notes,
    )


def write_page(
    path: Path,
    blobs: Blobs,
    title: str,
    about: str,
    cards: Iterable[Card],
    *,
    warning: str = "",
    stats: Sequence[Stat] = (),
    tables: Sequence[Table] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write such a page anywhere. Away from a run's folder, it shows only the pictures that fit inside it."""
    style, script = _joined("base.css", "report.css"), _joined("dom.js", "views.js", "report.js")
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head: dict[str, Any] = {
        "title": title,
        "about": about,
        "warning": warning,
        "stats": stats,
        "tables": tables,
    }
    head |= {"notes": notes, "block": _CARDS_PER_BLOCK}
    with replacing(path) as file:
        file.write(
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
            f"img-src 'self' data: file:; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'\">"
            f"<title>Toolshed</title><style>{style}</style></head><body>"
            "<noscript>This page needs JavaScript. See also summary.json.</noscript>\n".encode()
        )
        file.writelines(part.encode() for part in _data(blobs, head, iter(cards)))
        file.write(f'<script type="module">{script}</script></body></html>\n'.encode())


def _joined(*names: str) -> str:
    """The files concatenated. JavaScript modules then share one scope, so their imports are removed."""
    text = "".join((resources.files("toolshed.records") / name).read_text(encoding="utf-8") for name in names)
    return re.sub(r"(?m)^import .*\n", "", text)


def _data(blobs: Blobs, head: Mapping[str, Any], cards: Iterator[Card]) -> Iterator[str]:
    yield _block("head", _json(head))
    embedded: set[str] = set()
    room = EMBEDDED_BYTES
    while block := list(itertools.islice(cards, _CARDS_PER_BLOCK)):
        yield _block("cards", _json([card_front(card) for card in block]))
        packed = gzip.compress(
            _json([card_inside(card) for card in block]).encode(), compresslevel=3, mtime=0
        )
        yield _block("details", base64.b64encode(packed).decode())
        for ref in _pictures(block):
            if room > 0 and len(embedded) < _EMBEDDED_IMAGES and ref["blob"] not in embedded:
                embedded.add(ref["blob"])
                try:
                    uri = _data_uri(blobs.open(ref))
                except InputError:  # a lost picture must not cost the report
                    continue
                room -= len(uri)
                yield f'<script type="text/plain" id="{ref["blob"]}">{uri}</script>\n'


def card_front(card: Card) -> dict[str, Any]:
    names = ("title", "caption", "badge", "tone", "image", "marks", "facets")
    return {name: getattr(card, name) for name in names if getattr(card, name)}


def card_inside(card: Card) -> dict[str, Any]:
    record: Mapping[str, Any] = card.record or {}
    names = ("error", "traceback", "messages", "turns", "calls", "images")
    kept = {key: record[key] for key in names if key in record}
    return {"fields": card.fields, "table": card.table} | kept


def _pictures(cards: Sequence[Card]) -> Iterator[ImageRef]:
    for card in cards:
        yield from filter(None, (card.image, *(mark.image for mark in card.marks)))
    for record in filter(None, (card.record for card in cards)):
        for step in (*record.get("messages", ()), *record["calls"]):
            shown = step.get("images", ())
            yield from (ref for index, ref in enumerate(record["images"]) if index in shown)


def _data_uri(image: Image.Image) -> str:
    small = image.convert("RGB")
    small.thumbnail((_EMBEDDED_SIDE, _EMBEDDED_SIDE))
    file = io.BytesIO()
    small.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _json(value: Any) -> str:
    """JSON with no `<`, so that no text in it can end the element that holds it."""
    return json.dumps(plain(value), separators=(",", ":")).replace("<", "\\u003c")


def _block(kind: str, text: str) -> str:
    return f'<script type="text/plain" class="{kind}">{text}</script>\n'


def _warning(summary: Mapping[str, Any]) -> str:
    if summary.get("complete", True):
        return ""
    counts = summary["samples"]
    causes = {"bad_input": "could not be read", "fault": "hit a fault", "error": "hit an error"}
    parts = [f"{counts[status]:,} {cause}" for status, cause in causes.items() if counts[status]]
    failed = f" Of {counts['total']:,} samples, {', '.join(parts)}." if parts else ""
    stopped = f" {summary['stopped']}" if summary.get("stopped") else ""
    return f"Incomplete.{failed}{stopped} Run the same command to try again."


def _tool_table(summary: Mapping[str, Any]) -> list[Table]:
    tools = summary.get("tools") or {}
    outcomes = [outcome for outcome in OUTCOMES if any(outcome in counts for counts in tools.values())]
    rows = [[name, *(counts.get(outcome, 0) for outcome in outcomes)] for name, counts in tools.items()]
    return [Table("Tool calls", ["Function", *outcomes], rows, folded=True)] if rows else []
