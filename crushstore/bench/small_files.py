"""The experiments. The systems take turns, and each rests while the other is measured."""

import os
import platform
import signal
import time
from collections.abc import Callable, Sequence
from statistics import median

import msgspec

from crushstore.bench.side import Load, Operation, Side, Timing

OPERATIONS: tuple[Operation, ...] = ("create", "read", "stat", "list", "delete")
LARGE_FILES = 4
WARM_UP_FILES = 500
MIB = 1 << 20


class Row(msgspec.Struct):
    name: str
    unit: str
    samples: dict[str, list[float]] = {}
    medians: dict[str, float] = {}
    ratio: float | None = None  # crushstore's median over HDFS's, for speeds.


class Report(msgspec.Struct):
    files: int
    file_bytes: int
    concurrency: int
    rounds: int
    machine: str
    versions: dict[str, str]
    speed: list[Row] = []
    design: list[Row] = []
    timings: dict[str, dict[str, list[Timing]]] = {}  # By system and operation, with latencies.
    notes: list[str] = []
    format: int = 1


class Comparison:
    def __init__(self, sides: Sequence[Side], load: Load, rounds: int, tell: Callable[[str], None]) -> None:
        self._sides = sides
        self._load = load
        self._tell = tell
        machine = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, Python {platform.python_version()}"
        self.report = Report(*load, rounds, machine, {side.name: side.version for side in sides})

    def run(self, warm_up_seconds: float, large_bytes: int) -> Report:
        for side in self._sides:
            self._warm_up(side, warm_up_seconds)
        for number in range(self.report.rounds):
            for side in self._sides[:: -1 if number % 2 else 1]:
                self._round(side, is_first=not number)
        for number in range(self.report.rounds if large_bytes else 0):
            for side in self._sides[:: -1 if number % 2 else 1]:
                self._large(side, large_bytes)
        for side in self._sides:
            self._stop_head(side)
        for row in self.report.speed:
            if len(row.medians) == 2:
                ours, theirs = (row.medians[side.name] for side in self._sides)
                row.ratio = ours / theirs
        return self.report

    @staticmethod
    def _record(rows: list[Row], name: str, unit: str, side: Side, value: float) -> None:
        if not any(row.name == name for row in rows):
            rows.append(Row(name, unit))
        [row] = [row for row in rows if row.name == name]
        row.samples.setdefault(side.name, []).append(value)
        row.medians[side.name] = median(row.samples[side.name])

    def _warm_up(self, side: Side, seconds: float) -> None:
        """A JVM needs this. Memory is first measured after it, so that its one-time growth is not counted."""
        self._tell(f"{side.name}: warming up")
        load, until = self._load._replace(files=min(self._load.files, WARM_UP_FILES)), time.monotonic() + seconds
        while time.monotonic() < until:
            for operation in OPERATIONS:
                side.run(operation, load)
        if side.head:
            tenth = self._load._replace(files=max(1, self._load.files // 10))
            side.run("create", tenth)
            self._record(
                self.report.design, "memory at a tenth of the files", "MiB", side, side.head.memory_bytes() / MIB
            )
            side.run("delete", tenth)

    def _round(self, side: Side, *, is_first: bool) -> None:
        files, design = self._load.files, self.report.design
        for operation in OPERATIONS:
            self._tell(f"{side.name}: {operation}")
            head = side.head if is_first and operation in ("create", "read") else None
            before = head.requests() if head else 0
            os.sync()
            timing = side.run(operation, self._load)
            self.report.timings.setdefault(side.name, {}).setdefault(operation, []).append(timing)
            self._record(self.report.speed, operation, "files/s", side, files / timing.seconds)
            if head and operation == "create":
                self._record(design, "memory at all the files", "MiB", side, head.memory_bytes() / MIB)
            if head:
                self._record(design, f"requests to {operation} a file", "", side, (head.requests() - before) / files)

    def _large(self, side: Side, large_bytes: int) -> None:
        self._tell(f"{side.name}: large files")
        load = Load(LARGE_FILES, large_bytes, LARGE_FILES)
        for operation in OPERATIONS[:2]:
            os.sync()
            rate = LARGE_FILES * large_bytes / MIB / side.run(operation, load).seconds
            self._record(self.report.speed, f"{operation} {large_bytes / MIB:g} MiB files", "MiB/s", side, rate)
        side.run("delete", load)

    def _stop_head(self, side: Side) -> None:
        if not side.head:
            return
        self._tell(f"{side.name}: reading with its head stopped")
        load = self._load._replace(files=min(self._load.files, WARM_UP_FILES))
        side.run("create", load)
        os.kill(side.head.pid, signal.SIGSTOP)
        try:
            timing = side.run("probe", load)
        finally:
            os.kill(side.head.pid, signal.SIGCONT)
        self._record(self.report.design, "reads while it is stopped", "files/s", side, timing.calls / timing.seconds)
