"""Mirrors to a second crushstore and to Ceph's gateway: the first copy, the lag, and what the feed costs a PUT."""

import asyncio
import itertools
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import uvloop

import crushstore
from benchmarks.files import whole_library
from benchmarks.harness import CRUSHSTORE, OURS, BenchmarkError, Row, Run, Store, output_of, seconds_of
from benchmarks.healing import osd_pid
from benchmarks.namespace import seconds_for
from benchmarks.s3 import s3load
from crushstore.host import supervisor
from crushstore.host.folder import find
from crushstore.mirror.api import Mirrors

WRITES_A_SECOND = 500
LOAD_SECONDS = 10
MANY = 1_000_000
_numbers = itertools.count()


def _rclone(near: Store, far: Store, *arguments: object) -> None:
    env = {name: value for name, value in os.environ.items() if name != "AWS_CA_BUNDLE"}
    for name, store in ("NEAR", near), ("FAR", far):
        keys = {key: store.env[f"AWS_{key}"] for key in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")}
        options = keys | {"TYPE": "s3", "PROVIDER": "Ceph", "ENDPOINT": store.env["AWS_ENDPOINT_URL"]}
        env |= {f"RCLONE_CONFIG_{name}_{option}": value for option, value in options.items()}
    output_of("rclone", "--config=", "--transfers=32", "--checkers=32", "--fast-list", *arguments, env=env)


def _add(near: Store, far: Store, bucket: str) -> str:
    target = f"copy-{next(_numbers)}"
    keys = {name: value for name, value in far.env.items() if name.startswith("AWS_")}
    output_of(*CRUSHSTORE, "mirror", "add", bucket, f"{keys['AWS_ENDPOINT_URL']}/{target}", env=near.env | keys)
    return target


def _end(near: Store, far: Store, bucket: str, target: str) -> None:
    near.output_of(*CRUSHSTORE, "mirror", "wait", bucket, "--timeout", 600)
    near.output_of(*CRUSHSTORE, "mirror", "remove", bucket)
    _rclone(near, far, "check", f"near:{bucket}", f"far:{target}")


def _first_copy(near: Store, far: Store) -> float:
    began, target = time.perf_counter(), _add(near, far, "library")
    near.output_of(*CRUSHSTORE, "mirror", "wait", "library")
    seconds = time.perf_counter() - began
    _end(near, far, "library", target)
    return seconds


async def _write_steadily(bucket: crushstore.Bucket, seconds: float) -> None:
    began, data, writes = time.perf_counter(), os.urandom(4096), []
    for number in range(int(seconds * WRITES_A_SECOND)):
        await asyncio.sleep(began + number / WRITES_A_SECOND - time.perf_counter())
        writes.append(asyncio.ensure_future(bucket.put(f"steady/{began}/{number}", data)))
    await asyncio.gather(*writes)


async def _longest_lag(near: Store, name: str) -> float:
    """From each of many moments until all that was acknowledged by then is there."""
    async with await crushstore.connect_async(near.directory) as namespace:
        mirrors, lags = Mirrors(namespace), []
        await mirrors.wait(name)
        writing = asyncio.ensure_future(_write_steadily(await namespace.bucket(name), LOAD_SECONDS))
        while not writing.done():
            lags.append(await seconds_for(1, 1, lambda _: mirrors.wait(name)))
        await writing
    return max(lags)


async def _with_kills(near: Store, far: Store, name: str) -> None:
    async with await crushstore.connect_async(near.directory) as namespace:
        bucket = await namespace.bucket(name)
        shards, writing = len(bucket.info.shards), asyncio.ensure_future(_write_steadily(bucket, LOAD_SECONDS))
        await asyncio.sleep(2)
        os.kill(await asyncio.to_thread(osd_pid, far, 1), signal.SIGKILL)
        for daemon in await supervisor.daemons(find(near.directory)):
            if daemon.name in ("runner", "osd.1"):
                await asyncio.sleep(2)
                os.kill(daemon.pid, signal.SIGKILL)
        await writing
        await bucket.refresh()
        if len(bucket.info.shards) == shards:
            raise BenchmarkError("no shard was split")


async def _one_in_a_million(near: Store, far: Store) -> float:
    async with await crushstore.connect_async(near.directory) as namespace:
        bucket, mirrors = await namespace.create_bucket("many"), Mirrors(namespace)
        await seconds_for(MANY, 1024, lambda number: bucket.put(f"{number % 1000}/{number}", b"x"))
        await asyncio.to_thread(_add, near, far, "many")
        await mirrors.wait("many")
        await bucket.put("7/7", b"changed")
        return await seconds_for(1, 1, lambda _: mirrors.wait("many"))


def _to(run: Run, near: Store, far: Store, called: str) -> Iterator[Row | None]:
    def sync() -> float:
        return seconds_of(partial(_rclone, near, far, "sync", "near:library", f"far:copy-{next(_numbers)}"))

    contenders = {OURS: partial(_first_copy, near, far), "rclone": sync}
    yield run.take_turns(
        f"First copy of Python's library to {called}", "s", contenders, higher_is_better=False, target=2
    )
    if run.wants(title := f"Longest lag at {WRITES_A_SECOND} writes a second to {called}"):
        near.output_of(*CRUSHSTORE, "mkdir", name := f"steady-{next(_numbers)}")
        target = _add(near, far, name)
        yield Row(title, "s", {OURS: [uvloop.run(_longest_lag(near, name))]})
        near.output_of(*CRUSHSTORE, "config", "set", "shard_split_bytes", 4 << 20)
        uvloop.run(_with_kills(near, far, name))
        yield Row(
            f"Equal after kills and splits, to {called}",
            "s",
            {OURS: [seconds_of(partial(_end, near, far, name, target))]},
        )
        near.output_of(*CRUSHSTORE, "config", "set", "shard_split_bytes", 1 << 30)


def compare(run: Run) -> Iterator[Row | None]:
    with ExitStack() as stack:
        near = stack.enter_context(run.crushstore())
        near.output_of(*CRUSHSTORE, "mkdir", "library", "logged", "plain")
        near.output_of(*CRUSHSTORE, "put", "-r", whole_library(run.scratch), "library")
        near.output_of(*CRUSHSTORE, "log", "keep", "logged", "1d")

        def rate(bucket: str) -> float:
            return s3load(near, "put", 4096, 64, run.seconds, bucket)["ops_per_s"]

        contenders = {OURS: partial(rate, "logged"), "without": partial(rate, "plain")}
        yield run.take_turns("PUT 4 KiB with the feed", "requests/s", contenders, target=0.85)
        (elsewhere := run.scratch / "far").mkdir()
        with replace(run, scratch=elsewhere, port=run.port + 50).crushstore() as far:
            yield from _to(run, near, far, "crushstore")
            if run.wants(title := f"One change among {MANY:,} files arrives"):
                yield Row(title, "s", {OURS: [uvloop.run(_one_in_a_million(near, far))]})
        if not run.alone:
            yield from _to(run, near, stack.enter_context(run.peer("ceph")), "Ceph")
