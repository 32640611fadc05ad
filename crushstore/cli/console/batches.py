"""Runs the work on many files in parallel, in bounded memory, with a progress bar."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from errno import EDQUOT, ENOSPC, EPIPE

from crushstore.cli.console.output import Progress, counted, printable, progress
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.tree import DOOMS_THE_REST, Report

# A job takes a share of the budget by its size: room for 128 small files or 2 large ones.
BUDGET_BYTES = 48 << 20
LEAST_SHARE_BYTES = BUDGET_BYTES // 128
MOST_SHARE_BYTES = BUDGET_BYTES // 2
# Planning runs this far ahead, which gives the bar its total.
PLANNED_JOBS = 20_000
SHOWN_FAILURES = 10

Advance = Callable[[int], None]


@dataclass(slots=True)
class Job:
    name: str
    size: int | None  # None for a whole folder.
    run: Callable[[Advance], Awaitable[object]]


def failed_job(name: str, error: Exception) -> Job:
    async def run(advance: Advance) -> None:
        raise error

    return Job(name, 0, run)


@dataclass
class Totals:
    files: int = 0
    bytes: int = 0


@dataclass
class _Failures:
    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, name: str, error: CrushstoreError | OSError) -> None:
        self.count += 1
        if len(self.first) < SHOWN_FAILURES:
            self.first.append(printable(f"{name}: {getattr(error, 'strerror', None) or error}"))

    def report(self, totals: Totals) -> CrushstoreError:
        if self.count == 1 and not totals.files:
            return CrushstoreError(self.first[0])
        more = [f"and {self.count - len(self.first):,} more"] if self.count > len(self.first) else []
        summary = f"{counted(self.count, 'file')} failed, and {totals.files:,} did not:"
        return CrushstoreError("\n  ".join([summary, *self.first, *more]))


def _dooms_the_rest(error: Exception) -> bool:
    if isinstance(error, MethodError):
        return error.code in DOOMS_THE_REST
    if isinstance(error, OSError):
        return error.errno in (ENOSPC, EDQUOT, EPIPE)
    return isinstance(error, UnavailableError)


class _Run:
    def __init__(self, bar: Progress, in_bytes: bool) -> None:
        self.totals = Totals()
        self.failures = _Failures()
        self._bar = bar
        self._in_bytes = in_bytes
        self._planned: asyncio.Queue[Job | None] = asyncio.Queue(PLANNED_JOBS)
        self._free_bytes = BUDGET_BYTES
        self._freed = asyncio.Event()

    async def plan(self, jobs: AsyncIterator[Job]) -> None:
        async for job in jobs:
            if job.size is not None:
                self._bar.total += job.size if self._in_bytes else 1
            await self._planned.put(job)
        await self._planned.put(None)

    async def start_jobs(self, tasks: asyncio.TaskGroup) -> None:
        while job := await self._planned.get():
            share = min(MOST_SHARE_BYTES, max(LEAST_SHARE_BYTES, BUDGET_BYTES if job.size is None else job.size))
            while self._free_bytes < share:
                self._freed.clear()
                await self._freed.wait()
            self._free_bytes -= share
            tasks.create_task(self._run(job, share))

    def _advance(self, amount: int) -> None:
        self.totals.bytes += amount
        self._bar.advance(amount)

    async def _run(self, job: Job, share: int) -> None:
        try:
            await job.run(self._advance)
            self.totals.files += 1
        except (CrushstoreError, OSError) as error:
            if _dooms_the_rest(error):
                raise
            self.failures.add(job.name, error)
        self._bar.advance(not self._in_bytes and job.size is not None)
        self._free_bytes += share
        self._freed.set()


def folder_job(name: str, work: Callable[[Report], Awaitable[object]], *, in_bytes: bool) -> Job:
    """For work on many files that the library runs. Their failures together are the job's."""

    async def run(advance: Advance) -> None:
        totals, failures = Totals(), _Failures()

        def report(path: str, size: int, error: MethodError | None) -> None:
            advance(size if in_bytes else 1)
            if error:
                failures.add(path, error)
            else:
                totals.files += 1

        await work(report)
        if failures.count:
            raise failures.report(totals)

    return Job(name, None, run)


async def run_jobs(description: str, jobs: AsyncIterator[Job], *, in_bytes: bool = True) -> Totals:
    """One file's failure does not stop the others. All are reported together at the end."""
    with progress(description, in_bytes=in_bytes) as bar:
        run = _Run(bar, in_bytes)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run.plan(jobs))
            await run.start_jobs(tasks)
    if run.failures.count:
        raise run.failures.report(run.totals)
    return run.totals
