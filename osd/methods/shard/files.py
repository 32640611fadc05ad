"""Methods on whole files: get, put, delete, and changes to details."""

import msgspec

from crushstore.namespace.calls.files import (
    AbandonBlob,
    DeleteFile,
    GetFile,
    GetHead,
    LookUp,
    PutFile,
    ReadListedFile,
    ReserveBlob,
    UpdateHead,
)
from crushstore.namespace.calls.folders import ReleaseBlob
from crushstore.namespace.calls.usage import GetUsage
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.metadata import inherited
from crushstore.namespace.model.file.sealed_body import decode_pieces, reach
from crushstore.namespace.model.garbage import ChunkRange
from crushstore.namespace.model.places import Places
from crushstore.namespace.model.records import Condition, Deleted, Found, Head, Usage, Written
from crushstore.placement.features import Feature
from osd.methods.dispatch import StoredObject, method
from osd.methods.shard import garbage, rules, sealing
from osd.methods.shard.kinds import BODY, HEAD, STATE, decode_head
from osd.methods.shard.slot import Slot, enter
from osd.methods.shard.state import UNSAVED_PUTS, Shard, State, narrow_read, shard_method


@narrow_read
@shard_method
def get_head(shard: Shard, call: GetHead) -> Head:
    return enter(shard, call).require(call.version, markers=call.markers)[0]


@narrow_read
@shard_method
def get_file(shard: Shard, call: GetFile) -> Found:
    slot = enter(shard, call)
    return slot.whole(slot.require(call.version)[0])


@method
def read_listed_file(stored: StoredObject, call: ReadListedFile) -> bytes:
    state = stored.get(STATE)
    places = Places(msgspec.msgpack.decode(state, type=State).info) if state else None
    head = decode_head(value) if places and (value := stored.get(HEAD + places.paths.stored(call.key))) else None
    if places and head and head.etag == call.etag and head.is_inline:
        body = stored.get(BODY + head.body.to_bytes(8) + places.of_path(call.key).to_bytes(4))
        if body is not None:
            return body
    raise refusal(Code.PRECONDITION_FAILED, "this shard does not hold that file as it was listed")


@narrow_read
@shard_method
def look_up(shard: Shard, call: LookUp) -> tuple[Found | None, Head | None]:
    slot = enter(shard, call)
    head = slot.current()
    if head is None:
        return None, slot.twin()
    return slot.whole(head) if call.with_bytes else Found(head), slot.twin()


def _inherit(slot: Slot, head: Head, old: Head, condition: Condition | None) -> None:
    if old.link and not (condition and condition.file_id) and Feature.GATE in slot.shard.stored.features:
        raise rules.linked(old)
    head.details.posix = inherited(old.details.posix, head.details.metadata, head.modified_ns)


def check_put(slot: Slot, head: Head, condition: Condition | None, paid_bytes: int = 0) -> Head | None:
    """Refuse `head` if it may not become the key's latest version. Return the current one."""
    old = slot.current()
    if condition:
        rules.check_condition(slot, old, condition)
    if old is None:
        slot.require_hinted()
    if old and (old.details.posix or old.link) and not head.details.posix:
        _inherit(slot, head, old, condition)
    rules.check_size(slot, head.details)
    if head.details.retention or head.details.legal_hold is not None:
        rules.check_lockable(slot, head.details)
    if slot.shard.settings.quota_bytes is not None:
        slot.shard.require_room(head.size - paid_bytes - slot.replaced_bytes(old))
    return old


@shard_method
def put_file(shard: Shard, call: PutFile) -> Written:
    slot = enter(shard, call)
    if shard.watch and shard.by_folder:  # Release 0.1.0 knows no such signal.
        shard.watch.keep_pace(int.from_bytes(slot.suffix), len(call.body), shard.stored.serving_seconds)
    size = call.run.length if call.run else len(call.body)
    if call.details.seal:
        size = size if call.run else reach(decode_pieces(call.body))
    elif shard.settings.encryption is not None and not call.run and call.key[0]:
        sealing.require_sealed(slot, call.details, False)
    head = Head(call.file_id, size, call.etag, call.details, shard.stored.time_ns)
    old = check_put(slot, head, call.condition)
    if call.run:
        head.runs = (slot.newborn(call.run),)
        garbage.consume(shard, slot.suffix, head.runs)
    elif size:
        head.sequence = head.body = slot.store(call.body)
        head.body_bytes = len(call.body)
    slot.install(old, head)
    if (
        old is None
        and slot.versioning == "off"
        and head.body % UNSAVED_PUTS
        and size == head.body_bytes
        and not shard.too_large
    ):
        shard.ledger_changed = False
    return Written(head.file_id, head.etag, head.modified_ns, head.version)


@shard_method
def delete_file(shard: Shard, call: DeleteFile) -> Deleted:
    slot = enter(shard, call)
    slot.uses_trash = call.trash
    head, current = (slot.current(), True) if call.version is None else slot.find(call.version)
    if call.condition and (head or call.condition.file_id is not None):
        rules.check_condition(slot, head, call.condition)
    if call.version is None:
        if marker := slot.delete_current(head):
            return Deleted(head is not None, marker.version, True, head.file_id if head else 0)
    elif head:
        rules.check_removable(slot, head, call.bypass_governance)
        slot.remove(head, current)
    if head is None:
        return Deleted(False, call.version)
    return Deleted(True, call.version, head.delete_marker, head.file_id, head.link)


@shard_method
def update_head(shard: Shard, call: UpdateHead) -> Head:
    slot = enter(shard, call)
    head, current = slot.require(call.version)
    if call.condition:
        rules.check_condition(slot, head, call.condition)
    # Retention is checked where a version is deleted, so it belongs to the name. The rest is the shared head's.
    if head.link and call.change.retention is None and call.change.legal_hold is None:
        raise rules.linked(head)
    head.details = rules.changed_details(slot, head.details, call.change)
    slot.rewrite(head, current)
    return head


@shard_method
def reserve_blob(shard: Shard, call: ReserveBlob) -> int:
    # A fence on the key does not stop this: a move that copies writes chunks for the keys that it has fenced.
    shard.admit(call.generation)
    slot = Slot(shard, call.key)
    if call.extends:
        garbage.reservation(shard, slot.suffix, call.blob)
    if shard.settings.quota_bytes is not None:
        shard.require_room(call.size - slot.replaced_bytes(slot.current()))
    chunks = ChunkRange(call.blob, 0, call.count, call.size)
    garbage.queue_uncommitted(shard, slot.suffix, call.blob, [chunks], reserved=True)
    return int.from_bytes(slot.suffix)


@shard_method
def release_blob(shard: Shard, call: ReleaseBlob) -> None:
    shard.admit(call.generation)
    garbage.take_reservation(shard, call.place.to_bytes(4), call.blob)


@shard_method
def abandon_blob(shard: Shard, call: AbandonBlob) -> None:
    shard.admit(call.generation)
    chunks = ChunkRange(call.blob, 0, call.count, call.size)
    garbage.queue_uncommitted(shard, Slot(shard, call.key).suffix, call.blob, [chunks], reserved=False)


@shard_method
def get_usage(shard: Shard, call: GetUsage) -> Usage:
    shard.admit(call.generation)
    return msgspec.structs.replace(shard.usage)
