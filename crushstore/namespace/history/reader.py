"""Reading a bucket's feed from all its shards."""

import heapq
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from crushstore.admin.consumers import Cursor
from crushstore.namespace.calls.feed import FeedPage, FindFeedEnd, ReadFeed, SeekFeed
from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.feed import Entry
from crushstore.namespace.routing.patience import settle
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table
from crushstore.tasks import gather_all

_ORDER = attrgetter("era", "time_ns")


class Batch(NamedTuple):
    entries: list[Entry]
    cursor: Cursor  # Past them.
    more: bool  # Another read would find more at once.


class Feed:
    """Each key's entries come in order, whichever shards have held it. Those of different keys come about by time."""

    def __init__(self, bucket: Route) -> None:
        self._route = bucket
        self._id = bucket.info.id

    async def _ask[Result](self, call_for: Callable[[int], ShardCall[Result]]) -> tuple[Table, list[Result]]:
        """Ask every shard, given its first place. All answer in one generation."""

        async def attempt(table: Table, again: bool) -> tuple[Table, list[Result]]:
            if table.info.id != self._id:
                raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {table.info.name} was removed")
            calls = dict(zip(table.names, map(call_for, table.lows), strict=True))
            return table, await self._route.read_shards(table, calls)

        return await self._route.retrying(attempt)

    async def seek(self, time_ns: int) -> Cursor:
        """Where the entries from that time on begin, by the clocks of the OSDs that wrote them."""
        table, sequences = await self._ask(lambda low: SeekFeed(0, time_ns))
        return Cursor(table.lows, tuple(sequences))

    async def end(self) -> Cursor:
        """Past every change that has been acknowledged."""
        table, ends = await self._ask(lambda low: FindFeedEnd(0))
        # A rename is acknowledged once it is decided, which may be before its shards have written their entries.
        if moves := dict.fromkeys(move for _, running in ends for move in running):
            limit = self._route.session.tuning.batch_records
            await gather_all(settle(self._route.client, move, None, limit) for move in moves)
            table, ends = await self._ask(lambda low: FindFeedEnd(0))
        return Cursor(table.lows, tuple(sequence for sequence, _ in ends))

    async def read(
        self, cursor: Cursor, *, limit: int | None = None, mentioning: str = "", by_time: bool = False
    ) -> Batch:
        """Up to `limit` entries from each shard. With `mentioning`, most outside that prefix are left out.

        `by_time` keeps the order of time from one batch to the next as well, which takes more reads.
        """
        count = limit or self._route.session.tuning.batch_records
        table, pages = await self._ask(lambda low: ReadFeed(0, cursor.at(low), count, mentioning))
        return _merge(table, [cursor.at(low) for low in table.lows], pages, by_time)


def _merge(table: Table, starts: list[int], pages: list[FeedPage], by_time: bool) -> Batch:
    """Every shard answered in one generation, so only one that has more can still have entries of an earlier era."""
    last = min((page.order for page in pages if page.order), default=None)
    bound = last if by_time else last and (last[0] + 1, -1)
    sequences = []
    for start, page in zip(starts, pages, strict=True):
        count = len(page.entries)
        if bound and page.order != last:
            count = next((at for at, entry in enumerate(page.entries) if _ORDER(entry) > bound), count)
        sequences.append(max(start, page.entries[count].sequence - 1 if count < len(page.entries) else page.through))
        del page.entries[count:]
    entries = list(heapq.merge(*(page.entries for page in pages), key=_ORDER))
    return Batch(entries, Cursor(table.lows, tuple(sequences)), last is not None)
