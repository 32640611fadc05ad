"""What one connection has open, by the numbers that its client chose. Nobody else's numbers reach them."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from crushstore.namespace.model.codes import Code, refusal

MAX_HANDLES = 16_384  # Of one user, at one gateway process.
MAX_UPLOADS = 64  # Of those. Each buffers a chunk.
SEARCHES_AT_ONCE = 2  # Each may hold a row for every file under a path. Further ones wait.


class Closable(Protocol):
    def close(self) -> None: ...


@dataclass
class Allowance:
    """What all of one user's connections have in use."""

    connections: int = 0
    handles: int = 0
    uploads: int = 0
    searches: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SEARCHES_AT_ONCE))


@dataclass(slots=True)
class Handle:
    is_upload: bool
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    thing: Closable | None = None


class Handles:
    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self.open: dict[int, Handle] = {}

    def claim(self, number: int, *, is_upload: bool = False) -> Handle:
        """Call it before anything is awaited, so that a release that comes next finds it."""
        if handle := self.open.get(number):
            return handle
        allowance = self._allowance
        if allowance.handles >= MAX_HANDLES or (is_upload and allowance.uploads >= MAX_UPLOADS):
            limit = f"{MAX_UPLOADS} uploads running" if allowance.handles < MAX_HANDLES else f"{MAX_HANDLES} files open"
            raise refusal(Code.TOO_MANY_OPEN, f"one user may have {limit} at a gateway. Close some first")
        allowance.handles += 1
        allowance.uploads += is_upload
        handle = self.open[number] = Handle(is_upload)
        return handle

    def get(self, number: int) -> Handle:
        if handle := self.open.get(number):
            return handle
        raise not_open()

    def drop(self, number: int) -> None:
        if handle := self.open.pop(number, None):
            self._allowance.handles -= 1
            self._allowance.uploads -= handle.is_upload
            thing, handle.thing = handle.thing, None
            if thing:
                thing.close()

    async def release(self, number: int) -> None:
        """After the asks that came before."""
        if handle := self.open.get(number):
            async with handle.turn:
                self.drop(number)

    def keep(self, number: int, handle: Handle, thing: Closable) -> None:
        """Whatever is opened for a handle that has gone meanwhile is closed at once."""
        if self.open.get(number) is not handle or handle.thing:
            thing.close()
            raise not_open()
        handle.thing = thing


def not_open() -> Exception:
    return refusal(Code.STALE, "that file is not open on this connection")
