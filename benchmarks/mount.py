"""The mount beside JuiceFS, SeaweedFS and GlusterFS. Needs root.

All keep three copies of a file's bytes, but only GlusterFS keeps three of its name. So a call that changes nothing but
names is set against GlusterFS.
"""

import itertools
import multiprocessing
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import CRUSHSTORE, OURS, PEERS, BenchmarkError, Row, Run, Store, output_of, seconds_of

SMALL = os.urandom(10 << 10)
SMALL_FILES = 800
MANY_FILES = 2000
MISSES = 3000
RENAMES = 300
PEER_NAMES = ("juicefs", "seaweed", "gluster")
MEBIBYTE = os.urandom(1 << 20)
LARGE_MEBIBYTES = 256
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


def python_library(scratch: Path) -> Path:
    """A copy of the standard library's sources, without its tests."""
    left_out = shutil.ignore_patterns("site-packages", "__pycache__", "test", "lib-dynload", "config-*")
    return Path(shutil.copytree(sysconfig.get_path("stdlib"), scratch / "library", ignore=left_out))


class Mounted:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.root = store.directory.with_name("mounted") if store.name == OURS else store.directory / "mnt"
        self.unpacked: list[Path] = []

    def unmount(self) -> None:
        subprocess.run(["fusermount3", "-uzq", self.root], check=False)

    def remount(self) -> None:
        if self.store.name == OURS:
            self.unmount()
            self.store.output_of(*CRUSHSTORE, "mount", "files", self.root, "--detach")
        else:
            output_of(PEERS / self.store.name, "remount", self.store.directory)
        os.statvfs(self.root)

    def new_folder(self) -> Path:
        (folder := self.root / str(next(_numbers))).mkdir()
        return folder

    def create(self, processes: int, folders: int) -> float:
        return _files_a_second(_create, [self.new_folder() for _ in range(folders)], SMALL_FILES, processes)

    def read(self, processes: int) -> float:
        folder = _filled(self, MANY_FILES)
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
        return MANY_FILES / seconds_of(lambda: output_of("ls", "-l", folder))

    def untar(self, archive: Path, entries: int) -> float:
        self.unpacked.append(folder := self.new_folder())
        return entries / seconds_of(lambda: output_of("tar", "-xf", archive, "-C", folder))

    def find(self, archive: Path, entries: int) -> float:
        if not self.unpacked:
            self.untar(archive, entries)
        self.remount()
        return entries / seconds_of(lambda: output_of("find", self.unpacked[-1], "-size", "+20k"))

    def remove_tree(self, archive: Path, entries: int) -> float:
        if not self.unpacked:
            self.untar(archive, entries)
        return entries / seconds_of(lambda: output_of("rm", "-r", self.unpacked.pop()))

    def miss(self) -> float:
        paths = [f"{_filled(self, MANY_FILES)}/missing-{next(_numbers)}" for _ in range(MISSES)]
        return MISSES / seconds_of(lambda: any(map(os.path.lexists, paths)))

    def rename_file(self, folders: int) -> float:
        places = [self.new_folder() for _ in range(folders)]
        _files_a_second(_create, places[:1], RENAMES, 8)
        pairs = [(f"{places[0]}/{number}", f"{places[-1]}/{number}.new") for number in range(RENAMES)]
        return RENAMES / seconds_of(lambda: list(itertools.starmap(os.rename, pairs)))

    def rename_many(self) -> float:
        folder, moved = _filled(self, MANY_FILES), self.root / "moved"
        return 1000 * seconds_of(lambda: [(folder.rename(moved), moved.rename(folder)) for _ in range(5)]) / 10


@cache
def _filled(mounted: Mounted, count: int) -> Path:
    folder = mounted.new_folder()
    _files_a_second(_create, [folder], count, 8)
    return folder


@contextmanager
def mounted_stores(run: Run) -> Iterator[dict[str, Mounted]]:
    with ExitStack() as stack:
        stores = [stack.enter_context(run.crushstore())]
        stores += [stack.enter_context(run.peer(name)) for name in PEER_NAMES if not run.alone]
        stores[0].output_of(*CRUSHSTORE, "mkdir", "files")
        mounts = {store.name: Mounted(store) for store in stores}
        stack.callback(mounts[OURS].unmount)
        for mounted in mounts.values():
            mounted.remount()
        yield mounts


def compare(run: Run) -> Iterator[Row | None]:
    library, archive = python_library(run.scratch), run.scratch / "library.tar"
    output_of("tar", "-cf", archive, "-C", library, ".")
    tree = archive, sum(1 for _ in library.rglob("*"))
    with mounted_stores(run) as mounts:

        def each(case: Callable[..., float], *arguments: object) -> dict[str, Callable[[], float]]:
            return {name: partial(case, mounted, *arguments) for name, mounted in mounts.items()}

        # The kernel lets only one process at a time create a file in a folder.
        for count, folders, who, target in (
            (1, 1, "1 process", 2.2),
            (8, 1, "8 processes in one folder", 3),
            (8, 8, "8 in a folder each", 3),
        ):
            title = f"Create 10 KiB files with fsync, {who}"
            yield run.take_turns(title, "files/s", each(Mounted.create, count, folders), target=target)
        yield run.take_turns("tar x of Python's library", "entries/s", each(Mounted.untar, *tree), target=2)
        yield run.take_turns("find -size, fresh mount", "entries/s", each(Mounted.find, *tree), target=1)
        title = f"ls -l of {MANY_FILES:,} files, fresh mount"
        yield run.take_turns(title, "files/s", each(Mounted.list_many), target=1)
        yield run.take_turns("stat of a missing name", "calls/s", each(Mounted.miss), target=1)
        for count, who in ((1, "1 process"), (8, "8 processes")):
            title = f"Read 10 KiB files, fresh mount, {who}"
            yield run.take_turns(title, "files/s", each(Mounted.read, count), target=2)
        yield run.take_turns("Sequential write with fsync", "MiB/s", each(Mounted.write_large), target=2)
        yield run.take_turns("Sequential read, fresh mount", "MiB/s", each(Mounted.read_large), target=1.2)
        names = partial(run.take_turns, against="gluster")
        yield names("Rename a file in its folder", "renames/s", each(Mounted.rename_file, 1), target=2)
        yield names("Rename a file to another folder", "renames/s", each(Mounted.rename_file, 2))
        yield names("rm -r of Python's library", "entries/s", each(Mounted.remove_tree, *tree), target=1.2)
        title = f"Rename a folder of {MANY_FILES:,} files"
        yield names(title, "ms", each(Mounted.rename_many), higher_is_better=False)
