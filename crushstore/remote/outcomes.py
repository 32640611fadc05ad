"""What became of a change whose gateway died before it answered.

Asking again blindly could delete or rename a file that someone has made since. So each function looks at which file
has the name now, beside the id that this client last saw there. It returns the result if the change was made, None
if it was not, and raises if nobody can tell.
"""

from hashlib import md5

from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.records import Condition, Deleted, Details, Head, Written
from crushstore.namespace.tree import head_or_none
from crushstore.remote.wire import LostError


async def _id_at(bucket: Bucket, key: str) -> int | None:
    """0 for a folder that is only implied."""
    if head := await head_or_none(bucket, key):
        return head.file_id
    return 0 if key.endswith("/") and await bucket.has_keys_under(key) else None


async def of_put(
    bucket: Bucket, key: str, data: memoryview, details: Details | None, condition: Condition | None
) -> tuple[Written] | None:
    if condition is None:
        return None  # As when an S3 client tries again.
    head = await head_or_none(bucket, key)
    if head is None or (not condition.absent and condition.matches(head)):
        return None
    # Its times, to the nanosecond, tell what a mount made from anyone else's.
    ours = details and details.posix and details.posix == head.details.posix
    if ours and (head.etag == md5(data, usedforsecurity=False).hexdigest() or not head.size):
        return (Written(head.file_id, head.etag, head.modified_ns, head.version),)
    raise LostError("ended")


async def of_delete(bucket: Bucket, key: str, file_id: int | None) -> tuple[Deleted] | None:
    now = await _id_at(bucket, key)
    if now is not None and file_id is None:
        raise LostError("ended")
    return None if now is not None and now == file_id else (Deleted(True, file_id=file_id or 0),)


async def of_remove_folder(bucket: Bucket, folder: str) -> tuple[None] | None:
    return (None,) if await _id_at(bucket, folder) is None else None


async def of_rename(
    bucket: Bucket, source: str, target: str, file_id: int | None, replaced: int | None
) -> tuple[int | None] | None:
    at_source, at_target = await _id_at(bucket, source), await _id_at(bucket, target)
    if at_source is not None and (at_source == file_id or (at_source == 0 and at_target is None)):
        return None
    if at_target is not None and (at_target == file_id or (at_target == 0 and at_source is None)):
        return (replaced,)
    raise LostError("ended")


async def of_link(bucket: Bucket, target: str, file_id: int | None) -> tuple[Head] | None:
    head = await head_or_none(bucket, target)
    if head and file_id is None:
        raise LostError("ended")
    return (head,) if head and head.file_id == file_id else None
