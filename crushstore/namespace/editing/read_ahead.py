"""Fetches what a sequential reader of an open file will ask for next."""

import asyncio
from dataclasses import dataclass

from crushstore.namespace.editing.open_file import OpenFile
from crushstore.tasks import ignore

BLOCK_BYTES = 1 << 20
_MOST_BLOCKS = 8


@dataclass(slots=True)
class Budget:
    """How many more bytes a set of files may keep in memory."""

    left_bytes: int


class ReadAhead:
    __slots__ = ("_blocks", "_budget", "_file", "_next", "_streak_bytes")

    def __init__(self, file: OpenFile, budget: Budget) -> None:
        self._file = file
        self._budget = budget
        self._blocks: dict[int, asyncio.Task[bytes]] = {}
        self._next = 0
        self._streak_bytes = 0

    def clear(self) -> None:
        """Call it whenever the file changes."""
        self._budget.left_bytes += len(self._blocks) * BLOCK_BYTES
        self._blocks = {}
        self._streak_bytes = 0

    def _plan(self, start: int, end: int) -> None:
        first = start // BLOCK_BYTES
        self._streak_bytes = self._streak_bytes + end - start if start == self._next or first in self._blocks else 0
        self._next = end
        # It reads no further ahead than the reader has come, so a glance at a file's start costs nothing more.
        ahead_end = min(self._file.size, end + min(self._streak_bytes, _MOST_BLOCKS * BLOCK_BYTES))
        wanted = range(first, -(-ahead_end // BLOCK_BYTES) if self._streak_bytes >= BLOCK_BYTES else first)
        for index in [index for index in self._blocks if not first - 1 <= index <= first + _MOST_BLOCKS + 1]:
            del self._blocks[index]
            self._budget.left_bytes += BLOCK_BYTES
        for index in wanted:
            if index not in self._blocks and self._budget.left_bytes >= BLOCK_BYTES:
                self._budget.left_bytes -= BLOCK_BYTES
                self._blocks[index] = asyncio.create_task(self._file.read(index * BLOCK_BYTES, BLOCK_BYTES))
                ignore(self._blocks[index])

    async def read(self, start: int, end: int) -> bytes | memoryview:
        self._plan(start, end)
        indexes = range(start // BLOCK_BYTES, -(-end // BLOCK_BYTES))
        if not all(index in self._blocks for index in indexes):
            return await self._file.read(start, end - start)
        blocks = [(index * BLOCK_BYTES, self._blocks[index]) for index in indexes]
        try:
            views = [memoryview(await block)[max(0, start - offset) : end - offset] for offset, block in blocks]
        except Exception:
            self.clear()
            raise
        return views[0] if len(views) == 1 else b"".join(views)
