"""What one map asks to be done with each group of chunks, and how urgently. Pure."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from crushstore.packing.schemes import Coding, Scheme, Tolerance, tolerance
from crushstore.placement.cluster_map import ClusterMap, Osd

# Healing comes first, with the number of fragments that the chunk can still lose as its urgency.
MOVING, RECODING, PACKING = 100, 101, 102


class Group(NamedTuple):
    """Chunks that lie alike. A PG has only a few groups, however many chunks it has."""

    # Fresh ones are too young to pack, and raw ones are not packed yet.
    form: Literal["fresh", "raw", "copies", "coded", "lost"]
    seed: int
    data: int = 0
    osds: tuple[int, ...] = ()

    @property
    def scheme(self) -> Scheme | None:
        return Scheme(self.data, len(self.osds) - self.data) if self.data else None


class Target(NamedTuple):
    """Where its fragments go next, by index. With no `data`, it becomes copies."""

    urgency: int
    data: int = 0
    osds: tuple[int, ...] = ()


class Verdict(NamedTuple):
    state: Literal["settled", "waiting", "recoding", "misplaced", "degraded", "unreadable"]
    target: Target | None = None  # None if nothing can be done, for now.
    tolerance: Tolerance | None = None


class Targets:
    def __init__(self, cluster_map: ClusterMap) -> None:
        self.map = cluster_map
        self.coding = Coding(cluster_map)
        self._verdicts: dict[Group, Verdict] = {}
        inside = [cluster_map.osds[osd] for osd in self.coding.spread.leaves]
        self._tight = {osd.id for osd in inside if not osd.up or osd.fullness in ("no_backfill", "full")}
        self._closed = {osd.id for osd in inside if not osd.up or osd.fullness == "full"}

    def live(self, osds: Sequence[int]) -> list[Osd]:
        return [osd for each in osds if (osd := self.map.osds.get(each)) is not None and osd.up]

    def verdict(self, group: Group) -> Verdict:
        if group not in self._verdicts:
            self._verdicts[group] = self._judge_coded(group) if group.data else self._judge_copies(group)
        return self._verdicts[group]

    def _judge_copies(self, group: Group) -> Verdict:
        if group.form in ("raw", "copies") and (scheme := self.coding.scheme_for(group.seed, None)):
            return Verdict("waiting", self._coded_anew(group, scheme, PACKING))
        return Verdict("waiting", Target(PACKING)) if group.form == "raw" else Verdict("settled")

    def _judge_coded(self, group: Group) -> Verdict:
        now = tolerance(self.live(group.osds), group.data)
        if now.osds < 0:
            return Verdict("unreadable", None, now)
        scheme = self.coding.scheme_for(group.seed, group.scheme)
        degraded = now.osds < len(group.osds) - group.data
        target = self.healed(group, ())
        if target is None and scheme != group.scheme:
            # Copies go where the stub is, and the chunk never survived more than its stub.
            urgency = now.osds if degraded else RECODING
            target = self._coded_anew(group, scheme, urgency) if scheme else Target(urgency)
        elif target is None:
            target = self._moved(group)
        if degraded:
            return Verdict("degraded", target, now)
        if scheme != group.scheme:
            return Verdict("recoding", target, now)
        placed = set(group.osds) == set(self.coding.spread.place(group.seed, len(group.osds)))
        return Verdict("settled" if placed else "misplaced", target, now)

    def _places(self, seed: int, width: int, held: Collection[int]) -> tuple[int, ...]:
        """The best that can be had now. An OSD that is nearly full is used only if there is no other."""
        for unusable in (self._tight, self._closed):
            places = self.coding.spread.without(unusable.difference(held)).place(seed, width)
            if len(places) == width:
                break
        return places

    def _coded_anew(self, group: Group, scheme: Scheme, urgency: int) -> Target | None:
        places = self._places(group.seed, scheme.width, ())
        target = Target(urgency, scheme.data, places)
        return target if len(places) == scheme.width and self.is_safe(group, target) else None

    def healed(self, group: Group, bad: Collection[int]) -> Target | None:
        """Make again the fragments that are `bad`, by index, or whose OSD was given up. Live ones stay put."""
        osds = self.map.osds
        gone = [i for i, osd in enumerate(group.osds) if osd not in osds or not (osds[osd].up or osds[osd].inside)]
        if not gone and not bad:
            return None
        healed = self._replaced(group, gone, self._places(group.seed, len(group.osds), group.osds))
        margin = len(self.live(group.osds)) - len(bad) - group.data
        return Target(margin, group.data, healed) if bad or healed != group.osds else None

    def _moved(self, group: Group) -> Target | None:
        width, leaves = len(group.osds), self.coding.spread.leaves
        places = self.coding.spread.place(group.seed, width)
        leaving = [index for index, osd in enumerate(group.osds) if osd not in places]
        if not self._tight.isdisjoint(set(places) - set(group.osds)):
            # Balance can wait for that OSD, but a drain goes on.
            places = self._places(group.seed, width, group.osds)
            leaving = [index for index, osd in enumerate(group.osds) if osd not in leaves]
        target = Target(MOVING, group.data, self._replaced(group, leaving, places))
        return target if target.osds != group.osds and self.is_safe(group, target) else None

    def _replaced(self, group: Group, leaving: list[int], places: tuple[int, ...]) -> tuple[int, ...]:
        newcomers = dict(zip(leaving, [osd for osd in places if osd not in group.osds], strict=False))
        return tuple([newcomers.get(index, osd) for index, osd in enumerate(group.osds)])

    def is_safe(self, group: Group, target: Target) -> bool:
        """The scheme is the wanted one, and the chunk survives all that it did, or that the scheme is meant to."""
        scheme = Scheme(target.data, len(target.osds) - target.data)
        if scheme != self.coding.scheme_for(group.seed, group.scheme):
            return False
        least = self.coding.spread.tolerance(scheme, group.seed)
        if group.data:
            least = least.least(tolerance(self.live(group.osds), group.data))
        return tolerance(self.live(target.osds), target.data).covers(least)
