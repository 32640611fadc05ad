"""Splitting a shard: its upper part is copied while it serves, and only the last changes under a fence."""

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.calls.folders import PostponeSplit, SampleShard
from crushstore.namespace.calls.moves import (
    CreateShard,
    ExportRecords,
    Fence,
    ImportRecords,
    IsSplitWorthwhile,
    Verdict,
    WatchShard,
)
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.objects import FOLDER_PLACES, shard_end, shard_name
from crushstore.namespace.model.places import roundest_cut
from crushstore.namespace.model.records import Usage
from crushstore.namespace.moves.protocol import Move
from crushstore.namespace.routing.route import Route

_CATCH_UP_ROUNDS = 1000
_SAMPLES = 256


def _may_spread(route: Route, low: int, parts: int) -> bool:
    """Below `shard_split_bytes`, a folder is cut into no more than `parts`, and a bucket into twice as many."""
    info = route.info
    return (shard_end(info, low) - low) * parts > FOLDER_PLACES and len(
        info.shards
    ) < route.session.tuning.shards + 2 * parts


async def _samples(route: Route, shard: str, shard_bytes: int) -> list[int]:
    samples: list[int] = []
    start: bytes | None = b""
    left_bytes = 0
    while start is not None:
        call = SampleShard(start, max(1, shard_bytes // _SAMPLES), left_bytes)
        places, start, left_bytes = await route.client.call(shard, call)
        samples += places
    return samples


async def split_shard(route: Route, low: int, shard_bytes: int, busy_places: list[int]) -> None:
    """Split a shard that is large or, if it has `busy_places`, busy. If anything is in the way it gives up."""
    try:
        await _consider(route, low, shard_bytes, busy_places)
    except MethodError as error:
        if error.code not in (*Signal, Code.NO_SUCH_BUCKET):
            raise


async def _consider(route: Route, low: int, shard_bytes: int, busy_places: list[int]) -> None:
    if not route.info.by_folder:
        return await split_at(route, low, (low + shard_end(route.info, low)) // 2, by_bytes=True)
    await route.refresh()
    client, shard = route.client, route.table.shard_at(low)
    settings, osds = client.map.settings, sum(osd.inside for osd in client.map.osds.values())
    # Small files lie only in their shards' PGs. That matters once not every OSD has every PG.
    uneven = osds > settings.copies and _may_spread(route, low, 1 << client.map.pg_bits)
    if busy_places and osds > 1 and _may_spread(route, low, osds):
        if cut := roundest_cut(busy_places):
            await split_at(route, low, cut, by_bytes=False)
    elif shard_bytes > settings.shard_split_bytes or (uneven and not busy_places):
        if cut := roundest_cut(await _samples(route, shard, shard_bytes)):
            await split_at(route, low, cut, by_bytes=True)
        else:
            await client.call(shard, IsSplitWorthwhile(0))
    elif not busy_places:
        await client.call(shard, PostponeSplit())
    return None


async def split_at(route: Route, low: int, cut: int, *, by_bytes: bool) -> None:
    client, info, limit = route.client, route.info, route.session.tuning.batch_records
    if not low < cut < shard_end(info, low):
        raise refusal(Signal.MOVE_OVER, "the shard is no longer the one that was weighed")
    old, new = (shard_name(info.id, first, info.by_folder) for first in (low, cut))
    position, usage = 0, Usage()

    async def copy(start: bytes | None) -> bytes | None:
        """Copy a batch of all records, or of the changed ones. None means that there were no more."""
        nonlocal position, usage
        batch = await client.call(old, ExportRecords(watch, start, position, limit))
        usage = await client.call(new, ImportRecords(move.id, batch.records, batch.sequence, batch.inherited))
        if start is None:
            position = batch.position
        return batch.rest

    async with Move(route.session, [new, old], changes_bucket=True) as move:
        if not await client.call(new, CreateShard(info, cut, move.id)):
            return
        watch = await client.call(old, WatchShard(move.id, cut))
        start: bytes | None = b""
        while start is not None:
            start = await copy(start)
        for _ in range(_CATCH_UP_ROUNDS):
            before = position
            await copy(None)
            if position - before < limit // 2 + 1:
                break
        if by_bytes and not await client.call(old, IsSplitWorthwhile(usage.shard_bytes)):
            return
        await _fence_latest(route, move, info, low)
        while await copy(None):
            pass
        # Callers of a bucket that is not placed by folder learn of a split from its generation alone.
        info = route.info
        after = replace(
            info, shards=tuple(sorted((*info.shards, cut))), generation=info.generation + (not info.by_folder)
        )
        await move.commit(Verdict(True, info=after, handed_over=usage))


async def _fence_latest(route: Route, move: Move, before: BucketInfo, low: int) -> None:
    """The bucket may have changed during the copy, which does not make it worthless."""
    while True:
        await route.refresh()
        table = route.table
        if len({(info.id, info.by_folder, shard_end(info, low)) for info in (before, table.info)}) > 1:
            raise refusal(Signal.MOVE_OVER, "the shard is no longer the one that was copied")
        shards = [table.shard_at(low)] if table.info.by_folder else table.names
        try:
            await move.fence(table, dict.fromkeys(shards, Fence(move.id, whole=True)), in_order=True)
            return
        except MethodError as error:
            # A fence on any shard holds the generation still, so this comes only before the move has one.
            if error.code != Signal.OTHER_GENERATION:
                raise
