"""Block images: writes, trims, snapshots and clones, by holders that take over from each other, and lose PGs.

For a few sectors of each volume, the checker keeps the values that a read may give. A read narrows them to one.
"""

import asyncio
import dataclasses
import itertools
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

from crushstore.block import Images, TakenOverError, holds, records
from crushstore.block.records import CATALOG, CATALOG_BACKUPS, SECTOR_BYTES, SEGMENT_BYTES, is_stripe, stripe_names
from crushstore.client import Client
from crushstore.errors import BARRED, DAMAGED, FULL, MethodError, UnavailableError
from crushstore.placement.hashing import object_hash, pg_of
from osd.methods.images import chores, folding, stripe
from osd.store.address import name_and_key
from tests.simulator.audit import eventually
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.workload import Workload

_SEGMENTS, _SECTORS = 3, 4
_PLACES = [segment * SEGMENT_BYTES + at * SECTOR_BYTES for segment in range(_SEGMENTS) for at in range(_SECTORS)]
_ZEROS = bytes(SECTOR_BYTES)
_EXCUSED = (FULL, BARRED, records.HELD, records.NO_SUCH_IMAGE)


@dataclasses.dataclass
class _Volume:
    allowed: dict
    mended: dict = dataclasses.field(default_factory=dict)  # For each place, the last loss that a change came after.
    holder: object = None

    def copy(self):
        return _Volume({place: set(values) for place, values in self.allowed.items()}, dict(self.mended))


class BlockImages(Workload, seeds=10):
    def __init__(self, cluster):
        super().__init__(cluster)
        self._volumes = {"first": _Volume({place: {_ZEROS} for place in _PLACES})}
        self._numbers = itertools.count()
        self._stripes = []
        for owner, name, value in [
            (holds, "DEAD_AFTER_SECONDS", 1.0),
            (holds, "_is_gone", lambda client, holder: False),
            (holds, "os", SimpleNamespace(getpid=lambda: 1)),
            (stripe, "SPARE_PATCHES", 2),
            (stripe, "_IDLE_SECONDS", 0.2),
            (folding, "SPARE_PATCHES", 2),
            # Only the stripes that are used are swept and touched, which makes a run ten times as quick.
            *[(one, "stripe_names", lambda family: stripe_names(family)[:_SEGMENTS]) for one in (holds, chores)],
        ]:
            self.patches.enter_context(mock.patch.object(owner, name, value))

    @staticmethod
    def adapt(plan, random):
        faults = plan.faults
        if random.random() < 0.3:
            faults = ("accepted_loss", "crash", "reset")
        faults += (random.choice(("client_crash", "client_pause")),)
        return dataclasses.replace(
            plan,
            faults=faults,
            osds=max(plan.osds, plan.settings.copies + 2 * ("accepted_loss" in faults)),
            pg_bits=2,
            storm_seconds=plan.storm_seconds + 3,
            fault_seconds=plan.fault_seconds + 0.3,
        )

    async def set_up(self, client):
        self._stripes = stripe_names((await Images(client).create("first", _SEGMENTS * SEGMENT_BYTES)).family)

    async def run(self, client):
        while not self.stopping:
            # A takeover bars a client for good.
            with closing(Client(client.environment, self.cluster.monitor_addresses)) as own:
                await own.start(patient=True)
                try:
                    await self._use(own, self.random.choice(list(self._volumes)))
                except UnavailableError, TakenOverError:
                    pass
                except MethodError as error:
                    if error.code not in _EXCUSED:
                        raise Violation("refused", f"{error.code}: {error}") from error
            await self.think()

    async def _use(self, client, name):
        images, random, model = Images(client), self.random, self._volumes[name]
        if "@" in name and (choice := random.random()) < 0.6:
            if choice < 0.3:
                del self._volumes[name]
                await images.remove(name)
            else:
                await images.clone(name, clone := f"clone{next(self._numbers)}")
                self._volumes[clone] = model.copy()
            return
        async with images.open(name, "a guest", force="@" not in name and random.random() < 0.2) as disk:
            if client.id not in self.cluster.map.barred:
                model.holder = disk
            for _ in range(random.choice((3, 12))):
                if disk.read_only or (choice := random.random()) < 0.35:
                    await self._read(disk, model, random.choice(_PLACES))
                elif choice < 0.9:
                    await self._change(disk, model)
                else:
                    await images.snapshot(snapshot := f"{name}@{next(self._numbers)}")
                    if client.id not in self.cluster.map.barred:
                        self._volumes[snapshot] = model.copy()
                self.answers += 1
                await self.think()

    def _last_loss(self, name):
        return self.cluster.map.reborn.get(pg_of(object_hash(name), self.cluster.map.pg_bits), 0)

    async def _change(self, disk, model):
        random, first = self.random, self.random.choice(_PLACES)
        end = first + random.choice((1, 3)) * SECTOR_BYTES
        places = [place for place in _PLACES if first <= place < end]
        value = _ZEROS if random.random() < 0.25 else random.randbytes(8).ljust(SECTOR_BYTES)
        loss = self._last_loss(self._stripes[first // SEGMENT_BYTES])
        # Once another has opened the image, no change of ours may be seen.
        for place in places if model.holder is disk else ():
            model.allowed[place].add(value)
        await (disk.write(first, value * len(places)) if any(value) else disk.zero(first, SECTOR_BYTES * len(places)))
        for place in places if model.holder is disk else ():
            model.allowed[place], model.mended[place] = {value}, loss

    async def _read(self, disk, model, place):
        try:
            value = await disk.read(place, SECTOR_BYTES)
        except MethodError as error:
            lost = self._last_loss(self._stripes[place // SEGMENT_BYTES]) > model.mended.get(place, 0)
            if error.code == DAMAGED and (lost or model.holder is not disk):
                return
            raise
        if model.holder is disk:
            if value not in model.allowed[place]:
                expected = sorted(allowed[:8] for allowed in model.allowed[place])
                raise Violation("durability", f"{disk.volume.name} has {value[:8]} at {place}, not one of {expected}")
            model.allowed[place] = {value}

    def why_unfinished(self):
        busy = [osd for osd in self.cluster.map.osds if self.cluster.osds[osd].daemon.records.chores]
        return busy and f"chores are left on {busy}"

    @property
    def _forfeited(self):
        return all(map(self._last_loss, (CATALOG, *CATALOG_BACKUPS)))

    async def check(self, client):
        """Once all is swept, every volume must still read right. Once all are removed, nothing may be left."""
        await eventually(self.cluster, self.why_unfinished, "leak")
        images = Images(client)
        try:
            for name, model in {} if self._forfeited else self._volumes.items():
                async with images.open(name, "the check") as disk:
                    model.holder = disk
                    await asyncio.gather(*[self._read(disk, model, place) for place in _PLACES])
        except MethodError as error:
            raise Violation("durability", f"with no fault left: {error}") from error
        for volume in await images.volumes():
            if not volume.is_snapshot:
                await images.remove(volume.name, with_snapshots=True)

    def check_records(self, records):
        left = [key for name, key in map(name_and_key, records) if is_stripe(name)]
        if left and not self._forfeited:
            raise Violation("leak", f"with every image removed, these are left: {left}")
