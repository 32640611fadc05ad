"""A shard's part in a split: its upper part is copied while it serves, and only the last changes under a fence."""

import msgspec

from crushstore.namespace.calls.folders import PostponeSplit, SampleShard, WakeShard
from crushstore.namespace.calls.moves import ExportRecords, ImportRecords, IsSplitWorthwhile, Records, WatchShard
from crushstore.namespace.model.codes import Signal, refusal
from crushstore.namespace.model.paths import PAST
from crushstore.namespace.model.records import Usage
from osd.methods.shard.kinds import place_of_record
from osd.methods.shard.memory.watch import Watch
from osd.methods.shard.state import Shard, shard_method

_BATCH_BYTES = 1 << 20
_SAMPLED_ROWS = 1024


@shard_method
def wake_shard(shard: Shard, call: WakeShard) -> None:
    shard.wake_chore()


@shard_method
def postpone_split(shard: Shard, call: PostponeSplit) -> None:
    shard.split_floor = max(shard.split_floor, shard.stored.settings.shard_split_bytes)


@shard_method
def sample_shard(shard: Shard, call: SampleShard) -> tuple[list[int], bytes | None, int]:
    rows = shard.stored.sizes(call.start, PAST, _SAMPLED_ROWS)
    places, left_bytes = [], call.left_bytes
    for record, size in rows:
        steps, left_bytes = divmod(left_bytes + len(record) + size, call.step_bytes)
        if steps and (place := place_of_record(shard.places, record)) is not None:
            places += [place] * min(steps, _SAMPLED_ROWS)
    return places, rows[-1][0] + b"\0" if len(rows) == _SAMPLED_ROWS else None, left_bytes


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
        if watch.low <= (place_of_record(shard.places, key) or 0) < shard.high:
            value = records[key] = shard.stored.get(key)
            size += len(key) + len(value or b"")
    watch.note_copied(size, shard.stored.serving_seconds, has_caught_up=not keys)
    rest = keys[done - 1] + b"\0" if keys else None
    inherited = shard.state.folder_moves, shard.state.long_keys
    return Records(list(records.items()), rest, call.position + done, shard.ledger.sequence, inherited)


@shard_method
def import_records(shard: Shard, call: ImportRecords) -> Usage:
    shard.fence_of(call.move)
    for record, value in call.records:
        shard.count_record(record, shard.stored.get(record), -1)
        shard.count_record(record, value, 1)
        if value is None:
            shard.delete(record)
        else:
            shard.put(record, value)
    if call.inherited != (shard.state.folder_moves, shard.state.long_keys):
        shard.save_state(
            msgspec.structs.replace(shard.state, folder_moves=call.inherited[0], long_keys=call.inherited[1])
        )
    # Versions keep their order only if the new shard numbers on from where the old one was.
    shard.ledger.sequence = max(shard.ledger.sequence, call.sequence)
    shard.next_sequence()
    return msgspec.structs.replace(shard.usage)
