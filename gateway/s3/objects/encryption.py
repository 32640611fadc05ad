"""Encryption with the client's own key (SSE-C).

Each part is sealed in the library's segments. A tag covers the part's number, the index and whether it is the last.
The file's key is derived from the client's key and a salt. Only the salt and a check value are stored.
"""

import hmac
import os
import struct
from base64 import b64encode
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from hashlib import md5
from ipaddress import ip_address
from random import SystemRandom

from crushstore.encryption import segments
from crushstore.encryption.segments import (
    SEALED_BYTES,
    SEGMENT_BYTES,
    Label,
    derive,
    sealed_size,
    sealed_span,
    segments_in,
)
from crushstore.namespace.model.records import Details
from gateway.http.messages import Piece
from gateway.s3.body.checksums import decode_base64
from gateway.s3.errors import S3Error
from gateway.s3.request import S3Request

ReadRange = Callable[[int, int], AsyncGenerator[Piece]]

_RANDOM = SystemRandom()
SALT_BYTES = 32
FORMAT = b"\x01"
ATTRIBUTE = "encryption"  # FORMAT, the salt and the check value.
HEADER = "x-amz-server-side-encryption-customer-"
SOURCE_HEADER = "x-amz-copy-source-server-side-encryption-customer-"


def _label(part: int, last_index: int) -> Label:
    return lambda index: struct.pack(">IQ?", part, index, index == last_index)


class Cipher:
    """The key of one file."""

    def __init__(self, customer_key: bytes, salt: bytes) -> None:
        self.segments = segments.Cipher(derive(customer_key, b"key" + salt))
        self.etag_key = derive(customer_key, b"etag" + salt)
        self.attribute = FORMAT + salt + derive(customer_key, b"check" + salt)
        self.headers = {f"{HEADER}algorithm": "AES256", f"{HEADER}key-MD5": _key_md5(customer_key)}

    async def stream(
        self, read: ReadRange, parts: list[tuple[int, int]], start: int, end: int
    ) -> AsyncGenerator[Piece]:
        """The plain bytes from `start` to `end` of a file whose parts have these numbers and plain sizes."""
        plain_offset = sealed_offset = 0
        for number, size in parts:
            first, stop = max(start - plain_offset, 0), min(end - plain_offset, size)
            if first < stop:
                index, label = first // SEGMENT_BYTES, _label(number, segments_in(size) - 1)
                low, high = sealed_span(first, stop, size)
                async with aclosing(_cut(read, sealed_offset + low, sealed_offset + high)) as stretches:
                    async for sealed in stretches:
                        base = index * SEGMENT_BYTES
                        yield self.segments.open(sealed, label, index)[max(first - base, 0) : stop - base]
                        index += segments_in(len(sealed), SEALED_BYTES)
            plain_offset += size
            sealed_offset += sealed_size(size)


async def _cut(read: ReadRange, start: int, end: int) -> AsyncGenerator[bytes]:
    """Whole segments."""
    rest = b""
    async with aclosing(read(start, end)) as pieces:
        async for piece in pieces:
            data = rest + piece
            whole = len(data) - len(data) % SEALED_BYTES
            if whole:
                yield data[:whole]
            rest = data[whole:]
    if rest:
        yield rest


class Sealer:
    """Encrypts one part as it arrives."""

    def __init__(self, cipher: Cipher, part: int) -> None:
        self._cipher = cipher
        self._part = part
        self._index = 0
        self._rest = b""
        self._digest = hmac.new(cipher.etag_key, digestmod="sha256")

    @property
    def etag(self) -> str:
        """It tells nothing of the bytes, yet a part that is sent twice gets the same one."""
        return self._digest.hexdigest()[:32]

    def feed(self, piece: bytes) -> Piece:
        self._digest.update(piece)
        # A full segment waits too, since it may turn out to be the last.
        data, first = self._rest + piece, self._index
        ready = segments_in(len(data)) - 1
        data, self._rest, self._index = data[: ready * SEGMENT_BYTES], data[ready * SEGMENT_BYTES :], first + ready
        return data and self._cipher.segments.seal(data, _RANDOM, _label(self._part, -1), first)

    def finish(self) -> Piece:
        return self._cipher.segments.seal(self._rest, _RANDOM, _label(self._part, self._index), self._index)


def _key_md5(key: bytes) -> str:
    return b64encode(md5(key).digest()).decode()


def customer_key(request: S3Request, prefix: str = HEADER) -> bytes | None:
    if request.plain:
        return None
    algorithm, text, claimed_md5 = (request.headers.get(prefix + name) for name in ("algorithm", "key", "key-md5"))
    if algorithm is None and text is None and claimed_md5 is None:
        return None
    if not request.http.secure and not ip_address(request.http.address).is_loopback:
        raise S3Error("InvalidRequest", "A request with an encryption key must be made over HTTPS.")
    key = decode_base64(text or "")
    if algorithm != "AES256" or key is None or len(key) != 32:
        raise S3Error("InvalidArgument", "Encryption needs the algorithm AES256 and a 256-bit key in base64.")
    if claimed_md5 != _key_md5(key):
        raise S3Error("InvalidArgument", "The MD5 of the encryption key is missing or does not match the key.")
    return key


def new_cipher(request: S3Request, details: Details) -> Cipher | None:
    """If the request brings a key, mark a new file as encrypted with it."""
    key = customer_key(request)
    if key is None:
        return None
    cipher = Cipher(key, os.urandom(SALT_BYTES))
    details.encrypted, details.attributes[ATTRIBUTE] = True, cipher.attribute
    return cipher


def cipher_of(request: S3Request, details: Details, prefix: str = HEADER) -> Cipher | None:
    """The request must bring the key of a file that has one, and none otherwise."""
    key = customer_key(request, prefix)
    if key is None and not details.encrypted:
        return None
    if key is None:
        raise S3Error("InvalidRequest", "The object is encrypted with a customer's key, which the request must give.")
    if not details.encrypted:
        raise S3Error("InvalidRequest", "The encryption parameters are not applicable to this object.")
    stored = details.attributes.get(ATTRIBUTE, b"")
    cipher = Cipher(key, stored[1 : 1 + SALT_BYTES])
    if not hmac.compare_digest(cipher.attribute, stored):
        raise S3Error("InvalidRequest", "The encryption key is not the one that the object was written with.")
    return cipher
