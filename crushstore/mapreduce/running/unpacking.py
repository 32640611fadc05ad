"""Unpacks an input to its last byte, or fails. `bz2.open` and `lzma.open` stop quietly at a bad stream."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from typing import Any

from crushstore.mapreduce.job import JobError

_STEP_BYTES = 1 << 20


class _Gunzip:
    """zlib's decompressor, with the interface of the others."""

    def __init__(self) -> None:
        self._inner = zlib.decompressobj(16 + zlib.MAX_WBITS)

    def decompress(self, data: bytes, most_bytes: int) -> bytes:
        plain = self._inner.decompress(self._inner.unconsumed_tail + data, most_bytes)
        self.eof, self.unused_data = self._inner.eof, self._inner.unused_data
        self.needs_input = len(plain) < most_bytes
        return plain


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    ".gz": _Gunzip,
    ".bz2": bz2.BZ2Decompressor,
    ".xz": lzma.LZMADecompressor,
    ".zst": zstd.ZstdDecompressor,
}
_PADDED = (".gz", ".xz")  # Zeros may follow a stream.


def _streams(pieces: Iterable[bytes], suffix: str) -> Iterator[bytes]:
    stream: Any = None
    padding = b""
    for piece in pieces:
        # Small steps, since each end of a stream copies what is left of one.
        for data in (piece[at : at + (64 << 10)] for at in range(0, len(piece), 64 << 10)):
            while data := data if stream else data.lstrip(padding):
                stream = stream or _DECOMPRESSORS[suffix]()
                yield stream.decompress(data, _STEP_BYTES)
                while not (stream.eof or stream.needs_input):
                    yield stream.decompress(b"", _STEP_BYTES)
                if not stream.eof:
                    break
                stream, data, padding = None, stream.unused_data, b"\0" * (suffix in _PADDED)
    if stream:
        raise EOFError("it ends in the middle of a stream")


def unpacked(pieces: Iterable[bytes], suffix: str, url: str) -> Iterator[bytes]:
    try:
        yield from filter(None, _streams(pieces, suffix))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise JobError(f"{url} is not a whole {suffix} file: {error}") from error
