"""What the store needs of a disk, and the real one."""

import contextlib
import errno
import fcntl
import os
import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import apsw

from crushstore.allocator import PAGE_BYTES, page_ended
from crushstore.host.durable import sync_folder

DATABASE_NAME = "records.db"
FILES_NAME = "values"
MOST_SET_ASIDE = 32
_FOLDER_BITS = 12
# Filling the page cache is most of what a large write or read costs, and a stream would push out what is read often.
# So this much goes past it, until it is read a second time. A replica's value is seldom read at all.
_STREAM_BYTES = 1 << 20
_COLD_BYTES = 128 << 10
_LEAD_BYTES = 64 << 10
_REMEMBERED_READS = 16_384
_BALLAST_BYTES = 16 << 20


class Space(NamedTuple):
    free_bytes: int
    total_bytes: int


class Disk(Protocol):
    """Large values are numbered files. Methods that sync are called from other threads."""

    def open_database(self) -> apsw.Connection: ...

    def sync_database(self) -> None:
        """Make every commit so far survive a power cut."""

    def write_file(self, number: int, parts: Sequence[bytes | memoryview], cold: bool) -> None:
        """Write and sync a file, maybe padded. Its name is not durable until `sync_names`."""

    def remove_file(self, number: int) -> None: ...

    def sync_names(self, numbers: Sequence[int]) -> None: ...

    def read_file(self, number: int, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Read each (offset, length). What is missing or unreadable comes back short."""

    def set_aside(self, number: int) -> None:
        """Keep a damaged file where a person can find it. Only the latest few are kept."""

    def files_from(self, first: int) -> list[int]: ...

    def space(self) -> Space: ...


def _numbered(folder: Path, first: int) -> list[int]:
    """What another program left in the folder is not ours to touch."""
    numbers = [int(name, 16) for name in os.listdir(folder) if re.fullmatch("0|[1-9a-f][0-9a-f]*", name)]
    return [number for number in numbers if number >= first]


def _pages_for(size: int) -> memoryview:
    """Memory that starts and ends on a block, as direct I/O demands."""
    return page_ended(-(-size // PAGE_BYTES) * PAGE_BYTES)


def _aligned(parts: Sequence[bytes | memoryview]) -> memoryview:
    joined = _pages_for(sum(map(len, parts)))
    offset = 0
    for part in parts:
        joined[offset : offset + len(part)] = part
        offset += len(part)
    joined[offset:] = bytes(len(joined) - offset)
    return joined


def _write(descriptor: int, parts: Sequence[bytes | memoryview]) -> int:
    done = os.pwritev(descriptor, parts, 0)
    if done < sum(map(len, parts)):
        rest = _aligned(parts)
        while done < len(rest):
            done += os.pwrite(descriptor, rest[done:], done)
    return done


def _write_direct(descriptor: int, parts: Sequence[bytes | memoryview]) -> int:
    """A value of whole pages that ended its frame lies on a page already. The kernel refuses any other."""
    if len(parts[0]) % PAGE_BYTES == 0:
        try:
            return _write(descriptor, [parts[0], _aligned(parts[1:])])
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
    return _write(descriptor, [_aligned(parts)])


def _read_direct(descriptor: int, offset: int, length: int) -> bytes:
    skip = offset % PAGE_BYTES
    room = _pages_for(skip + length)
    done = os.preadv(descriptor, [room], offset - skip)
    return bytes(room[skip : min(done, skip + length)])


class FolderDisk:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._files = path / FILES_NAME
        self._log = -1
        self._synced_folder = ""
        self._can_bypass_cache = True
        self._long_reads: OrderedDict[tuple[int, int], None] = OrderedDict()

    def open_database(self) -> apsw.Connection:
        self._keep_ballast()
        database = apsw.Connection(str(self._path / DATABASE_NAME), flags=apsw.SQLITE_OPEN_READWRITE)
        # NORMAL is FULL without the sync of the log after each commit. `sync_database` makes that one, on another
        # thread, so that the OSD goes on serving while the disk works.
        database.execute(
            "PRAGMA locking_mode=EXCLUSIVE; PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL;"
            "PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=12000000; SELECT count(*) FROM sqlite_schema"
        ).fetchall()
        self._log = os.open(self._path / f"{DATABASE_NAME}-wal", os.O_RDWR)
        sync_folder(self._path)
        return database

    def _keep_ballast(self) -> None:
        """Something else may fill the disk to the last byte. Deleting then needs room, so some is held back."""
        ballast, free = self._path / "ballast", self.space().free_bytes
        if free < _BALLAST_BYTES:
            ballast.unlink(missing_ok=True)
        elif free > 8 * _BALLAST_BYTES and not ballast.exists():
            with ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)

    def close(self) -> None:
        os.close(self._log)

    def sync_database(self) -> None:
        os.fdatasync(self._log)

    def _file(self, number: int) -> str:
        return f"{self._files}/{number >> _FOLDER_BITS:x}/{number:x}"

    def _past_cache[Result](self, descriptor: int, work: Callable[[], Result]) -> Result | None:
        """None if direct I/O is refused, as by some filesystems, and by drives whose sectors are larger than a page."""
        if self._can_bypass_cache:
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
                return work()
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
            self._can_bypass_cache = False
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        return None

    def write_file(self, number: int, parts: Sequence[bytes | memoryview], cold: bool) -> None:
        path = self._file(number)
        if (folder := os.path.dirname(path)) != self._synced_folder:
            os.makedirs(folder, exist_ok=True)
            sync_folder(self._files)
            self._synced_folder = folder
        with open(path, "wb", buffering=0) as file:
            is_stream = len(parts[0]) >= (_COLD_BYTES if cold else _STREAM_BYTES)
            if not is_stream or self._past_cache(file.fileno(), lambda: _write_direct(file.fileno(), parts)) is None:
                _write(file.fileno(), parts)
            os.fdatasync(file.fileno())

    def remove_file(self, number: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._file(number))

    def sync_names(self, numbers: Sequence[int]) -> None:
        for folder in {os.path.dirname(self._file(number)) for number in numbers}:
            if os.path.isdir(folder):
                sync_folder(Path(folder))

    def _is_first_read(self, number: int, offset: int) -> bool:
        place = number, offset // _STREAM_BYTES
        first = place not in self._long_reads
        self._long_reads[place] = None
        self._long_reads.move_to_end(place)
        if len(self._long_reads) > _REMEMBERED_READS:
            self._long_reads.popitem(last=False)
        return first

    def read_file(self, number: int, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        try:
            descriptor = os.open(self._file(number), os.O_RDONLY)
            try:
                if spans[0][1] >= _STREAM_BYTES:
                    if self._is_first_read(number, spans[0][0]) and (
                        found := self._past_cache(descriptor, lambda: [_read_direct(descriptor, *at) for at in spans])
                    ):
                        return found
                    # After a short read, Linux reads ahead into large folios. A long one alone gets single pages.
                    os.pread(descriptor, _LEAD_BYTES, spans[0][0])
                return [os.pread(descriptor, length, offset) for offset, length in spans]
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EIO, errno.EBADMSG, errno.EUCLEAN):
                raise
            return [b""] * len(spans)

    def set_aside(self, number: int) -> None:
        damaged = self._path / "damaged"
        damaged.mkdir(exist_ok=True)
        with contextlib.suppress(OSError):  # It is missing, unreadable or set aside already.
            os.link(self._file(number), damaged / f"{number:x}")
            others = [damaged / f"{other:x}" for other in _numbered(damaged, 0) if other != number]
            for old in sorted(others, key=os.path.getctime, reverse=True)[MOST_SET_ASIDE - 1 :]:
                old.unlink()

    def files_from(self, first: int) -> list[int]:
        # Numbers are handed out in order, so only the last folders can hold files that no commit names.
        sync_folder(self._files)
        folders = _numbered(self._files, first >> _FOLDER_BITS)
        return [number for folder in folders for number in _numbered(self._files / f"{folder:x}", first)]

    def space(self) -> Space:
        found = os.statvfs(self._path)
        return Space(found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize)
