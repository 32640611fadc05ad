"""crushstore's side, on the native client. It mirrors HdfsSmallFiles.java, check for check."""

import asyncio
import itertools
import os
import random
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import uvloop

from crushstore import allocator, folder
from crushstore.admin.calls import GetStatus
from crushstore.bench.side import FILES_IN_A_FOLDER, PROBE_SECONDS, Head, Load, Operation, Timing, output_of
from crushstore.errors import CrushstoreError
from crushstore.host import supervisor
from crushstore.host.folder import Folder, find
from crushstore.namespace import tree
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.tasks import gather_all

_COMMAND = (sys.executable, "-P", "-m", "crushstore")


class _Monitor:
    def __init__(self, runner: asyncio.Runner, namespace: Namespace, place: Folder) -> None:
        self._runner = runner
        self._namespace = namespace
        [self.pid] = [each.pid for each in runner.run(supervisor.daemons(place)) if each.name == "monitor" and each.pid]

    def memory_bytes(self) -> int:
        return int(re.findall(r"^Pss: +(\d+)", Path(f"/proc/{self.pid}/smaps_rollup").read_text(), re.M)[0]) << 10

    def requests(self) -> int:
        async def ask() -> int:
            return (await self._namespace.client.ask_monitor(GetStatus())).monitor_messages

        return self._runner.run(ask())


class Ours:
    name = "crushstore"

    def __init__(self, runner: asyncio.Runner, bucket: Bucket, head: Head | None) -> None:
        self.version = f"{version('crushstore')}, {bucket.client.map.settings.copies} copies"
        self.head = head
        self._runner = runner
        self._bucket = bucket

    def run(self, operation: Operation, load: Load) -> Timing:
        return self._runner.run(self._run(operation, load))

    async def _run(self, operation: Operation, load: Load) -> Timing:
        bucket, data = self._bucket, random.Random(1).randbytes(load.file_bytes)
        keys = [f"d{number // FILES_IN_A_FOLDER}/f{number}" for number in range(load.files)]

        async def create(number: int) -> bool:
            return bool(await bucket.put(keys[number], data))

        async def read(number: int) -> bool:
            return await bucket.get(keys[number]) == data

        async def stat(number: int) -> bool:
            return (await bucket.head(keys[number])).size == len(data)

        async def list_folder(number: int) -> bool:
            page = await bucket.list_briefly(f"d{number}/", delimiter="/", limit=FILES_IN_A_FOLDER)
            return len(page.files) == min(FILES_IN_A_FOLDER, load.files - number * FILES_IN_A_FOLDER)

        async def delete(number: int) -> bool:
            return (await bucket.delete(keys[number])).existed

        if operation == "probe":
            return await _probe(read, load)
        if operation == "list":
            return await _timed(list_folder, -(-load.files // FILES_IN_A_FOLDER), load.concurrency)
        call = {"create": create, "read": read, "stat": stat, "delete": delete}[operation]
        return await _timed(call, load.files, load.concurrency)


async def _timed(call: Callable[[int], Awaitable[bool]], calls: int, concurrency: int) -> Timing:
    numbers, clock = iter(range(calls)), time.perf_counter
    waits: list[float] = []

    async def work() -> None:
        for number in numbers:
            began = clock()
            if not await call(number):
                raise CrushstoreError(f"crushstore gave a wrong answer to {call.__name__} number {number}")
            waits.append(clock() - began)

    started = clock()
    await gather_all(work() for _ in range(concurrency))
    seconds = clock() - started
    waits.sort()
    return Timing(calls, seconds, waits[calls // 2] * 1000, waits[int(calls * 0.99)] * 1000)


async def _probe(read: Callable[[int], Awaitable[bool]], load: Load) -> Timing:
    numbers, done = itertools.cycle(range(load.files)), 0

    async def work() -> None:
        nonlocal done
        while await read(next(numbers)):
            done += 1

    readers = [asyncio.create_task(work()) for _ in range(load.concurrency)]
    await asyncio.sleep(PROBE_SECONDS)
    for reader in readers:
        reader.cancel()
    return Timing(done, PROBE_SECONDS)


async def _remove(bucket: Bucket) -> None:
    async for files in tree.pages(bucket, ""):
        await gather_all(bucket.delete(key) for key, _ in files)
    await bucket.remove()


async def _connect(directory: Path) -> Namespace:
    return Namespace(await folder.connect(directory))


@contextmanager
def crushstore(users_own: Path | None, scratch: Path, port: int) -> Iterator[Ours]:
    allocator.reuse_large_buffers()
    directory = users_own or scratch / "crushstore"
    with ExitStack() as stack:
        if not users_own:
            stack.callback(_stop, directory)
            output_of(
                *_COMMAND, "up", "--detach", "--port", port, "--dir", directory, failure="crushstore did not start"
            )
        runner = stack.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        namespace = runner.run(_connect(directory))
        stack.callback(lambda: runner.run(namespace.close()))
        bucket = runner.run(namespace.create_bucket(f"crushstore-bench-{os.urandom(6).hex()}"))
        if users_own:
            stack.callback(lambda: runner.run(_remove(bucket)))
        yield Ours(runner, bucket, None if users_own else _Monitor(runner, namespace, find(directory)))


def _stop(directory: Path) -> None:
    if find(directory).supervisor_pid():
        output_of(*_COMMAND, "down", "--force", "--dir", directory, failure="crushstore did not stop")
