"""Creating, opening, snapshotting, cloning and removing images."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from crushstore.block import calls
from crushstore.block.disk import Disk
from crushstore.block.holds import new_holder, past_holders
from crushstore.block.records import (
    CATALOG,
    MAX_IMAGE_BYTES,
    SEGMENT_BYTES,
    Volume,
    branch_of,
    check_name,
    check_size,
    stripe_names,
)
from crushstore.client import Client
from crushstore.errors import CrushstoreError
from crushstore.placement.hashing import object_hash, pg_of
from crushstore.wire.call import Call

_SNAPSHOT_SECONDS = 60.0


@dataclass(frozen=True)
class Usage:
    """Stored bytes, before they are copied."""

    image: Volume
    snapshots: list[Volume]  # Oldest first.
    used_bytes: int  # By the image and its snapshots.
    inherited_bytes: int  # By the snapshot that it was cloned from.


class Images:
    """A takeover bars a whole client, so give each disk that must outlive another's takeover a client of its own."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def get(self, name: str) -> Volume:
        check_name(name)
        return await self._client.call(CATALOG, calls.GetVolume(name))

    async def volumes(self) -> list[Volume]:
        """Every image and snapshot."""
        found: list[Volume] = []
        call = calls.ListVolumes()
        while page := await self._client.call(CATALOG, call):
            found += page
            call = calls.ListVolumes(page[-1].family, page[-1].name)
        return found

    async def usage(self, name: str | None = None) -> list[Usage]:
        """Of one image, or of all. It reads the key of each of their records."""
        if name is not None:
            check_name(name, snapshot=False)
            await self.get(name)
        by_image: dict[str, list[Volume]] = {}
        for volume in await self.volumes():
            if name in (None, volume.image):
                by_image.setdefault(volume.image, []).append(volume)
        families: dict[int, Counter[int]] = {}
        found = []
        for _, (image, *snapshots) in sorted(by_image.items()):
            if image.family not in families:
                families[image.family] = await self.layer_bytes(image.family)
            tips = {branch_of(tip): tip for tip in sorted(tip for one in (image, *snapshots) for tip in one.view)}
            seen = {at: size for at, size in families[image.family].items() if at <= tips.get(branch_of(at), 0)}
            inherited = sum(size for layer, size in seen.items() if layer <= image.inherited)
            snapshots.sort(key=lambda snapshot: snapshot.view[-1])
            found.append(Usage(image, snapshots, sum(seen.values()) - inherited, inherited))
        return found

    async def layer_bytes(self, family: int) -> Counter[int]:
        total: Counter[int] = Counter()

        async def measure(stripe: str) -> None:
            start = b""
            while True:
                layers, start = await self._client.call(stripe, calls.MeasureStripe(start))
                total.update(layers)
                if not start:
                    return

        await asyncio.gather(*map(measure, stripe_names(family)))
        return total

    async def create(self, name: str, size: int) -> Volume:
        check_name(name, snapshot=False)
        check_size(size)
        return await self._client.call(CATALOG, calls.CreateImage(name, self._new_id(), size))

    async def grow(self, name: str, size: int) -> Volume:
        """Also while it is served."""
        check_name(name, snapshot=False)
        check_size(size)
        return await self._client.call(CATALOG, calls.GrowImage(name, size))

    async def shrink(self, name: str, size: int) -> None:
        check_name(name, snapshot=False)
        check_size(size)
        async with self.open(name, "image resize") as disk:
            await disk.set_size(size)

    async def snapshot(self, name: str) -> Volume:
        check_name(name, snapshot=True)
        return await self._past_holders(calls.TakeSnapshot(name, self._new_id()), wait_seconds=_SNAPSHOT_SECONDS)

    async def clone(self, snapshot: str, name: str) -> Volume:
        check_name(snapshot, snapshot=True)
        check_name(name, snapshot=False)
        return await self._client.call(CATALOG, calls.CloneImage(snapshot, name))

    async def roll_back(self, snapshot: str) -> Volume:
        """Give the image the snapshot's bytes and size. Every snapshot stays, later ones too."""
        check_name(snapshot, snapshot=True)
        return await self._past_holders(calls.RollBackImage(snapshot))

    async def rename(self, name: str, new_name: str) -> None:
        check_name(name, snapshot=False)
        check_name(new_name, snapshot=False)
        await self._past_holders(calls.RenameImage(name, new_name))

    async def remove(self, name: str, *, with_snapshots: bool = False) -> None:
        """The OSDs free the space afterwards."""
        check_name(name)
        await self._past_holders(calls.RemoveVolume(name, with_snapshots))

    @asynccontextmanager
    async def open(
        self, name: str, purpose: str, *, read_only: bool = False, force: bool = False, patient: bool = False
    ) -> AsyncIterator[Disk]:
        """An image has one holder at a time, and a snapshot many. `purpose` is what others are told of this one."""
        check_name(name)
        holder = new_holder(self._client, purpose)
        volume = await self._past_holders(calls.HoldVolume(name, holder), force=force)
        disk = Disk(self._client, volume, holder, read_only=read_only, patient=patient)
        try:
            yield disk
        finally:
            await disk.close()

    @asynccontextmanager
    async def importing(self, name: str) -> AsyncIterator[Disk]:
        """A new image of the largest size, which nobody else can use before `set_size`. An error removes it."""
        check_name(name, snapshot=False)
        holder = new_holder(self._client, "image import")
        volume = await self._client.call(CATALOG, calls.CreateImage(name, self._new_id(), MAX_IMAGE_BYTES, holder))
        disk = Disk(self._client, volume, holder, read_only=False, patient=False)
        try:
            yield disk
        finally:
            in_doubt = disk.failure
            await disk.close()
            if not disk.volume.complete and not in_doubt:
                with suppress(CrushstoreError):
                    await self.remove(name)

    def _new_id(self) -> int:
        return self._client.environment.random.getrandbits(63) or 1

    async def _past_holders[Result](
        self, call: Call[Result], *, force: bool = False, wait_seconds: float = 0.0
    ) -> Result:
        attempt = partial(self._client.call, CATALOG, call)
        return await past_holders(self._client, attempt, force=force, wait_seconds=wait_seconds)


async def images_in_pgs(client: Client, pgs: Collection[int]) -> list[str] | None:
    """The images and snapshots that have bytes, written or not, in these PGs.

    None if the catalog is in one of them: then every image is lost, and their names too.
    """

    def is_inside(name: str) -> bool:
        return pg_of(object_hash(name), client.map.pg_bits) in pgs

    if is_inside(CATALOG):
        return None
    return sorted(
        volume.name
        for volume in await Images(client).volumes()
        if any(map(is_inside, stripe_names(volume.family)[: -(-volume.size // SEGMENT_BYTES)]))
    )
