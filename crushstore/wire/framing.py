"""Batches of messages as frames: four bytes of length, then a msgpack array."""

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.wire.messages import Message

MAX_FRAME_BYTES = 256 << 20
_LENGTH_BYTES = 4

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Message]).decode


class FrameError(CrushstoreError):
    pass


def encode_frame(messages: list[Message]) -> tuple[bytes, bytes]:
    body = _encode(messages)
    return len(body).to_bytes(_LENGTH_BYTES), body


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
