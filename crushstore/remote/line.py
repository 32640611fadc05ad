"""Keeps a client connected: to whichever gateway answers next, with what is safe to ask again asked again."""

import asyncio
import itertools
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal, Protocol

from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.namespace.model.codes import Code, refusal
from crushstore.remote.asks import TICKET_IDS, Ask, Greet, Welcome
from crushstore.remote.wire import Channel, LostError
from crushstore.tasks import ignore, uncancelled

RECONNECT_SECONDS = 30
JOURNAL_BYTES = 128 << 20
_REFUSAL_SECONDS = 1


def _now() -> float:
    return asyncio.get_running_loop().time()


type Via = Literal["mount", "command", "python", "dashboard"]
type Opener = Callable[[Callable[[], None]], Awaitable[Channel]]  # It is given what to call when the channel ends.


class Resumable(Protocol):
    async def resume(self) -> None: ...


class Line:
    welcome: Welcome

    def __init__(self, name: str, opener: Opener, via: Via) -> None:
        self.name = name
        self.via = via
        self.channel: Channel | None = None
        self.handles = itertools.count(1)
        self.resumable: weakref.WeakSet[Resumable] = weakref.WeakSet()
        self.journal_room = JOURNAL_BYTES
        self._opener = opener
        self._ids = 0
        self._connecting: asyncio.Task[Channel] | None = None
        self._refused_until = 0.0
        self._resuming: asyncio.Future[object] | None = None
        self._closed = False

    def new_id(self) -> int:
        self._ids = (self._ids + 1) % TICKET_IDS
        return self.welcome.ticket.first + self._ids

    async def _open(self) -> Channel:
        channel = await self._opener(self._lost)
        try:
            self.welcome = await channel.ask(Greet(0, self.via, self.welcome.ticket if self.channel else None))
        except BaseException:
            channel.close()
            raise
        self.channel = channel
        return channel

    async def _connect(self) -> Channel:
        """The first connection fails at once, so that a wrong address does not look like a restart."""
        deadline, pause = _now() + RECONNECT_SECONDS * bool(self.channel), 0.02
        while True:
            try:
                return await self._open()
            except (OSError, UnavailableError) as error:
                if _now() >= deadline:
                    raise UnavailableError(f"cannot reach {self.name}: {error or 'no answer in time'}") from None
            except CrushstoreError:
                self._refused_until = _now() + _REFUSAL_SECONDS
                raise
            await asyncio.sleep(pause := min(2 * pause, 0.5))

    async def connected(self) -> Channel:
        if self._closed:
            raise CrushstoreError("the connection to the cluster was closed")
        if self.channel and self.channel.is_open:
            return self.channel
        if self._connecting is None or (self._connecting.done() and _now() >= self._refused_until):
            self._connecting = asyncio.ensure_future(self._connect())
        return await uncancelled(self._connecting)

    def _lost(self) -> None:
        if self.resumable and not self._closed and (self._resuming is None or self._resuming.done()):
            ignore(resuming := asyncio.ensure_future(self._resume()))
            self._resuming = resuming

    async def _resume(self) -> object:
        """Locks and holds run out unless a gateway keeps them, whether or not the program makes a call."""
        channel = None
        while self.resumable and not (channel and channel.is_open):
            with suppress(UnavailableError):
                channel = await self.connected()
                await asyncio.gather(*(each.resume() for each in self.resumable), return_exceptions=True)
        return channel

    async def attempt[Result](self, work: Callable[[Channel], Awaitable[Result]], *, changes: bool) -> Result:
        """Run `work` again on a new channel if this one ends, unless it `changes` things and may have done so."""
        deadline = None
        while True:
            channel = self.channel
            try:
                return await work(channel if channel and channel.is_open else await self.connected())
            except LostError as lost:
                deadline = deadline or _now() + RECONNECT_SECONDS
                if (changes and lost.how != "unheard") or _now() > deadline:
                    raise

    async def call[Result](
        self, ask: Ask[Result], outcome: Callable[[], Awaitable[tuple[Result] | None]] | None = None
    ) -> Result:
        """If a gateway dies with the ask, `outcome` finds what became of it: its result, or None if nothing did."""
        deadline = None
        while True:
            channel = self.channel
            try:
                return await (channel if channel and channel.is_open else await self.connected()).ask(ask)
            except UnicodeEncodeError as error:
                raise refusal(Code.INVALID_KEY, f"{error.object[:80]!r} is not valid Unicode") from None
            except OverflowError:
                raise refusal(Code.INVALID_ARGUMENT, "a number is too large") from None
            except LostError as lost:
                deadline = deadline or _now() + RECONNECT_SECONDS
                if _now() > deadline:
                    raise
                if lost.how != "unheard" and not ask.repeatable:
                    if lost.how == "silent" or outcome is None:
                        raise
                    if done := await outcome():
                        return done[0]

    def close(self) -> None:
        self._closed = True
        for work in self._connecting, self._resuming:
            if work:
                work.cancel()
        if self.channel:
            self.channel.close()
