"""Batches of messages as frames: four bytes of length, then a msgpack array."""

import struct
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from crushstore.allocator import page_ended
from crushstore.errors import CrushstoreError
from crushstore.wire.messages import Append, Message, Reply, Request

MAX_FRAME_BYTES = 256 << 20
_LENGTH_BYTES = 4
_COPY_BYTES = 128 << 10
_NIL = msgspec.Raw(b"\xc0")
_BIN_32 = b"\xc6"

_length_at = struct.Struct(">I").unpack_from
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Message]).decode


class FrameError(CrushstoreError):
    pass


def encode_frame(messages: list[Message]) -> tuple[bytes | memoryview, ...]:
    """Senders flush after a large message, and its data is its last field. That is sent from where it lies."""
    last = messages[-1]
    if type(last) is Request and len(last.arguments) > _COPY_BYTES:
        return _with_tail(messages, replace(last, arguments=_NIL), last.arguments)
    if type(last) is Reply and len(last.result) > _COPY_BYTES:
        return _with_tail(messages, replace(last, result=_NIL), last.result)
    if type(last) is Append and last.values and (value := last.values[-1]) and len(value) > _COPY_BYTES:
        return _with_tail(messages, replace(last, values=[*last.values[:-1], None]), value)
    body = _encode(messages)
    return len(body).to_bytes(_LENGTH_BYTES), body


def _with_tail(
    messages: list[Message], stand_in: Message, tail: msgspec.Raw | bytes | memoryview
) -> tuple[bytes | memoryview, ...]:
    """`stand_in` is the last message with a one-byte nil where the tail belongs."""
    header = b"" if type(tail) is msgspec.Raw else _BIN_32 + len(tail).to_bytes(4)
    body = _encode([*messages[:-1], stand_in])[:-1] + header
    return (len(body) + len(tail)).to_bytes(_LENGTH_BYTES), body, memoryview(tail)


class FrameReader[Decoded = Message]:
    """Each frame gets memory of its own, which the large values in its messages point into."""

    def __init__(self, decode: Callable[[Any], list[Any]] = _decode, max_bytes: int = MAX_FRAME_BYTES) -> None:
        self._decode = decode
        self._max_bytes = max_bytes
        # What is missing of a frame that has begun. A caller may read straight into it, and then call `filled`.
        self.room: memoryview | None = None
        self._body = memoryview(b"")
        self._length = b""

    def _messages(self, body: bytes | memoryview) -> list[Decoded]:
        try:
            return self._decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FrameError(f"a frame is malformed: {error}") from error

    def filled(self, count: int) -> list[Decoded]:
        self.room = self.room and self.room[count:]
        if self.room:
            return []
        body, self._body, self.room = self._body, memoryview(b""), None
        return self._messages(body)

    def feed(self, data: bytes | memoryview) -> list[Decoded]:
        """Return the messages of every frame that `data` completes. The caller may then reuse `data`."""
        messages: list[Decoded] = []
        if self._length:
            data, self._length = self._length + data, b""
        start, size = 0, len(data)
        while start < size:
            if self.room:
                count = min(len(self.room), size - start)
                self.room[:count] = data[start : start + count]
                messages += self.filled(count)
            elif size - start < _LENGTH_BYTES:
                self._length = bytes(data[start:])
                break
            else:
                (count,) = _length_at(data, start)
                start += _LENGTH_BYTES
                if count > size - start:
                    self._begin(count)
                    continue
                messages += self._messages(bytes(data[start : start + count]))
            start += count
        return messages

    def _begin(self, size: int) -> None:
        if size >= self._max_bytes:
            raise FrameError(f"a frame of {size} bytes is over the limit of {self._max_bytes}")
        self.room = page_ended(size)
        self._body = self.room.toreadonly()
