"""The moves that change a bucket itself. The registry takes the change in the commit that decides it."""

from collections.abc import Callable

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.calls.catalogs import NoteBucketId
from crushstore.namespace.calls.moves import (
    CreateShard,
    Fence,
    IsShardEmpty,
    Verdict,
)
from crushstore.namespace.model.bucket_records import FORMAT, BucketInfo, BucketSettings, as_successor
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.names import check_bucket_name
from crushstore.namespace.model.objects import BUCKET_IDS, first_shards, shard_name, shard_names
from crushstore.namespace.moves.protocol import Move
from crushstore.namespace.routing.patience import Patience
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Session, Table
from crushstore.placement.features import Feature
from crushstore.tasks import gather_all

type Remark = Callable[[BucketInfo, BucketInfo], str]  # What the log is to say of a change, if not which fields differ.


def _check_settings(old: BucketSettings, new: BucketSettings) -> None:
    if new.versioning == "off" and old.versioning != "off":
        raise refusal(Code.INVALID_BUCKET_STATE, "versioning can be suspended, but not turned off")
    if old.object_lock and not new.object_lock:
        raise refusal(Code.INVALID_BUCKET_STATE, "object lock cannot be turned off")
    if new.object_lock and new.versioning != "enabled":
        raise refusal(Code.INVALID_BUCKET_STATE, "object lock needs versioning to be enabled")
    if new.default_retention and not new.object_lock:
        raise refusal(Code.INVALID_BUCKET_STATE, "a default retention needs object lock")
    if new.default_retention and not 0 < new.default_retention.days <= 36500:
        raise refusal(Code.INVALID_ARGUMENT, "a default retention lasts from 1 to 36500 days")
    if new.day_seconds < 1 or (new.quota_bytes or 0) < 0:
        raise refusal(Code.INVALID_ARGUMENT, "a day needs at least a second, and a quota cannot be negative")


async def _require_free(session: Session, name: str) -> None:
    try:
        await session.look_up(name)
    except MethodError as error:
        if error.code != Code.NO_SUCH_BUCKET:
            raise
    else:
        raise refusal(Code.BUCKET_EXISTS, f"the bucket {name} already exists")


async def create_bucket(session: Session, name: str, owner: str, settings: BucketSettings) -> Table:
    check_bucket_name(name)
    settings = replace(settings, consumers=(), log_began=(0, 0))  # If they are a removed bucket's, those went with it.
    _check_settings(BucketSettings(), settings)
    client = session.client
    patience = Patience(session)
    while True:
        await _require_free(session, name)
        bucket_id, lows = client.environment.random.getrandbits(63), first_shards(session.tuning.shards)
        info = BucketInfo(FORMAT, name, bucket_id, owner, client.environment.time_ns(), settings, lows, 1)
        if Feature.FOLDERS in client.map.features:
            info = replace(info, hashed_from=None)
        try:
            async with Move(session, shard_names(info), changes_bucket=True) as move:
                await gather_all(
                    client.call(shard_name(bucket_id, low), CreateShard(info, low, move.id)) for low in lows
                )
                await client.call(BUCKET_IDS, NoteBucketId(bucket_id, True))
                await move.commit(Verdict(True, info=info))
            return session.adopt(info)
        except MethodError as error:
            if error.code != Signal.MOVE_OVER:
                raise
        await client.call(BUCKET_IDS, NoteBucketId(bucket_id, False))
        await patience.pause()


async def remake_bucket(session: Session, removed: BucketInfo) -> Table:
    """An empty bucket with a removed one's name, owner and settings."""
    return await create_bucket(session, removed.name, removed.owner, as_successor(removed.settings, removed.id))


async def _fence_all(route: Route, move: Move, table: Table, in_order: bool, remark: str = "") -> None:
    fence = Fence(move.id, whole=True, actor=route.actor, remark=remark)
    await move.fence(table, dict.fromkeys(table.names, fence), in_order=in_order)


async def change_bucket(
    route: Route, change: Callable[[BucketInfo], BucketInfo], remark: Remark | None = None
) -> BucketInfo:
    """Every shard is fenced before any takes the change, so there is one moment at which it happens."""

    async def attempt(table: Table, again: bool) -> BucketInfo:
        info = replace(change(table.info), generation=table.generation + 1)
        async with Move(route.session, table.names, changes_bucket=True) as move:
            await _fence_all(route, move, table, again, remark(table.info, info) if remark else "")
            await move.commit(Verdict(True, info=info))
        return info

    route.require_writable()
    # Otherwise a change could be refused for settings that no longer hold.
    await route.refresh()
    route.table = route.session.adopt(info := await route.retrying(attempt))
    return info


async def configure_bucket(
    route: Route, change: Callable[[BucketSettings], BucketSettings], remark: Remark | None = None
) -> None:
    def configured(info: BucketInfo) -> BucketInfo:
        _check_settings(info.settings, settings := change(info.settings))
        return replace(info, settings=settings)

    await change_bucket(route, configured, remark)


def refuse_with_snapshots(info: BucketInfo) -> None:
    if info.snapshots:
        raise refusal(
            Code.BUCKET_NOT_EMPTY, f"the bucket {info.name} has snapshots. See: crushstore snapshot list {info.name}"
        )


def refuse_with_log(info: BucketInfo) -> None:
    """For whoever comes with a key. The log would go with the bucket, and only a host may erase it."""
    if info.settings.log_seconds:
        raise refusal(
            Code.ACCESS_DENIED,
            f"Access denied: {info.name} keeps a log, so only a host of the cluster can remove it.",
        )


async def remove_bucket(route: Route) -> None:
    client = route.client

    async def attempt(table: Table, again: bool) -> None:
        async with Move(route.session, table.names, changes_bucket=True) as move:
            await _fence_all(route, move, table, again)
            refuse_with_snapshots(table.info)
            if not all(await gather_all(client.call(shard, IsShardEmpty(move.id)) for shard in table.names)):
                raise refusal(Code.BUCKET_NOT_EMPTY, f"the bucket {table.info.name} is not empty")
            await move.commit(Verdict(True, info=table.info, removes=True, actor=route.actor))

    await route.retrying(attempt)
    route.session.tables.pop(route.info.name, None)
    await client.call(BUCKET_IDS, NoteBucketId(route.info.id, False))
