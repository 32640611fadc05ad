"""Keeping what a snapshot sees before it changes, letting it go with the snapshot, and telling what has changed."""

from crushstore.namespace.calls.undo import Difference, ListDifferences
from crushstore.namespace.model.garbage import decode_entry
from crushstore.namespace.model.records import Head
from crushstore.wire.call import Call
from osd.methods.shard import garbage
from osd.methods.shard.kinds import (
    CHANGED,
    HEAD,
    WAITING,
    decode_head,
    place_of_record,
    preserved_usage,
    waiting_usage,
)
from osd.methods.shard.past import Past, preserved_record
from osd.methods.shard.state import Shard, encode, past, shard_method

_KEY_AT = 5  # In the name of a record that notes a change.


class RefileSnapshot(Call[bool]):
    """Pass on, or let go, some of what is filed under a snapshot that was removed. True means that none is left."""

    effect = "free"
    idempotent = True
    limit: int


def _changed_record(key: bytes, snapshot: int) -> bytes:
    return CHANGED + snapshot.to_bytes(4) + key


def before_change(shard: Shard, key: bytes, suffix: bytes, old: Head | None) -> None:
    """The key's current head, `old`, is about to change, and the bucket has a snapshot."""
    if old and old.born >= shard.latest_snapshot:
        return
    shard.put(_changed_record(key, shard.latest_snapshot), b"")
    if old:
        shard.put(preserved_record(key, shard.latest_snapshot), encode(shard.with_own_bodies(suffix, old)))
        shard.add_usage(preserved_usage(old), 1)
        shard.wake_chore()


def orphans(shard: Shard) -> bytes | None:
    """What the names begin with of some records whose snapshot was removed."""
    for kind in (CHANGED, WAITING) if shard.snapshots_taken else ():
        start = kind
        while rows := shard.stored.sizes(start, past(kind), 1):
            prefix = rows[0][0][:_KEY_AT]
            if int.from_bytes(prefix[1:]) not in shard.snapshots:
                return prefix
            start = past(prefix)
    return None


def _refile_key(shard: Shard, record: bytes, number: int) -> None:
    key, heir = record[_KEY_AT:], shard.snapshot_up_to(number)
    if heir:
        shard.put(_changed_record(key, heir), b"")
    if value := shard.stored.get(preserved_record(key, number)):
        shard.delete(preserved_record(key, number))
        head = decode_head(value)
        if head.born < heir:
            shard.put(preserved_record(key, heir), value)
        else:
            shard.add_usage(preserved_usage(head), -1)
            shard.delete_bodies((place_of_record(shard.places, record) or 0).to_bytes(4), head)


@shard_method
def refile_snapshot(shard: Shard, call: RefileSnapshot) -> bool:
    prefix = orphans(shard)
    if prefix is None or shard.is_still:
        return True
    number = int.from_bytes(prefix[1:])
    for record, value in shard.stored.scan(prefix, past(prefix), call.limit):
        if shard.spent:
            break
        shard.delete(record)
        if not shard.owns(record):
            continue
        if record[:1] == CHANGED:
            _refile_key(shard, record, number)
        else:
            entry = decode_entry(value)
            shard.add_usage(waiting_usage(entry), -1)
            garbage.queue(shard, record[-4:], entry, number)
    return False


def _head_at(shard: Shard, key: bytes, snapshot: int) -> Head | None:
    value = (Past(shard.stored, snapshot) if snapshot else shard.stored).get(HEAD + key)
    return decode_head(value) if value else None


@shard_method
def list_differences(shard: Shard, call: ListDifferences) -> tuple[list[Difference], bytes | None]:
    shard.admit(call.generation)
    for number in filter(None, (call.first, call.last)):
        shard.require_snapshot(number, call.generation)
    # From the back, since refiling moves records only to the front.
    end = call.before or (_changed_record(b"", call.last) if call.last else past(CHANGED))
    rows = shard.stored.sizes(_changed_record(b"", call.first), end, call.limit, reverse=True)
    keys = [record[_KEY_AT:] for record, _ in rows if shard.owns(record)]
    pairs = [Difference(key, _head_at(shard, key, call.first), _head_at(shard, key, call.last)) for key in keys]
    return [pair for pair in pairs if pair.before or pair.after], rows[-1][0] if len(rows) == call.limit else None
