"""Comparing ranges of records between copies."""

import msgspec
from xxhash import xxh3_64_intdigest

from crushstore.wire.replication import Fetch, Fetched
from osd.replication.context import Context
from osd.store.records import DamagedError

DAMAGED_CHECKSUM = 0


def list_range(context: Context, start: bytes, end: bytes, verify: bool) -> tuple[dict[bytes, int], bytes]:
    """Return the checksums of one page of records, and where that page ends."""
    checksums: dict[bytes, int] = {}
    read_bytes = 0
    for row in context.records.rows(start, end, context.tuning.page_records + 1):
        if len(checksums) == context.tuning.page_records or read_bytes >= context.tuning.patch_bytes:
            return checksums, row[0]
        checksums[row[0]] = row[2]
        if verify:
            read_bytes += row[1]
            try:
                context.records.value(row)
            except DamagedError:
                checksums[row[0]] = DAMAGED_CHECKSUM
    return checksums, end


def digest(checksums: dict[bytes, int]) -> int:
    return xxh3_64_intdigest(msgspec.msgpack.encode(checksums))


def good_value(context: Context, address: bytes, checksum: int) -> memoryview | None:
    """Return our value of a record, if it has that checksum and passes it."""
    row = context.records.row(address)
    try:
        return memoryview(context.records.value(row)) if row and row[2] == checksum else None
    except DamagedError:
        return None


def fetched(context: Context, pg: int, fetch: Fetch) -> Fetched:
    if (value := good_value(context, fetch.address, fetch.checksum)) is not None:
        return Fetched(value)
    row, copy = context.records.row(fetch.address), context.copies.by_pg.get(pg)
    undamaged = row is None or good_value(context, fetch.address, row[2]) is not None
    return Fetched(None, undamaged and copy is not None and copy.whole)
