"""What S3 records about a file's bytes: its checksum and its parts. A change to the bytes drops both."""

import zlib

import msgspec

from crushstore.encryption.segments import plain_size
from crushstore.namespace.model.records import Head
from gateway.s3.body.checksums import Checksum

CHECKSUM = "bytes:checksum"
PARTS = "bytes:parts"


class PartTable(msgspec.Struct, array_like=True):
    """In columns, which compress to a few bytes for each part."""

    upload_id: str
    numbers: list[int]
    sizes: list[int]  # Before encryption.
    digests: list[bytes]  # In the algorithm of the file's checksum, if it has one.

    def encode(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self))


def part_table(head: Head) -> PartTable | None:
    stored = head.details.attributes.get(PARTS)
    return None if stored is None else msgspec.msgpack.decode(zlib.decompress(stored), type=PartTable)


def encode_checksum(checksum: Checksum) -> bytes:
    return msgspec.msgpack.encode(checksum)


def checksum_in(attributes: dict[str, bytes]) -> Checksum | None:
    return msgspec.msgpack.decode(attributes[CHECKSUM], type=Checksum) if CHECKSUM in attributes else None


def plain_parts(head: Head) -> list[tuple[int, int]]:
    """The number and size of each part of an encrypted file."""
    table = part_table(head)
    return list(zip(table.numbers, table.sizes, strict=True)) if table else [(0, plain_size(head.size))]


def size_of(head: Head) -> int:
    """As the client knows it."""
    return sum(size for _, size in plain_parts(head)) if head.details.encrypted else head.size
