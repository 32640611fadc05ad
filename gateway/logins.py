"""A logged-in client's connection, once it has been upgraded from HTTP: asks in, answers out, all within bounds."""

import asyncio
import functools
import logging
import operator
from collections.abc import Callable
from typing import Any

import msgspec

from crushstore.errors import TOO_LARGE, CrushstoreError, MethodError
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import User
from crushstore.remote import asks
from crushstore.remote.asks import Answer, Ask
from crushstore.remote.frames import Framed
from crushstore.visits.visit import HANDLERS, Visit, Visitors, refusal_of
from crushstore.wire.framing import MAX_FRAME_BYTES, FrameError
from gateway.http import Request, Response

MAX_RUNNING = 256
MAX_RUNNING_BYTES = 32 << 20
MAX_UNSENT_BYTES = 16 << 20
_ROW_BYTES = 512
_LINGER_SECONDS = 2

log = logging.getLogger(__name__)
_decode = msgspec.msgpack.Decoder(functools.reduce(operator.or_, HANDLERS)).decode


def _sized(body: bytes | memoryview) -> tuple[Ask[Any], int]:
    """An ask, and the memory that it and its answer are taken to need."""
    ask = _decode(body)
    match ask:
        case asks.Read():
            answer_bytes = ask.end - ask.start
        case asks.ReadFile():
            answer_bytes = ask.length
        case asks.ListAsk():
            answer_bytes = ask.limit * _ROW_BYTES
        case _:
            answer_bytes = 0
    return ask, len(body) + max(0, min(answer_bytes, asks.PIECE_BYTES))


class Logins:
    def __init__(self, namespace: Namespace) -> None:
        self._visitors = Visitors(namespace)

    async def upgrade(self, request: Request, user: User) -> Response:
        """The request's signature has been checked."""
        if request.headers.get(asks.PROTOCOL_HEADER) != asks.PROTOCOL:
            return _refusal(426, f"This gateway speaks {asks.PROTOCOL}. Upgrade whichever side is older.")
        try:
            self._visitors.check_room(user)
        except MethodError as error:
            return _refusal(429, f"Too many connections: {error}.")

        async def serve(transport: asyncio.Transport, closing: Callable[[], bool]) -> None:
            await _Connection(self._visitors.admit(request, user)).serve(transport, closing)

        request.connection.hand_over(serve)
        return Response(101, {"Upgrade": asks.PROTOCOL})


def _refusal(status: int, message: str) -> Response:
    body = f"<Error><Code>LoginRefused</Code><Message>{message}</Message></Error>"
    return Response(status, {"Content-Type": "application/xml"}, body.encode())


class _Connection(Framed[tuple[Ask[Any], int]]):
    """A client that asks faster than it is answered, or than it reads, is not read from until there is room."""

    def __init__(self, visit: Visit) -> None:
        super().__init__(_sized, asks.MAX_ASK_BYTES + 1)
        self._visit = visit
        self._queued: list[tuple[Ask[Any], int]] = []
        self._running: set[asyncio.Task[None]] = set()
        self._running_bytes = 0
        self._unsent_bytes = 0
        self._reading = self._writing = True
        self._leaving = False
        self._ended = asyncio.Event()

    async def serve(self, transport: asyncio.Transport, closing: Callable[[], bool]) -> None:
        """Returns when the connection is over. Whatever the gateway has begun by the time it closes is answered."""
        transport.set_write_buffer_limits(MAX_UNSENT_BYTES)
        self.take_over(transport)
        try:
            while not (self._ended.is_set() or closing() or self._visit.revoked or self._leaving):
                await self._until_ended(0.2)
            self._leaving = True
            self._queued.clear()
            while self._running and not self._ended.is_set():
                await asyncio.wait(self._running, timeout=0.2)
                if self._running and self._visit.revoked:
                    return
            self.send(self.encode(Answer(asks.GOODBYE)))
            # Closing on unread bytes would reset the connection, and the client could lose the goodbye.
            self._start_what_fits()
            await self._until_ended(_LINGER_SECONDS)
        finally:
            transport.abort()
            for task in self._running:
                task.cancel()
            self._visit.close()

    async def _until_ended(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._ended.wait()
        except TimeoutError:
            pass

    def lost(self) -> None:
        self._ended.set()

    def malformed(self, error: FrameError) -> None:
        self.send(self.encode(Answer(asks.GOODBYE, TOO_LARGE, str(error))))
        self._leaving = True
        self.loop.call_soon(self.transport.close)

    def beat(self, silent_beats: int) -> None:
        unsent = self.transport.get_write_buffer_size()
        if (not self._reading and self._writing) or unsent < self._unsent_bytes:
            self.silent_beats = 0
        self._unsent_bytes = unsent
        if self.silent_beats >= asks.SILENT_BEATS:
            self.transport.abort()
        elif self._writing:
            self.send(self.encode(Answer(asks.BEAT)))

    def pause_writing(self) -> None:
        self._writing = False

    def resume_writing(self) -> None:
        self._writing = True
        self._start_what_fits()

    def received(self, message: tuple[Ask[Any], int]) -> None:
        if not self._leaving:
            self._queued.append(message)
            self._start_what_fits()

    def _start_what_fits(self) -> None:
        queued = self._queued
        while queued and self._writing and len(self._running) < MAX_RUNNING and self._running_bytes < MAX_RUNNING_BYTES:
            ask, size = queued.pop(0)
            self._running_bytes += size
            task = asyncio.Task(self._answer(ask, size), loop=self.loop, eager_start=True)
            if not task.done():
                self._running.add(task)
                task.add_done_callback(self._finished)
        if self._reading == bool(queued) and not self.transport.is_closing():
            self._reading = not queued
            self.transport.resume_reading() if self._reading else self.transport.pause_reading()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if self._queued and not self._ended.is_set():
            self._start_what_fits()

    async def _answer(self, ask: Ask[Any], size: int) -> None:
        try:
            frame = self.encode(Answer(ask.number, result=await self._visit.answer(ask)))
            if len(frame) >= MAX_FRAME_BYTES:
                frame = self.encode(Answer(ask.number, TOO_LARGE, "the answer is too large. Ask for a shorter page"))
        except CrushstoreError as error:
            frame = self.encode(Answer(ask.number, *refusal_of(error)))
        except Exception:
            log.exception("%s failed", type(ask).__name__)
            frame = self.encode(Answer(ask.number, asks.UNAVAILABLE, "the gateway failed. Its log has the cause"))
        finally:
            self._running_bytes -= size
        if not isinstance(ask, asks.Beat):
            self.send(frame)
