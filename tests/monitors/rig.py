"""Maps to test on, and real monitors with scripted OSDs on an in-memory network with a virtual clock."""

import asyncio
import random
import selectors

import msgspec

from crushstore.client import Client
from crushstore.environment import Environment
from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.placement.cluster_map import Address, Osd
from crushstore.placement.features import KNOWN_FEATURES
from crushstore.placement.layout import Layout
from crushstore.wire.messages import Ping, Pong, Request
from crushstore.wire.osd_reports import (
    BEACON_SECONDS,
    Beacon,
    Boot,
    ChangeMembers,
    PackingReport,
    PgReport,
    ReportFailure,
)
from monitors.core import Monitor
from monitors.epochs import changes
from monitors.epochs.transition import advance


def make_osd(osd, host=None, weight=1000, rack="", drive=None):
    return Osd(osd, Address(host or f"h{osd}", f"osd.{osd}"), f"disk{osd}", drive or f"drive{osd}", weight, rack)


def boot_call(osd, boot=1):
    return Boot(osd.id, osd.disk, boot, osd.address, osd.drive, features=len(KNOWN_FEATURES))


def step(layout, change, *arguments, spared=()):
    return advance(layout, change(layout, *arguments), spared)


def running(osds, settings=None):
    """A layout in which every OSD is up with boot 1."""
    osds = [make_osd(osd) for osd in range(osds)] if isinstance(osds, int) else osds
    first = changes.first_map("test", osds, (), settings)
    up = {osd.id: msgspec.structs.replace(osd, up=True, boot=1) for osd in osds}
    return Layout(msgspec.structs.replace(first, osds=up))


def ask(layout, pg, members):
    call = ChangeMembers([(pg, layout.map.terms[pg], tuple(members))], layout.map.pg_bits)
    return step(layout, changes.change_members, call)


def filled(layout):
    """Every PG that can fills its newcomers."""
    asks = [
        (pg, layout.map.terms[pg], layout.members(pg) + layout.targets(pg))
        for pg in layout.map.pinned
        if layout.targets(pg) and layout.map.osds[layout.members(pg)[0]].up
    ]
    return step(layout, changes.change_members, ChangeMembers(asks, layout.map.pg_bits))


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = _JumpingSelector()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now


class _End:
    def __init__(self, world, host, receiver):
        self.world, self.host, self.receiver, self.other, self.open = world, host, receiver, None, True

    def send(self, message):
        if self.open and self.other and (self.host, self.other.host) not in self.world.cut:
            asyncio.get_running_loop().call_soon(self.other.deliver, message)

    def deliver(self, message):
        if self.open:
            self.receiver.received(self, [message])

    def hung_up(self):
        if self.open:
            self.open = False
            self.receiver.closed(self)

    def flush(self):
        pass

    def close(self):
        self.open = False
        if self.other and (self.host, self.other.host) not in self.world.cut:
            asyncio.get_running_loop().call_soon(self.other.hung_up)


class _Network:
    def __init__(self, world, host):
        self.world, self.host = world, host

    def connect(self, address, receiver):
        near = _End(self.world, self.host, receiver)
        if address in self.world.listening:
            near.other = _End(self.world, address.host, self.world.listening[address])
            near.other.other = near
        else:
            asyncio.get_running_loop().call_soon(near.hung_up)
        return near

    async def listen(self, address, receiver):
        self.world.listening[address] = receiver
        self.close = lambda: self.world.listening.pop(address, None)
        return self


class SharedStore:
    """What etcd is to the monitors. It yields, so that they race."""

    def __init__(self, cluster_map):
        self.map, self.reachable, self.history = cluster_map, True, [cluster_map]

    async def read(self):
        await asyncio.sleep(0.001)
        if not self.reachable:
            raise UnavailableError("etcd has no leader")
        return self.map

    async def swap(self, epoch, new):
        await self.read()
        if epoch != self.map.epoch:
            return False
        self.map = new
        self.history.append(new)
        return True

    async def changed(self, epoch):
        await asyncio.sleep(0.05)


class ScriptedOsd:
    """Boots, sends beacons and says that its PGs are active. It fills nobody."""

    def __init__(self, world, osd):
        self.world, self.osd, self.boot = world, osd, world.random.getrandbits(32)
        self.frozen, self.fullness, self.state = False, "ok", "active"
        self.client = world.new_client(osd.host)
        self.links = [world.env(osd.host).network.connect(address, self) for address in world.addresses]
        world.listening[osd.address] = self
        self.task = asyncio.create_task(self.run())

    def received(self, connection, messages):
        if isinstance(messages[0], Ping) and not self.frozen:
            connection.send(Pong())

    def closed(self, connection):
        if connection in self.links:
            index = self.links.index(connection)
            self.links[index] = None

    async def run(self):
        await self.client.start(patient=True)
        while True:
            if not self.frozen:
                me = self.client.map.osds[self.osd.id]
                if not me.up or me.boot != self.boot:
                    booting = self.client.ask_monitor(boot_call(self.osd, self.boot), seconds=0.3)
                    await asyncio.gather(booting, return_exceptions=True)
                self.beacon()
            await asyncio.sleep(BEACON_SECONDS)

    def beacon(self):
        layout = self.client.layout
        led = [
            PgReport(pg, layout.map.terms[pg], self.state) for pg in layout.pgs if layout.members(pg)[0] == self.osd.id
        ]
        beacon = Beacon(self.osd.id, self.boot, layout.map.epoch, 10, 90, 100, self.fullness, led, 0, {}, {"g": 1})
        beacon.packing = PackingReport(counted=[report.pg for report in led])
        beacon.features = len(KNOWN_FEATURES)
        request = Request(0, 0, 0, 0, 0, "", "Beacon", msgspec.Raw(msgspec.msgpack.encode(beacon)))
        for index, address in enumerate(self.world.addresses):
            self.links[index] = self.links[index] or self.world.env(self.osd.host).network.connect(address, self)
            self.links[index].send(request)

    async def report(self, other, refused=False):
        await self.client.ask_monitor(ReportFailure(self.osd.id, self.boot, other.osd.id, other.boot, refused))

    def kill(self):
        self.task.cancel()
        del self.world.listening[self.osd.address]
        self.client.close()
        for link in filter(None, self.links):
            link.close()


class World:
    def __init__(self, osds=3, monitors=1):
        self.listening, self.cut, self.random = {}, set(), random.Random(1)
        self.addresses = tuple(Address(f"m{index}", "monitor") for index in range(monitors))
        self.store = SharedStore(changes.first_map("test", [make_osd(osd) for osd in range(osds)], self.addresses))
        self.monitors, self.osds = {}, {}

    def env(self, host):
        return Environment(_Network(self, host), host, asyncio.get_running_loop().time, random=self.random)

    def new_client(self, host, monitors=None):
        return Client(self.env(host), monitors or self.addresses)

    async def start_monitor(self, index=0):
        address = self.addresses[index]
        self.monitors[index] = Monitor(self.env(address.host), self.store, address)
        await self.monitors[index].start()

    def start_osd(self, osd):
        self.osds[osd] = ScriptedOsd(self, self.store.map.osds[osd])

    async def start(self):
        for index in range(len(self.addresses)):
            await self.start_monitor(index)
        for osd in self.store.map.osds:
            self.start_osd(osd)
        self.client = self.new_client("operator")
        await self.client.start()
        await asyncio.sleep(10)

    @property
    def down(self):
        return {osd.id for osd in self.store.map.osds.values() if not osd.up}

    @property
    def ever_down(self):
        return {o.id for seen in self.store.history for o in seen.osds.values() if o.boot and not o.up}

    async def refusal(self, call):
        try:
            await self.client.ask_monitor(call)
        except CrushstoreError as error:
            return error
        raise AssertionError(f"{call} was accepted")


def in_world(osds=3, monitors=1, started=True):
    """Run an async test with a `World`, in virtual time."""

    def decorate(test):
        async def main():
            world = World(osds, monitors)
            if started:
                await world.start()
            await test(world)
            for monitor in world.monitors.values():
                monitor.close()
                await monitor.wait()

        def run():
            with asyncio.Runner(loop_factory=VirtualLoop) as runner:
                runner.run(main())

        return run

    return decorate
