"""Where the monitors keep the map: what etcd promises, with delays and outages."""

import asyncio

from crushstore.errors import UnavailableError
from crushstore.placement.layout import Layout

STORE = "store"  # Its name on the network, for partitions.


class SharedMap:
    def __init__(self, world, network, cluster_map):
        self.world, self.network = world, network
        self.layout = Layout(cluster_map)
        self.observers = []  # Each is called with the old layout and the new one.
        self.watching = []

    def swap(self, epoch, new):
        if epoch != self.layout.map.epoch:
            return False
        before, self.layout = self.layout, Layout(new, self.layout)
        if self.world.trace:
            pgs = (f"{pg}@{new.terms[pg]}={list(self.layout.members(pg))}" for pg in self.layout.pgs)
            down = [osd.id for osd in new.osds.values() if not osd.up]
            self.world.note(f"EPOCH {new.epoch} down={down} pinned={sorted(new.pinned)} {' '.join(pgs)}")
        for observer in self.observers:
            observer(before, self.layout)
        watching, self.watching = self.watching, []
        for future in watching:
            if not future.done():
                future.set_result(None)
        return True


class StoreClient:
    """The product's `MapStore`, for one monitor."""

    def __init__(self, shared, name):
        self._shared, self._name = shared, name

    async def _travel(self):
        network = self._shared.network
        await asyncio.sleep(network.latency())
        if network.cuts[self._name, STORE] or network.walls[self._name, STORE]:
            await asyncio.sleep(0.2)
            raise UnavailableError("the store cannot be reached")

    async def read(self):
        found = self._shared.layout.map
        await self._travel()
        return found

    async def swap(self, epoch, new):
        await self._travel()
        swapped = self._shared.swap(epoch, new)
        await self._travel()
        return swapped

    async def changed(self, epoch):
        if self._shared.layout.map.epoch <= epoch:
            self._shared.watching.append(future := asyncio.get_running_loop().create_future())
            await future
