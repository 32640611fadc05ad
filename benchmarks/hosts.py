"""One bucket on a whole cluster: how evenly its small files spread, what a split costs, and where a job reads them."""

import asyncio
import json
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from statistics import mean

import uvloop

from benchmarks.checked_load import CheckedLoad
from benchmarks.harness import CRUSHSTORE, OURS, BenchmarkError, Row, Run, Store
from benchmarks.healing import peak_megabytes
from crushstore import folder
from crushstore.admin.calls import GetStatus
from crushstore.admin.status import OsdStatus
from crushstore.host import supervisor
from crushstore.host.folder import find
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.routing.tuning import Tuning
from osd.methods.shard.state import HEAD_BYTES

FILE = b"to be or not to\n" * 256
SPLIT_FILE = 8 * FILE  # Smaller ones arrive so fast that the shard is split for being busy.
OSDS = 12
SPREAD_FILE_BYTES = 64 << 10
SPREAD_FILES = (8 << 30) // SPREAD_FILE_BYTES
JOB_FILES = 12_000
PATIENCE_SECONDS = 900


@asynccontextmanager
async def _new_bucket(store: Store, shards: int) -> AsyncIterator[Bucket]:
    namespace = Namespace(await folder.connect(store.directory), Tuning(shards=shards))
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            yield await namespace.create_bucket("files")
    finally:
        await namespace.close()


async def _fill(bucket: Bucket, numbers: range, data: bytes = FILE) -> None:
    left = iter(numbers)

    async def put_some() -> None:
        for number in left:
            await bucket.put(f"file/{number}", data)

    await asyncio.gather(*(put_some() for _ in range(256)))


async def _until_split(bucket: Bucket, shards: int) -> None:
    while len(bucket.info.shards) < shards:
        await asyncio.sleep(0.1)
        await bucket.refresh()


async def _osds(bucket: Bucket) -> list[OsdStatus]:
    return (await bucket.client.ask_monitor(GetStatus())).osds


async def _settled_sizes(bucket: Bucket) -> list[int]:
    """The bytes on each OSD, to 4 MiB, once the old shards have dropped what they handed over."""
    sizes: list[int] = []
    while sizes != (sizes := [osd.used_bytes >> 22 << 22 for osd in await _osds(bucket)]):
        await asyncio.sleep(5)
    return sizes


async def _require_files(bucket: Bucket, count: int) -> None:
    found = sum([key.startswith("file/") async for key, _ in bucket.walk()])
    if found != count:
        raise BenchmarkError(f"the bucket lists {found} of its {count} files")


async def _spread(store: Store) -> Row:
    async with _new_bucket(store, Tuning().shards) as bucket:
        await _fill(bucket, range(SPREAD_FILES), os.urandom(SPREAD_FILE_BYTES))
        sizes = await _settled_sizes(bucket)
        await bucket.refresh()
        shards = len(bucket.info.shards)
        await _require_files(bucket, SPREAD_FILES)
    title = f"Fullest of {OSDS} OSDs, with {SPREAD_FILES:,} files of 64 KiB in one folder and {shards} shards"
    return Row(title, "times the mean", {OURS: [max(sizes) / mean(sizes)]}, False)


async def _full_split(store: Store) -> list[Row]:
    async with _new_bucket(store, 1) as bucket:
        await bucket.trash.keep(0)  # It would grow with the load, and hide the end of the split.
        limit = bucket.client.map.settings.shard_split_bytes // (len(SPLIT_FILE) + HEAD_BYTES)
        await _fill(bucket, range(limit - 2000), SPLIT_FILE)
        osds = [each.pid for each in await supervisor.daemons(find(store.directory)) if "osd" in each.name]
        peak_before = max(map(peak_megabytes, osds))
        size_before = max(await _settled_sizes(bucket))
        with CheckedLoad(store.env, "files", large_share=0) as load:
            await asyncio.sleep(3)
            usual_rate = sum(load.done) / 3
            await bucket.refresh()
            if len(bucket.info.shards) > 1:
                raise BenchmarkError("the shard was split before it was full")
            await _fill(bucket, range(limit - 2000, limit), SPLIT_FILE)
            began, done, load.longest_seconds = time.monotonic(), sum(load.done), 0
            await _until_split(bucket, 2)
            seconds = time.monotonic() - began
            rate = (sum(load.done) - done) / seconds
            await asyncio.sleep(1)
            # The load keeps the sizes from settling, but the half that was handed over dwarfs it.
            while max(osd.used_bytes for osd in await _osds(bucket)) > 1.1 * size_before:
                await asyncio.sleep(0.2)
            tidy_seconds = time.monotonic() - began - seconds
        if load.faults or load.read_everything():
            raise BenchmarkError(load.faults[0])
        await _require_files(bucket, limit)
        figures = {
            (f"Split of a shard of {limit:,} files under load", "seconds"): seconds,
            ("Dropping the half that it handed over", "seconds"): tidy_seconds,
            ("Requests checked, none failed or wrong", "count"): sum(load.done),
            ("Longest request", "seconds"): load.longest_seconds,
            ("Clients' throughput during the split", "% of normal"): 100 * rate / usual_rate,
            ("Largest OSD before the split", "MB"): peak_before,
            ("Largest OSD during the split", "MB"): max(map(peak_megabytes, osds)),
        }
    return [Row(title, unit, {OURS: [figure]}) for (title, unit), figure in figures.items()]


async def _store_text(store: Store) -> None:
    async with _new_bucket(store, Tuning().shards) as bucket:
        await _fill(bucket, range(JOB_FILES))


def _local_percent(store: Store) -> float:
    paths = "--input", "files/file", "--output", (output := f"files/{time.time_ns()}")
    steps = "--mapper", r"tr ' ' '\n'", "--reducer", "uniq -c", "--workers", 1
    report = json.loads(store.output_of(*CRUSHSTORE, "mapreduce", *paths, *steps, "--json"))
    counts = store.output_of(*CRUSHSTORE, "cat", f"{output}/part-00000").split()
    expected = {word: count * JOB_FILES for word, count in Counter(FILE.decode().split()).items()}
    if dict(zip(counts[1::2], map(int, counts[::2]), strict=True)) != expected:
        raise BenchmarkError(f"the counts are wrong: {counts}")
    return 100 * float(report["local_share"])


def _locality(run: Run, title: str) -> Row | None:
    """The hosts are loopback addresses, which needs no root."""
    with run.crushstore("--host", "127.0.0.1") as store, ExitStack() as hosts:
        for number in 2, 3, 4:
            place = run.scratch / f"host{number}"
            token = store.output_of(*CRUSHSTORE, "token")
            roles = "--host", f"127.0.0.{number}", "--port", run.port, "--data", place / "disk", "--worker"
            store.output_of(*CRUSHSTORE, "join", token, *roles, "--detach", "--dir", place)
            hosts.callback(store.output_of, *CRUSHSTORE, "down", "--dir", place)
        store.output_of(*CRUSHSTORE, "wait")
        uvloop.run(_store_text(store))
        return run.take_turns(title, "%", {OURS: partial(_local_percent, store)})


def compare(run: Run) -> Iterator[Row | None]:
    if run.wants(title := f"Input read locally by word count of {JOB_FILES:,} small files on 4 hosts"):
        yield _locality(run, title)
    if run.wants("spread"):
        with run.crushstore("--osds", OSDS) as store:
            yield uvloop.run(_spread(store))
    if run.wants("split"):
        with run.crushstore() as store:
            yield from uvloop.run(_full_split(store))
