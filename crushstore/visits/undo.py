"""Asks about the trash and snapshots. S3 has no actions for them, so each is judged as old versions would be."""

from collections.abc import Awaitable, Callable

from msgspec.structs import asdict, replace

from crushstore.access import check_may_make_buckets
from crushstore.access.needs import Need, Permit, to_do_under, to_own, to_restore
from crushstore.access.sharing import folders_of
from crushstore.errors import MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings, Snapshot
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.trash import Erased, RemovedBucket, TrashRow
from crushstore.namespace.moves.buckets import remake_bucket
from crushstore.namespace.routing.session import Table
from crushstore.namespace.undo.bins import removed_buckets
from crushstore.namespace.undo.restoring import Progress, Restored
from crushstore.namespace.undo.snapshots import Changed, Snapshots
from crushstore.namespace.undo.trash import Trash
from crushstore.remote import asks
from crushstore.visits.buckets import brief, bucket_shown, without_table
from crushstore.visits.checks import bounded_seconds
from crushstore.visits.listings import listable_under
from crushstore.visits.visit import Visit, handler

_OLD_BYTES = "s3:GetObjectVersion"


def is_confined(permit: Permit) -> bool:
    return not permit.allows(to_own("", changes=False))


def _was_own(visit: Visit, removed: RemovedBucket) -> bool:
    return removed.info.owner == visit.user.name and folders_of(visit.user, removed.info) == [""]


async def _last_removed(visit: Visit, name: str) -> BucketInfo:
    for removed in await removed_buckets(visit.namespace.session, name) if name else ():
        if _was_own(visit, removed):
            return removed.info
    raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {name[:80]} does not exist, and is not in your trash")


async def _trash(visit: Visit, name: str) -> tuple[Permit, Trash]:
    try:
        permit, is_removed = await visit.permit(name, fresh=True), False
    except MethodError as error:
        if error.code != Code.NO_SUCH_BUCKET:
            raise
        bucket = Bucket(visit.namespace.session, Table(await _last_removed(visit, name)), None, visit.actor)
        permit, is_removed = Permit(visit.caller, bucket), True
    return permit, Trash(permit.bucket, is_removed=is_removed, confined=is_confined(permit))


@handler
async def list_removed_buckets(visit: Visit, ask: asks.ListRemovedBuckets) -> list[RemovedBucket]:
    own = (each for each in await visit.namespace.removed_buckets() if _was_own(visit, each))
    return [replace(each, info=brief(each.info, BucketSettings())) for each in own]


@handler
async def restore_bucket(visit: Visit, ask: asks.RestoreBucket) -> BucketInfo:
    check_may_make_buckets(visit.caller)
    info = await _last_removed(visit, ask.bucket)
    await remake_bucket(visit.namespace.session, info)
    return bucket_shown(visit, await visit.permit(info.name))


@handler
async def list_trash(visit: Visit, ask: asks.ListTrash) -> list[TrashRow]:
    permit, trash = await _trash(visit, ask.bucket)
    listable = listable_under(visit, permit, ask.path, "s3:ListBucketVersions")
    found = await trash.list(ask.path, since_seconds=bounded_seconds(ask.since_seconds))
    rows = [row for row in found if row.key.startswith(listable)]
    for row in rows if is_confined(permit) else ():
        row.actor = row.actor and replace(row.actor, address="")
    return rows


@handler
async def empty_trash(visit: Visit, ask: asks.EmptyTrash) -> Erased:
    permit, trash = await _trash(visit, ask.bucket)
    permit.check(to_own("empty its trash"))
    return await trash.empty(ask.path)


async def _owned(visit: Visit, name: str, what: str) -> Bucket:
    permit = await visit.permit(name, fresh=True)
    await permit.require(to_own(what))
    return permit.bucket


@handler
async def keep_trash(visit: Visit, ask: asks.KeepTrash) -> None:
    await (await _owned(visit, ask.bucket, "set how long its trash keeps a file")).trash.keep(ask.seconds)


async def _admit(permit: Permit, path: str, needs_for: Callable[[str], list[Need]], *, live: bool = True) -> str:
    """The path `a` is a file and a folder. Whoever has a right to the folder alone means only that."""
    if path[-1:] not in ("", "/") and not all(map(permit.allows, needs_for(path))):
        path += "/"
    if live:
        await permit.require(*needs_for(path))
    else:
        for need in needs_for(path):
            permit.check(need)
    return path


async def _with_progress(visit: Visit, handle: int, restore: Callable[[Progress], Awaitable[Restored]]) -> Restored:
    try:
        return await restore(lambda done, total: visit.progress.update({handle: (done, total)}))
    finally:
        visit.progress.pop(handle, None)


@handler
async def get_progress(visit: Visit, ask: asks.GetProgress) -> tuple[int, int] | None:
    return visit.progress.get(ask.handle)


@handler
async def restore_trash(visit: Visit, ask: asks.RestoreTrash) -> Restored:
    permit, trash = await _trash(visit, ask.bucket)
    target = permit if ask.into is None else await visit.permit(ask.into, fresh=True)
    elsewhere = target.bucket.info.id != permit.bucket.info.id

    def needs_for(path: str) -> list[Need]:
        if elsewhere:
            # Under another bucket's rules, a file that its owner had kept private could be read.
            return [to_do_under(path, _OLD_BYTES, own_files_only=not is_confined(permit))]
        return [to_restore(path, path if ask.to is None else ask.to), to_do_under(path, _OLD_BYTES)]

    path = await _admit(permit, ask.path, needs_for, live=not trash.is_removed)
    if elsewhere:
        actions = "s3:PutObject", "s3:PutObjectTagging", "s3:PutObjectAcl", "s3:DeleteObject"
        await target.require(to_do_under(ask.path if ask.to is None else ask.to, *actions))
    into, seconds = target.bucket if elsewhere else permit.bucket, bounded_seconds(ask.since_seconds)
    target.bucket.require_writable()
    return await _with_progress(
        visit,
        ask.handle,
        lambda progress: trash.restore(
            path, since_seconds=seconds, row_id=ask.row_id, to=ask.to, into=into, replace=ask.replace, progress=progress
        ),
    )


@handler
async def restore_time(visit: Visit, ask: asks.RestoreTime) -> Restored:
    permit = await visit.permit(ask.bucket, fresh=True)
    path = await _admit(permit, ask.path, lambda path: [to_restore(path, path), to_do_under(path, _OLD_BYTES)])
    return await _with_progress(
        visit, ask.handle, lambda progress: permit.bucket.restore_time(path, ask.time_ns, progress=progress)
    )


@handler
async def restore_snapshot(visit: Visit, ask: asks.RestoreSnapshot) -> Restored:
    permit = await visit.permit(ask.bucket, fresh=True)
    path = await _admit(permit, ask.path, lambda path: [to_restore(path, path)])
    snapshots = Snapshots(permit.bucket, confined=is_confined(permit))
    return await _with_progress(
        visit, ask.handle, lambda progress: snapshots.restore(ask.name, path, progress=progress)
    )


@handler
async def create_snapshot(visit: Visit, ask: asks.CreateSnapshot) -> Snapshot:
    return without_table(await (await _owned(visit, ask.bucket, "take a snapshot")).snapshots.create(ask.name))


@handler
async def remove_snapshot(visit: Visit, ask: asks.RemoveSnapshot) -> None:
    await (await _owned(visit, ask.bucket, "remove a snapshot")).snapshots.remove(ask.name)


@handler
async def schedule_snapshots(visit: Visit, ask: asks.ScheduleSnapshots) -> None:
    await (await _owned(visit, ask.bucket, "schedule snapshots")).snapshots.schedule(**asdict(ask.schedule))


@handler
async def diff_snapshots(visit: Visit, ask: asks.DiffSnapshots) -> list[Changed]:
    permit = await visit.permit(ask.bucket, fresh=True)
    listable = listable_under(visit, permit, ask.path, "s3:ListBucket")
    changes = await permit.bucket.snapshots.diff(ask.first, ask.second, ask.path)
    return [change for change in changes if change.key.startswith(listable)]
