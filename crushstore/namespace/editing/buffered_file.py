"""An open file that gathers small writes into chunks, and reads ahead."""

from crushstore.namespace.data.reader import Reader
from crushstore.namespace.editing.extents import Extents
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.editing.read_ahead import Budget, ReadAhead
from crushstore.namespace.model.file.content import Span, joined
from crushstore.namespace.model.records import Change, Head

# What an extent is taken to cost besides its bytes, so that a great many tiny ones are bounded too.
_EXTENT_BYTES = 4096


def _cost(extents: Extents) -> int:
    return extents.size_bytes + len(extents) * _EXTENT_BYTES


class BufferedFile:
    """`write` and `read` may be called at any time. `spill`, `truncate`, `punch` and `flush` take turns."""

    __slots__ = (
        "_ahead",
        "_budget",
        "_end",
        "_outside_changes",
        "_window_bytes",
        "_windows",
        "file",
        "overwritten_bytes",
    )

    def __init__(self, file: OpenFile, chunk_bytes: int, writes: Budget, reads: Budget) -> None:
        self.file = file
        self.overwritten_bytes = 0  # Since the last flush, at most.
        self._window_bytes = chunk_bytes
        self._windows: dict[int, Extents] = {}  # One for each aligned chunk's worth of the file.
        self._end = 0  # Of the writes that `file` has yet to count.
        self._budget = writes
        self._ahead = ReadAhead(file, reads)
        self._outside_changes = file.outside_changes

    @property
    def size(self) -> int:
        return max(self.file.size, self._end)

    @property
    def dirty(self) -> bool:
        return bool(self._windows) or self.file.dirty

    def write(self, offset: int, data: memoryview) -> bool:
        """Returns whether the writer must wait for `spill` before it goes on."""
        full = False
        self.overwritten_bytes += max(0, min(len(data), self.file.head.size - offset))
        while data:
            index, inside = divmod(offset, self._window_bytes)
            piece, data = data[: self._window_bytes - inside], data[self._window_bytes - inside :]
            if (window := self._windows.get(index)) is None:
                window = self._windows[index] = Extents()
            before = _cost(window)
            window.write(offset, piece)
            self._budget.left_bytes -= _cost(window) - before
            full = full or window.size_bytes == self._window_bytes
            offset += len(piece)
            self._end = max(self._end, offset)
        return full or self._budget.left_bytes < 0

    async def spill(self, *, everything: bool) -> None:
        """Send the full chunks on their way, or everything."""
        pieces = []
        for index in sorted(self._windows):
            if everything or self._windows[index].size_bytes == self._window_bytes:
                window = self._windows.pop(index)
                self._budget.left_bytes += _cost(window)
                pieces += window.pieces()
        if pieces:
            # Nothing waits between here and the file's own queue, so no read can miss these bytes.
            self._ahead.clear()
            try:
                await self.file.write(pieces)
            finally:
                self._end = max((window.end for window in self._windows.values()), default=0)

    async def read(self, offset: int, length: int) -> bytes | bytearray | memoryview:
        end = min(offset + length, self.size)
        if offset >= end:
            return b""
        if self._outside_changes != self.file.outside_changes:
            self._outside_changes = self.file.outside_changes
            self._ahead.clear()
        indexes = range(offset // self._window_bytes, end // self._window_bytes + 1)
        newer = [piece for at in indexes if at in self._windows for piece in self._windows[at].copy(offset, end)]
        stored = await self._ahead.read(offset, end)
        if not newer and len(stored) == end - offset:
            return stored
        result = bytearray(stored).ljust(end - offset, b"\0")
        for start, data in newer:
            result[start - offset : start - offset + len(data)] = data
        return result

    async def truncate(self, size: int) -> None:
        await self.spill(everything=True)
        self._ahead.clear()
        await self.file.truncate(size)

    async def punch(self, offset: int, length: int) -> None:
        await self.spill(everything=True)
        self._ahead.clear()
        await self.file.punch(offset, length)

    async def copy_range(self, source: Reader, start: int, length: int, offset: int) -> int:
        await self.spill(everything=True)
        try:
            return await self.file.copy_range(source, start, length, offset)
        finally:
            self._ahead.clear()

    async def data_ranges(self, start: int, end: int) -> list[Span]:
        indexes = (at for at in self._windows if start // self._window_bytes <= at <= end // self._window_bytes)
        newer = [(at, at + len(data)) for index in indexes for at, data in self._windows[index].pieces()]
        clipped = [(max(start, low), min(end, high)) for low, high in newer]
        return joined(clipped + await self.file.data_ranges(start, end))

    async def flush(self, change: Change | None = None) -> Head:
        self.overwritten_bytes = 0
        await self.spill(everything=True)
        return await self.file.flush(change)

    def rest(self) -> None:
        """Give back the memory of what was read ahead."""
        self._ahead.clear()

    def close(self) -> None:
        """Writes that were not flushed are lost."""
        while self._windows:
            self._budget.left_bytes += _cost(self._windows.popitem()[1])
        self._ahead.clear()
        self.file.close()
