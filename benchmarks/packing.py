"""Packed data on 8 OSDs: beside a Ceph pool with the same scheme, beside unpacked data, and the space that it takes."""

import asyncio
import json
import os
import random
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from benchmarks.harness import CRUSHSTORE, OURS, PEERS, BenchmarkError, Row, Run, Store, output_of, seconds_of
from benchmarks.healing import osd_pid, osds_of, peak_megabytes
from crushstore import folder
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket

KIB, MIB = 1 << 10, 1 << 20
OSDS, DATA, PARITY = 8, 5, 2
FILE_BYTES, FILES = 16 * MIB, 32
CEPH = "/usr/bin/ceph"


def _s3load(store: Store, operation: str, seconds: int, *, small: bool = False) -> float:
    shape = (4 * KIB, 64, 0) if small else (FILE_BYTES, 4, FILES)
    options = ("--size", shape[0], "--concurrency", shape[1], "--objects", shape[2], "--seconds", seconds)
    figures = json.loads(store.output_of(sys.executable, PEERS / "s3load", operation, *options))
    return float(figures["ops_per_s" if small else "mib_per_s"])


def _ceph_pgs(store: Store) -> list[dict[str, Any]]:
    pgs: list[dict[str, Any]] = json.loads(store.output_of(CEPH, "pg", "dump", "pgs_brief", "-f", "json"))["pg_stats"]
    return pgs


def _await_ceph(store: Store, without: set[int], state: str) -> None:
    """Its reports lag, so a state counts only once no PG names those OSDs."""
    while not all(state in str(pg["state"]) and without.isdisjoint(pg["acting"]) for pg in _ceph_pgs(store)):
        time.sleep(0.2)


def _stop_two(store: Store) -> None:
    """Both stores serve with one copy of a name, and neither heals yet."""
    if store.name == OURS:
        for command in ("config set min_copies 1", "osd stop 6", "osd stop 7"):
            store.output_of(*CRUSHSTORE, *command.split())
        return
    for osd in (6, 7):
        os.kill(osd_pid(store, osd), signal.SIGKILL)
    _await_ceph(store, {6, 7}, "active")


def _rebuild_seconds(store: Store) -> float:
    """One of the two comes back, and the other is given up."""
    if store.name == OURS:
        store.output_of(*CRUSHSTORE, "osd", "start", 6)
        give_up = partial(store.output_of, *CRUSHSTORE, "config", "set", "heal_after_seconds", 0)
        await_clean: Callable[[], object] = partial(store.output_of, *CRUSHSTORE, "wait")
    else:
        store.output_of("ceph-osd", "-n", "osd.6", "--pid-file", store.directory / "run" / "osd.6.pid")
        while not any(6 in pg["acting"] for pg in _ceph_pgs(store)):
            time.sleep(0.2)
        _await_ceph(store, {7}, "active")
        give_up = partial(store.output_of, CEPH, "osd", "out", 7)
        await_clean = partial(_await_ceph, store, {7}, "active+clean")
    return seconds_of(lambda: (give_up(), await_clean()))


def _beside_ceph(run: Run) -> Iterator[Row | None]:
    with ExitStack() as stack:
        stores = [ours := stack.enter_context(run.crushstore("--osds", OSDS))]
        if not run.alone:
            stores.append(stack.enter_context(run.peer("ceph", OSDS=str(OSDS), CODING=f"{DATA}+{PARITY}")))

        def turns(title: str, work: Callable[[Store], float], target: float) -> Row | None:
            return run.take_turns(title, "MiB/s", {store.name: partial(work, store) for store in stores}, target=target)

        # Each turn ends when its files are stored, so both stores hold the same.
        yield turns("Coded pool: PUT 16 MiB, 4 connections", lambda store: _s3load(store, "put", 60), 1.5)
        _s3load(ours, "get", 1)
        ours.output_of(*CRUSHSTORE, "pack")
        yield turns("Coded pool: GET 16 MiB, 4 connections", lambda store: _s3load(store, "get", run.seconds), 1.2)
        for store in stores:
            _stop_two(store)
        yield turns("Coded pool: the same with two OSDs down", lambda store: _s3load(store, "get", run.seconds), 1.5)
        stored = (1 + run.rounds) * FILES * FILE_BYTES / MIB
        rates = {store.name: [stored / _rebuild_seconds(store)] for store in stores}
        yield Row("Coded pool: files made whole after losing an OSD", "MiB/s", rates, target=2)


def _source_text(size: int) -> bytes:
    """The installed Python sources, each file once."""
    roots = Path(os.__file__).parent, Path(uvloop.__file__).parent.parent
    text = bytearray()
    for path in (path for root in roots for path in sorted(root.rglob("*.py")) if path.is_file()):
        if len(text) >= size:
            break
        text += path.read_bytes()
    return bytes(text[:size])


def _in_bucket(store: Store, name: str, work: Callable[[Bucket], Awaitable[object]]) -> None:
    async def run() -> None:
        namespace = Namespace(await folder.connect(store.directory))
        try:
            await work(await namespace.bucket(name))
        finally:
            await namespace.close()

    uvloop.run(run())


def _fill(store: Store, name: str, files: int, data: Callable[[int], bytes]) -> None:
    async def put(bucket: Bucket) -> None:
        for number in range(files):
            await bucket.put(str(number), data(number))

    store.output_of(*CRUSHSTORE, "mkdir", name)
    _in_bucket(store, name, put)


def _read_rate(store: Store, name: str, files: int, length: int, seconds: int) -> float:
    """Reads a second by the library, each with its own open: four whole files at a time, or one range."""
    chance, count = random.Random(0), 0

    async def read(bucket: Bucket) -> None:
        nonlocal count
        until = time.perf_counter() + seconds
        while time.perf_counter() < until:
            reader, start = await bucket.open(str(chance.randrange(files))), chance.randint(0, FILE_BYTES - length)
            async for _ in reader.stream(start, start + length):
                pass
            count += 1

    _in_bucket(store, name, lambda bucket: asyncio.gather(*[read(bucket) for _ in range(4 if length > MIB else 1)]))
    return count / seconds


def _du(store: Store) -> int:
    return int(output_of("du", "-scB1", *[osd["data_dir"] for osd in osds_of(store)]).split()[-2])


def _beside_unpacked(run: Run) -> Iterator[Row | None]:
    text, noise = _source_text(8 * FILE_BYTES), os.urandom(FILE_BYTES)
    kinds = {
        "random data": (FILES, lambda number: noise),
        "source text": (len(text) // FILE_BYTES, lambda number: text[number * FILE_BYTES :][:FILE_BYTES]),
    }
    with run.crushstore("--osds", OSDS) as store:
        for kind, (files, data) in kinds.items():
            before = _du(store)
            _fill(store, f"packed-{kind[:6]}", files, data)
            seconds = seconds_of(partial(store.output_of, *CRUSHSTORE, "pack"))
            yield Row(
                f"Packed {kind}: growth by du", "bytes a byte", {OURS: [(_du(store) - before) / files / FILE_BYTES]}
            )
            yield Row(f"Packing {kind}", "MiB/s", {OURS: [files * FILE_BYTES / MIB / seconds]})
        for kind, (files, data) in kinds.items():
            _fill(store, f"unpacked-{kind[:6]}", files, data)
            for what, length, target in (("whole files", FILE_BYTES, 0.85), ("ranges of 4 KiB", 4 * KIB, 0.5)):
                contenders = {
                    name: partial(_read_rate, store, f"{form}-{kind[:6]}", files, length, run.seconds)
                    for name, form in ((OURS, "packed"), ("unpacked", "unpacked"))
                }
                yield run.take_turns(f"Packed {kind}: reading {what}", "reads/s", contenders, target=target)


def _under_load(run: Run) -> Iterator[Row]:
    noise = os.urandom(FILE_BYTES)
    with run.crushstore("--osds", OSDS) as store:
        _fill(store, "first", FILES // 2, lambda number: noise)
        store.output_of(*CRUSHSTORE, "pack")
        peaks = [max(peak_megabytes(osd["pid"]) for osd in osds_of(store))]
        _fill(store, "more", 9 * FILES // 2, lambda number: noise)
        loads = {
            "PUT 4 KiB": partial(_s3load, store, "put", run.seconds, small=True),
            "Reading whole files": partial(_read_rate, store, "first", FILES // 2, FILE_BYTES, run.seconds),
        }
        alone = {title: load() for title, load in loads.items()}
        store.output_of(*CRUSHSTORE, "config", "set", "pack_after_seconds", 0)
        for title, load in loads.items():
            rates = {OURS: [load()], "not packing": [alone[title]]}
            if not json.loads(store.output_of(*CRUSHSTORE, "status", "--json"))["packing"]["unpacked_bytes"]:
                raise BenchmarkError("packing ended before the load did. Use fewer --seconds")
            yield Row(f"{title} while packing", "a second", rates, target=0.7)
        store.output_of(*CRUSHSTORE, "pack")
        peaks.append(max(peak_megabytes(osd["pid"]) for osd in osds_of(store)))
        for times, peak in zip((1, 10), peaks, strict=True):
            yield Row(f"Largest OSD after packing {times * FILES // 2 * 16:,} MiB", "MB", {OURS: [peak]}, False)


def compare(run: Run) -> Iterator[Row | None]:
    if run.wants("Coded pool"):
        yield from _beside_ceph(run)
    if run.wants("Packed random data") or run.wants("Packed source text"):
        yield from _beside_unpacked(run)
    if run.wants("while packing"):
        yield from _under_load(run)
