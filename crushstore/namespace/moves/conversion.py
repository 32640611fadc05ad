"""Placing by folder a bucket that was made without. It stays in use, and the work can stop at any moment.

Keys below the bucket's `hashed_from` are placed by folder, and the rest by their hash alone. Each step is one move,
which takes the next keys to their new places and raises that mark in the commit that decides it.
"""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from crushstore.namespace.calls.folders import AddMovesHints, Carried, PlanConversion, ReadCarried, StageCarried
from crushstore.namespace.calls.moves import Fence, Verdict
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.objects import FOLDER_PLACES
from crushstore.namespace.model.paths import BENEATH, PAST, folders_above
from crushstore.namespace.moves.protocol import Move
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table
from crushstore.placement.features import Feature, require_feature
from crushstore.tasks import gather_all

_STEP_BATCHES = 4  # How many batches of records one step takes from all shards together.


async def _carry(route: Route, move: Move, shard: str, after: Table, hinted: set[bytes]) -> int:
    """Stage what one shard gives up, and hint the folders above it. Returns how many files that was."""
    client, limit, count = route.client, route.session.tuning.batch_records, 0
    start: bytes | None = b""
    while start is not None:
        keyed, start = await client.call(shard, ReadCarried(move.id, start, limit))
        batches: dict[str, list[Carried]] = {}
        hints: dict[str, list[bytes]] = {}
        for carried in keyed:
            batches.setdefault(after.shard_of(carried.key), []).append(carried)
            count += carried.is_current
            for folder in folders_above(carried.key) if carried.is_current else ():
                if folder in hinted:
                    break
                hinted.add(folder)
                hints.setdefault(after.shard_of(folder), []).append(folder)
        staging = [client.call(name, StageCarried(move.id, batch)) for name, batch in batches.items()]
        await gather_all([*staging, *(client.call(name, AddMovesHints(move.id, each)) for name, each in hints.items())])
    return count


async def _step(route: Route, table: Table, again: bool) -> tuple[BucketInfo, int]:
    info, start = table.info, table.info.hashed_from
    if start is None:
        return info, 0
    if info.snapshots:
        raise refusal(Code.INVALID_BUCKET_STATE, f"{info.name} can be converted only while it has no snapshots")
    if start:
        limit = 1 + _STEP_BATCHES * route.session.tuning.batch_records // len(table.names)
        ends = await route.read_shards(table, {shard: PlanConversion(0, limit) for shard in table.names})
        end = min(filter(None, ends), default=None)
    elif any(low % FOLDER_PLACES for low in info.shards):
        raise refusal(
            Code.NOT_SUPPORTED, f"the shards of {info.name} are too narrow to convert. Copy it to a new bucket"
        )
    else:
        end = BENEATH  # The first step moves nothing. From then on, a split leaves the other shards alone.
    after = Table(replace(info, hashed_from=end, generation=info.generation + 1))
    async with Move(route.session, table.names, changes_bucket=True) as move:
        fence = Fence(move.id, whole=True, converts=(start or BENEATH, end or PAST))
        await move.fence(table, dict.fromkeys(table.names, fence), in_order=again)
        hinted: set[bytes] = set()
        counts = await gather_all(_carry(route, move, shard, after, hinted) for shard in table.names)
        await move.commit(Verdict(True, info=after.info))
    return after.info, sum(counts)


async def convert(route: Route, report: Callable[[int], object] | None) -> None:
    require_feature(route.client.map.features, Feature.FOLDERS, "placing a bucket by folder")
    monotonic = route.client.environment.monotonic
    await route.refresh()
    while route.info.hashed_from is not None:
        began = monotonic()
        info, count = await route.retrying(lambda table, again: _step(route, table, again))
        route.table = route.session.adopt(info)
        if report:
            report(count)
        # Each step holds up the whole bucket, so the others get as long again.
        await asyncio.sleep(min(1, monotonic() - began))
