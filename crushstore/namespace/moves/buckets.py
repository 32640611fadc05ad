"""The moves that change a bucket itself. The registry takes the change in the commit that decides it."""

from collections.abc import Callable

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.calls.catalogs import NoteBucketId
from crushstore.namespace.calls.moves import (
    CreateShard,
    ExportRecords,
    Fence,
    ImportRecords,
    IsShardEmpty,
    IsSplitWorthwhile,
    Verdict,
    WatchShard,
)
from crushstore.namespace.model.bucket_records import FORMAT, BucketInfo, BucketSettings
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.names import check_bucket_name
from crushstore.namespace.model.objects import BUCKET_IDS, first_shards, shard_end, shard_name, shard_names
from crushstore.namespace.model.records import Usage
from crushstore.namespace.moves.protocol import Move
from crushstore.namespace.routing.patience import Patience
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Session, Table
from crushstore.tasks import gather_all

_CATCH_UP_ROUNDS = 1000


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
    _check_settings(BucketSettings(), settings)
    client = session.client
    patience = Patience(session)
    while True:
        await _require_free(session, name)
        bucket_id, lows = client.environment.random.getrandbits(63), first_shards(session.tuning.shards)
        info = BucketInfo(FORMAT, name, bucket_id, owner, client.environment.time_ns(), settings, lows, 1)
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


async def _fence_all(move: Move, table: Table, in_order: bool) -> None:
    await move.fence(table.generation, dict.fromkeys(table.names, Fence(move.id, whole=True)), in_order=in_order)


async def configure_bucket(route: Route, change: Callable[[BucketSettings], BucketSettings]) -> None:
    async def attempt(table: Table, again: bool) -> BucketInfo:
        settings = change(table.info.settings)
        _check_settings(table.info.settings, settings)
        info = replace(table.info, settings=settings, generation=table.generation + 1)
        async with Move(route.session, table.names, changes_bucket=True) as move:
            await _fence_all(move, table, again)
            await move.commit(Verdict(True, info=info))
        return info

    # Otherwise a change could be refused for settings that no longer hold.
    await route.refresh()
    route.table = route.session.adopt(await route.retrying(attempt))


async def remove_bucket(route: Route) -> None:
    client = route.client

    async def attempt(table: Table, again: bool) -> None:
        async with Move(route.session, table.names, changes_bucket=True) as move:
            await _fence_all(move, table, again)
            if not all(await gather_all(client.call(shard, IsShardEmpty(move.id)) for shard in table.names)):
                raise refusal(Code.BUCKET_NOT_EMPTY, f"the bucket {table.info.name} is not empty")
            await move.commit(Verdict(True, info=table.info, removes=True))

    await route.retrying(attempt)
    route.session.tables.pop(route.info.name, None)
    await client.call(BUCKET_IDS, NoteBucketId(route.info.id, False))


async def split_shard(route: Route, low: int) -> None:
    """Give the upper half of a shard to a new one. If anything is in the way it gives up, to be tried again."""
    try:
        await _split(route, low)
    except MethodError as error:
        if error.code not in (*Signal, Code.NO_SUCH_BUCKET):
            raise


async def _split(route: Route, low: int) -> None:
    client, info, limit = route.client, route.info, route.session.tuning.batch_records
    high = shard_end(info, low)
    middle = (low + high) // 2
    old, new = shard_name(info.id, low), shard_name(info.id, middle)
    position, usage = 0, Usage()

    async def copy(start: bytes | None) -> bytes | None:
        """Copy a batch of all records, or of the changed ones. None means that there were no more."""
        nonlocal position, usage
        batch = await client.call(old, ExportRecords(watch, start, position, limit))
        usage = await client.call(new, ImportRecords(move.id, batch.records, batch.sequence))
        if start is None:
            position = batch.position
        return batch.rest

    async with Move(route.session, [new], changes_bucket=True) as move:
        if not await client.call(new, CreateShard(info, middle, move.id)):
            return
        watch = await client.call(old, WatchShard(move.id, middle))
        start: bytes | None = b""
        while start is not None:
            start = await copy(start)
        for _ in range(_CATCH_UP_ROUNDS):
            before = position
            await copy(None)
            if position - before < limit // 2 + 1:
                break
        if not await client.call(old, IsSplitWorthwhile(usage.shard_bytes)):
            return
        await _fence_latest(route, move, info.id, low, high)
        while await copy(None):
            pass
        shards = tuple(sorted((*route.info.shards, middle)))
        after = replace(route.info, shards=shards, generation=route.info.generation + 1)
        await move.commit(Verdict(True, info=after, handed_over=usage))


async def _fence_latest(route: Route, move: Move, bucket_id: int, low: int, high: int) -> None:
    """Fence every shard. Others may have split during the copy, which does not make it worthless."""
    while True:
        await route.refresh()
        if route.info.id != bucket_id or shard_end(route.info, low) != high:
            raise refusal(Signal.MOVE_OVER, "the shard is no longer the one that was copied")
        try:
            await _fence_all(move, route.table, True)
            return
        except MethodError as error:
            # A fence on any shard holds the generation still, so this comes only before the move has one.
            if error.code != Signal.OTHER_GENERATION:
                raise
