"""Each way in to a cluster, behind the same few operations, for the sweep. An operation handles a whole batch."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvloop

import crushstore
from benchmarks.block import fio, served
from benchmarks.harness import CRUSHSTORE, BenchmarkError, Run, Store
from benchmarks.namespace import seconds_for
from crushstore.filesystem.core import CrushFileSystem
from crushstore.host.config import REGION

BUCKET = "files"
PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Batch:
    folder: str
    source: Path  # What each file holds.
    size: int
    count: int
    in_flight: int

    def key(self, number: int, suffix: str = "") -> str:
        return f"{self.folder}{suffix}/{number}"

    def check(self, read_bytes: int, files: int = 1) -> None:
        if read_bytes != self.size * files:
            raise BenchmarkError(f"read {read_bytes} bytes from {self.folder}, not {self.size * files}")


# By name, in the order in which they run. "delete" follows "rename" where there is one.
Operations = dict[str, Callable[[Batch], object]]


def _curl(store: Store, batch: Batch, transfer: Callable[[int], list[str]], count: int = 0) -> int:
    """Make one request for each file, and return the bytes that came back."""
    common = [(store.directory / "admin.curl").read_text(), "fail", "output /dev/null", 'write-out "%{size_download} "']
    requests = ["\n".join([*common, *transfer(number)]) for number in range(count or batch.count)]
    (script := store.directory.with_name("requests")).write_text("\nnext\n".join(requests))
    options = "--no-progress-meter", "--fail-early", "--parallel", "--parallel-immediate", "--parallel-max"
    return sum(map(int, store.output_of("curl", *options, batch.in_flight, "-K", script).split()))


@contextmanager
def s3(run: Run, store: Store) -> Iterator[Operations]:
    def url(path: str) -> str:
        return f'aws-sigv4 aws:amz:{REGION}:s3\nurl "{store.env["AWS_ENDPOINT_URL"]}/{BUCKET}{path}"'

    def each(batch: Batch, *lines: str) -> int:
        return _curl(store, batch, lambda number: [url(f"/{batch.key(number)}"), *lines])

    def copy(batch: Batch, number: int) -> list[str]:
        source = f'header "x-amz-copy-source: /{BUCKET}/{batch.key(number)}"'
        return [url(f"/{batch.key(number, '-copy')}"), "request PUT", source]

    yield {
        "write": lambda batch: each(batch, f"upload-file {batch.source}"),
        "read": lambda batch: batch.check(each(batch), batch.count),
        "stat": lambda batch: each(batch, "head"),
        "list": lambda batch: _curl(store, batch, lambda _: [url(f"?list-type=2&prefix={batch.folder}%2F")], 1),
        "copy": lambda batch: _curl(store, batch, lambda number: copy(batch, number)),
        "delete": lambda batch: each(batch, "request DELETE"),
    }


@contextmanager
def webhdfs(run: Run, store: Store) -> Iterator[Operations]:
    endpoint = f"{store.env['AWS_ENDPOINT_URL'].rpartition(':')[0]}:{run.port + 2}/webhdfs/v1/{BUCKET}"

    def each(batch: Batch, query: str, *lines: str, suffix: str = "") -> int:
        def transfer(number: int) -> list[str]:
            moved = f"&destination=/{BUCKET}/{batch.key(number)}-moved" * (query == "RENAME")
            return [f'url "{endpoint}/{batch.key(number)}{suffix}?op={query}{moved}"', *lines]

        return _curl(store, batch, transfer)

    yield {
        "write": lambda batch: each(batch, "CREATE&data=true", f"upload-file {batch.source}"),
        "read": lambda batch: batch.check(each(batch, "OPEN"), batch.count),
        "stat": lambda batch: each(batch, "GETFILESTATUS"),
        "list": lambda batch: _curl(store, batch, lambda _: [f'url "{endpoint}/{batch.folder}?op=LISTSTATUS"'], 1),
        "rename": lambda batch: each(batch, "RENAME", "request PUT"),
        "delete": lambda batch: each(batch, "DELETE", "request DELETE", suffix="-moved"),
    }


def _awaiting(runner: asyncio.Runner, work: Callable[[Batch, str], Awaitable[object]]) -> Callable[[Batch], object]:
    return lambda batch: runner.run(seconds_for(batch.count, batch.in_flight, lambda n: work(batch, batch.key(n))))


@contextmanager
def native(run: Run, store: Store) -> Iterator[Operations]:
    async def write(batch: Batch, key: str) -> None:
        with batch.source.open("rb") as file:
            if batch.size <= PIECE_BYTES:
                await bucket.put(key, file.read())
                return
            async with bucket.writer(key, size_hint=batch.size) as writer:
                while piece := file.read(PIECE_BYTES):
                    await writer.write(piece)
                await writer.commit()

    async def read(batch: Batch, key: str) -> None:
        batch.check(sum([len(piece) async for piece in (await bucket.open(key)).stream()]))

    async def copy(batch: Batch, key: str) -> None:
        await bucket.copy_from(await bucket.open(key), f"copy-{key}")

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        namespace = runner.run(crushstore.connect_async(store.directory))
        bucket = runner.run(namespace.bucket(BUCKET))
        yield {
            "write": _awaiting(runner, write),
            "read": _awaiting(runner, read),
            "stat": _awaiting(runner, lambda _, key: bucket.head(key)),
            "list": lambda batch: runner.run(bucket.list(f"{batch.folder}/")),
            "copy": _awaiting(runner, copy),
            "rename": _awaiting(runner, lambda _, key: bucket.rename(key, f"{key}-moved")),
            "delete": _awaiting(runner, lambda _, key: bucket.delete(f"{key}-moved")),
        }
        runner.run(namespace.close())


@contextmanager
def fsspec(run: Run, store: Store) -> Iterator[Operations]:
    files = CrushFileSystem(store.directory, asynchronous=True, skip_instance_cache=True)

    async def read(batch: Batch, key: str) -> None:
        batch.check(len(await files._cat_file(f"{BUCKET}/{key}")))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield {
            "write": _awaiting(runner, lambda batch, key: files._put_file(str(batch.source), f"{BUCKET}/{key}")),
            "read": _awaiting(runner, read),
            "stat": _awaiting(runner, lambda _, key: files._info(f"{BUCKET}/{key}")),
            "list": lambda batch: runner.run(files._ls(f"{BUCKET}/{batch.folder}")),
            "copy": _awaiting(runner, lambda _, key: files._cp_file(f"{BUCKET}/{key}", f"{BUCKET}/copy-{key}")),
            "rename": _awaiting(runner, lambda _, key: files._mv_file(f"{BUCKET}/{key}", f"{BUCKET}/{key}-moved")),
            "delete": _awaiting(runner, lambda _, key: files._rm_file(f"{BUCKET}/{key}-moved")),
        }
        runner.run(runner.run(files._namespace()).close())


@contextmanager
def mount(run: Run, store: Store) -> Iterator[Operations]:
    root = run.scratch / "mounted"
    root.mkdir(exist_ok=True)

    def each(work: Callable[[Batch, Path], object]) -> Callable[[Batch], object]:
        def in_threads(batch: Batch) -> None:
            (root / batch.folder).mkdir(exist_ok=True)
            with ThreadPoolExecutor(batch.in_flight) as threads:
                list(threads.map(lambda number: work(batch, root / batch.key(number)), range(batch.count)))

        return in_threads

    def read(batch: Batch, path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            batch.check(sum(map(len, iter(lambda: file.read(min(batch.size, PIECE_BYTES)), b""))))

    store.output_of(*CRUSHSTORE, "mount", BUCKET, root, "--detach")
    try:
        yield {
            "write": each(lambda batch, path: shutil.copyfile(batch.source, path)),
            "read": each(read),
            "stat": each(lambda _, path: path.stat()),
            "list": lambda batch: [entry.stat() for entry in os.scandir(root / batch.folder)],
            "copy": each(lambda _, path: shutil.copyfile(path, f"{path}-copy")),
            "rename": each(lambda _, path: path.rename(f"{path}-moved")),
            "delete": each(lambda _, path: os.unlink(f"{path}-moved")),
        }
    finally:
        store.output_of("fusermount3", "-uz", root)


@contextmanager
def command_line(run: Run, store: Store) -> Iterator[Operations]:
    """One command handles a batch's whole folder, as parallel as it chooses, and its start is part of the time."""

    def command(*words: str) -> Callable[[Batch], object]:
        def work(batch: Batch) -> None:
            names = {"local": run.scratch / batch.folder, "remote": f"{BUCKET}/{batch.folder}"}
            store.output_of(*CRUSHSTORE, *(word.format(**names) for word in words))

        return work

    def write(batch: Batch) -> None:
        (local := run.scratch / batch.folder).mkdir()
        for number in range(batch.count):
            os.link(batch.source, local / str(number))
        command("put", "-r", "{local}", "{remote}")(batch)

    yield {
        "write": write,
        "read": command("get", "-r", "{remote}", "{local}-back"),
        "stat": command("du", "{remote}"),
        "list": command("ls", "{remote}"),
        "copy": command("cp", "-r", "{remote}", "{remote}-copy"),
        "rename": command("mv", "{remote}", "{remote}-moved"),
        "delete": command("rm", "-r", "{remote}-moved"),
    }


@contextmanager
def nbd(run: Run, store: Store) -> Iterator[Operations]:
    """A file is a request of that size, and the largest is written as `dd` would, a MiB at a time."""

    def job(pattern: str) -> Callable[[Batch], object]:
        def work(batch: Batch) -> float:
            block = min(batch.size, 1 << 20)
            depth = batch.in_flight if block == batch.size else 8
            per_second = fio(uri, pattern, str(block), depth, f"--size={batch.size * batch.count}")
            return Measured(batch.size * batch.count / block / per_second)

        return work

    with served(run, store) as uri:
        yield {"write": job("write"), "read": job("read"), "delete": job("trim")}


class Measured(float):
    """Seconds that a tool measured itself, leaving out its own start."""
