"""Routes for the trash, and for undoing a delete."""

import time

import msgspec
from fastapi import APIRouter, Response

from crushstore.errors import MethodError
from crushstore.namespace import tree
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import IF_ABSENT, Head
from crushstore.namespace.undo.restoring import Restored
from crushstore.namespace.undo.trash import Trash
from crushstore.tasks import gather_all
from monitors.manager.callers import OwnBucket, OwnNamespace
from monitors.manager.replies import Body, Duration, Key, Limit, Seconds, reply, returns

router = APIRouter(prefix="/api", tags=["Trash"])

# The OSDs stamp a delete by their own clocks.
_SLACK_SECONDS = 2.0


class Keep(Body):
    seconds: Duration


class Restore(Body):
    path: Key = ""
    id: str | None = None
    since_seconds: Duration | None = None
    to: Key | None = None
    to_bucket: str | None = None
    overwrite: bool = False


class TrashedRow(msgspec.Struct):
    id: str
    key: str
    size: int
    time: float
    replaced: bool
    user: str | None  # Null for a lifecycle rule, and empty for a request that nobody signed.
    via: str | None


class TrashPage(msgspec.Struct):
    rows: list[TrashedRow]
    total: int


class RemovedRow(msgspec.Struct):
    name: str
    owner: str
    time: float
    user: str | None
    via: str | None


class RestoredFiles(msgspec.Struct):
    files: int  # Folders too.
    bytes: int
    deleted: int
    in_the_way: list[str]  # Not restored, since a live file or folder has the name.


class ErasedFiles(msgspec.Struct):
    files: int
    bytes: int
    held_files: int  # Of those, the ones that a snapshot still holds.


def reply_restored(done: Restored) -> Response:
    return reply(RestoredFiles(done.files, done.bytes, done.deleted, done.in_the_way))


def _who(actor: Actor | None) -> tuple[str | None, str | None]:
    return (actor.user, actor.via) if actor else (None, None)


@router.get("/buckets/{bucket}/trash", responses=returns(TrashPage))
async def list_trash(
    namespace: OwnNamespace,
    bucket: str,
    path: str = "",
    since_seconds: Seconds | None = None,
    skip: int = 0,
    limit: Limit = 200,
) -> Response:
    """What was deleted or replaced at or under a path, newest first."""
    rows = await (await namespace.trash(bucket)).list(path, since_seconds=since_seconds)
    page = [
        TrashedRow(
            row.id,
            row.key,
            row.size,
            row.time_ns / 1e9,
            row.action not in ("delete", "expire", "unlink"),
            *_who(row.actor),
        )
        for row in rows[max(skip, 0) :][:limit]
    ]
    return reply(TrashPage(page, len(rows)))


@router.post("/buckets/{bucket}/trash/restore", responses=returns(RestoredFiles))
async def restore_from_trash(namespace: OwnNamespace, bucket: str, body: Restore) -> Response:
    """Put back a file, a folder, one row or a removed bucket. A live file stays, unless `overwrite`."""
    trash = await namespace.trash(bucket)
    into = None if body.to_bucket is None else await namespace.bucket(body.to_bucket, fresh=True)
    if trash.is_removed and not into:
        trash = (await namespace.restore_bucket(bucket)).trash
    restored = await trash.restore(
        body.path, since_seconds=body.since_seconds, row_id=body.id, to=body.to, into=into, replace=body.overwrite
    )
    return reply_restored(restored)


@router.delete("/buckets/{bucket}/trash", responses=returns(ErasedFiles))
async def empty_trash(namespace: OwnNamespace, bucket: str, path: str) -> Response:
    """Erase for good what the trash has at or under a path. An empty one means the whole bucket."""
    erased = await (await namespace.trash(bucket)).empty(path)
    return reply(ErasedFiles(erased.files, erased.bytes, erased.held_files))


@router.put("/buckets/{bucket}/trash/keep", responses=returns(None))
async def keep_trash(found: OwnBucket, body: Keep) -> Response:
    """Set how long the trash keeps a file. What is older goes at once, and 0 turns it off."""
    await found.trash.keep(body.seconds)
    return reply(None)


@router.get("/removed-buckets", responses=returns(list[RemovedRow]))
async def list_removed_buckets(namespace: OwnNamespace) -> Response:
    """The buckets that can still be restored from their trash."""
    removed = await namespace.removed_buckets()
    return reply(
        [RemovedRow(each.info.name, each.info.owner, each.time_ns / 1e9, *_who(each.actor)) for each in removed]
    )


async def _unhide(bucket: Bucket, key: str, marker: Head, hidden: Head) -> None:
    try:
        await bucket.delete(key, marker.version)
    except MethodError as error:
        if error.code != Code.ACCESS_DENIED:
            raise
        # A share does not let anyone delete a version, and a marker is one.
        await bucket.copy_from(await bucket.open(key, hidden.version), key, condition=IF_ABSENT)


async def _unhide_since(bucket: Bucket, path: str, since_ns: float) -> int:
    count, last_key, marker = 0, None, None
    async for rows in tree.versions_of(bucket, path):
        found = []
        for key, head in rows:
            if key != last_key:
                last_key, marker = key, head if head.delete_marker and head.modified_ns >= since_ns else None
            elif marker:
                found += [] if head.delete_marker else [(key, marker, head)]
                marker = None
        count += len(await gather_all(_unhide(bucket, *each) for each in found))
    return count


async def _untrash(trash: Trash, path: str, since_seconds: float) -> Restored:
    if path.endswith("/"):
        return await trash.restore(path, since_seconds=since_seconds)
    # By its row, or a folder of the same name would come back too.
    row = next((row for row in await trash.list(path) if row.key == path), None)
    if row is None:
        raise refusal(Code.NO_SUCH_KEY, f"the trash does not have {path}")
    return await trash.restore(path, row_id=row.id)


@router.post("/buckets/{bucket}/undelete", responses=returns(RestoredFiles))
async def undelete(found: OwnBucket, path: str, began: Seconds) -> Response:
    """Undo the delete of a file or a folder, given when it began. What has been written since then stays."""
    since, versioning, restored = began - _SLACK_SECONDS, found.info.settings.versioning, Restored()
    if versioning != "enabled":
        try:
            restored = await _untrash(found.trash, path, time.time() - since)
        except MethodError as error:
            if error.code != Code.NO_SUCH_KEY or versioning == "off":
                raise
    if versioning != "off":
        restored.files += await _unhide_since(found, path, since * 1e9)
    return reply_restored(restored)
