"""The calls on the trash, and on what changed between snapshots."""

from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.model.records import Found, Head, Record
from crushstore.namespace.model.trash import Erased, RemovedBucket, TrashRow
from crushstore.wire.call import Call


class ListTrash(ShardCall[tuple[list[TrashRow], bytes | None]]):
    """Search some of a shard's trash, newest first. Returns where to go on."""

    path: bytes  # That file, all in that folder, and the folders above. Or, ending in a slash, the folder alone.
    since_ns: int
    before: bytes


class GetTrashed(ShardCall[Found]):
    record: bytes


class MarkRestored(ShardCall[None]):
    effect = "free"
    idempotent = True
    record: bytes


class EraseTrash(ShardCall[tuple[Erased, bytes | None]]):
    """Erase some of what `ListTrash` finds, oldest first, but not the folders above. Returns where to go on."""

    effect = "free"
    path: bytes
    start: bytes
    limit: int


class ListRemovedBuckets(Call[tuple[list[RemovedBucket], bytes | None]]):
    name: str  # Empty for all.
    start: bytes


class ReviseRemovedBucket(Call[None]):
    """Change what it would be restored with, unless it has been forgotten."""

    effect = "free"
    idempotent = True
    removed: RemovedBucket


class ForgetRemovedBucket(Call[None]):
    effect = "free"
    idempotent = True
    removed: RemovedBucket


class Difference(Record):
    key: bytes
    before: Head | None
    after: Head | None


class ListDifferences(ShardCall[tuple[list[Difference], bytes | None]]):
    """Some of the keys whose heads differ between two snapshots. Returns where to go on."""

    first: int
    last: int  # 0 for the bucket as it is.
    before: bytes | None
    limit: int
