"""Asking every stripe of a family: the space in each layer, the ranges that are lost, and those that have changed."""

from collections import Counter
from collections.abc import Iterable

from crushstore.block import calls
from crushstore.block.allocation import joined
from crushstore.block.records import LOST_LAYER, Extent, View, Volume, stripe_names
from crushstore.client import Client
from crushstore.tasks import gather_all


async def measure(client: Client, family: int) -> tuple[Counter[int], set[str]]:
    """Return the bytes in each layer, and the stripes that have lost something."""
    total: Counter[int] = Counter()
    damaged = set()

    async def measure_stripe(stripe: str) -> None:
        start = b""
        while True:
            layers, start = await client.call(stripe, calls.MeasureStripe(start))
            if layers.pop(LOST_LAYER, None) is not None:
                damaged.add(stripe)
            total.update(layers)
            if not start:
                return

    await gather_all(map(measure_stripe, stripe_names(family)))
    return total, damaged


async def lost_ranges(client: Client, volume: Volume, stripes: Iterable[str]) -> list[Extent]:
    found: list[Extent] = []

    async def search(stripe: str) -> None:
        start = 0
        while start < volume.size:
            call = calls.MapStripeLoss(volume.view, volume.shared, start, volume.size)
            extents, start = await client.call(stripe, call)
            found.extend((first, min(past, volume.size)) for first, past in extents if first < volume.size)

    if volume.complete:
        await gather_all(map(search, sorted(stripes)))
    return joined(found)


async def changed_ranges(client: Client, volume: Volume, other: View) -> list[Extent]:
    """Outside these, the two read the same. What went with a PG may have been a change, so it counts as one."""
    found: list[Extent] = []
    damaged = set()

    async def compare(stripe: str) -> None:
        start = b""
        while True:
            extents, start, lost = await client.call(stripe, calls.CompareInStripe(volume.view, other, start))
            found.extend(joined(extents))
            if lost:
                damaged.add(stripe)
            if not start:
                return

    await gather_all(map(compare, stripe_names(volume.family)))
    return joined(found + await lost_ranges(client, volume, damaged))
