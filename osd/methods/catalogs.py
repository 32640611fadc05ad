"""The registry of buckets: an ordinary object, which clients cache."""

import msgspec

from crushstore.errors import DAMAGED, MethodError
from crushstore.namespace.calls.catalogs import (
    GetBucket,
    ListBucketIds,
    ListBuckets,
    NoteBucketId,
    RestoreBucket,
)
from crushstore.namespace.calls.moves import Verdict
from crushstore.namespace.calls.undo import ForgetRemovedBucket, ListRemovedBuckets, ReviseRemovedBucket
from crushstore.namespace.model.bucket_records import FORMAT, BucketInfo
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.places import merged
from crushstore.namespace.model.trash import RemovedBucket
from crushstore.placement.features import Feature
from osd.methods.dispatch import StoredObject, method

_BUCKET, _ID = b"b", b"i"
_REMOVED = b"r"  # Followed by when it expires, its id and its name.
_PAGE = 200
LONGEST_NAME = 1024

_encode = msgspec.msgpack.encode


def check_format(found: int) -> None:
    if found != FORMAT:
        raise MethodError(DAMAGED, f"the registry has format {found}, and this release reads {FORMAT}")


def _decode_bucket(value: bytes) -> BucketInfo:
    info = msgspec.msgpack.decode(value, type=BucketInfo)
    check_format(info.format)
    return info


def page(registry: StoredObject, kind: bytes, after: str) -> list[bytes]:
    return [value for _, value in registry.scan(kind + after.encode() + b"\0", kind + b"\xff", _PAGE)]


def _bucket(registry: StoredObject, name: str) -> BucketInfo | None:
    value = registry.get(_BUCKET + name[:LONGEST_NAME].encode())
    return _decode_bucket(value) if value else None


def _removed_record(removed: RemovedBucket) -> bytes:
    info = removed.info
    expires_ns = removed.time_ns + info.settings.trash_seconds * 10**9
    return _REMOVED + expires_ns.to_bytes(8) + info.id.to_bytes(8) + info.name.encode()


def _remember(registry: StoredObject, removed: RemovedBucket) -> None:
    """Keep what leads to a removed bucket's trash, and forget some that have had their time."""
    for record, _ in registry.sizes(_REMOVED, _REMOVED + removed.time_ns.to_bytes(8), _PAGE):
        registry.delete(record)
    if removed.info.settings.trash_seconds and Feature.UNDO in registry.features:
        registry.put(_removed_record(removed), _encode(removed))


@method
def list_removed_buckets(registry: StoredObject, call: ListRemovedBuckets) -> tuple[list[RemovedBucket], bytes | None]:
    rows = registry.sizes(call.start or _REMOVED + registry.time_ns.to_bytes(8), _REMOVED + b"\xff", _PAGE)
    values = (registry.get(record) for record, _ in rows if call.name in ("", record[17:].decode()))
    removed = [msgspec.msgpack.decode(value, type=RemovedBucket) for value in values if value]
    return removed, rows[-1][0] + b"\0" if len(rows) == _PAGE else None


@method
def revise_removed_bucket(registry: StoredObject, call: ReviseRemovedBucket) -> None:
    if registry.get(record := _removed_record(call.removed)):
        registry.put(record, _encode(call.removed))


@method
def forget_removed_bucket(registry: StoredObject, call: ForgetRemovedBucket) -> None:
    registry.delete(_removed_record(call.removed))


def register(registry: StoredObject, info: BucketInfo, verdict: Verdict) -> bool:
    """Apply a move's verdict, in the commit that decides it. False means that another bucket has the name."""
    old = _bucket(registry, info.name)
    if old and old.id != info.id:
        return False
    if verdict.removes:
        registry.delete(_BUCKET + info.name.encode())
        _remember(registry, RemovedBucket(info, registry.time_ns, verdict.actor))
    else:
        registry.put(_BUCKET + info.name.encode(), _encode(merged(old, info) if old else info))
    return True


@method
def get_bucket(registry: StoredObject, call: GetBucket) -> BucketInfo:
    if info := _bucket(registry, call.name):
        return info
    raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {call.name[:80]} does not exist")


@method
def list_buckets(registry: StoredObject, call: ListBuckets) -> list[BucketInfo]:
    def brief(info: BucketInfo) -> BucketInfo:
        documents = {name: value for name, value in info.settings.documents.items() if name in call.documents}
        return msgspec.structs.replace(info, settings=msgspec.structs.replace(info.settings, documents=documents))

    return [brief(_decode_bucket(value)) for value in page(registry, _BUCKET, call.after)]


@method
def restore_bucket(registry: StoredObject, call: RestoreBucket) -> bool:
    return _bucket(registry, call.info.name) is None and register(registry, call.info, Verdict(True))


@method
def note_bucket_id(ids: StoredObject, call: NoteBucketId) -> None:
    if call.exists:
        ids.put(_ID + call.id.to_bytes(8), bytes([FORMAT]))
    else:
        ids.delete(_ID + call.id.to_bytes(8))


@method
def list_bucket_ids(ids: StoredObject, call: ListBucketIds) -> list[int]:
    return [int.from_bytes(key[1:]) for key, _ in ids.sizes(_ID + (call.after + 1).to_bytes(8), _ID + b"\xff", _PAGE)]
