"""When a disk counts as full. The reserve lets deletes go on, and is capped so that large disks stay usable."""

from crushstore.placement.cluster_map import FOREVER_SECONDS, Fullness
from osd.store.disk import Space

_LEAST_RESERVE_BYTES = 48 << 20
_MOST_RESERVE_BYTES = 2 << 30
# For each third of a step of room from 3 steps up. A disk is nearly full at 2.
_TRASH_SECONDS = (0, 10, 60, 600, 3600, 6 * 3600, 86400, FOREVER_SECONDS)


def _reserve_bytes(space: Space) -> int:
    least = min(_LEAST_RESERVE_BYTES, space.total_bytes // 4)
    return min(max(space.total_bytes // 20, least), _MOST_RESERVE_BYTES)


def room_bytes(space: Space) -> int:
    return space.free_bytes - _reserve_bytes(space)


def _step_bytes(space: Space) -> int:
    return min(space.total_bytes // 20, _MOST_RESERVE_BYTES)


def trash_seconds(space: Space) -> int:
    index = 3 * room_bytes(space) // max(1, _step_bytes(space)) - 9
    return _TRASH_SECONDS[max(0, min(index, len(_TRASH_SECONDS) - 1))]


def fullness(space: Space) -> Fullness:
    room, step = room_bytes(space), _step_bytes(space)
    if room <= 0:
        return "full"
    if room <= step:
        return "no_backfill"
    return "near_full" if room <= 2 * step else "ok"
