"""Large values: each an immutable file that holds the value, then the sums of its blocks."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from osd.store.checksums import BLOCK_BYTES, SUM_BYTES, block_sums, checksum_of
from osd.store.database import Database
from osd.store.disk import Disk

_SWEEP_FILES = 256


class Files:
    def __init__(self, disk: Disk, database: Database) -> None:
        self._disk = disk
        self._database = database
        self._next: int = database.fact("next_file") or 1
        self.used_bytes: int = database.fact("file_bytes") or 0
        self.unwritten: dict[int, tuple[tuple[bytes | memoryview, bytes], bool]] = {}
        for orphan in disk.files_from(self._next):
            disk.remove_file(orphan)

    def add(self, value: bytes | memoryview, sums: bytes, cold: bool) -> int:
        number = self._next
        self._next += 1
        self.unwritten[number] = (value, sums), cold
        self._database.set_fact("next_file", self._next)
        self._count(len(value))
        return number

    def _count(self, change_bytes: int) -> None:
        self.used_bytes += change_bytes
        self._database.set_fact("file_bytes", self.used_bytes)

    def read(self, number: int, address: bytes, size: int, checksum: int, start: int, end: int) -> bytes | None:
        """Return `value[start:end]`, or None if it is damaged."""
        if number in self.unwritten:
            return bytes(self.unwritten[number][0][0][start:end])
        first, past = start // BLOCK_BYTES, -(-end // BLOCK_BYTES)
        offset = first * BLOCK_BYTES
        spans = (offset, min(past * BLOCK_BYTES, size) - offset), (size, -(-size // BLOCK_BYTES) * SUM_BYTES)
        data, sums = self._disk.read_file(number, spans)
        if (
            checksum_of(address, size, sums) == checksum
            and block_sums(data) == sums[first * SUM_BYTES : past * SUM_BYTES]
        ):
            return data[start - offset : end - offset]
        self._disk.set_aside(number)
        return None

    async def write(self, offload: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        """Make the unwritten files durable, as they must be before a commit names them. More may come meanwhile."""
        numbers = list(self.unwritten)
        # Side by side, so that the filesystem can cover many with one flush of its own.
        await asyncio.gather(*(offload(partial(self._disk.write_file, at, *self.unwritten[at])) for at in numbers))
        await offload(partial(self._disk.sync_names, numbers))
        for number in numbers:
            del self.unwritten[number]

    def trash(self) -> list[tuple[int, int]]:
        """Files, with their sizes, that no record names. They may go once the open transaction is durable."""
        return list(self._database.execute("SELECT file, size FROM trash LIMIT ?", (_SWEEP_FILES,)))

    def remove(self, trash: list[tuple[int, int]]) -> None:
        """For another thread."""
        for number, _ in trash:
            self._disk.remove_file(number)
        self._disk.sync_names([number for number, _ in trash])

    def removed(self, trash: list[tuple[int, int]]) -> None:
        for number, _ in trash:
            self._database.change("DELETE FROM trash WHERE file = ?", (number,))
        self._count(-sum(size for _, size in trash))
