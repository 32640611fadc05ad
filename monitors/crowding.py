"""How long the trash may keep a file while a drive is filling up."""

from collections.abc import Collection

from crushstore.placement.cluster_map import FOREVER_SECONDS
from crushstore.wire.osd_reports import Beacon

_SMALL_SHARE = 16  # A trash this many times smaller than the least room cannot be what fills a drive.


def trash_seconds(beacons: Collection[Beacon]) -> int:
    """One limit for all buckets, so that the oldest goes first wherever it is."""
    trash_bytes = sum(beacon.gauges.get("trash_bytes", 0) for beacon in beacons)
    limits = (each.trash_seconds for each in beacons if trash_bytes * _SMALL_SHARE > max(0, each.room_bytes))
    return min(limits, default=FOREVER_SECONDS)
