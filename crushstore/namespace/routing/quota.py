"""Sharing what is left of a bucket's quota among its shards, so that a write need ask only its own.

A count marks each shard, which takes its room away, and hands out new room only under those marks. The first shard is
marked first, and given room first. If its mark is still there then, no other count began meanwhile, and any later one
voids this one's room on a shard as it reads it. So two counts never hand out the same room, whichever client stalls.
"""

from typing import Protocol

from crushstore.errors import MethodError
from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.calls.usage import BeginCount, EndCount
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.records import Usage
from crushstore.namespace.routing.session import Session, Table
from crushstore.tasks import gather_all
from crushstore.units import format_bytes


class Shards(Protocol):
    """What a count needs of a route."""

    session: Session

    async def call_shard[Result](self, table: Table, shard: str, call: ShardCall[Result]) -> Result: ...

    async def shard_usage(self, table: Table) -> list[Usage]: ...


def _exceeded(table: Table, used: int, needed: int) -> MethodError:
    settings = table.info.settings
    held, more, quota = map(format_bytes, (used, needed, settings.quota_bytes or 0))
    message = f"the bucket {table.info.name} holds {held}, and {more} more would pass its quota of {quota}"
    return refusal(Code.QUOTA_EXCEEDED, message + ". Old versions count too" * (settings.versioning != "off"))


async def check_room(route: Shards, table: Table, needed: int) -> None:
    """Refuse what does not fit now. This disturbs no writer, and promises nothing."""
    quota = table.info.settings.quota_bytes
    if quota is not None and (used := sum(usage.bytes for usage in await route.shard_usage(table))) + needed > quota:
        raise _exceeded(table, used, needed)


async def share_room(route: Shards, table: Table, needed: int, needy: str) -> bool:
    """Count the bucket and share its room out, with `needed` for the shard `needy`. False if another count is ahead."""
    quota, seconds = table.info.settings.quota_bytes, route.session.tuning.stall_seconds
    if quota is None:
        return True
    await check_room(route, table, needed)
    first, *others = table.names
    lead = await route.call_shard(table, first, BeginCount(0, seconds, leads=True))
    if lead is None:
        return False
    counts = [lead, *filter(None, await gather_all(route.call_shard(table, s, BeginCount(0, seconds)) for s in others))]
    used = sum(own for _, own in counts)
    granted = needed if used + needed <= quota else 0
    share = max(0, quota - used - granted) // len(counts)
    ends = {
        shard: EndCount(0, mark, own + share + granted * (shard == needy))
        for shard, (mark, own) in zip(table.names, counts, strict=True)
    }
    if not await route.call_shard(table, first, ends[first]):
        raise refusal(Signal.BEING_COUNTED, "the count was overtaken, and must be made again")
    await gather_all(route.call_shard(table, shard, ends[shard]) for shard in others)
    if not granted:
        raise _exceeded(table, used, needed)
    return True
