"""The steps that take due entries out of a shard's garbage queue."""

import msgspec

from crushstore.namespace.model.garbage import Entry, decode_entry
from crushstore.namespace.model.records import Record
from crushstore.wire.call import Call
from osd.methods.shard import garbage
from osd.methods.shard.chores.survey import (
    _is_still,
)
from osd.methods.shard.kinds import GARBAGE
from osd.methods.shard.state import Shard, past, shard_method


class GarbagePage(Record):
    entries: list[tuple[bytes, Entry]]
    rest: bytes | None


class ListGarbage(Call[GarbagePage]):
    start: bytes
    due_sequence: int
    limit: int


class ClaimGarbage(Call[list[bool]]):
    """Make sure that no commit can use these entries, each known by its record and its sequence."""

    effect = "free"
    entries: list[tuple[bytes, int]]


class ForgetGarbage(Call[None]):
    effect = "free"
    idempotent = True
    entries: list[tuple[bytes, int]]


@shard_method
def list_garbage(shard: Shard, call: ListGarbage) -> GarbagePage:
    if _is_still(shard):
        return GarbagePage([], None)
    rows = shard.stored.scan(GARBAGE + call.start, past(GARBAGE), call.limit)
    entries = [(record, decode_entry(value)) for record, value in rows if shard.owns(record)]
    due = [(record, entry) for record, entry in entries if entry.link or entry.sequence <= call.due_sequence]
    return GarbagePage(due, rows[-1][0][1:] + b"\0" if len(rows) == call.limit else None)


def _unchanged(shard: Shard, record: bytes, sequence: int) -> Entry | None:
    entry = garbage.get_entry(shard, record) if shard.owns(record) and not _is_still(shard) else None
    return entry if entry and entry.sequence == sequence else None


@shard_method
def claim_garbage(shard: Shard, call: ClaimGarbage) -> list[bool]:
    claimed = []
    for record, sequence in call.entries:
        entry = _unchanged(shard, record, sequence)
        if entry and entry.reserved:
            garbage.put_entry(shard, record, msgspec.structs.replace(entry, reserved=False), entry)
        claimed.append(entry is not None)
    return claimed


@shard_method
def forget_garbage(shard: Shard, call: ForgetGarbage) -> None:
    for record, sequence in call.entries:
        if entry := _unchanged(shard, record, sequence):
            garbage.remove_entry(shard, record, entry)
