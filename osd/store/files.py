"""Large values: each an immutable file that holds the value, then the sums of its blocks."""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from osd.store.checksums import BLOCK_BYTES, SUM_BYTES, block_sums, checksum_of
from osd.store.database import Database
from osd.store.disk import Disk

SWEEP_FILES = 256

Offload = Callable[[Callable[[], Any]], Awaitable[Any]]


class _Unwritten(NamedTuple):
    value: bytes | memoryview
    sums: bytes
    cold: bool


class Files:
    def __init__(self, disk: Disk, database: Database) -> None:
        self._disk = disk
        self._database = database
        self._next: int = database.fact("next_file") or 1
        self.used_bytes: int = database.fact("file_bytes") or 0
        self.unwritten: dict[int, _Unwritten] = {}
        self.unstarted: list[int] = []
        self._writing: deque[tuple[int, Awaitable[None]]] = deque()
        for orphan in disk.files_from(self._next):
            disk.remove_file(orphan)

    @property
    def last(self) -> int:
        return self._next - 1

    def add(self, value: bytes | memoryview, sums: bytes, cold: bool) -> int:
        number = self._next
        self._next += 1
        self.unwritten[number] = _Unwritten(value, sums, cold)
        self.unstarted.append(number)
        self._database.set_fact("next_file", self._next)
        self._count(len(value))
        return number

    def _count(self, change_bytes: int) -> None:
        self.used_bytes += change_bytes
        self._database.set_fact("file_bytes", self.used_bytes)

    def read(self, number: int, address: bytes, size: int, checksum: int, start: int, end: int) -> bytes | None:
        """Return `value[start:end]`, or None if it is damaged."""
        if number in self.unwritten:
            return bytes(self.unwritten[number].value[start:end])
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

    def start_writing(self, offload: Offload) -> None:
        """Side by side, so that the disk works while more arrive, and can cover many with one flush."""
        for number in self.unstarted:
            value, sums, cold = self.unwritten[number]
            self._writing.append((number, offload(partial(self._disk.write_file, number, (value, sums), cold))))
        self.unstarted.clear()

    async def write(self, offload: Offload) -> None:
        """Make the unwritten files durable, as they must be before a commit names them. More may come meanwhile."""
        self.start_writing(offload)
        numbers = []
        while self._writing:
            number, writing = self._writing.popleft()
            await writing
            numbers.append(number)
        await offload(partial(self._disk.sync_names, numbers))
        for number in numbers:
            del self.unwritten[number]

    def trash(self) -> list[tuple[int, int]]:
        """Files, with their sizes, that no record names. They may go once the open transaction is durable."""
        return list(self._database.execute("SELECT file, size FROM trash LIMIT ?", (SWEEP_FILES,)))

    def remove(self, trash: list[tuple[int, int]]) -> None:
        """For another thread."""
        for number, _ in trash:
            self._disk.remove_file(number)
        self._disk.sync_names([number for number, _ in trash])

    def removed(self, trash: list[tuple[int, int]]) -> None:
        for number, _ in trash:
            self._database.change("DELETE FROM trash WHERE file = ?", (number,))
        self._count(-sum(size for _, size in trash))
