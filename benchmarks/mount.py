"""The mount beside GlusterFS with three replicas. Needs root."""

import itertools
import multiprocessing
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import CRUSHSTORE, OURS, PEERS, BenchmarkError, Row, Run, Store, output_of, seconds_of

SMALL = os.urandom(10 << 10)
SMALL_FILES = 1200
MANY_FILES = 10_000
MEBIBYTE = os.urandom(1 << 20)
LARGE_MEBIBYTES = 512
_numbers = itertools.count()


def _create(paths: list[str]) -> None:
    for path in paths:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.write(file, SMALL)
        os.fsync(file)
        os.close(file)


def _read(paths: list[str]) -> None:
    for path in paths:
        file = os.open(path, os.O_RDONLY)
        if os.read(file, len(SMALL)) != SMALL:
            raise BenchmarkError(f"{path} came back wrong")
        os.close(file)


def _files_a_second(work: Callable[[list[str]], None], folders: list[Path], count: int, processes: int) -> float:
    paths = [f"{folders[number % len(folders)]}/{number}" for number in range(count)]
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        return count / seconds_of(lambda: pool.map(work, [paths[first::processes] for first in range(processes)]))


class Mounted:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.root = store.directory.with_name("mounted") if store.name == OURS else store.directory / "mnt"

    def unmount(self) -> None:
        subprocess.run(["fusermount3", "-uzq", self.root], check=False)

    def remount(self) -> None:
        if self.store.name == OURS:
            self.unmount()
            self.store.output_of(*CRUSHSTORE, "mount", "files", self.root, "--detach")
        else:
            output_of(PEERS / "gluster", "remount", self.store.directory)
        os.statvfs(self.root)

    def new_folder(self) -> Path:
        (folder := self.root / str(next(_numbers))).mkdir()
        return folder

    def create(self, processes: int, folders: int) -> float:
        return _files_a_second(_create, [self.new_folder() for _ in range(folders)], SMALL_FILES, processes)

    def read(self, processes: int) -> float:
        folder = _filled(self, SMALL_FILES)
        self.remount()
        return _files_a_second(_read, [folder], SMALL_FILES, processes)

    def write_large(self) -> float:
        def write() -> None:
            with open(self.root / "large", "wb", buffering=0) as file:
                for _ in range(LARGE_MEBIBYTES):
                    file.write(MEBIBYTE)
                os.fsync(file)

        (self.root / "large").unlink(missing_ok=True)
        return LARGE_MEBIBYTES / seconds_of(write)

    def read_large(self) -> float:
        def read() -> None:
            with open(self.root / "large", "rb", buffering=0) as file:
                if any(file.read(len(MEBIBYTE)) != MEBIBYTE for _ in range(LARGE_MEBIBYTES)):
                    raise BenchmarkError("the large file came back wrong")

        if not (self.root / "large").exists():
            self.write_large()
        self.remount()
        return LARGE_MEBIBYTES / seconds_of(read)

    def list_many(self) -> float:
        folder = _filled(self, MANY_FILES)
        self.remount()
        return seconds_of(lambda: output_of("ls", "-l", folder))

    def rename_many(self) -> float:
        folder = _filled(self, MANY_FILES)
        seconds = seconds_of(lambda: folder.rename(self.root / "moved"))
        (self.root / "moved").rename(folder)
        return seconds


@cache
def _filled(mounted: Mounted, count: int) -> Path:
    folder = mounted.new_folder()
    _files_a_second(_create, [folder], count, 8)
    return folder


def compare(run: Run) -> Iterator[Row | None]:
    with run.beside("gluster") as stores, ExitStack() as cleanup:
        mounts = {store.name: Mounted(store) for store in stores}
        stores[0].output_of(*CRUSHSTORE, "mkdir", "files")
        cleanup.callback(mounts[OURS].unmount)
        mounts[OURS].remount()

        def each(case: Callable[..., float], *arguments: int) -> dict[str, Callable[[], float]]:
            return {name: partial(case, mounted, *arguments) for name, mounted in mounts.items()}

        # The kernel lets only one process at a time create a file in a folder.
        for count, folders, who in (
            (1, 1, "1 process"),
            (8, 1, "8 processes in one folder"),
            (8, 8, "8 in a folder each"),
        ):
            title = f"Create 10 KiB files with fsync, {who}"
            yield run.take_turns(title, "files/s", each(Mounted.create, count, folders), target=3)
        for count, who in ((1, "1 process"), (8, "8 processes")):
            title = f"Read 10 KiB files from a fresh mount, {who}"
            yield run.take_turns(title, "files/s", each(Mounted.read, count), target=2)
        yield run.take_turns("Sequential write with fsync", "MiB/s", each(Mounted.write_large), target=2)
        yield run.take_turns("Sequential read from a fresh mount", "MiB/s", each(Mounted.read_large), target=1)
        title = f"First ls -l of {MANY_FILES:,} files"
        yield run.take_turns(title, "s", each(Mounted.list_many), higher_is_better=False, target=1)
        title = f"Rename a folder of {MANY_FILES:,} files"
        yield run.take_turns(title, "s", each(Mounted.rename_many), higher_is_better=False)
