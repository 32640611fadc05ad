"""A chunk as independent zstd frames, so that a range costs only the frames that it touches."""

from compression import zstd

from crushstore.errors import DAMAGED, MethodError
from crushstore.packing.stubs import Stub

_LEVEL = 1
_TRIES_EVERY = 4  # After frames that did not compress, only every so many are tried.

type Buffer = bytes | memoryview


def is_worth_keeping(packed_bytes: int, size: int) -> bool:
    return packed_bytes <= size - size // 8 - 1


def compress(data: Buffer, frame_bytes: int) -> tuple[Stub, Buffer]:
    """Return a stub and the packed bytes. A frame that is as long as its data is that data."""
    view, compressor = memoryview(data), zstd.ZstdCompressor(_LEVEL)
    frames: list[Buffer] = []
    misses = 0
    for start in range(0, len(view), frame_bytes):
        frames.append(part := view[start : start + frame_bytes])
        misses += 1
        if misses <= _TRIES_EVERY or misses % _TRIES_EVERY == 0:
            frame = compressor.compress(part, zstd.ZstdCompressor.FLUSH_FRAME)
            if is_worth_keeping(len(frame), len(part)):
                frames[-1], misses = frame, 0
    sizes = tuple(map(len, frames))
    if not is_worth_keeping(sum(sizes), len(view)):
        return Stub(len(view)), data
    return Stub(len(view), frame_bytes, sizes), b"".join(frames)


def _touched(stub: Stub, start: int, end: int) -> range:
    return range(start // stub.frame_bytes, -(-end // stub.frame_bytes))


def packed_range(stub: Stub, start: int, end: int) -> tuple[int, int]:
    """The packed bytes that hold this range of the chunk."""
    if not stub.frames:
        return start, end
    touched = _touched(stub, start, end)
    return sum(stub.frames[: touched.start]), sum(stub.frames[: touched.stop])


def expand(stub: Stub, packed: Buffer, start: int, end: int) -> bytes:
    """Return a range of a compressed chunk, from what `packed_range` names."""
    view, at = memoryview(packed), 0
    parts = []
    for index in _touched(stub, start, end):
        offset, frame = index * stub.frame_bytes, view[at : at + stub.frames[index]]
        size = min(stub.frame_bytes, stub.size - offset)
        part = frame if len(frame) == size else inflate(frame, size)
        if len(part) != size:
            raise MethodError(DAMAGED, "a frame of a packed chunk is damaged. See: crushstore scrub")
        parts.append(memoryview(part)[max(start - offset, 0) : end - offset])
        at += len(frame)
    return b"".join(parts)


def inflate(frame: Buffer, size: int) -> bytes:
    """What is damaged comes back short."""
    try:
        return zstd.ZstdDecompressor().decompress(frame, size)
    except zstd.ZstdError:
        return b""


def deflate(value: bytes) -> bytes | None:
    """Return a small value as one frame, unless that saves little or it is a frame already."""
    if value.startswith(b"\x28\xb5\x2f\xfd"):
        return None
    frame = zstd.compress(value, _LEVEL)
    return frame if is_worth_keeping(len(frame), len(value)) else None
