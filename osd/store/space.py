"""When a disk counts as full. The reserve lets deletes go on, and is capped so that large disks stay usable."""

from crushstore.placement.cluster_map import Fullness
from osd.store.disk import Space

_LEAST_RESERVE_BYTES = 48 << 20
_MOST_RESERVE_BYTES = 2 << 30


def _reserve_bytes(space: Space) -> int:
    least = min(_LEAST_RESERVE_BYTES, space.total_bytes // 4)
    return min(max(space.total_bytes // 20, least), _MOST_RESERVE_BYTES)


def room_bytes(space: Space) -> int:
    return space.free_bytes - _reserve_bytes(space)


def fullness(space: Space) -> Fullness:
    room, step = room_bytes(space), min(space.total_bytes // 20, _MOST_RESERVE_BYTES)
    if room <= 0:
        return "full"
    if room <= step:
        return "no_backfill"
    return "near_full" if room <= 2 * step else "ok"
