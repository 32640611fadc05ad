"""How commands print: results on stdout, notes and progress on stderr. Users' text is never read as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import msgspec

from crushstore.units import format_bytes as format_bytes

_CONTROL_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def note(message: str) -> None:
    print(message, file=sys.stderr)


def printable(text: str) -> str:
    """A name that cannot move the cursor or forge a line."""
    return text.translate(_CONTROL_ESCAPES).encode(errors="backslashreplace").decode()


def moment(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns // 10**9, UTC)


def format_time(time_ns: int) -> str:
    return moment(time_ns).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


class Progress:
    """Counts work. `total` may grow while the work runs, and 0 means unknown."""

    def __init__(self, description: str, total: int) -> None:
        self.description = description
        self.total = total
        self.done = 0

    def advance(self, amount: int = 1) -> None:
        self.done += amount


@contextmanager
def progress(description: str, total: int = 0, *, in_bytes: bool = False) -> Iterator[Progress]:
    """Show a bar while the block runs, if stderr is a terminal. The bar polls, so counting costs almost nothing."""
    counter = Progress(description, total)
    if not sys.stderr.isatty():
        yield counter
        return

    from rich import progress as bars
    from rich.console import Console, RenderableType
    from rich.live import Live

    amounts = [bars.DownloadColumn(True), bars.TransferSpeedColumn()] if in_bytes else [bars.MofNCompleteColumn()]
    label = bars.TextColumn("{task.description}", markup=False)
    bar = bars.Progress(label, bars.BarColumn(), *amounts, bars.TimeRemainingColumn())
    task = bar.add_task(description, total=None)

    def render() -> RenderableType:
        bar.update(
            task, description=printable(counter.description), completed=counter.done, total=counter.total or None
        )
        return bar.get_renderable()

    with Live(console=Console(stderr=True), get_renderable=render, transient=True, redirect_stdout=False):
        yield counter
