"""Evens out what CRUSH leaves uneven, with as few exceptions and as little copying as it can. Pure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, islice

from crushstore.placement.crush import Leaf
from crushstore.placement.hashing import pg_range
from crushstore.placement.layout import Layout

TOLERANCE = 1.05
_MAX_CHOICES = 200

Moves = dict[int, tuple[tuple[int, int], ...]]


def spread(leaves: dict[int, Leaf], osds: Sequence[int]) -> list[int]:
    """How many pairs of copies share a rack, a host and a drive. A move must leave this as CRUSH made it."""
    shared = [0, 0, 0]
    for index, osd in enumerate(osds):
        one = leaves[osd]
        for earlier in osds[:index]:
            other = leaves[earlier]
            shared[0] += one.rack == other.rack
            shared[1] += one.host == other.host
            shared[2] += one.drive == other.drive
    return shared


def shares(layout: Layout) -> dict[int, float]:
    """How many PG copies each OSD should hold: its weight's share, as far as spreading the copies allows."""
    leaves = layout.crush.leaves
    paths = {osd: (leaf.rack, leaf.host, leaf.drive, osd) for osd, leaf in leaves.items()}
    # A rack, host or drive can hold no more of each PG than the most that CRUSH gave it of any.
    most: list[dict[object, int]] = [{}, {}, {}, {}]
    for pg in layout.pgs:
        for level, domains in enumerate(zip(*[paths[osd] for osd in layout.drawn(pg)], strict=True)):
            for domain in domains:
                most[level][domain] = max(most[level].get(domain, 1), domains.count(domain))

    result: dict[int, float] = {}

    def divide(total: float, osds: list[int], level: int) -> None:
        if level == len(most):
            result[osds[0]] = total
            return
        groups = defaultdict(list)
        for osd in osds:
            groups[paths[osd][level]].append(osd)
        weights = {name: sum(leaves[o].weight / leaves[o].sharers for o in group) for name, group in groups.items()}
        room = {name: most[level].get(name, 1) * len(layout.pgs) for name in groups}
        weight_left = sum(weights.values())
        for name in sorted(groups, key=lambda name: room[name] / weights[name]):
            portion = min(room[name], total * weights[name] / max(weight_left, weights[name]))
            total, weight_left = total - portion, weight_left - weights[name]
            divide(portion, groups[name], level + 1)

    divide(len(layout.pgs) * min(layout.crush.copies, len(leaves)), sorted(leaves), 0)
    return result


def _carry_over(old: Layout, new: Layout, pg: int) -> tuple[int, ...]:
    """Where a PG goes before balancing: as CRUSH says, except that being an exception never makes data move.

    So the upper half of a split PG stays with the lower. Exceptions fade as CRUSH hands their copies to new OSDs.
    """
    leaves, drawn = new.crush.leaves, new.drawn(pg)
    was = old.wanted(pg >> (new.map.pg_bits - old.map.pg_bits))
    was_drawn = old.crush.place(pg_range(pg, new.map.pg_bits)[0])
    if was == was_drawn:
        return drawn
    widest = spread(leaves, drawn)
    staying = sorted((osd for osd in was if osd in leaves), key=lambda osd: osd not in drawn)
    # One that CRUSH drew only in place of an OSD that went out has no claim.
    claims = [osd for osd in drawn if osd not in was_drawn] if all(osd in leaves for osd in was_drawn) else []
    if not claims and len(staying) == len(was) == len(drawn) and spread(leaves, was) == widest:
        return was
    choices = sorted(
        islice(combinations(dict.fromkeys([*claims, *staying, *drawn]), len(drawn)), _MAX_CHOICES),
        key=lambda osds: sum(osd not in was and osd not in claims for osd in osds),
    )
    return next((osds for osds in choices if spread(leaves, osds) == widest), drawn)


class _Plan:
    def __init__(self, layout: Layout, old: Layout | None) -> None:
        self.layout = layout
        self.leaves = layout.crush.leaves
        self.share = shares(layout)
        # An empty cluster is evened out fully, which leaves slack for later changes.
        tolerance = TOLERANCE if old else 1
        self.limit = {osd: max(math.ceil(share - 1e-6), int(share * tolerance)) for osd, share in self.share.items()}
        self.placed = [_carry_over(old, layout, pg) if old else layout.drawn(pg) for pg in layout.pgs]
        self.holders = [old.members(pg >> (layout.map.pg_bits - old.map.pg_bits)) if old else () for pg in layout.pgs]
        self.held: dict[int, list[int]] = {osd: [] for osd in self.share}
        for pg, osds in enumerate(self.placed):
            for osd in osds:
                self.held[osd].append(pg)
        self.open = [
            osd.id
            for osd in layout.map.osds.values()
            if osd.id in self.share and (osd.up or not osd.boot) and osd.fullness in ("ok", "near_full")
        ]

    def room(self, osd: int) -> int:
        return self.limit[osd] - len(self.held[osd])

    def move(self, pg: int, source: int, destination: int) -> bool:
        before = self.placed[pg]
        after = tuple([destination if osd == source else osd for osd in before])
        if destination in before or spread(self.leaves, after) != spread(self.leaves, before):
            return False
        self.placed[pg] = after
        self.held[source].remove(pg)
        self.held[destination].append(pg)
        return True

    def give_one(self, source: int, destination: int) -> bool:
        def cost(pg: int) -> tuple[bool, bool, bool]:
            # First a copy that has yet to be made, then one whose move adds no exception.
            drawn = self.layout.drawn(pg)
            return source in self.holders[pg], destination not in drawn, source in drawn

        return any(self.move(pg, source, destination) for pg in sorted(self.held[source], key=cost))

    def leave_in_place(self, source: int) -> None:
        """Shed copies that `source` does not have yet, to the OSDs that do. That copies nothing."""
        options = [
            (pg, holder)
            for pg in self.held[source]
            if source not in self.holders[pg]
            for holder in self.holders[pg]
            if holder in self.share
        ]
        for pg, holder in sorted(options, key=lambda option: -self.room(option[1])):
            if self.room(source) < 0 < self.room(holder) and source in self.placed[pg]:
                self.move(pg, source, holder)

    def shed(self, source: int) -> None:
        while self.room(source) < 0:
            takers = [osd for osd in self.open if len(self.held[osd]) < self.limit[osd]]
            takers.sort(key=lambda osd: (len(self.held[osd]) + 1) / self.share[osd])
            if not any(self.give_one(source, taker) for taker in takers):
                return

    def overfull(self) -> list[int]:
        return sorted((osd for osd in self.share if self.room(osd) < 0), key=self.room)

    def moves(self) -> Moves:
        moves = {}
        for pg, osds in enumerate(self.placed):
            drawn = self.layout.drawn(pg)
            if osds != drawn and (gone := [osd for osd in drawn if osd not in osds]):
                moves[pg] = tuple(zip(gone, [osd for osd in osds if osd not in drawn], strict=True))
        return moves


def balance(layout: Layout, old: Layout | None = None) -> Moves:
    """Return moves that leave no OSD above its limit. `old` says where the data is now, if there is any."""
    if not layout.crush.leaves:
        return {}
    plan = _Plan(layout, old)
    added = [osd for osd in layout.crush.leaves if old and osd not in old.crush.leaves]
    # A new OSD takes the others' excess first, and then declines as much of what CRUSH gave it. So all that is
    # copied goes to the new OSD.
    for newcomer in added:
        budget = plan.limit[newcomer]
        for source in plan.overfull():
            while source not in added and budget and plan.room(source) < 0 and plan.give_one(source, newcomer):
                budget -= 1
    for source in plan.overfull():
        plan.leave_in_place(source)
    for source in plan.overfull():
        plan.shed(source)
    return plan.moves()
