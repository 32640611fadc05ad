"""The steps of a shard's chore. Each is short, and checks for itself that it is still called for."""

import msgspec

from crushstore.namespace import lifecycle
from crushstore.namespace.bucket_records import BucketInfo
from crushstore.namespace.move_calls import MoveId
from crushstore.namespace.records import Head, Record, Usage
from crushstore.wire.call import Call
from osd.methods import garbage, rules, uploads
from osd.methods.garbage import Entry
from osd.methods.registry import CHORE_KEY
from osd.methods.shard import (
    GARBAGE,
    HEAD,
    LEDGER,
    PAST,
    STATE,
    UPLOAD,
    VERSION,
    Shard,
    covers,
    decode_head,
    past,
    shard_method,
)
from osd.methods.slot import Slot

_LIFECYCLE_SECONDS = 3600
_SWEPT = (HEAD, UPLOAD, VERSION)


class Survey(Record):
    info: BucketInfo
    low: int
    usage: Usage
    fences: list[MoveId]
    serving: bool
    strays: bool
    sweep: bool
    split: bool
    due_sequence: int  # Garbage up to this has waited long enough.
    again_seconds: float


class GarbagePage(Record):
    entries: list[tuple[bytes, Entry]]
    rest: bytes | None


class SurveyShard(Call[Survey]):
    """Say what there is to do. If there is nothing, the chore ends, and so does a shard that was removed."""

    effect = "free"
    idempotent = True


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


class DropStrays(Call[bytes | None]):
    effect = "free"
    generation: int
    start: bytes
    limit: int


class SweepShard(Call[bytes | None]):
    """Apply the lifecycle rules to some records. In a bucket that was removed, everything left over goes."""

    effect = "free"
    start: bytes
    limit: int


def _is_still(shard: Shard) -> bool:
    """Under a whole fence the shard's records may already have been handed to another, so none may change."""
    return any(fence.whole for fence in shard.fences)


def _due_sequence(shard: Shard) -> int:
    """Age is counted from the first survey that saw an entry, and so afresh in each term."""
    now, delay = shard.stored.serving_seconds, max(1, shard.stored.settings.garbage_delay_seconds)
    marks: list[tuple[float, int]] = shard.stored.memory.setdefault("marks", [])
    if shard.state.phase == "pending":
        return 0
    marks.append((now, shard.ledger.sequence))
    while len(marks) > 1 and marks[1][0] + delay <= now:
        del marks[0]
    return marks[0][1] if marks[0][0] + delay <= now else 0


@shard_method
def survey_shard(shard: Shard, call: SurveyShard) -> Survey:
    stored, state = shard.stored, shard.state
    serving = state.phase == "serving"
    again_seconds = min(10, max(1, stored.settings.garbage_delay_seconds) / 4)
    has_rules = serving and bool(shard.settings.lifecycle)
    if has_rules:
        interval = min(_LIFECYCLE_SECONDS, shard.settings.day_seconds / 4)
        again_seconds = min(again_seconds, interval)
        generation, when = stored.memory.get("swept", (0, 0))
        sweep = generation != shard.generation or stored.serving_seconds >= when + interval
    else:
        sweep = state.phase == "removed" and any(stored.sizes(kind, past(kind), 1) for kind in _SWEPT)
    split = serving and shard.too_large and shard.high - shard.low > 1
    has_garbage = bool(stored.sizes(GARBAGE, past(GARBAGE), 1))
    survey = Survey(
        state.info,
        state.low,
        msgspec.structs.replace(shard.usage) if state.phase in ("serving", "removed") else Usage(),
        [fence.move for fence in shard.fences],
        serving,
        state.strays,
        sweep,
        split,
        _due_sequence(shard),
        again_seconds,
    )
    if not (shard.fences or state.strays or sweep or split or has_rules or has_garbage):
        stored.delete(CHORE_KEY)
        if not serving:
            stored.delete(STATE)
            stored.delete(LEDGER)
            stored.memory.clear()
    return survey


@shard_method
def list_garbage(shard: Shard, call: ListGarbage) -> GarbagePage:
    if _is_still(shard):
        return GarbagePage([], None)
    rows = shard.stored.scan(GARBAGE + call.start, past(GARBAGE), call.limit)
    entries = [(record, garbage.decode_entry(value)) for record, value in rows if shard.owns(record)]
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


@shard_method
def drop_strays(shard: Shard, call: DropStrays) -> bytes | None:
    # A pass that began before another split has missed that one's strays.
    if not shard.state.strays or call.generation != shard.state.info.generation or _is_still(shard):
        return None
    rows = shard.stored.sizes(call.start, PAST, call.limit)
    for record, _ in rows:
        if not shard.owns(record):
            shard.delete(record)
    if len(rows) == call.limit:
        return rows[-1][0] + b"\0"
    shard.save_state(msgspec.structs.replace(shard.state, strays=False))
    return None


def _is_version_due(slot: Slot, head: Head) -> bool:
    settings, now_ns = slot.shard.settings, slot.shard.stored.time_ns
    if head.details.legal_hold or rules.is_retained(slot, head.details, False):
        return False
    for rule in lifecycle.covering(settings, slot.key.decode(), head):
        newer = slot.newer(head.sequence, rule.keep_noncurrent + 1)
        if newer:
            # A version has been noncurrent since the next one was written.
            if (
                rule.noncurrent_days is not None
                and len(newer) > rule.keep_noncurrent
                and lifecycle.due_ns(settings, newer[0].modified_ns, rule.noncurrent_days) <= now_ns
            ):
                return True
        elif head.delete_marker and slot.older(head.sequence) is None:
            expiry = lifecycle.expiry(settings, slot.key.decode(), head)
            if rule.expire_delete_markers or (expiry and expiry[0] <= now_ns):
                return True
    return False


def _sweep(shard: Shard, record: bytes, value: bytes) -> None:
    kind, removed = record[:1], shard.state.phase == "removed"
    key = record[1:] if kind == HEAD else record[1 : record.index(0, 2)]
    if any(covers(fence, key) for fence in shard.fences) or not (key[0] or removed):
        return
    slot, now_ns = Slot(shard, key), shard.stored.time_ns
    if kind == UPLOAD:
        upload = uploads.decode_upload(value)
        expiry = lifecycle.upload_expiry(shard.settings, upload.key, upload.started_ns)
        if removed or (expiry and expiry[0] <= now_ns):
            uploads.abort(slot, upload.id)
    elif kind == HEAD:
        head = decode_head(value)
        if removed:
            slot.remove(head, True)
        # A hard link's head does not say when the file was last written.
        elif not head.link and (expiry := lifecycle.expiry(shard.settings, key.decode(), head)) and expiry[0] <= now_ns:
            slot.delete_current(head)
    elif shard.stored.size(record) and _is_version_due(slot, head := decode_head(value)):
        slot.remove(head, False)


@shard_method
def sweep_shard(shard: Shard, call: SweepShard) -> bytes | None:
    if shard.state.phase not in ("serving", "removed"):
        return None
    for kind in _SWEPT:
        if call.start < past(kind):
            rows = shard.stored.scan(max(kind, call.start), past(kind), call.limit)
            for record, value in rows:
                if shard.spent:
                    return record
                if shard.owns(record):
                    _sweep(shard, record, value)
            return rows[-1][0] + b"\0" if len(rows) == call.limit else past(kind)
    shard.stored.memory["swept"] = shard.generation, shard.stored.serving_seconds
    return None
