"""Methods for a copy that shares its original's chunks."""

from crushstore.namespace.calls.claims import PutCopy, PutRestored, ReserveClaims
from crushstore.namespace.model.records import Head, Written
from osd.methods.shard import garbage, sealing
from osd.methods.shard.files import check_put
from osd.methods.shard.slot import Slot, enter
from osd.methods.shard.state import Shard, shard_method


@shard_method
def reserve_claims(shard: Shard, call: ReserveClaims) -> None:
    # As for a blob, a fence on the key does not stop this.
    shard.admit(call.generation)
    suffix = Slot(shard, call.key).suffix
    if call.extends:
        garbage.reservation(shard, suffix, call.id)
    garbage.queue_uncommitted(shard, suffix, call.id, call.chunks, reserved=True)


@shard_method
def put_copy(shard: Shard, call: PutCopy) -> Written:
    slot = enter(shard, call)
    modified_ns = (slot.versioning == "off" and call.modified_ns) or shard.stored.time_ns
    head = Head(call.file_id, call.size, call.etag, call.details, modified_ns, body_bytes=len(call.body))
    sealing.require_sealed(slot, call.details, call.details.seal is not None)
    old = check_put(slot, head, call.condition)
    garbage.consume(shard, slot.suffix, call.runs)
    head.body = slot.store(call.body) if call.body else 0
    slot.give_runs(head, call.runs, call.page_runs)
    slot.install(old, head)
    return Written(head.file_id, head.etag, head.modified_ns, head.version)


@shard_method
def put_restored(shard: Shard, call: PutRestored) -> Written:
    return put_copy(shard, call)
