"""The checksums that a client can ask for, and how those of parts add up to a whole."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import msgspec
import xxhash

from gateway.s3.errors import S3Error

COMPOSITE = "COMPOSITE"
FULL_OBJECT = "FULL_OBJECT"
_CRC_BYTES = {"CRC32": 4, "CRC32C": 4, "CRC64NVME": 8}


class Digest(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def digest(self) -> bytes: ...


def _crc_function(name: str) -> Callable[..., int]:
    from awscrt import checksums  # Loaded on first use: it would add a tenth to the gateway's start.

    function: Callable[..., int] = getattr(checksums, name.lower())
    return function


class _Crc:
    def __init__(self, algorithm: str) -> None:
        self._extend = _crc_function(algorithm)
        self._bytes = _CRC_BYTES[algorithm]
        self._value = 0

    def update(self, data: bytes, /) -> None:
        self._value = self._extend(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._bytes)


ALGORITHMS: dict[str, Callable[[], Digest]] = {
    **{name: partial(_Crc, name) for name in _CRC_BYTES},
    "SHA1": hashlib.sha1,
    "SHA256": hashlib.sha256,
    "SHA512": hashlib.sha512,
    "MD5": hashlib.md5,
    "XXHASH64": xxhash.xxh64,
    "XXHASH3": xxhash.xxh3_64,
    "XXHASH128": xxhash.xxh3_128,
}
HEADERS = {f"x-amz-checksum-{name.lower()}": name for name in ALGORITHMS}


class Checksum(msgspec.Struct, frozen=True, array_like=True):
    algorithm: str
    digest: bytes
    parts: int = 0  # If it is a checksum of that many parts' checksums.

    @property
    def text(self) -> str:
        return b64encode(self.digest).decode() + (f"-{self.parts}" if self.parts else "")

    @property
    def kind(self) -> str:
        return COMPOSITE if self.parts else FULL_OBJECT

    @property
    def header(self) -> dict[str, str]:
        return {f"x-amz-checksum-{self.algorithm.lower()}": self.text}

    @property
    def headers(self) -> dict[str, str]:
        return self.header | {"x-amz-checksum-type": self.kind}

    @property
    def element(self) -> str:
        return f"<Checksum{self.algorithm}>{self.text}</Checksum{self.algorithm}>"

    def verify(self, claimed: str) -> None:
        if claimed not in (self.text, self.text.partition("-")[0]):
            raise S3Error("BadDigest", f"The {self.algorithm} you specified did not match the calculated checksum.")


def decode_base64(text: str) -> bytes | None:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        return None


def algorithm_named(name: str) -> str:
    if name.upper() not in ALGORITHMS:
        raise S3Error("InvalidRequest", f"The checksum algorithm must be one of {', '.join(ALGORITHMS)}.")
    return name.upper()


def claimed_checksum(headers: Mapping[str, str]) -> tuple[str, str] | None:
    """The algorithm and the value."""
    names = HEADERS.keys() & headers.keys()
    if len(names) > 1:
        raise S3Error("InvalidRequest", "Expecting a single x-amz-checksum- header.")
    return next(((HEADERS[name], headers[name]) for name in names), None)


def is_of_nothing(header: str, value: str) -> bool:
    """Whether the header claims the checksum of an empty body."""
    return header in HEADERS and decode_base64(value) == ALGORITHMS[HEADERS[header]]().digest()


def multipart_kind(algorithm: str, asked: str | None) -> str:
    kinds = [COMPOSITE] * (algorithm != "CRC64NVME") + [FULL_OBJECT] * (algorithm in _CRC_BYTES)
    if asked is not None and asked.upper() not in kinds:
        raise S3Error("InvalidRequest", f"The checksum type of {algorithm} must be {' or '.join(kinds)}.")
    return (asked or kinds[0]).upper()


def combine(algorithm: str, kind: str, digests: Sequence[bytes], sizes: Sequence[int]) -> Checksum:
    if kind == COMPOSITE:
        whole = ALGORITHMS[algorithm]()
        whole.update(b"".join(digests))
        return Checksum(algorithm, whole.digest(), len(digests))
    append, value = _crc_function(f"combine_{algorithm}"), 0
    for digest, size in zip(digests, sizes, strict=True):
        value = append(value, int.from_bytes(digest), size)
    return Checksum(algorithm, value.to_bytes(_CRC_BYTES[algorithm]))
