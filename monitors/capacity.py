"""How much is stored, and how much more fits. Pure."""

from collections import Counter
from collections.abc import Mapping

from crushstore.admin.status import Capacity
from crushstore.wire.osd_reports import Beacon
from monitors.census import Census


def capacity_of(census: Census, beacons: Mapping[int, Beacon]) -> Capacity:
    """An OSD that is down counts as it last reported, for as long as the cluster relies on it."""
    osds = census.layout.map.osds
    counted = {
        osd: beacon
        for osd, beacon in beacons.items()
        if osd in osds and (osd in census.alive or osds[osd].inside or census.member_of[osd])
    }
    drives: dict[tuple[str, str], Beacon] = {}
    pgs: Counter[tuple[str, str]] = Counter()
    for osd in sorted(counted, key=lambda osd: osd in census.alive):
        drive = osds[osd].host, osds[osd].drive
        drives[drive] = counted[osd]
        pgs[drive] += census.wanted_for[osd]
    # New data is spread as the PGs are, and writes fail once any drive is full, however much the others have left.
    rooms = (_room_bytes(drives[drive]) * len(census.states) // count for drive, count in pgs.items() if count)
    return Capacity(
        used_bytes=sum(beacon.used_bytes for beacon in counted.values()),
        free_bytes=sum(beacon.free_bytes for beacon in drives.values()),
        total_bytes=sum(beacon.total_bytes for beacon in drives.values()),
        down_bytes=sum(beacon.used_bytes for osd, beacon in counted.items() if osd not in census.alive),
        room_bytes=min(rooms, default=None),
    )


def _room_bytes(beacon: Beacon) -> int:
    """Release 0.1.0 reports no features, and no room."""
    return max(0, beacon.room_bytes) if beacon.features else beacon.free_bytes
