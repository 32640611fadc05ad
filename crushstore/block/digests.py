"""A digest of an image's bytes that follows from the blocks that changed: the sum of a hash of each block."""

from collections.abc import Iterable, Iterator

from xxhash import xxh3_128_intdigest

from crushstore.block.allocation import joined
from crushstore.block.records import Extent

BLOCK_BYTES = 4096
_DIGEST_BYTES = 16
_ZEROS = bytes(BLOCK_BYTES)


def block_sum(offset: int, data: bytes) -> int:
    """Of whole blocks, but for an image's last. Zeros add nothing, so holes need not be read."""
    data = data.ljust(len(data) + -len(data) % BLOCK_BYTES, b"\0")
    view = memoryview(data)
    return sum(
        xxh3_128_intdigest(view[at : at + BLOCK_BYTES], offset + at)
        for at in range(0, len(data), BLOCK_BYTES)
        if not data.startswith(_ZEROS, at)
    )


def digest_of(total: int) -> bytes:
    return (total % (1 << 8 * _DIGEST_BYTES)).to_bytes(_DIGEST_BYTES)


def whole_blocks(extents: Iterable[Extent]) -> Iterator[Extent]:
    yield from joined((start - start % BLOCK_BYTES, end + -end % BLOCK_BYTES) for start, end in extents)
