"""AES-256-GCM in segments, so that a range needs only its own. A segment is its nonce, its ciphertext and its tag.

Every nonce is random, so bytes that are written again never reuse one.
"""

import hmac
from collections.abc import Callable
from random import Random

from crushstore.errors import DAMAGED, MethodError

SEGMENT_BYTES = 64 << 10
NONCE_BYTES = 12
OVERHEAD_BYTES = NONCE_BYTES + 16
SEALED_BYTES = SEGMENT_BYTES + OVERHEAD_BYTES

type Buffer = bytes | bytearray | memoryview
type Label = Callable[[int], bytes]  # What the tag of the segment with this index covers besides its bytes.


def segments_in(size: int, each: int = SEGMENT_BYTES) -> int:
    """Even no bytes take one."""
    return max(1, -(-size // each))


def sealed_size(size: int) -> int:
    return size + segments_in(size) * OVERHEAD_BYTES


def plain_size(size: int) -> int:
    return size - segments_in(size, SEALED_BYTES) * OVERHEAD_BYTES


def sealed_span(start: int, end: int, size: int) -> tuple[int, int]:
    """Where the segments that hold `start` to `end` lie, among those of `size` bytes."""
    return start // SEGMENT_BYTES * SEALED_BYTES, min(segments_in(end) * SEALED_BYTES, sealed_size(size))


def derive(secret: bytes, purpose: bytes) -> bytes:
    return hmac.digest(secret, purpose, "sha256")


def by_index(index: int) -> bytes:
    return index.to_bytes(8)


class Cipher:
    def __init__(self, key: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Most programs never need it.

        self._aead = AESGCM(key)

    def seal(self, data: Buffer, random: Random, label: Label = by_index, first: int = 0) -> memoryview:
        """`first` is the index of the first segment."""
        plain, sealed = memoryview(data), memoryview(bytearray(sealed_size(len(data))))
        count = segments_in(len(plain))
        nonces = random.randbytes(count * NONCE_BYTES)
        for index in range(count):
            nonce, at = nonces[index * NONCE_BYTES : (index + 1) * NONCE_BYTES], index * SEALED_BYTES
            sealed[at : at + NONCE_BYTES] = nonce
            segment = plain[index * SEGMENT_BYTES : (index + 1) * SEGMENT_BYTES]
            self._aead.encrypt_into(nonce, segment, label(first + index), sealed[at + NONCE_BYTES : at + SEALED_BYTES])
        return sealed

    def open(self, data: Buffer, label: Label = by_index, first: int = 0) -> memoryview:
        from cryptography.exceptions import InvalidTag

        try:
            sealed, plain = memoryview(data), memoryview(bytearray(plain_size(len(data))))
            for index in range(segments_in(len(sealed), SEALED_BYTES)):
                segment = sealed[index * SEALED_BYTES : (index + 1) * SEALED_BYTES]
                room = plain[index * SEGMENT_BYTES : (index + 1) * SEGMENT_BYTES]
                self._aead.decrypt_into(segment[:NONCE_BYTES], segment[NONCE_BYTES:], label(first + index), room)
        except InvalidTag, ValueError:
            raise MethodError(DAMAGED, "the encrypted bytes were changed after they were written") from None
        return plain
