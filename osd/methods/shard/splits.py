"""A shard's part in a split: its upper half is copied while it serves, and only the last changes under a fence."""

import msgspec

from crushstore.namespace.calls.moves import ExportRecords, ImportRecords, IsSplitWorthwhile, Records, WatchShard
from crushstore.namespace.model.codes import Signal, refusal
from crushstore.namespace.model.records import Usage
from osd.methods.shard.kinds import KINDS, hash_of_record
from osd.methods.shard.state import PAST, Shard, Watch, shard_method

_BATCH_BYTES = 1 << 20


@shard_method
def watch_shard(shard: Shard, call: WatchShard) -> str:
    if shard.watch is None or shard.watch.move != call.move:
        # A late copy of this call may start a watch anew, which must not pass for the one that saw everything.
        name = f"{call.move.number}/{shard.stored.time_ns}/{shard.stored.serving_seconds}"
        shard.watch = Watch(call.move, name, call.low)
    return shard.watch.name


@shard_method
def is_split_worthwhile(shard: Shard, call: IsSplitWorthwhile) -> bool:
    size = shard.usage.shard_bytes
    if size // 16 < call.upper_bytes < size - size // 16:
        return True
    shard.split_floor = 2 * size
    return False


@shard_method
def export_records(shard: Shard, call: ExportRecords) -> Records:
    watch = shard.watch
    if watch is None or watch.name != call.watch:
        raise refusal(Signal.MOVE_OVER, "the shard has lost track of its changes")
    if call.start is None:
        keys = watch.changed[call.position : call.position + call.limit]
    else:
        keys = [key for key, _ in shard.stored.sizes(call.start, PAST, call.limit)]
    records: dict[bytes, bytes | None] = {}
    done = size = 0
    while done < len(keys) and size < _BATCH_BYTES:
        key = keys[done]
        done += 1
        if watch.low <= (hash_of_record(key) or 0) < shard.high:
            value = records[key] = shard.stored.get(key)
            size += len(key) + len(value or b"")
    rest = keys[done - 1] + b"\0" if keys else None
    return Records(list(records.items()), rest, call.position + done, shard.ledger.sequence)


def _count(shard: Shard, record: bytes, value: bytes | None, sign: int) -> None:
    if value and (usage := KINDS[record[:1]].usage):
        shard.add_usage(usage(value), sign)


@shard_method
def import_records(shard: Shard, call: ImportRecords) -> Usage:
    shard.fence_of(call.move)
    for record, value in call.records:
        _count(shard, record, shard.stored.get(record), -1)
        _count(shard, record, value, 1)
        if value is None:
            shard.delete(record)
        else:
            shard.put(record, value)
    # Versions keep their order only if the new shard numbers on from where the old one was.
    shard.ledger.sequence = max(shard.ledger.sequence, call.sequence)
    shard.next_sequence()
    return msgspec.structs.replace(shard.usage)
