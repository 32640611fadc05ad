"""A shard's part in a step of a conversion: every record of some keys goes to their new places, as it is."""

import functools
from collections.abc import Iterator

from crushstore.namespace.calls.folders import Carried, PlanConversion, ReadCarried, StageCarried
from crushstore.namespace.calls.moves import Fence
from crushstore.namespace.model.codes import Signal, refusal
from crushstore.namespace.model.paths import BENEATH, PAST
from crushstore.namespace.model.places import place_by_folder
from osd.methods.shard.kinds import HEAD, KINDS, STAGED, key_of_record
from osd.methods.shard.slot import Slot
from osd.methods.shard.state import Shard, body_record, past, shard_method
from osd.methods.shard.undo.snapshots import orphans

_BATCH_BYTES = 1 << 20


def _keyed_kinds() -> list[bytes]:
    return sorted(letter for letter, kind in KINDS.items() if kind.place in ("key", "key before NUL"))


def _key(record: bytes) -> bytes:
    return key_of_record(record) or b""


def _rows(shard: Shard, fence: Fence, start: bytes, limit: int) -> Iterator[tuple[bytes, bytes]]:
    low, high = fence.converts or (b"", b"")
    for kind in _keyed_kinds():
        if limit and start < kind + high:
            rows = shard.stored.scan(max(start, kind + low), kind + high, limit)
            limit -= len(rows)
            yield from rows


def _bodies(record: bytes, value: bytes) -> list[int]:
    numbers: list[int] = []

    def note(number: int) -> int:
        numbers.append(number)
        return number

    if renumber := KINDS[record[:1]].with_bodies:
        renumber(value, note)
    return numbers


def require_settled(shard: Shard) -> None:
    """A split, and the sweeps after a split or a snapshot, go by the places that keys had."""
    if shard.watch or shard.state.strays or orphans(shard):
        raise refusal(Signal.UNSETTLED)


@shard_method
def plan_conversion(shard: Shard, call: PlanConversion) -> bytes | None:
    shard.admit(call.generation)
    require_settled(shard)
    start, ends = shard.state.info.hashed_from or BENEATH, []
    for kind in _keyed_kinds():
        if len(rows := shard.stored.sizes(kind + start, kind + PAST, call.limit)) == call.limit:
            ends.append(_key(rows[-1][0]) + BENEATH)
    return min(ends, default=None)


@shard_method
def read_carried(shard: Shard, call: ReadCarried) -> tuple[list[Carried], bytes | None]:
    batch, size = [], 0
    for record, value in _rows(shard, shard.fence_of(call.move), call.start, call.limit):
        slot = Slot(shard, _key(record))
        bodies = {number: slot.body(number) for number in _bodies(record, value)}
        batch.append(Carried(slot.key, record, value, bodies, shard.ledger.sequence, record[:1] == HEAD))
        size += len(value) + sum(map(len, bodies.values()))
        if size > _BATCH_BYTES or len(batch) == call.limit:
            return batch, record + b"\0"
    return batch, None


def _store(shard: Shard, carried: Carried, number: int) -> int:
    return shard.store(place_by_folder(carried.key).to_bytes(4), carried.bodies[number])


@shard_method
def stage_carried(shard: Shard, call: StageCarried) -> None:
    shard.fence_of(call.move)
    for carried in call.batch:
        # Versions keep their order only if their new shard numbers on from where the old one was.
        shard.ledger.sequence = max(shard.ledger.sequence, carried.sequence)
        shard.next_sequence()
        value = carried.value
        if renumber := KINDS[carried.record[:1]].with_bodies:
            value = renumber(value, functools.partial(_store, shard, carried))
        shard.put(STAGED + call.move.number.to_bytes(8) + carried.record, value)


def _delete_bodies(shard: Shard, record: bytes, value: bytes, place: int) -> None:
    for number in _bodies(record, value):
        shard.delete(body_record(number, place.to_bytes(4)))


def give_up_converted(shard: Shard, fence: Fence, limit: int) -> bool:
    """Take away some of the records that were carried off. True means that none is left."""
    rows = list(_rows(shard, fence, b"", limit))
    for record, value in rows:
        shard.delete(record)
        shard.count_record(record, value, -1)
        _delete_bodies(shard, record, value, shard.places.of_key(_key(record)))
    return len(rows) < limit


def take_in_converted(shard: Shard, fence: Fence, commit: bool, limit: int) -> bool:
    """Put some staged records in their places, or else drop them. True means that none is left."""
    prefix = STAGED + fence.move.number.to_bytes(8)
    rows = shard.stored.scan(prefix, past(prefix), limit)
    for staged, value in rows:
        if shard.spent:
            return False
        shard.delete(staged)
        record = staged[len(prefix) :]
        if commit:
            shard.put(record, value)
            shard.count_record(record, value, 1)
        else:
            _delete_bodies(shard, record, value, place_by_folder(_key(record)))
    return len(rows) < limit
