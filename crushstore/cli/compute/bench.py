"""bench."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import App, Parameter

from crushstore.bench import chart, ours, theirs
from crushstore.bench.side import PORTS, Load, Side, free_ports
from crushstore.bench.small_files import LARGE_FILES, Comparison, Report, Row
from crushstore.cli.console.interrupts import unwind_on_termination
from crushstore.cli.console.options import Json
from crushstore.cli.console.output import format_bytes, note, print_json, print_table, progress
from crushstore.cli.console.sizes import parse_bytes
from crushstore.errors import CrushstoreError

MOST_FILE_BYTES = 128 << 20
MOST_BYTES_IN_FLIGHT = 1 << 30
MOST_FILES = 10_000_000
MOST_CONCURRENCY = 1024

bench = App(name="bench", help="Compare with the NameNode design.\n\nExample: `crushstore bench small-files`")


@bench.command
def small_files(
    *,
    files: Annotated[int, Parameter(name=["--files", "--count"], help="How many files.")] = 20_000,
    size: Annotated[str, Parameter(help="The size of each.")] = "10K",
    concurrency: Annotated[int, Parameter(help="Calls in flight.")] = 32,
    rounds: Annotated[int, Parameter(help="Turns for each system. The table has their medians.")] = 1,
    warm_up: Annotated[float, Parameter(help="Seconds of untimed work for each system.")] = 10,
    large: Annotated[str, Parameter(help="The size of the four large files, or 0 for none.")] = "128M",
    hdfs: Annotated[str | None, Parameter(help="Use your own HDFS, under `hdfs://HOST:PORT/FOLDER`.")] = None,
    directory: Annotated[Path | None, Parameter(name="--dir", help="Use the cluster in this folder.")] = None,
    scratch: Annotated[Path | None, Parameter(help="On the drive to measure. Default: `~/.cache`.")] = None,
    port: Annotated[int, Parameter(help="Look for free ports from here up.")] = 17000,
    output: Annotated[Path, Parameter(help="The folder for `small-files.json` and `small-files.svg`.")] = Path(),
    json: Json = False,
) -> None:
    """Create, read, stat, list and delete small files on crushstore and on a real HDFS, with 3 synced copies.

    It starts both, and removes them afterwards. HDFS needs a JDK, and a download of 200 MB the first time.
    In a system of your own it works under a new name that it removes, and stops nothing.

    Example: `crushstore bench small-files --files 5000`
    """
    load, large_bytes = Load(files, parse_bytes(size), concurrency), parse_bytes(large)
    for name, value, least, most in (
        ("--files", files, 1, MOST_FILES),
        ("--concurrency", concurrency, 1, MOST_CONCURRENCY),
        ("--size", load.file_bytes, 0, min(MOST_FILE_BYTES, MOST_BYTES_IN_FLIGHT // max(1, concurrency))),
        ("--large", large_bytes, 0, MOST_FILE_BYTES),
        ("--rounds", rounds, 1, 100),
        ("--warm-up", warm_up, 0, 3600),
        ("--port", port, 1024, 60000),
    ):
        if not least <= value <= most:
            raise CrushstoreError(f"{name} must be from {least:,} to {most:,}, not {value:,}")
    if hdfs is not None and not hdfs.startswith("hdfs://"):
        raise CrushstoreError(f"--hdfs takes hdfs://HOST:PORT/FOLDER, not {hdfs!r}")
    scratch = scratch or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    for folder in (scratch, output):
        folder.mkdir(parents=True, exist_ok=True)
    if not (directory and hdfs):
        _check_room(scratch, 6 * rounds * (files * load.file_bytes + LARGE_FILES * large_bytes))
    unwind_on_termination()
    with ExitStack() as stack:
        bar = stack.enter_context(progress("fetching Hadoop"))
        place = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="crushstore-bench-", dir=scratch)))
        if missing := theirs.what_is_missing(place):
            note(f"warning: only crushstore is measured. HDFS is not: {missing}")
        bar.description, port = "starting", free_ports(port)
        sides: list[Side] = [stack.enter_context(ours.crushstore(directory, place.absolute(), port))]
        if not missing:
            sides.append(stack.enter_context(theirs.hdfs(hdfs, place, free_ports(port + PORTS))))
        comparison = Comparison(sides, load, rounds, lambda doing: setattr(bar, "description", doing))
        report = comparison.run(warm_up, large_bytes)
    report.notes += [f"HDFS was not measured: {missing}"] if missing else []
    report.notes += [f"The {side.name} was your own, so its head was left alone." for side in sides if not side.head]
    title = f"{files:,} files of {format_bytes(load.file_bytes)}, {concurrency} in flight, on {report.machine}"
    (output / "small-files.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    (output / "small-files.svg").write_text(chart.draw(report, title))
    if json:
        print_json(report)
    else:
        _describe(report, title)
        print(f"\nWrote {output / 'small-files.json'} and {output / 'small-files.svg'}")


def _check_room(scratch: Path, needed_bytes: int) -> None:
    if needed_bytes > (free := shutil.disk_usage(scratch).free):
        raise CrushstoreError(
            f"this needs up to {format_bytes(needed_bytes)} in {scratch}, which has {format_bytes(free)} free.\n"
            "Use fewer files, or another --scratch."
        )


def _cells(row: Row, names: list[str]) -> list[str]:
    cells = [", ".join(filter(None, [row.name, row.unit]))]
    for name in names:
        samples = row.samples.get(name, [])
        spread = f" ({chart.figure(min(samples))} to {chart.figure(max(samples))})" if len(samples) > 1 else ""
        cells.append(chart.figure(row.medians[name]) + spread if samples else "-")
    return cells


def _describe(report: Report, title: str) -> None:
    names = list(report.versions)
    print(title, *(f"{name}: {version}" for name, version in report.versions.items()), "", sep="\n")
    speeds = [[*_cells(row, names), f"{row.ratio:.1f}x" if row.ratio else "-"] for row in report.speed]
    print_table(["", *names, "ratio"], speeds)
    if report.design:
        print()
        print_table(["", "monitor", "NameNode"][: len(names) + 1], [_cells(row, names) for row in report.design])
        print("Memory is the monitor's whole process (PSS), and only what is live in the NameNode's heap.")
    for line in report.notes:
        print(line)
