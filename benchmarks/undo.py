"""What the trash, snapshots and shared chunks cost. The peer in each row is a bucket without them."""

import asyncio
import os
import sys
from collections.abc import Iterator
from functools import partial
from statistics import median

import uvloop

import crushstore
from benchmarks.harness import CRUSHSTORE, OURS, Row, Run, Store, output_of, seconds_of
from benchmarks.namespace import seconds_for
from benchmarks.s3 import s3load

MANY = 1_000_000
COPIED_GIBIBYTES = 10


def _disk_bytes(store: Store) -> int:
    return int(output_of("du", "-sB1", store.directory).split()[0])


def _beside_plain(run: Run, store: Store) -> Iterator[Row | None]:
    def rate(operation: str, bucket: str) -> float:
        return s3load(store, operation, 4096, 64, run.seconds, bucket)["ops_per_s"]

    with crushstore.connect(store.directory) as connected:
        connected.create_bucket("plain").trash.keep(0)
        connected.create_bucket("trash")
        kept = connected.create_bucket("snapshots")
        for number in range(100):
            kept.each("put", [(f"churn/{each}", os.urandom(100)) for each in range(20)])
            kept.snapshots.create(f"s{number}")
    for title, bucket, other, operations, target in (
        ("With the trash", "trash", "plain", ("put", "delete"), 1),
        ("With 100 snapshots", "snapshots", "trash", ("put", "get"), 0.9),
    ):
        for operation in operations:
            contenders = {OURS: partial(rate, operation, bucket), "without": partial(rate, operation, other)}
            yield run.take_turns(f"{title}: {operation.upper()} 4 KiB", "requests/s", contenders, target=target)


def _copying(run: Run, store: Store) -> Iterator[Row | None]:
    piece = os.urandom(64 << 20)
    with crushstore.connect(store.directory) as connected, connected.create_bucket("large").writer("file") as writer:
        for _ in range(COPIED_GIBIBYTES * 16):
            writer.write(piece)
        writer.commit()
    before, names = _disk_bytes(store), iter(range(run.rounds))

    def copy() -> float:
        return seconds_of(partial(store.output_of, *CRUSHSTORE, "cp", "large/file", f"large/{next(names)}"))

    yield run.take_turns(f"Copy {COPIED_GIBIBYTES} GiB with cp", "s", {OURS: copy}, higher_is_better=False)
    yield Row("What each copy adds to the drives", "MiB", {OURS: [(_disk_bytes(store) - before) / run.rounds / 2**20]})


async def _at_a_million(store: Store) -> list[Row]:
    async def milliseconds(work: object) -> float:
        return 1000 * median([await seconds_for(1, 1, lambda _, n=n: work(n)) for n in range(5)])

    async with await crushstore.connect_async(store.directory) as namespace:
        bucket = await namespace.create_bucket("many")
        print(f"Writing {MANY:,} keys first.", file=sys.stderr)
        await seconds_for(MANY, 1024, lambda number: bucket.put(f"0/{number % 1000}/{number}", b"x"))
        renaming = await milliseconds(lambda number: bucket.rename(f"{number}/", f"{number + 1}/"))
        taking = await milliseconds(lambda number: bucket.snapshots.create(f"s{number}"))
        await asyncio.gather(*(bucket.put(f"5/{number}/{number}", b"y") for number in range(100)))
        comparing = await milliseconds(lambda number: bucket.snapshots.diff("s4"))
    figures = {"take a snapshot": taking, "diff 100 changes": comparing, "rename the folder that has them": renaming}
    return [Row(f"At {MANY:,} files: {title}", "ms", {OURS: [figure]}) for title, figure in figures.items()]


def compare(run: Run) -> Iterator[Row | None]:
    with run.crushstore() as store:
        if run.wants("With the trash") or run.wants("With 100 snapshots"):
            yield from _beside_plain(run, store)
        if run.wants("Copy"):
            yield from _copying(run, store)
        if run.wants(f"At {MANY:,} files"):
            yield from uvloop.run(_at_a_million(store))
