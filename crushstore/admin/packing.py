"""Packing the whole cluster on demand, and giving up chunks whose fragments are gone."""

import asyncio
import contextlib
from collections.abc import Callable

from crushstore.admin.calls import GetEpoch, GetStatus
from crushstore.client import Client
from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.packing.calls import FreeSpace, GiveUpChunks, PackNow
from crushstore.placement.features import Feature, require_feature
from crushstore.tasks import gather_all
from crushstore.wire.call import Call

_POLL_SECONDS = 0.1
_STALLED_SECONDS = 120
_LONG_SECONDS = 24 * 3600


async def _ask_all[Result](client: Client, call: Call[Result], seconds: float) -> list[Result]:
    return await gather_all(client.ask_osd(osd.id, call, seconds=seconds) for osd in client.map.osds.values() if osd.up)


def _check_serving(client: Client) -> None:
    osds, layout = client.map.osds, client.layout
    if any(sum(osds[osd].up for osd in layout.members(pg)) < client.map.settings.min_copies for pg in layout.pgs):
        raise UnavailableError("too few copies are alive for some PGs to be packed. See: crushstore status")


async def pack_cluster(client: Client, advanced: Callable[[int], None]) -> None:
    """Return once all that was written before is packed, and its space is free. `advanced` is told what is left."""
    await client.ask_monitor(GetEpoch())
    require_feature(client.map.features, Feature.PACKING, "packing")
    call, now = PackNow(client.environment.random.getrandbits(63)), client.environment.monotonic
    last, changed_at = -1, now()
    while True:
        _check_serving(client)
        with contextlib.suppress(UnavailableError):  # An OSD that fails meanwhile leaves its PGs to others.
            reports = await _ask_all(client, call, _STALLED_SECONDS)
            left, blocked = sum(each.left for each in reports), sum(each.blocked for each in reports)
            busy = any(each.busy or each.epoch != client.map.epoch for each in reports)
            advanced(left + blocked)
            if not left and not busy:
                await _ask_all(client, FreeSpace(), _LONG_SECONDS)
                break
            if busy or left != last:
                last, changed_at = left, now()
        if now() > changed_at + _STALLED_SECONDS:
            raise UnavailableError(f"packing has got nowhere for {_STALLED_SECONDS} s. See: crushstore status")
        await asyncio.sleep(_POLL_SECONDS)
    if blocked:
        raise CrushstoreError(
            f"all is packed but {blocked:,} chunks, which wait for OSDs that are down or full. See: crushstore status"
        )


async def give_up_chunks(client: Client, dead: list[int]) -> None:
    """Give up each chunk that cannot be read without those of `dead` that are still down."""
    while True:
        packing = (await client.ask_monitor(GetStatus())).packing
        with contextlib.suppress(UnavailableError):
            epoch = client.map.epoch
            none_left = packing.counted and not sum(await _ask_all(client, GiveUpChunks(dead), _LONG_SECONDS))
            # Until the monitors know it too, they refuse to remove those OSDs.
            if none_left and epoch == client.map.epoch and set(dead).isdisjoint(packing.awaited_osds):
                return
        await asyncio.sleep(_POLL_SECONDS)
