"""A cluster of an older release is upgraded under faults, while old programs come and go."""

import asyncio
import contextlib
import dataclasses

from crushstore.admin.calls import STALE_MONITOR
from crushstore.client import Client
from crushstore.errors import OUTDATED, MethodError, UnavailableError
from crushstore.placement.cluster_map import with_features
from crushstore.placement.features import KNOWN_FEATURES
from crushstore.placement.layout import Layout
from crushstore.wire.call import Call
from osd.methods.dispatch import StoredObject, method
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.workload import Workload


class SimStamp(Call[tuple[bool, bool]]):
    """Returns whether the object had the new form, and whether the OSD's map allows it."""

    effect = "write"
    new_form: bool


@method
def _stamp(stored: StoredObject, call: SimStamp) -> tuple[bool, bool]:
    had, allowed = stored.get(b"form") == b"new", bool(stored.features)
    stored.put(b"form", b"new" if call.new_form and allowed else b"old")
    return had, allowed


def _older(environment):
    return dataclasses.replace(environment, features=())


class Upgrade(Workload, seeds=10):
    @staticmethod
    def adapt(plan, random):
        return dataclasses.replace(plan, storm_seconds=8, fault_seconds=1.5, think_seconds=0.2)

    def __init__(self, cluster):
        super().__init__(cluster)
        cluster.shared.layout = Layout(with_features(cluster.map, ()))
        cluster.shared.observers.append(self._check_map)
        self._director = asyncio.get_running_loop()
        self._old_processes = {}  # Of each machine, the last that ran the older release.
        for machine in (*cluster.osds.values(), *cluster.monitors):
            self._run_both_releases(machine)

    def _run_both_releases(self, machine):
        main, upgrade_at = machine.main, self.random.uniform(0, 5)

        async def either(environment):
            # An OSD may be taken back to the old release. A monitor would refuse to read its map.
            relapse = machine.disk is not None and not self.stopping and self.random.random() < 0.3
            if self.world.now < upgrade_at or relapse:
                self._old_processes[machine] = machine.process
                seconds = max(upgrade_at - self.world.now, 0) + self.random.uniform(0, 1)
                self._director.call_later(seconds, self._restart, machine, machine.process)
                await self._until_refused(main(_older(environment)))
            else:
                await main(environment)

        machine.main = either

    async def _until_refused(self, work):
        try:
            await work
        except MethodError as error:
            if error.code != STALE_MONITOR:
                raise

    def _restart(self, machine, process):
        if machine.process is process:
            machine.kill()
            machine.start()

    def _check_map(self, before, after):
        if len(after.map.features) < len(before.map.features):
            raise Violation("gate", "a feature was turned off")
        for machine, process in self._old_processes.items():
            if after.map.features and machine.process is process and process.alive:
                if machine.disk is None:
                    raise Violation("gate", f"features are on while {machine.name} is old")
                entry = after.map.osds.get(machine.id)
                if entry and entry.up and machine.daemon and machine.daemon._boot.boot == entry.boot:
                    raise Violation("gate", f"features are on while {machine.name} is old and up")

    async def run(self, client):
        while not self.stopping:
            if client.map.features and self.random.random() < 0.3:
                await self._visit_as_old(client)
            await self._call(client)
            await self.think()

    async def _visit_as_old(self, client):
        old = Client(_older(client.environment), self.cluster.monitor_addresses)
        with contextlib.closing(old), contextlib.suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(1):
                await old.start()
                await self._call(old)

    async def _call(self, client):
        new = bool(client.environment.features)
        try:
            had, allowed = await client.call(f"object{self.random.randrange(3)}", SimStamp(new), seconds=1)
        except UnavailableError:
            return
        except MethodError as error:
            if error.code == OUTDATED and new:
                raise Violation("gate", "a client of this release was refused") from error
            return
        self.answers += 1
        if had and not (new and allowed):
            raise Violation("gate", "a program that does not know the new form wrote over it")

    def why_unfinished(self):
        return self.cluster.map.features != KNOWN_FEATURES and "the features never turned on"
