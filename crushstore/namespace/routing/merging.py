"""Merges the shards' sorted rows into a page."""

import asyncio
import math
from bisect import bisect_left

import msgspec

from crushstore.namespace.calls.listing import HINTED, ListShard
from crushstore.namespace.model.paths import folder_of
from crushstore.namespace.routing.hints import Moves, stale_among
from crushstore.namespace.routing.patience import Patience
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table

_LARGE_ROWS = 256
_STEPS_BETWEEN_PAGES = 4  # Of the event loop: enough for a request to be read and sent on.

type Rows = list[tuple[bytes, bytes]]


async def _take_turn(route: Route) -> None:
    """Pages that were built back to back would hold up every other request, and leave the OSDs idle meanwhile."""
    async with route.session.page_turn:
        for _ in range(_STEPS_BETWEEN_PAGES):
            await asyncio.sleep(0)


def _folder_at(position: bytes) -> bytes:
    return folder_of(position.partition(b"\0")[0] + b"\1")


def _shared_out(rows: int, shares: dict[str, float]) -> dict[str, int]:
    """Each shard is asked for its share, and a margin for chance."""
    return {shard: min(rows, int(rows * share + 2.5 * math.sqrt(rows * share)) + 2) for shard, share in shares.items()}


def _is_clustered(positions: list[bytes]) -> bool:
    """Whether a third of the page lies in its first folder, or in its last."""
    third = len(positions) // 3
    if third < _LARGE_ROWS // 8:
        return False
    return any(_folder_at(positions[at]) == _folder_at(positions[at + third]) for at in (0, -1 - third))


class _Merge:
    """One try at the first `call.limit` rows."""

    def __init__(self, route: Route, table: Table, call: ListShard) -> None:
        self._route, self._table, self._call = route, table, call
        self._rows: dict[bytes, bytes] = {}
        self.moves: Moves = {}
        self._long = table.info.by_folder and call.kind != "entries" and call.limit > _LARGE_ROWS
        # In large folders, rows come from one shard after another, and to ask each for a share would be a waste.
        self._in_turn = self._long and table.is_clustered
        self._once = None  # A shard that can have no row but the first.
        start = max(call.start, call.prefix)
        if call.kind == "entries":
            self._limits = _shared_out(call.limit, table.shards_of_folder(_folder_at(call.prefix)))
            if start == call.prefix and start.endswith(b"/") and (home := table.shard_of(start)) not in self._limits:
                self._once, self._limits[home] = home, 1
        elif self._in_turn:
            leaders = table.shards_of_folder(_folder_at(start))
            self._limits = dict.fromkeys(table.names, 1) | _shared_out(call.limit, leaders)
        else:
            self._limits = _shared_out(call.limit, dict.fromkeys(table.names, 1 / len(table.names)))
        self._rests = dict.fromkeys(self._limits, start)

    async def _ask(self, limits: dict[str, int], end: bytes) -> None:
        self._limits |= limits
        replace, rests = msgspec.structs.replace, self._rests
        calls = {
            shard: replace(self._call, start=rests[shard], limit=limit, end=end) for shard, limit in limits.items()
        }
        pages = await self._route.read_shards(self._table, calls)
        if sum([len(page.positions) for page in pages]) > _LARGE_ROWS:
            await _take_turn(self._route)
        for shard, page in zip(limits, pages, strict=True):
            self._rows.update(zip(page.positions, page.values, strict=True))
            self.moves.setdefault(shard, set()).add(page.folder_moves)
            if page.rest is None or shard == self._once:
                del rests[shard]
            else:
                rests[shard] = page.rest

    def _next_limits(self, positions: list[bytes]) -> dict[str, int]:
        """What to ask of the shards that may still have rows for the page."""
        limit, rests = self._call.limit, self._rests
        behind = [shard for shard, rest in rests.items() if len(positions) < limit or rest <= positions[-1]]
        missing = {shard: limit - bisect_left(positions, rests[shard]) for shard in behind}
        if len(behind) <= 1:
            return missing
        if not self._in_turn:
            return {shard: min(4 * self._limits[shard], missing[shard]) for shard in behind}
        leader = min(behind, key=rests.__getitem__)
        shares = self._table.shards_of_folder(_folder_at(rests[leader]))
        return _shared_out(missing[leader], {leader: 1.0} | {at: shares[at] for at in behind if at in shares})

    async def _drop_stale(self, positions: list[bytes]) -> bool:
        rows = self._rows
        if not (hinted := [position for position in positions if rows[position] == HINTED]):
            return False
        stale = await stale_among(self._route, self._table, hinted, self.moves)
        for position in hinted:
            if position in stale:
                del rows[position]
            else:
                rows[position] = b""
        return bool(stale)

    async def rows(self) -> Rows:
        limits, end = dict(self._limits), b""
        while True:
            if limits:
                await self._ask(limits, end)
            positions = sorted(self._rows)[: self._call.limit]
            limits = self._next_limits(positions)
            if len(positions) == self._call.limit and self._call.kind == "files":
                end = positions[-1] + b"\0"
            if not limits and not (self._call.kind == "entries" and await self._drop_stale(positions)):
                if self._long:
                    self._table.is_clustered = _is_clustered(positions)
                return list(zip(positions, map(self._rows.__getitem__, positions), strict=True))


async def _merge(route: Route, table: Table, call: ListShard) -> tuple[Rows, Moves]:
    merge = _Merge(route, table, call)
    return await merge.rows(), merge.moves


async def merged_rows(route: Route, table: Table, call: ListShard) -> Rows:
    """The first `call.limit` rows, in which no folder is half moved."""
    earlier = None
    patience = Patience(route.session)
    while True:
        rows, moves = await _merge(route, table, call)
        # That holds if the shards have seen the same moves, or if none has finished one since the last try: a move
        # that had finished anywhere by then had fenced them all.
        if len(set().union(*moves.values())) == 1 or (moves == earlier and max(map(len, moves.values())) == 1):
            return rows
        earlier = moves
        patience.check()
