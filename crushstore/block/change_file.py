"""The file of an incremental backup.

After `MAGIC` and a version of two bytes come frames: a length of four bytes, an XXH3 of eight, and one msgpack record.
Each sum is seeded with the one before, so no frame can go missing or move. Numbers are big-endian.
"""

import struct
from typing import BinaryIO

import msgspec
from xxhash import xxh3_64_intdigest

from crushstore.block.records import SEGMENT_BYTES
from crushstore.errors import CrushstoreError

MAGIC = b"crushstore image changes\n"
FORMAT = 1
_FRAME = struct.Struct(">IQ")
_MOST_FRAME_BYTES = 2 * SEGMENT_BYTES
_LEAST_WEIGHT = 4096


class Begin(msgspec.Struct, tag="begin"):
    base: str  # A snapshot's name, without its image's.
    base_size: int
    base_digest: bytes
    snapshot: str
    size: int


class Data(msgspec.Struct, tag="data"):
    offset: int
    data: memoryview


class Zeros(msgspec.Struct, tag="zeros"):
    offset: int
    length: int


class End(msgspec.Struct, tag="end"):
    digest: bytes


Record = Begin | Data | Zeros | End

_decode = msgspec.msgpack.Decoder(Record).decode


class ChangeWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._sum = 0
        file.write(MAGIC + FORMAT.to_bytes(2))

    def write(self, *records: Record) -> None:
        for record in records:
            body = msgspec.msgpack.encode(record)
            self._sum = xxh3_64_intdigest(body, self._sum)
            self._file.writelines((_FRAME.pack(len(body), self._sum), body))


class ChangeReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._sum = 0
        if file.read(len(MAGIC)) != MAGIC:
            raise CrushstoreError("this file was not made by image export --since. For a raw file, use: image import")
        if (found := int.from_bytes(self._exactly(2))) != FORMAT:
            raise CrushstoreError(f"this file of changes has format {found}, and this release reads {FORMAT}")
        if not isinstance(begin := self._read(), Begin):
            raise CrushstoreError("the file of changes is damaged: it has no header")
        self.begin = begin

    def _exactly(self, length: int) -> bytes:
        if len(data := self._file.read(length)) < length:
            raise CrushstoreError("the file of changes is cut short")
        return data

    def read_some(self) -> list[Record]:
        """About a segment's worth, or up to the end."""
        records: list[Record] = []
        weight = 0
        while weight < SEGMENT_BYTES:
            records.append(record := self._read())
            if isinstance(record, End):
                break
            weight += len(record.data) if isinstance(record, Data) else _LEAST_WEIGHT
        return records

    def _read(self) -> Record:
        length, expected = _FRAME.unpack(self._exactly(_FRAME.size))
        if length > _MOST_FRAME_BYTES or xxh3_64_intdigest(body := self._exactly(length), self._sum) != expected:
            raise CrushstoreError("the file of changes is damaged: a checksum is wrong")
        self._sum = expected
        try:
            record: Record = _decode(body)
        except msgspec.DecodeError as error:
            raise CrushstoreError(f"the file of changes is damaged: {error}") from error
        if isinstance(record, End) and self._file.read(1):
            raise CrushstoreError("the file of changes has more after its end. Apply files one at a time.")
        return record
