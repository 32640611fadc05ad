"""A shard's part in a move: it is fenced, read, given parcels, and told the verdict."""

import msgspec

from crushstore.namespace.calls.catalogs import DescribeShard
from crushstore.namespace.calls.moves import (
    CreateShard,
    Fence,
    FenceShard,
    FinishMove,
    IsShardEmpty,
    MoveId,
    Parcel,
    Parcels,
    ReadParcels,
    StageParcels,
    Verdict,
)
from crushstore.namespace.model.bucket_records import FORMAT, BucketInfo
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.paths import BENEATH, PAST
from crushstore.namespace.routing.tuning import Tuning
from osd.methods.dispatch import CHORE_KEY, StoredObject, method
from osd.methods.shard import garbage
from osd.methods.shard.feed.entries import note_bucket_change
from osd.methods.shard.folders.conversion import give_up_converted, require_settled, take_in_converted
from osd.methods.shard.kinds import HEAD, STAGED, STATE, UPLOAD, decode_head, kinds_that_are
from osd.methods.shard.slot import Slot
from osd.methods.shard.state import (
    CHORE,
    Shard,
    State,
    covers,
    encode,
    fence_record,
    load_shard,
    overlaps,
    past,
    shard_method,
)

_PARCEL_BYTES = 1 << 20
replace = msgspec.structs.replace


def _conflict(one: Fence, other: Fence) -> bool:
    return (
        one.whole
        or other.whole
        or bool(one.exchange and other.exchange)
        or any(covers(other, key) for key in one.keys)
        or any(overlaps(other, prefix) for prefix in one.prefixes)
    )


def _staged(move: MoveId) -> bytes:
    return STAGED + move.number.to_bytes(8)


@method
def create_shard(stored: StoredObject, call: CreateShard) -> bool:
    if stored.get(STATE):
        return False
    stored.put(STATE, encode(State(FORMAT, call.info, call.low, "pending" if call.move else "serving")))
    stored.put(CHORE_KEY, CHORE)
    if call.move:
        stored.put(fence_record(call.move), encode(Fence(call.move, whole=True)))
    return True


@method
def describe_shard(stored: StoredObject, call: DescribeShard) -> BucketInfo | None:
    shard = load_shard(stored)
    return shard.state.info if shard and shard.state.phase == "serving" else None


def _check_fence(shard: Shard, fence: Fence) -> None:
    for target in fence.targets:
        Slot(shard, target).require_hinted()
    if fence.converts:
        require_settled(shard)
    for folder in fence.prefixes if fence.needs_empty else ():
        if any(shard.scan(kind + folder + BENEATH, kind + folder + PAST, 1) for kind in (HEAD, UPLOAD)):
            raise refusal(Code.NOT_EMPTY)


@shard_method
def fence_shard(shard: Shard, call: FenceShard) -> None:
    shard.admit(call.generation, lambda other: _conflict(call.fence, other))
    _check_fence(shard, call.fence)
    shard.put(fence_record(call.fence.move), encode(call.fence))
    shard.fences.append(call.fence)
    shard.wake_chore()


@shard_method
def is_shard_empty(shard: Shard, call: IsShardEmpty) -> bool:
    shard.fence_of(call.move)
    # A shared head without a name is only waiting to be collected.
    records = (record for kind in kinds_that_are("refused") for record, _ in shard.records(kind, 16))
    return not any(record[1] and shard.owns(record) for record in records)


@shard_method
def read_parcels(shard: Shard, call: ReadParcels) -> Parcels:
    shard.fence_of(call.move)
    parcels: list[Parcel] = []
    size = 0
    rows = shard.scan(HEAD + call.start, HEAD + call.end, call.limit)
    for record, value in rows:
        if size > _PARCEL_BYTES:
            return Parcels(parcels, record[1:])
        if shard.holds(record):
            file = Slot(shard, record[1:]).whole(decode_head(value))
            parcels.append(Parcel(record[1:], file))
            size += len(value) + len(file.body) + sum(map(len, file.pages.values()))
    return Parcels(parcels, rows[-1][0][1:] + b"\0" if len(rows) == call.limit else None)


@shard_method
def stage_parcels(shard: Shard, call: StageParcels) -> None:
    shard.fence_of(call.move)
    _stage(shard, call.move, call.parcels)


def _stage(shard: Shard, move: MoveId, parcels: list[Parcel]) -> None:
    for parcel in parcels:
        slot = Slot(shard, parcel.key)
        head = slot.adopt(parcel.file)
        if parcel.copied:
            garbage.consume(shard, slot.suffix, head.runs)
            slot.give_runs(head, head.runs, Tuning.page_runs)
        shard.put(_staged(move) + parcel.key, bytes([parcel.copied]) + encode(head))


def _vacate(shard: Shard, fence: Fence, limit: int) -> bool:
    """Take away some of the heads that have moved. True means that none is left."""
    if fence.converts:
        return give_up_converted(shard, fence, limit)
    for prefix in fence.source_prefixes:
        rows = shard.scan(HEAD + prefix, HEAD + prefix + PAST, limit)
        for record, value in rows:
            if shard.spent:
                return False
            _vacate_head(shard, fence, record, value)
        if len(rows) == limit:
            return False
    for key in fence.source_keys:
        if head := shard.stored.get(shard.as_stored(HEAD + key)):
            _vacate_head(shard, fence, HEAD + key, head)
    return True


def _vacate_head(shard: Shard, fence: Fence, record: bytes, value: bytes) -> None:
    if shard.holds(record):
        Slot(shard, record[1:], fence).delete_current(decode_head(value), moved=True)
    else:
        shard.delete(shard.as_stored(record))


def _unstage(shard: Shard, fence: Fence, commit: bool, limit: int) -> bool:
    if fence.converts:
        return take_in_converted(shard, fence, commit, limit)
    prefix = _staged(fence.move)
    rows = shard.stored.scan(prefix, past(prefix), limit)
    for record, value in rows:
        if shard.spent:
            return False
        slot, head, copied = Slot(shard, record[len(prefix) :], fence), decode_head(value[1:]), value[0]
        shard.delete(record)
        if commit:
            slot.install(slot.current(), head)
        elif copied:
            slot.release(head, [])
        else:
            shard.delete_bodies(slot.suffix, head)
    return len(rows) < limit


def _change_bucket(shard: Shard, info: BucketInfo, verdict: Verdict) -> None:
    high, state = shard.high, shard.state
    # No listing spans two generations, so each starts afresh. A shard that a split makes inherits its parent's count.
    folder_moves = state.folder_moves if verdict.handed_over and info.by_folder else 0
    if info.prefixes != state.info.prefixes:
        shard.hints.forget_paths()
    if info.hashed_from != state.info.hashed_from:
        shard.watch = None  # It went by the places that keys had.
    shard.save_state(
        replace(state, info=info, phase="removed" if verdict.removes else "serving", folder_moves=folder_moves)
    )
    if shard.high < high and verdict.handed_over:
        shard.save_state(replace(shard.state, strays=True))
        shard.add_usage(verdict.handed_over, -1)


@shard_method
def finish_move(shard: Shard, call: FinishMove) -> bool:
    if shard.watch and shard.watch.move == call.move:
        shard.watch = None
    fence = next((fence for fence in shard.fences if fence.move == call.move), None)
    if fence is None:
        return True
    verdict = call.verdict
    if verdict.commit and not fence.vacated:
        if not _vacate(shard, fence, call.limit):
            return False
        _stage(shard, call.move, verdict.parcels.get(shard.stored.name, []))
        # In an exchange the staged heads land where the sources were, and must not be taken away in their turn.
        fence.vacated = True
        shard.put(fence_record(call.move), encode(fence))
    if not _unstage(shard, fence, verdict.commit, call.limit):
        return False
    if not verdict.commit:
        if shard.state.phase == "pending":
            shard.save_state(replace(shard.state, phase="void", strays=True))
    elif verdict.info:
        note_bucket_change(shard, fence, verdict.info)
        _change_bucket(shard, verdict.info, verdict)
    elif fence.prefixes:
        shard.save_state(replace(shard.state, folder_moves=shard.state.folder_moves ^ call.move.number))
    shard.delete(fence_record(call.move))
    shard.fences.remove(fence)
    shard.ceiling, shard.mark, shard.counted_until = -1, "", 0
    return True
