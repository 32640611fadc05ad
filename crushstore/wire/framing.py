"""Batches of messages as frames: four bytes of length, then a msgpack array."""

import msgspec
from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.wire.messages import Append, Message, Reply, Request

MAX_FRAME_BYTES = 256 << 20
_LENGTH_BYTES = 4
_COPY_BYTES = 128 << 10
_NIL = msgspec.Raw(b"\xc0")
_BIN_32 = b"\xc6"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Message]).decode


class FrameError(CrushstoreError):
    pass


def encode_frame(messages: list[Message]) -> tuple[bytes | memoryview, ...]:
    """Senders flush after a large message, and its data is its last field. That is sent from where it lies."""
    last = messages[-1]
    if type(last) is Request and len(last.arguments) > _COPY_BYTES:
        return _with_tail(messages, replace(last, arguments=_NIL), b"", memoryview(last.arguments))
    if type(last) is Reply and len(last.result) > _COPY_BYTES:
        return _with_tail(messages, replace(last, result=_NIL), b"", memoryview(last.result))
    if type(last) is Append and last.values and (value := last.values[-1]) and len(value) > _COPY_BYTES:
        header = _BIN_32 + len(value).to_bytes(4)
        return _with_tail(messages, replace(last, values=[*last.values[:-1], None]), header, value)
    body = _encode(messages)
    return len(body).to_bytes(_LENGTH_BYTES), body


def _with_tail(
    messages: list[Message], stand_in: Message, header: bytes, tail: memoryview
) -> tuple[bytes | memoryview, ...]:
    """`stand_in` is the last message with a one-byte nil where the tail belongs."""
    body = _encode([*messages[:-1], stand_in])[:-1] + header
    return (len(body) + len(tail)).to_bytes(_LENGTH_BYTES), body, tail


class FrameReader:
    def __init__(self) -> None:
        self._pieces: list[bytes | memoryview] = []
        self._have = 0
        self._need = _LENGTH_BYTES

    def feed(self, data: bytes) -> list[Message]:
        """Return the messages of every frame that `data` completes."""
        if self._pieces:
            self._pieces.append(data)
            self._have += len(data)
            if self._have < self._need:
                return []
            data = b"".join(self._pieces)
            self._pieces = []
        view = memoryview(data)
        messages: list[Message] = []
        while view:
            need = _LENGTH_BYTES
            if len(view) >= need:
                need += int.from_bytes(view[:_LENGTH_BYTES])
                if need > MAX_FRAME_BYTES:
                    raise FrameError(f"a frame of {need} bytes is over the limit of {MAX_FRAME_BYTES}")
            if len(view) < need:
                # A short tail is copied, so that it does not keep a large frame alive.
                self._pieces, self._have, self._need = [view if not messages else bytes(view)], len(view), need
                break
            try:
                messages += _decode(view[_LENGTH_BYTES:need])
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise FrameError(f"a frame is malformed: {error}") from error
            view = view[need:]
        return messages
