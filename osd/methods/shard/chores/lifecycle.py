"""Applying a bucket's lifecycle rules to one shard."""

from crushstore.namespace.model import lifecycle
from crushstore.namespace.model.records import Head
from crushstore.wire.call import Call
from osd.methods.shard import rules, uploads
from osd.methods.shard.kinds import HEAD, KINDS, UPLOAD, VERSION, decode_head, key_of_record, kinds_that_are
from osd.methods.shard.slot import Caused, Slot
from osd.methods.shard.state import Shard, covers, past, shard_method

SWEPT = kinds_that_are("refused", "swept", "dropped")


class SweepShard(Call[bytes | None]):
    """Apply the lifecycle rules to some records. In a bucket that was removed, everything left over goes."""

    effect = "free"
    start: bytes
    limit: int


def _is_version_due(slot: Slot, head: Head) -> bool:
    settings, now_ns = slot.shard.settings, slot.shard.stored.time_ns
    if head.details.legal_hold or rules.is_retained(slot, head.details, False):
        return False
    for rule in lifecycle.covering(settings, slot.path.decode(), head):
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
            expiry = lifecycle.expiry(settings, slot.path.decode(), head)
            if rule.expire_delete_markers or (expiry and expiry[0] <= now_ns):
                return True
    return False


def _sweep(shard: Shard, record: bytes, value: bytes) -> None:
    kind, removed = record[:1], shard.state.phase == "removed"
    if removed and KINDS[kind].on_removal == "dropped":
        if usage := KINDS[kind].usage:
            shard.add_usage(usage(value), -1)
        shard.delete(record)
        return
    key = (stored_key := key_of_record(record)) and shard.paths.seen(stored_key)
    if not key or any(covers(fence, key) for fence in shard.fences) or not (key[0] or removed):
        return
    slot, now_ns = Slot(shard, key, Caused("expire")), shard.stored.time_ns
    if kind == UPLOAD:
        upload = uploads.decode_upload(value)
        expiry = lifecycle.upload_expiry(shard.settings, key.decode(), upload.started_ns)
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
    for kind in SWEPT:
        if call.start < past(kind) and (shard.state.phase == "removed" or kind in (HEAD, UPLOAD, VERSION)):
            rows = shard.stored.scan(max(kind, call.start), past(kind), call.limit)
            for record, value in rows:
                if shard.spent:
                    return record
                if shard.owns(record):
                    _sweep(shard, record, value)
            return rows[-1][0] + b"\0" if len(rows) == call.limit else past(kind)
    shard.stored.memory["swept"] = shard.generation, shard.stored.serving_seconds
    return None
