"""The bodies of requests and answers as files, for library code that reads and writes on a thread."""

import asyncio
import io
import threading
from collections.abc import AsyncIterator, Buffer

_HELD_BYTES = 4 << 20


class Inlet(io.RawIOBase):
    """Made on the loop's thread, and read on another."""

    def __init__(self, pieces: AsyncIterator[bytes]) -> None:
        self._pieces = pieces
        self._loop = asyncio.get_running_loop()
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    async def _next(self) -> bytes:
        async for piece in self._pieces:
            if piece:
                return piece
        return b""

    def readinto(self, buffer: Buffer) -> int:
        if not self._left:
            self._left = memoryview(asyncio.run_coroutine_threadsafe(self._next(), self._loop).result())
        view = memoryview(buffer)
        count = min(len(view), len(self._left))
        view[:count], self._left = self._left[:count], self._left[count:]
        return count


class Outlet(io.RawIOBase):
    """A write on another thread waits for the reader. One on the loop's thread cannot, so it must be small."""

    def __init__(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._held = bytearray()
        self._room = threading.Condition()
        self._news = asyncio.Event()

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        with self._room:
            if threading.get_ident() != self._thread:
                self._room.wait_for(lambda: len(self._held) < _HELD_BYTES or self.closed)
            if not self._held:
                self._loop.call_soon_threadsafe(self._news.set)
            self._held += data
        return memoryview(data).nbytes

    def close(self) -> None:
        with self._room:
            super().close()
            self._room.notify_all()
        self._news.set()

    async def take(self) -> bytes:
        """Empty once it is closed and all is taken."""
        while not self._held and not self.closed:
            self._news.clear()
            await self._news.wait()
        with self._room:
            taken, self._held = bytes(self._held), bytearray()
            self._room.notify_all()
        return taken
