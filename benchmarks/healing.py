"""Failures under S3 load beside Ceph: the longest stall, the speed of healing, and a long run of random faults."""

import asyncio
import json
import os
import random
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.checked_load import CheckedLoad
from benchmarks.harness import CRUSHSTORE, OURS, PEERS, BenchmarkError, Row, Run, Store, seconds_of
from crushstore import folder
from crushstore.namespace.api import Namespace

KIB, MIB = 1 << 10, 1 << 20
FAULTS = 200
# Title, objects, and bytes in each.
HEALED = [("small objects", 30_000, 4 * KIB), ("large objects", 128, 16 * MIB)]


def osds_of(store: Store) -> list[dict[str, int]]:
    osds: list[dict[str, int]] = json.loads(store.output_of(*CRUSHSTORE, "status", "--json"))["osds"]
    return osds


def osd_pid(store: Store, osd: int) -> int:
    if store.name == OURS:
        return osds_of(store)[osd]["pid"]
    return int((store.directory / "run" / f"osd.{osd}.pid").read_text().strip("\0\n"))


def _await_clean(store: Store) -> None:
    if store.name == OURS:
        store.output_of(*CRUSHSTORE, "wait", "--timeout", 900)
        return
    # Ceph's reports lag, so "clean" counts only once it names the right OSDs.
    while True:
        pgs = json.loads(store.output_of("/usr/bin/ceph", "pg", "dump", "pgs_brief", "-f", "json"))["pg_stats"]
        if all(pg["state"] == "active+clean" and len(set(pg["acting"]) & {0, 1, 2}) == 3 for pg in pgs):
            return
        time.sleep(1)


def _require_no_fault(store: Store, load: CheckedLoad) -> None:
    if load.faults or load.read_everything():
        raise BenchmarkError(f"{store.name}: {load.faults[0]}")


def _stall_seconds(store: Store, number: signal.Signals) -> float:
    pid = osd_pid(store, 1)
    with CheckedLoad(store.env, f"stall-{time.time_ns()}", large_share=0) as load:
        load.advance(100)
        load.longest_seconds = 0
        os.kill(pid, number)
        load.advance(300)
    _require_no_fault(store, load)
    if number == signal.SIGSTOP:
        os.kill(pid, signal.SIGCONT)
    elif store.name != OURS:
        store.output_of("ceph-osd", "-n", "osd.1", "--pid-file", store.directory / "run" / "osd.1.pid")
    _await_clean(store)
    return load.longest_seconds


def _lose_osd(store: Store, osd: int) -> None:
    """For good, so that healing starts at once."""
    if store.name == OURS:
        store.output_of(*CRUSHSTORE, "config", "set", "heal_after_seconds", 0)
        store.output_of(*CRUSHSTORE, "osd", "stop", osd)
        return
    os.kill(osd_pid(store, osd), signal.SIGKILL)
    store.output_of("/usr/bin/ceph", "osd", "out", osd)


def _heal(started: AbstractContextManager[Store], objects: int, size: int) -> tuple[float, float]:
    """Return the objects rebuilt a second when one of four OSDs is lost, and the share of throughput clients keep."""
    with started as store:
        # A run of GETs first stores the objects that it reads.
        options = ("get", "--size", size, "--objects", objects, "--seconds", 1, "--concurrency", 1)
        store.output_of(sys.executable, PEERS / "s3load", *options)
        with CheckedLoad(store.env, "clients", large_share=0) as load:
            load.advance(100)
            first = sum(load.done)
            time.sleep(3)
            second = sum(load.done)
            seconds = seconds_of(lambda: (_lose_osd(store, 3), _await_clean(store)))
            kept = (sum(load.done) - second) / seconds / ((second - first) / 3)
        _require_no_fault(store, load)
    return objects * 3 / 4 / seconds, kept


def _healing(run: Run, title: str, objects: int, size: int) -> Iterator[Row | None]:
    starts = {OURS: partial(run.crushstore, "--osds", 4)} | (
        {} if run.alone else {"ceph": partial(run.peer, "ceph", OSDS="4")}
    )
    kept: dict[str, list[float]] = {name: [] for name in starts}

    def rate(name: str) -> float:
        objects_a_second, share = _heal(starts[name](), objects, size)
        kept[name].append(100 * share)
        return objects_a_second * (size / MIB if size > MIB else 1)

    contenders = {name: partial(rate, name) for name in starts}
    if row := run.take_turns(f"Healing {title}", "MiB/s" if size > MIB else "objects/s", contenders, target=2):
        yield row
        yield Row(f"Clients' throughput while healing {title}", "% of normal", kept)


def _random_faults(run: Run) -> Row:
    """Kill, freeze or restart an OSD again and again, without waiting for the cluster to be clean in between."""
    rng = random.Random(0)
    with run.crushstore("--osds", 5) as store:
        with CheckedLoad(store.env, "faults") as load:
            for _ in range(FAULTS):
                osd = rng.choice([osd for osd in osds_of(store) if osd["pid"] and osd["up"]] or [{"pid": 0}])
                fault = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
                if osd["pid"]:
                    os.kill(osd["pid"], fault)
                    if fault == signal.SIGSTOP:
                        time.sleep(rng.choice([0.2, 0.2, 0.5, 1, 5.5]))
                        os.kill(osd["pid"], signal.SIGCONT)
                load.advance(rng.randrange(5, 40))
        _await_clean(store)
        _require_no_fault(store, load)
        if json.loads(store.output_of(*CRUSHSTORE, "scrub", "--json"))["damaged"]:
            raise BenchmarkError("the copies differ")
    return Row(f"Requests checked over {FAULTS} random faults, none failed or wrong", "count", {OURS: [sum(load.done)]})


async def fill(directory: Path, name: str, objects: int) -> None:
    namespace = Namespace(await folder.connect(directory))
    bucket, numbers, data = await namespace.bucket(name), iter(range(objects)), os.urandom(KIB)

    async def put_some() -> None:
        for number in numbers:
            await bucket.put(f"{number * 2654435761 % 2**32:08x}", data)

    await asyncio.gather(*(put_some() for _ in range(512)))
    await namespace.close()


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def _million(run: Run) -> Iterator[Row]:
    with run.crushstore() as store:
        store.output_of(*CRUSHSTORE, "mkdir", "million")
        uvloop.run(fill(store.directory, "million", 1_000_000))
        peaks = [peak_megabytes(osd["pid"]) for osd in osds_of(store)]

        def start() -> None:
            store.output_of(*CRUSHSTORE, "osd", "start", 0)
            while not osds_of(store)[0]["up"]:
                pass

        store.output_of(*CRUSHSTORE, "osd", "stop", 0)
        yield Row("Restart of an OSD with a million objects", "seconds", {OURS: [seconds_of(start)]}, False)
        store.output_of(*CRUSHSTORE, "osd", "add")
        store.output_of(*CRUSHSTORE, "osd", "drain", 1)
        _await_clean(store)
        peaks += [peak_megabytes(osd["pid"]) for osd in osds_of(store)]
        yield Row("Largest OSD while storing and moving a million objects", "MB", {OURS: [max(peaks)]}, False)


def compare(run: Run) -> Iterator[Row | None]:
    stalls = {f"Longest stall after {number.name} of an OSD": number for number in (signal.SIGKILL, signal.SIGSTOP)}
    if any(map(run.wants, stalls)):
        with run.beside("ceph") as stores:
            for title, number in stalls.items():
                contenders = {store.name: partial(_stall_seconds, store, number) for store in stores}
                yield run.take_turns(title, "seconds", contenders, higher_is_better=False)
    for case in HEALED:
        yield from _healing(run, *case)
    if run.wants("random faults"):
        yield _random_faults(run)
    if run.wants("a million objects"):
        yield from _million(run)
