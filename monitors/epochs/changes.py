"""Each change that OSDs, operators and timers make to the map, as a pure function that proposes it or refuses."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.errors import OUTDATED_MESSAGE, CrushstoreError, MethodError
from crushstore.packing.schemes import parse_coding
from crushstore.placement.cluster_map import Address, ClusterMap, Fullness, Osd, Settings, with_features
from crushstore.placement.features import KNOWN_FEATURES, Feature, require_feature
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import Beacon, Boot, ChangeMembers
from monitors.epochs.balancer import balance
from monitors.epochs.transition import Proposal, choose_members, pg_bits_for
from monitors.packing import FragmentCensus

MAX_COPIES = 8
MAX_WEIGHT = 1_000_000_000
MAX_BARRED = 4096
_YEARS_100 = 100 * 365 * 24 * 3600
SETTING_RANGES = {
    "copies": (1, MAX_COPIES),
    "min_copies": (1, MAX_COPIES),
    "heal_after_seconds": (0, _YEARS_100),
    "scrub_interval_seconds": (1, _YEARS_100),
    "garbage_delay_seconds": (1, _YEARS_100),
    "shard_split_bytes": (1 << 12, 1 << 50),
    "pack_after_seconds": (0, _YEARS_100),
}


def usual_min_copies(copies: int) -> int:
    return copies - copies // 2


def first_map(
    cluster: str, osds: Sequence[Osd], monitors: tuple[Address, ...], settings: Settings | None = None
) -> ClusterMap:
    """Epoch 1. Every PG is empty, so its members are simply where it is wanted."""
    if settings is None:
        copies = min(Settings().copies, len(osds))
        settings = Settings(copies, usual_min_copies(copies))
    bits = pg_bits_for(len(osds), settings.copies)
    by_id = {osd.id: replace(osd, up=False, boot=0) for osd in osds}
    cluster_map = ClusterMap(cluster, 1, bits, [1] * (1 << bits), by_id, settings, monitors, next_osd=max(by_id) + 1)
    return with_features(replace(cluster_map, moves=balance(Layout(cluster_map))), KNOWN_FEATURES)


def _with(layout: Layout, osds: Iterable[Osd]) -> ClusterMap:
    return replace(layout.map, osds=layout.map.osds | {osd.id: osd for osd in osds})


def refuse(message: str) -> MethodError:
    return MethodError(calls.REFUSED, message)


def known_osd(cluster_map: ClusterMap, osd: int) -> Osd:
    if osd not in cluster_map.osds:
        raise MethodError(calls.UNKNOWN_OSD, f"there is no osd.{osd}. To list the OSDs, run: crushstore status")
    return cluster_map.osds[osd]


def boot(layout: Layout, call: Boot) -> Proposal:
    osd = layout.map.osds.get(call.osd)
    if call.features < len(layout.map.features):
        # An OSD of any release stops at this code, and shows the message.
        raise MethodError(calls.STALE_MONITOR, f"osd.{call.osd} will not start. {OUTDATED_MESSAGE}")
    if call.epoch > layout.map.epoch:
        raise MethodError(
            calls.STALE_MONITOR,
            f"osd.{call.osd} has seen epoch {call.epoch} of the map, but the monitor is at {layout.map.epoch}. "
            "Was the cluster's folder restored from a backup? To rebuild it from the disks, see: "
            "crushstore recover --help",
        )
    if osd is None:
        raise MethodError(calls.UNKNOWN_OSD, f"osd.{call.osd} is not in the cluster's map: it was removed.")
    if call.disk != osd.disk:
        raise MethodError(
            calls.WRONG_DISK,
            f"osd.{osd.id} has disk {call.disk} in its folder, but the map expects disk {osd.disk} there. "
            f"Is the right disk mounted? To replace it, run: crushstore osd add, then crushstore osd remove {osd.id}",
        )
    booted = replace(osd, up=True, inside=not osd.drained, boot=call.boot, address=call.address, drive=call.drive)
    return Proposal(_with(layout, [booted]))


def mark_down(layout: Layout, boots: dict[int, int]) -> Proposal:
    """Each OSD is named with the boot that failed, so that one that has restarted since is left alone."""
    failed = [osd for osd in layout.map.osds.values() if boots.get(osd.id) == osd.boot]
    return Proposal(_with(layout, [replace(osd, up=False) for osd in failed]))


def mark_out(layout: Layout, boots: dict[int, int]) -> Proposal:
    if layout.map.settings.maintenance:
        return Proposal(layout.map)
    lost = [osd for osd in layout.map.osds.values() if boots.get(osd.id) == osd.boot and not osd.up]
    return Proposal(_with(layout, [replace(osd, inside=False) for osd in lost]))


def set_fullness(layout: Layout, levels: dict[int, Fullness]) -> Proposal:
    osds = layout.map.osds
    return Proposal(_with(layout, [replace(osds[osd], fullness=level) for osd, level in levels.items() if osd in osds]))


def change_members(layout: Layout, call: ChangeMembers) -> Proposal:
    cluster_map = layout.map
    asked = {
        pg: tuple([osd for osd in members if osd in cluster_map.osds])
        for pg, term, members in call.changes
        if call.pg_bits == cluster_map.pg_bits and pg in layout.pgs and cluster_map.terms[pg] == term
    }
    return Proposal(cluster_map, asked)


def add_osd(layout: Layout, call: calls.AddOsd) -> Proposal:
    osd = call.osd
    twin = next((other for other in layout.map.osds.values() if other.disk == osd.disk), None)
    if twin is not None and twin.id == osd.id:
        return Proposal(layout.map)
    if twin is not None:
        raise refuse(f"disk {osd.disk} is already in the cluster, as osd.{twin.id}")
    if osd.id < layout.map.next_osd:
        raise MethodError(calls.ID_TAKEN, f"the id {osd.id} was just given to another OSD. Try again.")
    _check_weight(osd.weight)
    for other in layout.map.osds.values():
        if other.host == osd.host and other.rack != osd.rack:
            raise refuse(f"host {osd.host} is in rack {other.rack!r}, so its new OSD cannot be in {osd.rack!r}")
    return Proposal(replace(_with(layout, [replace(osd, up=False, boot=0)]), next_osd=osd.id + 1))


def _check_weight(weight: int) -> None:
    if not 1 <= weight <= MAX_WEIGHT:
        raise refuse(f"a weight is from 0.001 to {MAX_WEIGHT // 1000:,}. To empty an OSD, use: crushstore osd drain")


def set_weight(layout: Layout, call: calls.SetWeight) -> Proposal:
    osd = known_osd(layout.map, call.osd)
    _check_weight(call.weight)
    return Proposal(_with(layout, [replace(osd, weight=call.weight)]))


def _check_others_suffice(layout: Layout, osd: Osd, verb: str) -> None:
    # Taking a working OSD away needs working ones to take over. Giving up a dead one takes nothing away.
    others = [o for o in layout.map.osds.values() if o.id != osd.id and not o.drained and (o.up or not osd.up)]
    copies = layout.map.settings.copies
    if len(others) < copies:
        raise refuse(
            f"cannot {verb} osd.{osd.id}: too few OSDs would remain ({len(others)}) to hold {copies} copies.\n"
            "First add one with: crushstore osd add"
        )


def drain_osd(layout: Layout, call: calls.DrainOsd, beacons: Mapping[int, Beacon]) -> Proposal:
    osd = known_osd(layout.map, call.osd)
    if osd.drained == call.drained:
        return Proposal(layout.map)
    if call.drained:
        _check_others_suffice(layout, osd, "drain")
        _check_nothing_stranded(layout, osd, "drain")
        _check_fragments_can_go(FragmentCensus(layout, beacons), osd, "drain")
        _check_room(layout, osd, beacons)
    return Proposal(_with(layout, [replace(osd, drained=call.drained, inside=not call.drained)]))


def _check_room(layout: Layout, osd: Osd, beacons: Mapping[int, Beacon]) -> None:
    others = [other for other in layout.map.osds.values() if other.id != osd.id and other.inside and other.up]
    if osd.up and all(known.id in beacons for known in (osd, *others)):
        free = {(other.host, other.drive): beacons[other.id].free_bytes for other in others}
        used = beacons[osd.id].used_bytes
        if (osd.host, osd.drive) not in free and used > sum(free.values()):
            raise refuse(
                f"cannot drain osd.{osd.id}: it holds {used:,} bytes, and the others have room for "
                f"{sum(free.values()):,}.\nFirst add one with: crushstore osd add"
            )


def _check_nothing_stranded(layout: Layout, osd: Osd, verb: str) -> None:
    stranded = [pg for pg in down_pgs(layout) if osd.id in layout.members(pg)]
    if stranded:
        raise refuse(
            f"cannot {verb} osd.{osd.id}: data would be lost, as {len(stranded)} of its PGs have no live copy.\n"
            "Bring it or another of their OSDs back. If they are gone for good, see: crushstore lost"
        )


def remove_osd(layout: Layout, call: calls.RemoveOsd) -> Proposal:
    if call.osd not in layout.map.osds and 0 <= call.osd < layout.map.next_osd:
        return Proposal(layout.map)
    osd = known_osd(layout.map, call.osd)
    _check_nothing_stranded(layout, osd, "remove")
    if osd.up or not call.force:
        _check_others_suffice(layout, osd, "remove")
    held = sum(osd.id in layout.members(pg) for pg in layout.pgs)
    if held:
        raise MethodError(calls.IN_USE, f"{held} PGs still count on osd.{osd.id}")
    return Proposal(replace(layout.map, osds={key: kept for key, kept in layout.map.osds.items() if key != osd.id}))


def _check_fragments_can_go(fragments: FragmentCensus, osd: Osd, verb: str) -> None:
    if osd.id in fragments.awaited:
        raise refuse(
            f"cannot {verb} osd.{osd.id}: data would be lost, as chunks with fragments on it have too few others.\n"
            "Bring it or another of their OSDs back. If they are gone for good, see: crushstore lost"
        )


def remove_emptied_osd(layout: Layout, call: calls.RemoveOsd, beacons: Mapping[int, Beacon]) -> Proposal:
    """The map does not say where fragments are, so the primaries' reports must."""
    proposal = remove_osd(layout, call)
    if (osd := layout.map.osds.get(call.osd)) is not None:
        fragments = FragmentCensus(layout, beacons)
        _check_fragments_can_go(fragments, osd, "remove")
        if not fragments.can_spare(osd, call.force):
            raise MethodError(calls.IN_USE, f"osd.{osd.id} may still hold fragments")
    return proposal


def _set_coding(layout: Layout, value: str) -> Proposal:
    try:
        scheme = parse_coding(value)
    except CrushstoreError as error:
        raise refuse(str(error)) from None
    usable = sum(not osd.drained for osd in layout.map.osds.values())
    if scheme is not None and scheme.width > usable:
        raise refuse(f"{scheme} needs {scheme.width} OSDs, and there are {usable}. Add more: crushstore osd add")
    return Proposal(replace(layout.map, settings=replace(layout.map.settings, coding=value)))


def set_setting(layout: Layout, call: calls.SetSetting) -> Proposal:
    name, value, settings = call.name, call.value, layout.map.settings
    if name not in Settings.__struct_fields__:
        raise refuse(f"there is no setting {name!r}. The settings are: {', '.join(Settings.__struct_fields__)}")
    if name in ("coding", "pack_after_seconds"):
        require_feature(layout.map.features, Feature.PACKING, name)
    if name == "coding":
        return _set_coding(layout, str(value))
    if isinstance(value, str):
        raise refuse(f"{name} cannot be {value[:40]!r}")
    if isinstance(getattr(settings, name), bool):
        if not isinstance(value, bool):
            raise refuse(f"{name} is true or false")
    else:
        low, high = SETTING_RANGES.get(name, (0, 1 << 62))
        if isinstance(value, bool) or not low <= value <= high:
            raise refuse(f"{name} is a whole number from {low} to {high}")
    next_min_copies = 0 if name == "min_copies" else layout.map.next_min_copies
    if value == getattr(settings, name):
        return Proposal(replace(layout.map, next_min_copies=next_min_copies))
    if name == "copies":
        usable = sum(not osd.drained for osd in layout.map.osds.values())
        if value > max(usable, settings.copies):
            raise refuse(f"{value} copies need {value} OSDs, and there are {usable}. Add more: crushstore osd add")
        # With fewer copies, a minimum that was kept as it is would stop PGs at the first failure.
        if value < settings.copies:
            settings = replace(settings, min_copies=min(settings.min_copies, usual_min_copies(value)))
        # With more, it must wait for the copies to be made.
        rises = (value > settings.copies or next_min_copies) and usual_min_copies(value) > settings.min_copies
        next_min_copies = usual_min_copies(value) if rises else 0
    if name == "min_copies":
        if value > settings.copies:
            raise refuse(f"min_copies cannot be above copies, which is {settings.copies}")
        short = sum(settings.min_copies <= len(layout.members(pg)) < value for pg in layout.pgs)
        if short:
            raise refuse(
                f"min_copies {value} would stop {short} PGs that have fewer copies just now. First run: crushstore wait"
            )
    return Proposal(replace(layout.map, settings=replace(settings, **{name: value}), next_min_copies=next_min_copies))


def can_raise_min_copies(layout: Layout) -> bool:
    osds, wanted = layout.map.osds, layout.map.next_min_copies
    return bool(wanted) and all(sum(osds[osd].up for osd in layout.members(pg)) >= wanted for pg in layout.pgs)


def raise_min_copies(layout: Layout) -> Proposal:
    if not can_raise_min_copies(layout):
        return Proposal(layout.map)
    return set_setting(layout, calls.SetSetting("min_copies", layout.map.next_min_copies))


def bar_client(layout: Layout, call: calls.BarClient) -> Proposal:
    if call.client in layout.map.barred:
        return Proposal(layout.map)
    return Proposal(replace(layout.map, barred=(*layout.map.barred, call.client)[-MAX_BARRED:]))


def down_pgs(layout: Layout) -> list[int]:
    """The PGs that have no live member."""
    up = {osd.id for osd in layout.map.osds.values() if osd.up}
    return [pg for pg in layout.pgs if up.isdisjoint(layout.members(pg))]


def _lost_pgs(layout: Layout, call: calls.AcceptLoss) -> list[int]:
    if call.pg_bits != layout.map.pg_bits:
        raise refuse("the PGs have split since the report was made. Run the command again.")
    return sorted(set(call.pgs).intersection(down_pgs(layout)))


def give_up_members(layout: Layout, call: calls.AcceptLoss) -> Proposal:
    """The first half of accepting a loss: the dead members go out, so that the PGs are wanted on live OSDs."""
    dead = {osd for pg in _lost_pgs(layout, call) for osd in layout.members(pg)}
    dead |= {osd.id for osd in layout.map.osds.values() if osd.id in call.osds and not osd.up}
    return Proposal(_with(layout, [replace(layout.map.osds[osd], inside=False) for osd in sorted(dead)]))


def accept_loss(layout: Layout, call: calls.AcceptLoss) -> Proposal:
    reborn = {}
    for pg in _lost_pgs(layout, call):
        live = [osd for osd in layout.wanted(pg) if layout.map.osds[osd].up]
        if not live:
            raise refuse(f"no OSD that should hold PG {pg} is up. First start one, or add one: crushstore osd add")
        reborn[pg] = live[0]
    if reborn and Feature.IMAGE_LOSS in layout.map.features and not layout.map.first_noticed_loss:
        return Proposal(replace(layout.map, first_noticed_loss=layout.map.epoch + 1), reborn=reborn)
    return Proposal(layout.map, reborn=reborn)


def is_needed(layout: Layout, osd: int) -> bool:
    """Whether some PG cannot serve, and this OSD would help it."""
    osds, enough = layout.map.osds, layout.map.settings.min_copies
    return any(
        sum(osds[member].up for member in layout.members(pg)) < enough
        for pg in layout.pgs
        if osd in layout.members(pg) or osd in layout.wanted(pg)
    )


def stuck_pgs(layout: Layout, spared: Collection[int]) -> list[int]:
    """The PGs that could go on without a down member, or drop their pin, but that no change has touched."""
    cluster_map = layout.map
    up = {osd.id for osd in cluster_map.osds.values() if osd.up}
    return [
        pg
        for pg in (cluster_map.pinned if len(up) == len(cluster_map.osds) else layout.pgs)
        if (pg in cluster_map.pinned or not up.issuperset(layout.members(pg)))
        and len(up.intersection(members := layout.members(pg))) >= cluster_map.settings.min_copies
        and choose_members(cluster_map, members, layout.wanted(pg), None, up, spared) != members
    ]


def describe(before: ClusterMap, after: ClusterMap) -> str:
    """One line for the log."""

    def state(osd: Osd | None) -> str:
        if osd is None:
            return "removed"
        place = "drained" if osd.drained else "in" if osd.inside else "out"
        return f"{'up' if osd.up else 'down'}, {place}, {osd.fullness}, weight {osd.weight / 1000:g}"

    news = [
        f"osd.{osd} is {state(after.osds.get(osd))}"
        for osd in before.osds | after.osds
        if before.osds.get(osd) != after.osds.get(osd)
    ]
    if before.settings != after.settings:
        news.append(str(after.settings))
    fresh = sum(term > before.epoch for term in after.terms)
    return "; ".join([*news, f"{fresh} of {len(after.terms)} PGs start a term, {len(after.pinned)} are pinned"])
