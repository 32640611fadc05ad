"""Keeps a folder's rename apart from the calls whose keys it would change under them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Gate:
    """Any number of tasks may be inside `async with gate`, unless one is inside `gate.alone()`. Neither nests."""

    def __init__(self) -> None:
        self.closed = False
        self._inside = 0
        self._emptied = asyncio.Event()
        self._queue = asyncio.Lock()

    async def __aenter__(self) -> None:
        if self.closed:
            async with self._queue:
                pass
        self._inside += 1

    async def __aexit__(self, *_: object) -> None:
        self._inside -= 1
        if self.closed and not self._inside:
            self._emptied.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._queue:
            self.closed = True
            try:
                while self._inside:
                    self._emptied.clear()
                    await self._emptied.wait()
                yield
            finally:
                self.closed = False
