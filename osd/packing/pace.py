"""How packing yields to clients."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from osd.replication.core import Core

_WINDOW_SECONDS = 0.5
_BUSY_REQUESTS = 3  # In one window. A stream of chunks is few requests for each OSD.
_PACKING_REST_FACTOR = 9.0
_SHORTEST_REST_SECONDS = 0.001
_LONGEST_REST_SECONDS = 5.0


class Pace:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._began = core.context.monotonic()
        self._count = core.requests.count
        self._was_busy = False
        self._others_busy_until = float("-inf")

    def note_busy_holder(self) -> None:
        """One folder's clients keep only its primary busy, yet any OSD's packing sends fragments there."""
        self._others_busy_until = self._core.context.monotonic() + _LONGEST_REST_SECONDS

    @property
    def clients_busy(self) -> bool:
        return self.own_clients_busy or self._core.context.monotonic() < self._others_busy_until

    @property
    def own_clients_busy(self) -> bool:
        now, count = self._core.context.monotonic(), self._core.requests.count
        if now >= self._began + _WINDOW_SECONDS:
            self._was_busy = (count - self._count) * _WINDOW_SECONDS >= _BUSY_REQUESTS * (now - self._began)
            self._began, self._count = now, count
        return self._was_busy or count - self._count >= _BUSY_REQUESTS

    @asynccontextmanager
    async def step(self, healing: bool = False) -> AsyncIterator[None]:
        """Rest after it, if clients are busy. Healing rests only as long as it does for copies."""
        context = self._core.context
        began = context.monotonic()
        yield
        rest = (context.monotonic() - began) * (context.tuning.rest_factor if healing else _PACKING_REST_FACTOR)
        until = context.monotonic() + min(rest, _LONGEST_REST_SECONDS)
        await asyncio.sleep(0)
        while self.clients_busy and (left := until - context.monotonic()) > _SHORTEST_REST_SECONDS:
            await asyncio.sleep(min(left, _WINDOW_SECONDS / 4))
