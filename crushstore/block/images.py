"""Creating, opening, snapshotting, cloning and removing images."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from crushstore.block import calls, surveys
from crushstore.block.catalog import Catalog
from crushstore.block.disk import Disk
from crushstore.block.holds import live_holders, new_holder, past_holders
from crushstore.block.records import (
    MAX_IMAGE_BYTES,
    Extent,
    Volume,
    branch_of,
    check_name,
    check_size,
    new_family,
)
from crushstore.client import Client
from crushstore.errors import CrushstoreError
from crushstore.placement.features import Feature, require_feature
from crushstore.tasks import gather_all
from crushstore.wire.call import Call

_SNAPSHOT_SECONDS = 60.0


@dataclass(frozen=True)
class Usage:
    """Stored bytes, before they are copied."""

    image: Volume
    snapshots: list[Volume]  # Oldest first.
    used_bytes: int  # By the image and its snapshots.
    inherited_bytes: int  # By the snapshot that it was cloned from.
    snapshot_bytes: dict[str, int]  # What each snapshot holds that no earlier one does.
    lost: dict[str, list[Extent]]  # For the image and each snapshot, the bytes that cannot be read.


class Images:
    """A takeover bars a whole client, so give each disk that must outlive another's takeover a client of its own."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._catalog = Catalog(client)

    async def get(self, name: str) -> Volume:
        check_name(name)
        return await self._catalog.call(calls.GetVolume(name))

    async def volumes(self) -> list[Volume]:
        """Every image and snapshot, with the holders that are alive, and its parent's present name if it has one."""
        volumes = await self._catalog.volumes()
        snapshots: dict[tuple[int, int], list[str]] = {}
        for volume in volumes:
            if volume.is_snapshot:
                snapshots.setdefault((volume.family, volume.view[-1]), []).append(volume.name)

        async def as_it_is(volume: Volume) -> Volume:
            own_name = volume.parent.partition("@")[2]
            named = snapshots.get((volume.family, volume.inherited), ())
            parent = next((name for name in named if name.partition("@")[2] == own_name), "")
            asks = volume.holders and self._catalog.upgraded
            holders = await live_holders(self._client, volume.name) if asks else volume.holders
            return replace(volume, parent=parent, holders=holders)

        return await gather_all(map(as_it_is, volumes))

    async def family(self, volume: Volume) -> list[Volume]:
        return [other for other in await self._catalog.volumes() if other.family == volume.family]

    async def usage(self, name: str | None = None) -> list[Usage]:
        """Of one image, or of all. It reads the key of each of their records."""
        if name is not None:
            check_name(name, snapshot=False)
            await self.get(name)
        by_image: dict[str, list[Volume]] = {}
        for volume in await self.volumes():
            if name in (None, volume.image):
                by_image.setdefault(volume.image, []).append(volume)
        families: dict[int, tuple[Counter[int], set[str]]] = {}
        found = []
        for _, (image, *snapshots) in sorted(by_image.items()):
            if image.family not in families:
                families[image.family] = await surveys.measure(self._client, image.family)
            layers, damaged = families[image.family]
            snapshots.sort(key=lambda snapshot: snapshot.view[-1])
            inherited, *added = _first_seen(layers, image.inherited, [*snapshots, image])
            lost = {one.name: await surveys.lost_ranges(self._client, one, damaged) for one in (image, *snapshots)}
            by_snapshot = {snapshot.name: size for snapshot, size in zip(snapshots, added, strict=False)}
            found.append(Usage(image, snapshots, sum(added), inherited, by_snapshot, lost))
        return found

    async def layer_bytes(self, family: int) -> Counter[int]:
        return (await surveys.measure(self._client, family))[0]

    async def changed_ranges(self, volume: Volume, since: Volume | None) -> list[Extent]:
        """Where it may differ from another of its family, or from an empty image."""
        return await surveys.changed_ranges(self._client, volume, since.view if since else ())

    async def note_digest(self, snapshot: Volume, digest: bytes) -> None:
        if digest != snapshot.digest and self._catalog.upgraded:
            await self._catalog.call(calls.NoteDigest(snapshot.name, snapshot.family, snapshot.view, digest))

    def require_upgrade(self, what: str) -> None:
        require_feature(self._client.map.features, Feature.IMAGE_LOSS, what)

    async def create(self, name: str, size: int) -> Volume:
        check_name(name, snapshot=False)
        check_size(size)
        return await self._change(calls.CreateImage(name, self._new_family(), size))

    async def grow(self, name: str, size: int) -> Volume:
        """Also while it is served."""
        check_name(name, snapshot=False)
        check_size(size)
        return await self._change(calls.GrowImage(name, size))

    async def shrink(self, name: str, size: int) -> None:
        check_name(name, snapshot=False)
        check_size(size)
        async with self.open(name, "image resize") as disk:
            await disk.set_size(size)

    async def snapshot(self, name: str) -> Volume:
        check_name(name, snapshot=True)
        token = self._client.environment.random.getrandbits(63) or 1
        return await self._change(calls.TakeSnapshot(name, token), wait_seconds=_SNAPSHOT_SECONDS)

    async def clone(self, snapshot: str, name: str) -> Volume:
        check_name(snapshot, snapshot=True)
        check_name(name, snapshot=False)
        return await self._change(calls.CloneImage(snapshot, name))

    async def roll_back(self, snapshot: str) -> Volume:
        """Give the image the snapshot's bytes and size. Every snapshot stays, later ones too."""
        check_name(snapshot, snapshot=True)
        return await self._change(calls.RollBackImage(snapshot))

    async def rename(self, name: str, new_name: str) -> None:
        check_name(name, snapshot=False)
        check_name(new_name, snapshot=False)
        await self._change(calls.RenameImage(name, new_name), (await self.get(name)).family)

    async def remove(self, name: str, *, with_snapshots: bool = False) -> None:
        """The OSDs free the space afterwards."""
        check_name(name)
        await self._change(calls.RemoveVolume(name, with_snapshots), (await self.get(name)).family)

    @asynccontextmanager
    async def open(
        self, name: str, purpose: str, *, read_only: bool = False, force: bool = False, patient: bool = False
    ) -> AsyncIterator[Disk]:
        """An image has one holder at a time, and a snapshot many. `purpose` is what others are told of this one."""
        check_name(name)
        holder = new_holder(self._client, purpose)
        volume = await self._change(calls.HoldVolume(name, holder), force=force)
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
        volume = await self._change(calls.CreateImage(name, self._new_family(), MAX_IMAGE_BYTES, holder))
        disk = Disk(self._client, volume, holder, read_only=False, patient=False)
        try:
            yield disk
        finally:
            in_doubt = disk.failure
            await disk.close()
            if not disk.volume.complete and not in_doubt:
                with suppress(CrushstoreError):
                    await self.remove(name)

    def _new_family(self) -> int:
        return new_family(self._client.map.epoch, self._client.environment.random)

    async def _change[Result](
        self, call: Call[Result], family: int = 0, *, force: bool = False, wait_seconds: float = 0.0
    ) -> Result:
        """`family` is for a call that does not return a volume."""
        attempt, last_loss = partial(self._catalog.call, call), self._catalog.last_loss
        result = await past_holders(self._client, attempt, force=force, wait_seconds=wait_seconds)
        await self._catalog.back_up(result.family if isinstance(result, Volume) else family, last_loss)
        return result


def _first_seen(layers: Counter[int], inherited: int, volumes: list[Volume]) -> list[int]:
    """The bytes that are inherited, and then those that each volume is the first to see."""
    unseen: dict[int, list[int]] = {}
    for layer in sorted(layers, reverse=True):
        unseen.setdefault(branch_of(layer), []).append(layer)
    sizes = [0] * (1 + len(volumes))
    for at, volume in enumerate(volumes, 1):
        for tip in volume.view:
            branch = unseen.get(branch_of(tip), [])
            while branch and branch[-1] <= tip:
                layer = branch.pop()
                sizes[at if layer > inherited else 0] += layers[layer]
    return sizes
