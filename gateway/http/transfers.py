"""Bounds the memory that large bodies take, over all the connections of a process."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from crushstore.errors import CrushstoreError
from crushstore.namespace.reader import Reader
from gateway.http.connection import Connection
from gateway.http.messages import Piece

SMALL_BYTES = 128 << 10  # A body up to this needs no turn.
WINDOW_BYTES = 256 << 10
STALLED_SECONDS = 5


class OverloadedError(CrushstoreError):
    """The request did not get its turn."""


class Transfers:
    """Large transfers take turns, first come first served. Small requests never wait for them."""

    def __init__(self, budget_bytes: int = 160 << 20, most_bytes: int = 4 << 20, wait_seconds: float = 20) -> None:
        self._budget_bytes = self._free_bytes = budget_bytes
        self._most_bytes = most_bytes  # What one streamed transfer holds, however long it is.
        self._wait_seconds = wait_seconds
        self._waiting: deque[object] = deque()
        self._running: dict[object, Connection] = {}
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def turn(self, connection: Connection, size: int | None) -> AsyncIterator[None]:
        if size is not None and size <= SMALL_BYTES:
            yield
            return
        cost, ticket = min(size or self._most_bytes, self._most_bytes), object()
        if self._waiting or cost > self._free_bytes:
            await self._wait(ticket, cost)
        self._free_bytes -= cost
        self._running[ticket] = connection
        try:
            yield
        finally:
            del self._running[ticket]
            self._free_bytes += cost
            self._announce()

    async def download(self, reader: Reader, start: int, end: int) -> AsyncGenerator[Piece, None]:
        """A download never waits, and leaves half the budget to uploads: without room it goes a window at a time."""
        while start < end and (end - start <= WINDOW_BYTES or self._free_bytes <= self._budget_bytes // 2):
            yield await reader.read(start, min(start + WINDOW_BYTES, end))
            start += WINDOW_BYTES
        if start >= end:
            return
        cost = min(end - start, self._most_bytes)
        self._free_bytes -= cost
        try:
            async with aclosing(reader.stream(start, end)) as pieces:
                async for piece in pieces:
                    yield piece
                    del piece
        finally:
            self._free_bytes += cost
            self._announce()

    async def _wait(self, ticket: object, cost: int) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._wait_seconds
        self._waiting.append(ticket)
        try:
            while self._waiting[0] is not ticket or cost > self._free_bytes:
                if loop.time() > deadline:
                    raise OverloadedError("the gateway is busy with other large transfers. Retry later.")
                if self._waiting[0] is ticket:
                    self._drop_one_stalled()
                timer = loop.call_later(0.5, self._announce)
                await self._changed.wait()
                timer.cancel()
        finally:
            self._waiting.remove(ticket)
            self._announce()

    def _drop_one_stalled(self) -> None:
        slowest = max(self._running.values(), key=lambda connection: connection.stalled_seconds, default=None)
        if slowest and slowest.stalled_seconds > STALLED_SECONDS:
            slowest.abort()

    def _announce(self) -> None:
        if self._waiting:
            self._changed.set()
            self._changed = asyncio.Event()
