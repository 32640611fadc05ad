"""The state of every PG, from the map and the primaries' latest reports. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from crushstore.admin.status import PG_LETTERS, PgCounts, Survives
from crushstore.packing.schemes import Tolerance
from crushstore.placement.cluster_map import Osd
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import Beacon, PgReport


def current_reports(layout: Layout, beacons: Mapping[int, Beacon]) -> dict[int, PgReport]:
    """What primaries say of their PGs' current terms. A split starts new terms, so old numbers never match."""
    terms = layout.map.terms
    return {
        report.pg: report
        for osd, beacon in beacons.items()
        for report in beacon.pgs
        if report.pg < len(terms) and terms[report.pg] == report.term and layout.members(report.pg)[0] == osd
    }


@dataclass
class Census:
    layout: Layout
    alive: Collection[int]
    reports: dict[int, PgReport]
    states: list[str] = field(default_factory=list)
    by_state: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    member_of: Counter[int] = field(default_factory=Counter)
    wanted_for: Counter[int] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        for pg in self.layout.pgs:
            state = self._state(pg)
            self.states.append(state)
            self.by_state[state].append(pg)
        self.member_of.update(osd for pg in self.layout.pgs for osd in self.layout.members(pg))
        self.wanted_for.update(osd for pg in self.layout.pgs for osd in self.layout.wanted(pg))

    def live_members(self, pg: int) -> list[int]:
        return [osd for osd in self.layout.members(pg) if osd in self.alive]

    def _state(self, pg: int) -> str:
        settings, live, report = self.layout.map.settings, len(self.live_members(pg)), self.reports.get(pg)
        if not live:
            return "down"
        if live < settings.min_copies:
            return "waiting"
        if live < len(self.layout.members(pg)) or report is None or report.state not in ("active", "filling"):
            return "peering"
        if live < settings.copies:
            return "degraded"
        return "moving" if pg in self.layout.map.pinned or report.state != "active" else "clean"

    def counts(self) -> PgCounts:
        counts = {state: len(self.by_state[state]) for state in PG_LETTERS}
        return PgCounts(len(self.states), serving=counts["clean"] + counts["moving"] + counts["degraded"], **counts)

    def letters(self) -> str:
        return "".join([PG_LETTERS[state] for state in self.states])

    def survives(self, coded: Tolerance | None = None) -> Survives:
        """`coded` is the least that any coded chunk would."""
        osds = self.layout.map.osds
        homes = [[osds[osd] for osd in live] for live in {frozenset(self.live_members(pg)) for pg in self.layout.pgs}]
        copies = min(len(home) for home in homes)
        drives = min(separate_drives(home) for home in homes)
        hosts = min(len({osd.host for osd in home}) for home in homes)
        racks = min(len({osd.rack for osd in home}) for home in homes)
        of_copies = Tolerance(copies - 1, drives - 1, hosts - 1, racks - 1)
        if copies and coded is not None and (least := coded.least(of_copies)) != of_copies:
            summary = f"The data would survive losing {least}."
            if least.osds < 1:
                summary = "Some data has too few live fragments to " + (
                    "be read." if least.osds < 0 else "survive the loss of an OSD or a drive."
                )
            return Survives(max(least.osds, 0), least.drives, least.hosts, least.racks, summary)
        if not copies:
            return Survives(0, 0, 0, 0, "Some data has no live copy.")
        if copies == 1:
            summary = "Some data has only one live copy, so it would not survive the loss of an OSD or a drive."
        elif drives == 1:
            one_drive = separate_drives(osds.values()) == 1
            cause = f"All {len(osds)} OSDs are on one drive" if one_drive else "Some data has every copy on one drive"
            summary = f"{cause}: the data would survive losing {_any(copies - 1, 'OSD')}, but not that drive."
        else:
            summary = f"The data would survive losing {of_copies}."
        return Survives(copies - 1, drives - 1, hosts - 1, racks - 1, summary)


def separate_drives(osds: Iterable[Osd]) -> int:
    """Volumes that have a drive in common count once."""
    groups: list[set[tuple[str, str]]] = []
    for osd in osds:
        own = {(osd.host, drive) for drive in osd.drive.split("+")}
        joined = own.union(*(group for group in groups if group & own))
        groups = [*(group for group in groups if not group & own), joined]
    return len(groups)


def _any(count: int, noun: str) -> str:
    return f"any one {noun}" if count == 1 else f"any {count} {noun}s"
