"""Routes for snapshots and versions. To read a snapshot, give the file routes the bucket `BUCKET@NAME`."""

from typing import Literal

import msgspec
from fastapi import APIRouter, Response

from monitors.manager.callers import OwnBucket
from monitors.manager.replies import Body, Count, Limit, Seconds, reply, returns
from monitors.manager.routes.trash import RestoredFiles, reply_restored

router = APIRouter(prefix="/api/buckets/{bucket}", tags=["Snapshots and versions"])


class NewSnapshot(Body):
    name: str


class NewSchedule(Body):
    hourly: Count = 0
    daily: Count = 0
    weekly: Count = 0


class SnapshotRow(msgspec.Struct):
    name: str
    created: float
    user: str  # Empty if a schedule took it.


class ChangeRow(msgspec.Struct):
    key: str
    change: Literal["added", "removed", "changed"]
    size: int


class ChangePage(msgspec.Struct):
    changes: list[ChangeRow]
    total: int
    next_after: str | None


class VersionRow(msgspec.Struct):
    key: str
    version: str
    size: int
    modified: float
    latest: bool
    delete_marker: bool


class VersionPage(msgspec.Struct):
    versions: list[VersionRow]
    next_after: str | None
    next_after_version: str | None


@router.get("/snapshots", responses=returns(list[SnapshotRow]))
async def list_snapshots(found: OwnBucket) -> Response:
    """A bucket's snapshots, oldest first."""
    return reply([SnapshotRow(each.name, each.created_ns / 1e9, each.user) for each in await found.snapshots.list()])


@router.post("/snapshots", responses=returns(SnapshotRow))
async def create_snapshot(found: OwnBucket, body: NewSnapshot) -> Response:
    """Take a snapshot of the whole bucket."""
    made = await found.snapshots.create(body.name)
    return reply(SnapshotRow(made.name, made.created_ns / 1e9, made.user))


@router.delete("/snapshots/{name}", responses=returns(None))
async def remove_snapshot(found: OwnBucket, name: str) -> Response:
    """Remove a snapshot, and free what only it holds."""
    await found.snapshots.remove(name)
    return reply(None)


@router.get("/snapshots/{name}/diff", responses=returns(ChangePage))
async def diff_snapshot(
    found: OwnBucket, name: str, to: str | None = None, path: str = "", after: str = "", limit: Limit = 200
) -> Response:
    """What was added, removed and changed from a snapshot to the one named `to`, or to now."""
    changes = await found.snapshots.diff(name, to, path)
    rows = [ChangeRow(each.key, each.change, each.size) for each in changes if each.key > after]
    return reply(ChangePage(rows[:limit], len(changes), rows[limit - 1].key if len(rows) > limit else None))


@router.post("/snapshots/{name}/restore", responses=returns(RestoredFiles))
async def restore_snapshot(found: OwnBucket, name: str, path: str) -> Response:
    """Make a file, a folder or, with an empty path, the bucket what it was. What that replaces goes to the trash."""
    return reply_restored(await found.snapshots.restore(name, path))


@router.put("/schedule", responses=returns(None))
async def set_schedule(found: OwnBucket, body: NewSchedule) -> Response:
    """Have the cluster take snapshots, and keep this many of each period."""
    await found.snapshots.schedule(hourly=body.hourly, daily=body.daily, weekly=body.weekly)
    return reply(None)


@router.get("/versions", responses=returns(VersionPage))
async def list_versions(
    found: OwnBucket, prefix: str = "", after: str = "", after_version: str | None = None, limit: Limit = 200
) -> Response:
    """One page of the versions and delete markers under a prefix: by key, and then newest first."""
    page = await found.list_versions(prefix, after=after, after_version=after_version, limit=limit)
    rows = [
        VersionRow(
            row.key, row.head.version, row.head.size, row.head.modified_ns / 1e9, row.latest, row.head.delete_marker
        )
        for row in page.versions
    ]
    return reply(VersionPage(rows, page.next_after, page.next_after_version))


@router.post("/versions/restore", responses=returns(None))
async def restore_version(found: OwnBucket, key: str, version: str) -> Response:
    """Make an old version the newest, by copying it."""
    reader = await found.open(key, version)
    await found.copy_from(reader, key, msgspec.structs.replace(reader.head.details, retention=None, legal_hold=None))
    return reply(None)


@router.post("/restore", responses=returns(RestoredFiles))
async def restore_time(found: OwnBucket, path: str, time: Seconds) -> Response:
    """In a bucket that keeps versions, make a file or a folder what it was at a Unix time."""
    return reply_restored(await found.restore_time(path, int(time * 1e9)))
