"""The one step from a map to the next. Every change passes through `advance`, which alone sets members and terms."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from crushstore.placement.cluster_map import ClusterMap
from crushstore.placement.layout import Layout
from monitors.epochs.balancer import balance

FIRST_PG_BITS = 6
MAX_PG_BITS = 16
# PGs split when an OSD would hold fewer copies than this on average. With fewer, one PG is too coarse to balance by.
MIN_PGS_PER_OSD = 32

Members = tuple[int, ...]


@dataclass(frozen=True)
class Proposal:
    """A change: the map with new OSDs or settings, and what is asked for single PGs, by their present numbers."""

    map: ClusterMap
    # From primaries, in their current terms.
    asked: Mapping[int, Members] = field(default_factory=dict)
    # Accepted losses, each with the OSD that starts the PG again.
    reborn: Mapping[int, int] = field(default_factory=dict)
    # PGs to reconsider although nothing about them changed.
    review: Collection[int] = ()


def merged(base: ClusterMap, proposals: Sequence[Proposal]) -> Proposal:
    """Several may only change OSDs, or only ask for members. The first ask for a PG ends its term, so it wins."""
    if len(proposals) == 1:
        return proposals[0]
    changed = [each.map.osds for each in proposals if each.map.osds is not base.osds]
    osds = {osd.id: osd for table in changed for osd in table.values() if osd is not base.osds[osd.id]}
    asked = {pg: members for each in reversed(proposals) for pg, members in each.asked.items()}
    return Proposal(replace(base, osds=base.osds | osds) if osds else base, asked)


def pg_bits_for(osds: int, copies: int, at_least: int = FIRST_PG_BITS) -> int:
    bits = at_least
    while bits < MAX_PG_BITS and max(copies, 3) << bits < MIN_PGS_PER_OSD * osds:
        bits += 1
    return bits


def advance(old: Layout, proposal: Proposal, spared: Collection[int] = ()) -> Layout:
    """Return the next epoch, or `old` itself if nothing changes. `spared` OSDs stay members although they are down."""
    before, epoch = old.map, old.map.epoch + 1
    new = _place(old, proposal.map)
    after = new.map
    split = after.pg_bits - before.pg_bits
    if split and (proposal.asked or proposal.reborn):
        raise ValueError("a change that names PGs cannot also split them")
    restarted = {
        osd.id
        for osd in before.osds.values()
        if (now := after.osds.get(osd.id)) is None or (now.up, now.boot) != (osd.up, osd.boot)
    }
    everything = split or restarted or new.crush is not old.crush or after.settings != before.settings
    pgs: Iterable[int] = new.pgs if everything else sorted({*proposal.asked, *proposal.reborn, *proposal.review})
    terms = [epoch] * len(new.pgs) if split else list(before.terms)
    pinned = {} if split else dict(before.pinned)
    reborn = {(pg << split) + low: at for pg, at in before.reborn.items() for low in range(1 << split)}
    up = {osd.id for osd in after.osds.values() if osd.up}
    # PGs with fewer members than this start or stop serving when min_copies changes.
    minima = {before.settings.min_copies, after.settings.min_copies}
    threshold = max(minima) if len(minima) > 1 else 0

    for pg in pgs:
        was, wanted = old.members(pg >> split), new.wanted(pg)
        asked = proposal.asked.get(pg)
        new_term = bool(
            split
            or asked is not None
            or pg in proposal.reborn
            or wanted != old.wanted(pg)
            or not restarted.isdisjoint(was + wanted)
            or len(was) < threshold
        )
        if pg in proposal.reborn:
            members: Members = (proposal.reborn[pg],)
            reborn[pg] = epoch
        elif new_term or pg in proposal.review or (threshold and not up.issuperset(was)):
            members = choose_members(after, was, wanted, asked, up, spared)
        else:
            continue
        if new_term or members != was:
            terms[pg] = epoch
        if members == wanted:
            pinned.pop(pg, None)
        else:
            pinned[pg] = members

    after = replace(after, terms=terms, pinned=pinned, reborn=reborn)
    return old if after == before else Layout(replace(after, epoch=epoch), new)


def _place(old: Layout, proposed: ClusterMap) -> Layout:
    """Split PGs and balance them if the topology calls for it."""
    new = Layout(proposed, old)
    if new.crush is old.crush:
        return new
    bits = pg_bits_for(len(new.crush.leaves), proposed.settings.copies, proposed.pg_bits)
    new = Layout(replace(proposed, pg_bits=bits, moves={}), new)
    return Layout(replace(new.map, moves=balance(new, old)), new)


def choose_members(
    cluster_map: ClusterMap,
    members: Members,
    wanted: Members,
    asked: Members | None,
    up: Collection[int],
    spared: Collection[int],
) -> Members:
    """Every member holds everything, so any order is safe, and so is any subset of `min_copies` live ones."""
    copies = cluster_map.settings.copies
    enough = min(cluster_map.settings.min_copies, copies)
    distrusted = members[0] if asked is not None and members[0] not in asked else None
    pool = [osd for osd in dict.fromkeys(members + (asked or ())) if osd != distrusted]
    live = [osd for osd in pool if osd in up]
    dead = [osd for osd in pool if osd not in up]
    if live and len(live) == enough - 1 and distrusted is not None and distrusted in up:
        return (*live, distrusted)
    if len(live) < enough:
        return (*live, *dead) if distrusted is None else (*live, *dead, distrusted)
    if all(osd in live for osd in wanted):
        extras = [osd for osd in live if osd not in wanted]
        live = [*wanted, *extras[: copies - len(wanted)]]
    return (*live, *[osd for osd in dead if osd in spared and len(live) < copies])
