"""A record's checksum: 15 bits that cover its address and size, then 48 that cover its value too.

The first part is checked without reading the value. A large value is summed in blocks, so that reading part of it
checks only that part; the table of those sums stands in for the value.
"""

from xxhash import xxh3_64_digest, xxh3_64_intdigest

BLOCK_BYTES = 64 << 10
SUM_BYTES = 8
_VALUE_MASK = (1 << 48) - 1


def checksum_of(address: bytes, size: int, content: bytes | memoryview) -> int:
    seed = xxh3_64_intdigest(address, size)
    return seed >> 49 << 48 | xxh3_64_intdigest(content, seed) & _VALUE_MASK


def covers_address(checksum: int, address: bytes, size: int) -> bool:
    try:
        return checksum >> 48 == xxh3_64_intdigest(address, size) >> 49
    except TypeError:  # Damage can change a column's type.
        return False


def block_sums(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join([xxh3_64_digest(view[start : start + BLOCK_BYTES]) for start in range(0, len(view), BLOCK_BYTES)])
