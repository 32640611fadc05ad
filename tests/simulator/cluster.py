"""The machines of a simulated cluster. Each runs one process of real product code."""

import asyncio
import contextlib
from random import Random

from crushstore.admin import calls
from crushstore.client import Client
from crushstore.environment import Environment
from crushstore.errors import MethodError, UnavailableError
from crushstore.placement.cluster_map import Address, ClusterMap, Osd
from crushstore.placement.features import KNOWN_FEATURES
from crushstore.placement.keys import MasterKeysInMemory
from monitors.core import Monitor
from osd.daemon import Daemon
from osd.folder import Identity
from osd.store.database import RuinedError
from tests.simulator.disk import SimulatedDisk, Threads
from tests.simulator.map_store import SharedMap, StoreClient
from tests.simulator.network import Network
from tests.simulator.scheduler import Process

CLUSTER = "simulated"
_CHECKPOINT_CHANCE = 0.1


class Machine:
    disk = None

    def __init__(self, cluster, name, host):
        self.cluster, self.name, self.host = cluster, name, host
        self.process = None
        self.master_keys = MasterKeysInMemory()  # As a synced file, it outlasts a crash.
        self.retired = False
        self.outages = 0  # Faults that keep it from starting.

    @property
    def address(self):
        return Address(self.host, self.name)

    @property
    def running(self):
        return self.process is not None and self.process.alive

    def start(self):
        if not self.running and not self.retired and not self.outages:
            cluster = self.cluster
            process = self.process = Process(cluster.world, self.name)
            offload = Threads(process, cluster.plan.sync_seconds, self.disk).offload
            random = Random(cluster.world.random.getrandbits(64))
            network = cluster.network.attach(process)
            clocks = process.time, process.time_ns
            process.run(
                self.main(Environment(network, self.host, *clocks, random, offload, master_keys=self.master_keys))
            )
            cluster.world.note(f"START {self.name}")

    def kill(self, power=False):
        if self.process is not None:
            self.process.kill(silently=power)
        if power and self.disk is not None:
            self.disk.lose_power()


class MonitorMachine(Machine):
    async def main(self, environment):
        self.monitor = Monitor(environment, StoreClient(self.cluster.shared, self.name), self.address)
        while True:
            try:
                await self.monitor.start()
                break
            except UnavailableError:
                pass
        await self.monitor.wait()


class OsdMachine(Machine):
    def __init__(self, cluster, osd_id, host):
        super().__init__(cluster, f"osd.{osd_id}", host)
        self.id = osd_id
        self.disk = self.own_disk = SimulatedDisk(cluster.world.random, f"disk{osd_id}")
        self.daemon = None

    @property
    def entry(self):
        return Osd(self.id, self.address, self.own_disk.id, f"drive{self.id}", 1000)

    async def main(self, environment):
        cluster, disk = self.cluster, self.disk
        identity = Identity(CLUSTER, self.id, disk.id)
        self.daemon = None
        try:
            client = Client(environment, cluster.monitor_addresses)
            daemon = self.daemon = Daemon(client, disk, identity, self.address, self.entry.drive, cluster.plan.tuning)
            cluster.daemons.append(daemon)
            database = daemon.records.database

            def committed():
                # SQLite has no write-ahead log in memory, so it never asks for a checkpoint.
                database.checkpoint_due |= cluster.world.random.random() < _CHECKPOINT_CHANCE
                return False

            disk.connection.set_commit_hook(committed)
            await daemon.run()
        except OSError:
            if not disk.failing:
                raise
        except RuinedError:
            if self is not cluster.victim:
                raise
            cluster.replace(self)
        except MethodError as error:
            removed = error.code == calls.UNKNOWN_OSD and self.id not in cluster.map.osds
            if not removed and not (error.code == calls.WRONG_DISK and disk is not self.own_disk):
                raise
        cluster.world.note("EXIT")
        self.process.kill()


class ClientMachine(Machine):
    """Runs `work(client)` whenever it starts."""

    def __init__(self, cluster, name, host, work):
        super().__init__(cluster, name, host)
        self._work = work
        self.finished = False

    async def main(self, environment):
        self.finished = False
        seeds = [machine.address for machine in self.cluster.osds.values()]
        client = Client(environment, self.cluster.monitor_addresses, seeds)
        await client.start(patient=True)
        await self._work(client)
        client.close()
        self.finished = self.retired = True


class Cluster:
    def __init__(self, world, plan):
        self.world, self.plan = world, plan
        self.network = Network(world, plan.latency_seconds)
        self.monitors = [MonitorMachine(self, f"monitor.{n}", f"m{n}") for n in range(plan.monitors)]
        self.monitor_addresses = tuple(machine.address for machine in self.monitors)
        self.osds = {n: OsdMachine(self, n, f"h{n % plan.hosts}") for n in range(plan.osds)}
        self.clients = []
        self.daemons = []  # Of the dead too.
        # Only this OSD's disk is ever damaged or lost, so every acknowledged write must survive.
        self.victim = None
        self.rotted = False
        self.errands = []
        entries = {osd: machine.entry for osd, machine in self.osds.items()}
        terms = [1] * (1 << plan.pg_bits)
        first = ClusterMap(
            CLUSTER,
            1,
            plan.pg_bits,
            terms,
            entries,
            plan.settings,
            self.monitor_addresses,
            next_osd=plan.osds,
            features=KNOWN_FEATURES,
        )
        self.shared = SharedMap(world, self.network, first)
        self._director = asyncio.get_running_loop()
        self._names = 0

    @property
    def layout(self):
        return self.shared.layout

    @property
    def map(self):
        return self.shared.layout.map

    @property
    def machines(self):
        return [machine for machine in (*self.osds.values(), *self.monitors, *self.clients) if not machine.retired]

    def start(self):
        for machine in self.machines:
            machine.start()

    def _any_host(self):
        return f"h{self.world.random.randrange(self.plan.hosts + 1)}"

    def add_client(self, work):
        """One that faults may hit, and that runs its work afresh after a crash."""
        self.clients.append(machine := ClientMachine(self, f"client.{len(self.clients)}", self._any_host(), work))
        machine.start()

    def with_client(self, work):
        """Return a future of `work(client)`, run on a machine that no fault aims at."""
        future = self._director.create_future()

        async def run(client):
            result = await work(client)
            if not future.done():
                future.set_result(result)

        self._names += 1
        self._director.call_soon(ClientMachine(self, f"admin.{self._names}", self._any_host(), run).start)
        return future

    def errand(self, work):
        """An operator's work, which must be over before the cluster counts as clean."""
        self.errands.append(self.with_client(work))

    async def add_osd(self, client):
        while True:
            machine = OsdMachine(self, await insist(client, calls.NextOsdId()), self._any_host())
            machine.disk = machine.own_disk = SimulatedDisk(self.world.random, f"disk{machine.id}-{len(self.errands)}")
            try:
                await insist(client, calls.AddOsd(machine.entry))
            except MethodError:
                continue
            if machine.id not in self.osds:
                break
        self.osds[machine.id] = machine
        self._director.call_soon(machine.start)

    async def remove_osd(self, client, machine):
        """Return False if the monitors refuse for any reason but PGs that still count on it."""
        try:
            await insist(client, calls.DrainOsd(machine.id))
            await insist(client, calls.RemoveOsd(machine.id), despite=calls.IN_USE, seconds=20)
        except MethodError:
            return machine.id not in self.map.osds
        machine.retired = True
        self._director.call_soon(machine.kill)
        return True

    def replace(self, machine):
        """Its disk is gone for good."""

        async def work(client):
            await self.add_osd(client)
            while not await self.remove_osd(client, machine):
                await asyncio.sleep(0.5)
                # The monitors refuse while too few others are left to take over.
                for other in [osd for osd in client.map.osds.values() if osd.drained and osd.id != machine.id]:
                    with contextlib.suppress(MethodError):
                        await insist(client, calls.DrainOsd(other.id, drained=False))
                if len(client.map.osds) <= client.map.settings.copies and machine.id in client.map.osds:
                    await self.add_osd(client)

        if not machine.retired:
            machine.retired = True
            self.errand(work)


async def insist(client, call, despite=None, seconds=0):
    """Ask the monitors until they answer, and for some seconds until the answer is not that refusal."""
    until = client.environment.monotonic() + seconds
    while True:
        try:
            return await client.ask_monitor(call)
        except UnavailableError:
            pass
        except MethodError as error:
            if error.code != despite or client.environment.monotonic() > until:
                raise
            await asyncio.sleep(0.3)
