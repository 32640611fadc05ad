"""Multipart uploads. An acknowledged part refers to its chunks until the upload is completed or aborted."""

import itertools

import msgspec

from crushstore.namespace.calls.uploads import AbortUpload, CompleteUpload, CreateUpload, ListParts, PutPart
from crushstore.namespace.model.bucket_records import key_name_for
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.etags import multipart_etag
from crushstore.namespace.model.garbage import unreferenced
from crushstore.namespace.model.records import Head, Part, PartListing, Seal, Upload, Usage, Written
from osd.methods.shard import garbage, rules, sealing
from osd.methods.shard.files import check_put
from osd.methods.shard.kinds import HEAD_BYTES, PART, UPLOAD, decode_part, part_usage
from osd.methods.shard.slot import Slot, enter
from osd.methods.shard.state import Shard, encode, past, shard_method

decode_upload = msgspec.msgpack.Decoder(Upload).decode


def _position(slot: Slot, upload_id: str) -> bytes:
    return slot.key + b"\0" + upload_id.encode()


def _upload(slot: Slot, upload_id: str) -> Upload:
    value = slot.shard.stored.get(UPLOAD + _position(slot, upload_id)) if len(upload_id) == 32 else None
    if value is None:
        raise refusal(Code.NO_SUCH_UPLOAD, f"{slot} has no upload {upload_id[:80]}. It was completed, or aborted")
    return msgspec.structs.replace(decode_upload(value), key=slot.path.decode())  # Its folder may have been renamed.


def _parts(slot: Slot, upload_id: str) -> dict[int, Part]:
    parts = (decode_part(value) for _, value in slot.shard.records(PART + _position(slot, upload_id)))
    return {part.number: part for part in parts}


def _release(slot: Slot, parts: list[Part]) -> None:
    for entry in garbage.entries_for(slot.shard, unreferenced([run for part in parts for run in part.runs], []), 0, 0):
        garbage.queue(slot.shard, slot.suffix, entry, 0)


def _forget(slot: Slot, upload_id: str, parts: dict[int, Part]) -> None:
    position = _position(slot, upload_id)
    slot.shard.delete(UPLOAD + position)
    for number in parts:
        slot.shard.delete(PART + position + number.to_bytes(4))
    total = Usage(bytes=sum(part.size for part in parts.values()), shard_bytes=HEAD_BYTES * len(parts))
    slot.shard.add_usage(total, -1)


def abort(slot: Slot, upload_id: str) -> None:
    parts = _parts(slot, upload_id)
    _forget(slot, upload_id, parts)
    _release(slot, list(parts.values()))


@shard_method
def create_upload(shard: Shard, call: CreateUpload) -> Upload:
    slot = enter(shard, call)
    rules.check_lockable(slot, call.details)
    rules.check_size(slot, call.details)
    if (key_name := key_name_for(call.details, shard.settings)) is not None:
        call.details.seal = Seal(key_name)
    upload_id = f"{shard.next_sequence():016x}{call.token:016x}"
    upload = Upload(call.key.decode(), upload_id, call.details, shard.stored.time_ns)
    shard.put(UPLOAD + _position(slot, upload_id), encode(upload))
    return upload


@shard_method
def put_part(shard: Shard, call: PutPart) -> Part:
    slot, part = enter(shard, call), call.part
    if _upload(slot, call.upload).details.seal and sealing.has_clear(part.runs):
        raise refusal(Code.INVALID_ARGUMENT, "the upload is encrypted, so its parts must be written with its details")
    record = PART + _position(slot, call.upload) + part.number.to_bytes(4)
    old = decode_part(value) if (value := shard.stored.get(record)) else None
    shard.require_room(part.size - (old.size if old else 0))
    garbage.consume(shard, slot.suffix, part.runs)
    part.modified_ns = shard.stored.time_ns
    shard.put(record, encode(part))
    shard.add_usage(part_usage(part), 1)
    if old:
        shard.add_usage(part_usage(old), -1)
        _release(slot, [old])
    return part


@shard_method
def list_parts(shard: Shard, call: ListParts) -> PartListing:
    slot = enter(shard, call)
    upload = _upload(slot, call.upload)
    prefix = PART + _position(slot, call.upload)
    rows = shard.stored.scan(prefix + (call.after + 1).to_bytes(4), past(prefix), call.limit + 1)
    return PartListing(upload, [decode_part(value) for _, value in rows[: call.limit]], len(rows) > call.limit)


def _chosen(call: CompleteUpload, parts: dict[int, Part]) -> list[Part]:
    if not call.parts:
        raise refusal(Code.INVALID_ARGUMENT, "an upload needs at least one part")
    if any(first[0] >= second[0] for first, second in itertools.pairwise(call.parts)):
        raise refusal(Code.INVALID_PART_ORDER, "the parts are not in ascending order")
    for number, etag in call.parts:
        if number not in parts or parts[number].etag != etag:
            raise refusal(Code.INVALID_PART, f"part {number} was not uploaded, or has another ETag")
    chosen = [parts[number] for number, _ in call.parts]
    for part in chosen[:-1]:
        if part.size < call.min_part_bytes:
            raise refusal(
                Code.PART_TOO_SMALL,
                f"part {part.number} has {part.size} bytes, and all but the last need {call.min_part_bytes}",
            )
    return chosen


@shard_method
def complete_upload(shard: Shard, call: CompleteUpload) -> Written:
    slot = enter(shard, call)
    upload = _upload(slot, call.upload)
    parts = _parts(slot, call.upload)
    chosen = _chosen(call, parts)
    size, etag = sum(part.size for part in chosen), multipart_etag([part.etag for part in chosen])
    head = Head(call.file_id, size, etag, call.details or upload.details, shard.stored.time_ns)
    head.details.seal = upload.details.seal
    old = check_put(slot, head, call.condition, paid_bytes=size)
    _forget(slot, call.upload, parts)
    runs, offset = [], 0
    for part in chosen:
        runs += [msgspec.structs.replace(run, offset=offset + run.offset) for run in part.runs]
        offset += part.size
        del parts[part.number]
    slot.give_runs(head, runs, call.page_runs)
    _release(slot, list(parts.values()))
    slot.install(old, head)
    return Written(head.file_id, head.etag, head.modified_ns, head.version)


@shard_method
def abort_upload(shard: Shard, call: AbortUpload) -> None:
    slot = enter(shard, call)
    abort(slot, _upload(slot, call.upload).id)
