"""The native API by itself: small files, renames, and a listing's cost as a bucket grows."""

import asyncio
import itertools
import os
import time
from collections.abc import Awaitable, Callable, Iterator

import uvloop
from msgspec.structs import replace

import crushstore
from benchmarks.harness import OURS, Row, Run

SMALL_FILES = 10_000
SIZES = (10_000, 1_000_000)
MARKERS = 100_000
FOLDERS = 100


async def seconds_for(count: int, in_flight: int, work: Callable[[int], Awaitable[object]]) -> float:
    numbers = iter(range(count))

    async def worker() -> None:
        for number in numbers:
            await work(number)

    started = time.perf_counter()
    await asyncio.gather(*(worker() for _ in range(in_flight)))
    return time.perf_counter() - started


def _key(number: int) -> str:
    return f"d{number % FOLDERS:02}/{number:07}"


def _operations(run: Run, runner: asyncio.Runner, bucket: crushstore.Bucket) -> Iterator[Row | None]:
    data, names = os.urandom(4096), itertools.count()

    def rate(title: str, count: int, in_flight: int, work: Callable[[int], Awaitable[object]]) -> Row | None:
        return run.take_turns(
            title, "a second", {OURS: lambda: count / runner.run(seconds_for(count, in_flight, work))}
        )

    def there_and_back(one: str, other: str) -> Callable[[int], Awaitable[object]]:
        turns = itertools.cycle([(one, other), (other, one)])
        return lambda _: bucket.rename(*next(turns))

    runner.run(seconds_for(SMALL_FILES, 64, lambda n: bucket.put(f"all/{_key(n)}", data)))
    yield rate("Put 4 KiB, 64 in flight", SMALL_FILES, 64, lambda _: bucket.put(f"new/{_key(next(names))}", data))
    yield rate("Put 4 KiB, 1 in flight", 500, 1, lambda _: bucket.put(f"new/{_key(next(names))}", data))
    yield rate("Get 4 KiB, 64 in flight", SMALL_FILES, 64, lambda n: bucket.get(f"all/{_key(n)}"))
    yield rate("Head, 64 in flight", SMALL_FILES, 64, lambda n: bucket.head(f"all/{_key(n)}"))
    yield rate("Rename a file, 1 in flight", 200, 1, there_and_back(f"all/{_key(0)}", "renamed"))
    move = there_and_back("all/", "moved/")
    title = f"Rename a folder of {SMALL_FILES:,} files of 4 KiB"
    yield run.take_turns(title, "s", {OURS: lambda: runner.run(seconds_for(1, 1, move))}, higher_is_better=False)


def _listings(run: Run, runner: asyncio.Runner, bucket: crushstore.Bucket) -> Iterator[Row | None]:
    def page(title: str, delimiter: str) -> Row | None:
        def milliseconds() -> float:
            return 1000 * runner.run(seconds_for(20, 1, lambda _: bucket.list(delimiter=delimiter))) / 20

        return run.take_turns(title, "ms", {OURS: milliseconds}, higher_is_better=False)

    for start, end in itertools.pairwise((0, *SIZES)):
        runner.run(seconds_for(end - start, 512, lambda n, start=start: bucket.put(_key(start + n), b"x")))
        yield page(f"List 1,000 of {end:,} keys", "")
        yield page(f"List the {FOLDERS} folders of {end:,} keys", "/")
    runner.run(bucket.configure(lambda settings: replace(settings, versioning="enabled")))
    runner.run(seconds_for(MARKERS, 512, lambda n: bucket.delete(f"a{n}")))
    yield page(f"List 1,000 keys behind {MARKERS:,} delete markers", "")


def compare(run: Run) -> Iterator[Row | None]:
    # Only primaries list, so one OSD gives the same figures and fills three times sooner.
    for cases, osds, titles in ((_operations, 3, ("Put", "Get", "Head", "Rename")), (_listings, 1, ("List",))):
        if not any(map(run.wants, titles)):
            continue
        with (
            run.crushstore("--osds", osds) as store,
            asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        ):
            namespace = runner.run(crushstore.connect_async(store.directory))
            yield from cases(run, runner, runner.run(namespace.create_bucket("bench")))
            runner.run(namespace.close())
