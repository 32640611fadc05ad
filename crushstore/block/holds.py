"""Getting past whoever holds an image: a live holder is named, and a dead one is barred for good."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from crushstore.admin.calls import BarClient, GetEpoch
from crushstore.block.calls import ReleaseVolume, SightHolders, TouchStripe
from crushstore.block.catalog import Catalog
from crushstore.block.records import HELD, Holder, Sighting, Volume, stripe_names
from crushstore.client import Client
from crushstore.errors import MethodError

RENEW_SECONDS = 0.25
DEAD_AFTER_SECONDS = 15.0
# A pid proves little, since containers have their own. So a holder whose pid is gone must be silent as well.
_GONE_AFTER_SECONDS = 1.0
_POLL_SECONDS = 0.05
_EXPLAIN_SECONDS = 2.0


log = logging.getLogger(__name__)


def new_holder(client: Client, purpose: str) -> Holder:
    environment = client.environment
    return Holder(environment.random.getrandbits(63), client.id, environment.host, os.getpid(), purpose)


def _is_gone(client: Client, holder: Holder) -> bool:
    if holder.host != client.environment.host:
        return False
    try:
        return Path(f"/proc/{holder.pid}/stat").read_bytes().rpartition(b")")[2].startswith(b" Z")
    except OSError:
        return True


def _is_dead(client: Client, sighting: Sighting) -> bool:
    return sighting.silent_seconds >= (_GONE_AFTER_SECONDS if _is_gone(client, sighting.holder) else DEAD_AFTER_SECONDS)


async def live_holders(client: Client, name: str) -> tuple[Holder, ...]:
    """Those that a takeover would wait for. Where one's process seems gone, this waits to see if it renews."""
    began = client.environment.monotonic()
    while True:
        waited = client.environment.monotonic() - began
        alive = [seen for seen in await Catalog(client).call(SightHolders(name)) if not _is_dead(client, seen)]
        if not any(_is_gone(client, seen.holder) and seen.silent_seconds >= waited for seen in alive):
            return tuple(seen.holder for seen in alive)
        await asyncio.sleep(_POLL_SECONDS)


async def _evict(client: Client, volume: Volume, holder: Holder) -> None:
    await client.ask_monitor(BarClient(holder.client))
    while holder.client not in client.map.barred:
        await client.ask_monitor(GetEpoch())
    # An OSD that we have no other reason to call could otherwise go on serving the holder under an older map.
    await asyncio.gather(*(client.call(stripe, TouchStripe()) for stripe in stripe_names(volume.family)))
    await Catalog(client).call(ReleaseVolume(volume.name, holder.token))


async def past_holders[Result](
    client: Client, attempt: Callable[[], Awaitable[Result]], *, force: bool = False, wait_seconds: float = 0.0
) -> Result:
    """Repeat a call of the catalog until no holder is in its way.

    It fails once a holder has shown that it is alive and `wait_seconds` have passed. `force` bars a live one too.
    """
    first_refusal: float | None = None
    explained = False
    while True:
        waited = 0.0 if first_refusal is None else client.environment.monotonic() - first_refusal
        try:
            return await attempt()
        except MethodError as error:
            if error.code != HELD:
                raise
            volume, sightings = msgspec.msgpack.decode(error.detail, type=tuple[Volume, list[Sighting]])
            others = [seen for seen in sightings if seen.holder.client != client.id]
            dead = [seen.holder for seen in others if force or _is_dead(client, seen)]
            alive = not others or any(seen.silent_seconds < waited for seen in sightings)
            if not dead and alive and waited >= wait_seconds:
                raise
            if not dead and not explained and waited > _EXPLAIN_SECONDS:
                explained = True
                log.warning("%s. Waiting for it to answer, or to stay silent for %.0f s.", error, DEAD_AFTER_SECONDS)
        if first_refusal is None:
            first_refusal = client.environment.monotonic()
        for holder in dead:
            await _evict(client, volume, holder)
        if not dead:
            await asyncio.sleep(_POLL_SECONDS)
