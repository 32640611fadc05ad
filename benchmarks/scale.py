"""The real monitor, with simulated OSDs and clients, through the loss of a rack.

    python -m benchmarks.scale [--osds N] [--clients N] [--whole]

The monitor is a process of its own, with its map in a synced file. Every OSD and client has the connections and sends
the messages that a real one would. They hold no data, so a new copy is made in up to 10 s, and they share one decoded
map. The rack loses power: it goes silent, and no connection is reset.
"""

import argparse
import asyncio
import multiprocessing
import random
import resource
import tempfile
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import msgspec
import psutil
import uvloop
from msgspec.structs import replace

from benchmarks.placement import make_osd
from crushstore.admin.calls import GetStatus
from crushstore.client import Client
from crushstore.environment import Environment
from crushstore.placement.cluster_map import Address, Settings
from crushstore.placement.features import KNOWN_FEATURES
from crushstore.placement.layout import Layout
from crushstore.wire.map_history import MapHistory
from crushstore.wire.messages import MapChanges, NewMap, Ping, Reply, Request, WatchMap
from crushstore.wire.osd_reports import (
    BEACON_SECONDS,
    SILENCE_SECONDS,
    Beacon,
    Boot,
    ChangeMembers,
    PgReport,
    ReportFailure,
)
from crushstore.wire.sockets import SocketConnection, SocketNetwork
from monitors.core import Monitor
from monitors.epochs import changes
from monitors.store import FileStore, create_map_file

MONITOR = Address("here", "monitor")
HEAL_AFTER_SECONDS, FILL_SECONDS, IDLE_SECONDS = 10, 10, 10
FEATURES = len(KNOWN_FEATURES)


def run_monitor(folder, whole):
    async def serve():
        if whole:
            news = MapHistory.news
            MapHistory.news = lambda history, _: news(history, 0)
        environment = Environment(SocketNetwork("here", folder), "here")
        monitor = Monitor(environment, FileStore(environment, folder), MONITOR)
        await monitor.start()
        await monitor.wait()

    uvloop.run(serve())


class Crowd:
    def __init__(self, folder, layout):
        self.network, self.random = SocketNetwork("here", folder), random.Random(1)
        self.layout, self.maps = layout, MapHistory()
        self.maps.add(layout.map)
        self.members, self.received_bytes, self.sent_bytes = [], 0, 0
        updated, flush = SocketConnection.buffer_updated, SocketConnection.flush

        def counting_updated(connection, count):
            self.received_bytes += count
            updated(connection, count)

        def counting_flush(connection):
            self.sent_bytes += len(msgspec.msgpack.encode(connection._queued)) + 4 if connection._queued else 0
            flush(connection)

        SocketConnection.buffer_updated, SocketConnection.flush = counting_updated, counting_flush

    def adopt(self, cluster_map):
        if cluster_map and cluster_map.epoch > self.layout.map.epoch:
            self.maps.add(cluster_map)
            self.layout = Layout(cluster_map, self.layout)

    @property
    def led(self):
        return led_under(self.layout)

    def agree(self):
        return all(member.epoch == self.layout.map.epoch for member in self.members if member.alive)


@cache
def led_under(layout):
    led_under.cache_clear()
    led = defaultdict(list)
    for pg in layout.pgs:
        led[layout.members(pg)[0]].append(pg)
    return led


class Watcher:
    def __init__(self, crowd):
        self.crowd, self.epoch, self.alive, self.connection = crowd, 0, True, None
        self.task = asyncio.create_task(self.run())
        crowd.members.append(self)

    def connect(self):
        self.connection = self.crowd.network.connect(MONITOR, self)
        self.connections = [self.connection]
        self.connection.send(Ping(FEATURES))
        self.connection.send(WatchMap(0))

    def received(self, connection, messages):
        for message in messages:
            if isinstance(message, NewMap | MapChanges):
                self.crowd.adopt(self.crowd.maps.read(message, connection.send))
                self.epoch = message.map.epoch if isinstance(message, NewMap) else message.epoch
            elif isinstance(message, Reply):
                self.answered(message.number)

    def closed(self, connection):
        if connection in self.connections:
            self.connection = None

    async def run(self):
        await asyncio.sleep(self.crowd.random.random())
        while self.alive:
            self.tick()
            await asyncio.sleep(BEACON_SECONDS)

    def tick(self):
        if self.connection is None:
            self.connect()
        self.connection.send(Ping())


class SimulatedOsd(Watcher):
    def __init__(self, crowd, osd):
        super().__init__(crowd)
        self.osd, self.asking, self.filled_at, self.silent = osd, set(), {}, []

    def connect(self):
        super().connect()
        self.asking.clear()
        self.beacons = self.crowd.network.connect(MONITOR, self)
        self.connections.append(self.beacons)

    def send(self, connection, number, call):
        arguments = msgspec.Raw(msgspec.msgpack.encode(call))
        connection.send(Request(self.osd.id, number, number, 0, self.epoch, "", type(call).__name__, arguments))

    def ask(self, topic, call):
        if topic not in self.asking:
            self.asking.add(topic)
            self.send(self.connection, topic, call)

    def answered(self, topic):
        self.asking.discard(topic)

    def tick(self):
        super().tick()
        layout, osd, now = self.crowd.layout, self.osd, time.monotonic()
        osds, terms, led = layout.map.osds, layout.map.terms, self.crowd.led[osd.id]
        if not osds[osd.id].up:
            self.ask(1, Boot(osd.id, osd.disk, 1, osd.address, osd.drive, features=FEATURES))
        reports = [PgReport(pg, terms[pg], "active") for pg in led]
        beacon = Beacon(osd.id, 1, self.epoch, 1, 99, 100, "ok", reports, 3 * len(led), {"requests": 0}, {}, FEATURES)
        self.send(self.beacons, 0, beacon)
        for peer in self.silent:
            if osds[peer].up:
                self.ask(3 + peer, ReportFailure(osd.id, 1, peer, 1, False))
        filled = [
            (pg, terms[pg], layout.members(pg) + targets)
            for pg in led
            if (targets := layout.targets(pg))
            and now > self.filled_at.setdefault((pg, targets), now + self.crowd.random.uniform(0, FILL_SECONDS))
        ]
        if filled:
            self.ask(2, ChangeMembers(filled, layout.map.pg_bits))


async def measure(folder, first, monitor, clients):
    crowd = Crowd(folder, Layout(first))
    led_under(crowd.layout)
    operator = Client(Environment(crowd.network, "here"), [MONITOR])
    await operator.start(patient=True)
    for _ in range(clients):
        Watcher(crowd)
    osds = [SimulatedOsd(crowd, osd) for osd in first.osds.values()]

    def count(state):
        return sum(map(state, crowd.layout.map.osds.values()))

    async def phase(name, done):
        began, cpu, epoch = time.monotonic(), sum(monitor.cpu_times()[:2]), crowd.layout.map.epoch
        crowd.received_bytes = crowd.sent_bytes = longest = 0
        while not (done() and crowd.agree()):
            await asyncio.sleep(0.05)
            asked = time.monotonic()
            await ping()
            longest = max(longest, time.monotonic() - asked)
        seconds, cpu = time.monotonic() - began, sum(monitor.cpu_times()[:2]) - cpu
        print(
            f"| {name} | {seconds:.1f} s | {cpu:.1f} s | {longest:.2f} s | {crowd.layout.map.epoch - epoch} "
            f"| {crowd.received_bytes / 2**20:,.1f} MiB | {crowd.sent_bytes / 2**20:.1f} MiB |",
            flush=True,
        )

    def all_well():
        return count(lambda osd: osd.up) == len(osds) and not crowd.layout.map.pinned

    def ping():
        return operator.ask_monitor(ReportFailure(-1, 0, -1, 0, False), seconds=120)

    print("| Until all agree that | Time | Monitor's CPU | Its slowest answer | Epochs | It sent | It received |")
    print("|---" * 7 + "|")
    await phase("Every OSD is up", all_well)
    idle_until = time.monotonic() + IDLE_SECONDS
    await phase("(Nothing happens)", lambda: time.monotonic() > idle_until)

    lost = {each.osd.id for each in osds if each.osd.rack == "rack0"}
    for each in osds:
        each.alive = each.osd.id not in lost
        peers = {peer for pg in crowd.led[each.osd.id] for peer in crowd.layout.members(pg)}
        asyncio.get_running_loop().call_later(SILENCE_SECONDS, each.silent.extend, peers & lost)
    await phase("The rack is down", lambda: count(lambda osd: not osd.up) >= len(lost))
    await phase(f"It is out, {HEAL_AFTER_SECONDS} s later", lambda: count(lambda osd: not osd.inside) >= len(lost))
    await phase("Every PG has three copies again", lambda: not crowd.layout.map.pinned)
    wrongly_down = count(lambda osd: not osd.up) - len(lost)
    for osd in lost:
        SimulatedOsd(crowd, first.osds[osd])
    for each in osds:
        each.silent.clear()
    await phase("The rack is back and filled", all_well)
    began = time.monotonic()
    await operator.ask_monitor(GetStatus())
    print(f"\n`status` takes {time.monotonic() - began:.2f} s. The monitor holds {monitor.memory_info().rss >> 20} MB.")
    print(f"{wrongly_down} working OSDs were marked down.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--osds", type=int, default=1000, help="ten to a host, in ten racks")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--whole", action="store_true", help="send every epoch whole, for comparison")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    osds = [make_osd(osd, osd // 10, 10, 4000) for osd in range(options.osds)]
    first = changes.first_map("scale", osds, (MONITOR,), replace(Settings(), heal_after_seconds=HEAL_AFTER_SECONDS))
    with tempfile.TemporaryDirectory() as name:
        create_map_file(folder := Path(name), first)
        monitor = multiprocessing.Process(target=run_monitor, args=(folder, options.whole), daemon=True)
        monitor.start()
        while not (folder / MONITOR.socket).exists():
            time.sleep(0.05)
        print(f"The monitor's process is {monitor.pid}.\n", flush=True)
        uvloop.run(measure(folder, first, psutil.Process(monitor.pid), options.clients))


if __name__ == "__main__":
    main()
