"""An evaluation's results in the terminal."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as TerminalTable
from rich.text import Text

from toolshed.records import RunFolder
from toolshed.records.report import Table
from toolshed.results.tables import health, tables

from ..runner.progress import printable


def print_results(run: RunFolder, summary: Mapping[str, Any]) -> None:
    console = terminal()
    console.print()
    if not summary["complete"]:
        warning = "INCOMPLETE: these scores leave samples out. The same command tries them again."
        console.print(warning, style="bold red")
    styles = {"": "", "good": "green", "warn": "yellow", "bad": "bold red"}
    stats = (Text(f"{stat.label}: {stat.value}", styles[stat.tone]) for stat in health(summary))
    console.print(Text("   ").join(stats))
    print_tables(console, tables(summary))
    for note in summary["notes"]:
        console.print(printable(note))
    console.print(printable(f"Report: {run.path / 'report.html'}"), soft_wrap=True)


def terminal() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's locale may be ASCII, and users' text is not
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a log has no edge at which to fold a table
        console.width = 200
    return console


def print_tables(console: Console, shown: Iterable[Table]) -> None:
    for table in shown:
        grid = TerminalTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column, name in enumerate(table.header):
            grid.add_column(name, justify="right" if column else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*(Text(printable(str(cell))) for cell in row))
        console.print()
        console.print(table.title, style="bold")
        console.print(grid)
        if table.note:
            console.print(table.note, style="dim")
