"""Bounds the memory that large bodies take, over all the connections of a process."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from time import monotonic

from crushstore.errors import CrushstoreError
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.writer import Stream
from gateway.http.limits import STALLED_SECONDS
from gateway.http.messages import Peer, Piece

SMALL_BYTES = 128 << 10  # A body up to this needs no turn.
EARNEST_BYTES = 64 << 10  # What a client must have sent before it gets a turn.
WINDOW_BYTES = 256 << 10


class OverloadedError(CrushstoreError):
    """The request did not get its turn."""


class Transfers:
    """Large uploads take turns, first come first served. Nothing else waits for them."""

    def __init__(
        self,
        budget_bytes: int = 48 << 20,
        most_bytes: int = 4 << 20,
        narrow_uploads: int = 256,
        stuck_seconds: float = 1,
        wait_seconds: float = 20,
    ) -> None:
        self._budget_bytes = self._free_bytes = budget_bytes
        self._most_bytes = most_bytes  # What one transfer is charged, however long. Copies on the way double it.
        self._free_narrow = narrow_uploads
        self._stuck_seconds = stuck_seconds
        self._wait_seconds = wait_seconds
        self._last_ended = 0.0
        self._waiting: deque[asyncio.Event] = deque()
        self._running: dict[asyncio.Event, Peer] = {}

    @asynccontextmanager
    async def turn(self, connection: Peer, size: int | None, writer: Stream | None = None) -> AsyncIterator[None]:
        """If slow clients hold the budget, a `writer` that has not begun is given small chunks and goes ahead."""
        if size is not None and size <= SMALL_BYTES:
            yield
            return
        await connection.receive(EARNEST_BYTES)
        cost, ticket = min(size or self._most_bytes, self._most_bytes), asyncio.Event()
        if self._waiting or cost > self._free_bytes:
            await self._wait(ticket, cost, writer is not None)
        narrow = cost > self._free_bytes
        if narrow and writer is not None:
            writer.chunk_bytes, cost = WINDOW_BYTES, 0
        self._free_bytes -= cost
        self._free_narrow -= narrow
        self._running[ticket] = connection
        try:
            yield
        finally:
            del self._running[ticket]
            self._free_bytes += cost
            self._free_narrow += narrow
            if not narrow:
                self._last_ended = monotonic()
            self._wake_first()

    async def _wait(self, ticket: asyncio.Event, cost: int, can_narrow: bool) -> None:
        started = monotonic()
        self._waiting.append(ticket)
        try:
            while self._waiting[0] is not ticket or cost > self._free_bytes:
                waited = monotonic() - started
                # While turns keep ending, the cluster is the limit and not the clients. Small chunks would not help.
                stuck = min(waited, monotonic() - self._last_ended) > self._stuck_seconds
                if can_narrow and self._free_narrow and (stuck or waited > self._wait_seconds / 2):
                    return
                if waited > self._wait_seconds:
                    raise OverloadedError("The gateway is busy with other large uploads. Retry later.")
                if waited > self._stuck_seconds:
                    self._drop_one_stalled()
                ticket.clear()
                timer = asyncio.get_running_loop().call_later(self._stuck_seconds / 2, ticket.set)
                await ticket.wait()
                timer.cancel()
        finally:
            self._waiting.remove(ticket)
            self._wake_first()

    def _drop_one_stalled(self) -> None:
        slowest = max(self._running.values(), key=lambda connection: connection.stalled_seconds, default=None)
        if slowest and slowest.stalled_seconds > STALLED_SECONDS:
            slowest.abort()

    def _wake_first(self) -> None:
        if self._waiting:
            self._waiting[0].set()

    async def download(self, reader: Reader, start: int, end: int) -> AsyncGenerator[Piece]:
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
            self._wake_first()
