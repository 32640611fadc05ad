"""Bounds the memory that large bodies take, over all the connections of a process."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from crushstore.errors import CrushstoreError
from gateway.http.connection import Connection

SMALL_BYTES = 128 << 10  # A body up to this needs no turn.
STALLED_SECONDS = 5


class OverloadedError(CrushstoreError):
    """The request did not get its turn."""


class Transfers:
    """Large transfers take turns, first come first served. Small requests never wait for them."""

    def __init__(self, budget_bytes: int = 256 << 20, most_bytes: int = 8 << 20, wait_seconds: float = 20) -> None:
        self._free_bytes = budget_bytes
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
