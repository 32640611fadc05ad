"""Both ends of a logged-in client's connection: frames of one message each, and beats that show it is alive."""

import asyncio
from collections.abc import Callable

import msgspec

from crushstore.remote.asks import BEAT_SECONDS
from crushstore.wire.framing import FrameError, FrameReader

_LENGTH_BYTES = 4
_SCRATCH_BYTES = 64 << 10
_encode_into = msgspec.msgpack.Encoder().encode_into


class Framed[Incoming](asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def __init__(self, decode: Callable[[bytes | memoryview], Incoming], max_bytes: int) -> None:
        self.loop = asyncio.get_running_loop()
        self._reader: FrameReader[Incoming] = FrameReader(lambda body: [decode(body)], max_bytes)
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self._outgoing: list[bytearray] = []
        self.silent_beats = 0

    def received(self, message: Incoming) -> None:
        raise NotImplementedError

    def beat(self, silent_beats: int) -> None:
        """Beats are counted, not timed, so a pause of this process does not pass for the other's silence."""
        raise NotImplementedError

    def lost(self) -> None:
        raise NotImplementedError

    def take_over(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        transport.set_protocol(self)
        self._timer = self.loop.call_later(BEAT_SECONDS, self._beat)

    def _beat(self) -> None:
        self._timer = self.loop.call_later(BEAT_SECONDS, self._beat)
        self.silent_beats += 1
        self.beat(self.silent_beats)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self.lost()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._reader.room or self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        self.silent_beats, reader = 0, self._reader
        try:
            messages = reader.filled(nbytes) if reader.room else reader.feed(self._scratch[:nbytes])
        except FrameError as error:
            self.malformed(error)
            return
        for message in messages:
            self.received(message)

    def malformed(self, error: FrameError) -> None:
        self.transport.abort()

    @staticmethod
    def encode(message: msgspec.Struct) -> bytearray:
        frame = bytearray(_LENGTH_BYTES)
        _encode_into(message, frame, _LENGTH_BYTES)
        frame[:_LENGTH_BYTES] = (len(frame) - _LENGTH_BYTES).to_bytes(_LENGTH_BYTES)
        return frame

    def send(self, frame: bytearray) -> None:
        """What is sent in one turn of the loop goes in one write."""
        if not self._outgoing:
            self.loop.call_soon(self._flush)
        self._outgoing.append(frame)

    def _flush(self) -> None:
        frames, self._outgoing = self._outgoing, []
        if not self.transport.is_closing():
            self.transport.writelines(frames)
