"""Where one map puts each PG."""

from crushstore.placement.cluster_map import ClusterMap
from crushstore.placement.crush import Crush, leaves_of
from crushstore.placement.hashing import HASH_BITS


class Layout:
    """Answers are worked out on first use and kept. Pass the last map's layout as `previous` to reuse its work."""

    def __init__(self, cluster_map: ClusterMap, previous: Layout | None = None) -> None:
        self.map = cluster_map
        osds, copies = cluster_map.osds, cluster_map.settings.copies
        leaves = previous.crush.leaves if previous and previous.map.osds is osds else leaves_of(osds.values())
        if previous is not None and previous.crush.copies == copies and previous.crush.leaves == leaves:
            self.crush: Crush = previous.crush
        else:
            self.crush = Crush(leaves, copies, previous.crush if previous else None)
        self._shift = HASH_BITS - cluster_map.pg_bits
        self._members = dict(cluster_map.pinned)

    @property
    def pgs(self) -> range:
        return range(1 << self.map.pg_bits)

    def drawn(self, pg: int) -> tuple[int, ...]:
        """What CRUSH alone gives. Its input is the PG's first hash, so the lower half of a split PG stays put."""
        return self.crush.place(pg << self._shift)

    def wanted(self, pg: int) -> tuple[int, ...]:
        """Where the PG belongs: CRUSH over the OSDs that are in, up or not, with the balancer's moves."""
        osds = self.crush.place(pg << self._shift)
        for instead_of, use in self.map.moves.get(pg, ()):
            if use in self.crush.leaves and use not in osds:
                osds = tuple([use if osd == instead_of else osd for osd in osds])
        return osds

    def members(self, pg: int) -> tuple[int, ...]:
        """The OSDs that hold the PG, primary first."""
        try:
            return self._members[pg]
        except KeyError:
            members = self._members[pg] = self.wanted(pg)
            return members

    def targets(self, pg: int) -> tuple[int, ...]:
        """The newcomers to fill: wanted, up, and not yet members."""
        members = self.map.pinned.get(pg)
        if members is None:
            return ()
        return tuple([osd for osd in self.wanted(pg) if osd not in members and self.map.osds[osd].up])
