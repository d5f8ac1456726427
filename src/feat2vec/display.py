"""What the command line shows."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, Task, TextColumn, TimeElapsedColumn
from rich.table import Table

from feat2vec.model.progress import listening
from feat2vec.model.report.page import figure_tables, notes

if TYPE_CHECKING:
    from feat2vec.service.store.imports import Import
    from feat2vec.service.store.registry import Entry


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """In a terminal, a bar for the stage and one for the loop that is running within it. In a log,
    a line for each stage."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _stage_printer()
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=5) as bars:
        stage, loop = (bars.add_task("", visible=False, count="") for _ in range(2))
        with listening(partial(_show, bars, bars.tasks[loop])):
            yield partial(_show, bars, bars.tasks[stage])


def _show(bars: Progress, bar: Task, title: str, done: int, total: int) -> None:
    """A bar pulses if there is nothing to count towards, and its clock restarts with each stage."""
    if _stage_of(title) != _stage_of(bar.description):
        bar.start_time = bars.get_time()
    bar.total, bar.completed = (total if total > 1 else None), done
    count = f"{done:,} of {total:,}" if total > 1 else f"{done:,}" if done else ""
    bars.update(bar.id, description=title, visible=bool(title), count=count)
    bar.finished_time = None


def _stage_printer() -> Callable[[str, int, int], None]:
    stage = ""

    def update(title: str, done: int, total: int) -> None:
        nonlocal stage
        if stage != (stage := _stage_of(title)):
            print(stage, file=sys.stderr)

    return update


def _stage_of(title: str) -> str:
    return title.partition(":")[0]


def print_report(report: dict[str, Any]) -> None:
    for header, rows in figure_tables(report["tasks"]):
        _print_table(header, rows)
    for note in notes(report):
        print(note)


def print_import(plan: "Import", verb: str) -> None:
    for loss in plan.losses:
        print(f"schema change: {loss}")
    for name, table in plan.tables.items():
        added, changed, deleted, differing, reset = table.counts
        print(
            f"{verb} {name}: {added + changed:,} written ({added:,} new, {changed:,} changed), "
            f"{deleted:,} deleted"
        )
        if reset:
            print(f"{name}: --source-wins resets {_written_values(reset)}")
        if differing:
            print(
                f"{name}: keeping {_written_values(differing)} differing from the source; "
                "--source-wins resets those written before the export"
            )


def _written_values(count: int) -> str:
    return f"{count:,} written value{'' if count == 1 else 's'}"


def print_models(entries: Iterable["Entry"], served: str | None) -> None:
    rows = []
    for entry in entries:
        unpromoted = "refused" if entry.refused else "not promoted"
        status = "served before" if entry.promotion else unpromoted
        values = [score["value"] for score in entry.scores.values()]
        rows.append(
            [
                entry.version,
                "served" if entry.version == served else status,
                f"{datetime.fromtimestamp(entry.created, UTC):%Y-%m-%d %H:%M} UTC",
                f"{sum(values) / len(values):.3f}" if values else "",
            ]
        )
    _print_table(["model", "status", "trained", "mean lead"], rows)


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
