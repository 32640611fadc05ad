"""What goes wrong. Each fault is a coroutine that does its harm, waits, and mends what can be mended."""

import asyncio
import contextlib

from crushstore.admin import calls
from crushstore.errors import MethodError, UnavailableError
from crushstore.placement.hashing import name_at, pg_range
from crushstore.wire.call import MAX_WRITE_SECONDS
from crushstore.wire.messages import Question, Request
from crushstore.wire.osd_reports import ScrubPg
from monitors.epochs import transition
from tests.simulator.cluster import insist
from tests.simulator.disk import TOTAL_BYTES, SimulatedDisk
from tests.simulator.map_store import STORE

FAULTS = {}
_MOST_OSDS = 7
_MOST_PG_BITS = 4
_IDLE_KINDS = {"Ping", "Pong", "Room", "Beacon", "ListHeard", "WatchMap"}


def fault(work):
    FAULTS[work.__name__] = work
    return work


def _kind(message):
    if type(message) is Request:
        return message.method
    return type(message.body if type(message) is Question else message).__name__


class Storm:
    """Starts faults at random times, or just as a certain kind of message leaves, and then aims at its two ends."""

    def __init__(self, cluster):
        self.cluster, self.network, self.random = cluster, cluster.network, cluster.world.random
        self.started = []
        self._calm = asyncio.get_running_loop().create_future()
        self._tasks = []
        self._focus = ()
        self._seen = {}

    async def rage(self):
        cluster, plan, random = self.cluster, self.cluster.plan, self.random
        until = cluster.world.now + plan.storm_seconds
        while (left := until - cluster.world.now) > 0:
            await self._wait_for_moment(min(random.expovariate(1 / plan.fault_seconds), left))
            self.started.append(name := random.choice(plan.faults))
            cluster.world.note(f"FAULT {name}")
            self._tasks.append(asyncio.get_running_loop().run((FAULTS | SLOW_FAULTS)[name](self)))
        await asyncio.sleep(random.random() * plan.fault_seconds)
        cluster.world.note("CALM")
        self._calm.set_result(None)

    async def ended(self):
        await asyncio.gather(*self._tasks)

    async def _wait_for_moment(self, seconds):
        sprung = asyncio.get_running_loop().create_future()
        traps, trapping = self.cluster.plan.traps, self.random.random() < 0.7
        seen = self._seen

        def tap(end, messages):
            for kind in map(_kind, messages):
                if kind in _IDLE_KINDS or (traps and kind not in traps):
                    continue
                # The rarer a kind has been, the likelier it is to spring the trap.
                seen[kind] = seen.get(kind, 0) + 1
                if not sprung.done() and self.random.random() * (3 + seen[kind]) < (3 if traps else 0.5):
                    sprung.set_result((end.name, end.other.name))

        self._focus = ()
        await asyncio.sleep(seconds * self.random.choice((0, 0.5)) if trapping else seconds)
        if trapping:
            self.network.tap = tap
            await asyncio.wait([sprung], timeout=2 * seconds)
            self.network.tap = None
            if sprung.done():
                self._focus = sprung.result()
                await asyncio.sleep(
                    self.random.choice((0, 0, 1, 3)) * self.random.random() * self.network.latency_seconds
                )

    def pick(self, machines):
        machines = [machine for machine in machines if not machine.retired] or list(machines)
        return self.random.choice([machine for machine in machines if machine.name in self._focus] or machines)

    def osd(self):
        return self.pick(self.cluster.osds.values())

    def ends(self):
        ends = list(self.network.ends)
        aimed = [end for end in ends if end.name in self._focus and end.other.name in self._focus]
        return aimed or self.random.sample(ends, min(len(ends), self.random.choice((1, 3, 10))))

    async def a_while(self, *choices):
        seconds = self.random.choice(choices or (0.02, 0.2, 0.6, 1.5, 8)) * self.random.uniform(0.5, 1.5)
        await asyncio.wait([self._calm], timeout=seconds)

    async def raising(self, counter, keys, *choices):
        for key in keys:
            counter[key] += 1
        await self.a_while(*choices)
        for key in keys:
            counter[key] -= 1
        self.network.retry_stalled()

    async def outage(self, machines, power):
        names = [machine.name for machine in machines]
        self.cluster.world.note(f"{'CUT' if power else 'KILL'} {names}")
        for machine in machines:
            machine.outages += 1
            machine.kill(power)
        # Its neighbours may or may not be told that nobody is there.
        await self.raising(self.network.dark, names if power and self.random.random() < 0.5 else ())
        for machine in machines:
            machine.outages -= 1
            machine.start()

    def operate(self, *requests):
        async def work(client):
            for call in requests:
                with contextlib.suppress(MethodError):
                    await insist(client, call)

        self.cluster.world.note(f"ASK {requests}")
        self.cluster.errand(work)

    def victim(self):
        """Return the one OSD whose disk may be damaged, unless a PG might have no other copy."""
        cluster, plan = self.cluster, self.cluster.plan
        if cluster.victim is None and plan.settings.min_copies > 1 and "accepted_loss" not in plan.faults:
            cluster.victim = self.osd()
        return cluster.victim


@fault
async def crash(storm):
    await storm.outage([storm.osd()], power=False)


@fault
async def power_cut(storm):
    await storm.outage([storm.osd()], power=True)


@fault
async def blackout(storm):
    cluster = storm.cluster
    await storm.outage([*cluster.osds.values(), *cluster.monitors * (storm.random.random() < 0.3)], power=True)


@fault
async def monitor_restart(storm):
    await storm.outage([storm.pick(storm.cluster.monitors)], power=storm.random.random() < 0.3)


@fault
async def client_crash(storm):
    await storm.outage([storm.pick(storm.cluster.clients)], power=storm.random.random() < 0.3)


async def _pause(storm, machine):
    storm.cluster.world.note(f"PAUSE {machine.name}")
    if (process := machine.process) is not None:
        process.pause()
        await storm.a_while(0.1, 0.5, 2, 8)
        process.resume()


@fault
async def pause(storm):
    await _pause(storm, storm.pick(storm.cluster.machines))


@fault
async def client_pause(storm):
    await _pause(storm, storm.pick(storm.cluster.clients))


def _divide(storm):
    """Return pairs of machines to keep apart: one and some others, or one with a client and all others."""
    cluster, random = storm.cluster, storm.random
    inside = [storm.osd().name if random.random() < 0.7 else storm.pick(cluster.machines).name]
    if random.random() < 0.5:
        inside.append(random.choice(cluster.clients).name)
    outside = [name for name in (*(machine.name for machine in cluster.machines), STORE) if name not in inside]
    if random.random() < 0.4:
        outside = random.sample(outside, random.randint(1, len(outside)))
    outward = [(near, far) for near in inside for far in outside]
    inward = [(far, near) for near, far in outward]
    pairs = random.choice((outward, inward, outward + inward, outward + inward))
    cluster.world.note(f"APART {inside} {outside} {'>' * (outward[0] in pairs)}{'<' * (inward[0] in pairs)}")
    return pairs


@fault
async def partition(storm):
    await storm.raising(storm.network.cuts, _divide(storm), 0.3, 1, 8)


@fault
async def firewall(storm):
    """Refused connections count as a death at once, so the cluster moves on while the OSD still runs."""
    await _wall_off(storm, _divide(storm))


@fault
async def usurp(storm):
    """A primary and one of its clients are walled off together, so neither hears that another has taken over."""
    cluster, random = storm.cluster, storm.random
    inside = [
        f"osd.{cluster.layout.members(random.choice(cluster.layout.pgs))[0]}",
        random.choice(cluster.clients).name,
    ]
    cluster.world.note(f"APART {inside}")
    outward = [(near, far.name) for near in inside for far in cluster.machines if far.name not in inside]
    await _wall_off(storm, outward + [(far, near) for near, far in outward], 0.6, 1)


async def _wall_off(storm, pairs, *seconds):
    for end in list(storm.network.ends):
        if (end.name, end.other.name) in pairs:
            end.reset()
    await storm.raising(storm.network.walls, pairs, *seconds)


@fault
async def stall(storm):
    ends = storm.ends()
    for end in ends:
        end.stalls += 1
    await storm.a_while()
    for end in ends:
        end.stalls -= 1
    storm.network.retry_stalled()


@fault
async def reset(storm):
    for end in storm.ends():
        end.reset()


@fault
async def late_delivery(storm):
    """One end hears of a reset at once, and what it had sent still arrives, long after."""
    ends = storm.ends()[:2]
    for end in ends:
        end.stalls += 1
    await storm.a_while(0.01, 0.1)
    for end in ends:
        end.other.hang_up()
    await storm.a_while()
    for end in ends:
        end.stalls -= 1
    storm.network.retry_stalled()


@fault
async def half_open(storm):
    """Neither end is told, and nothing gets through ever again."""
    for end in storm.ends()[:1]:
        end.stalls += 1
        end.other.stalls += 1


@fault
async def congestion(storm):
    storm.network.late_chance = storm.random.choice((0.02, 0.2))
    await storm.a_while(0.5, 8)
    storm.network.late_chance = 0


@fault
async def clock_step(storm):
    if (process := storm.pick(storm.cluster.machines).process) is not None:
        process.wall_step_ns += storm.random.choice((-1, 1)) * storm.random.choice((1, 100, 10**7)) * 10**9


@fault
async def slow_disk(storm):
    disk = storm.osd().disk
    disk.slowness = 0.3 / storm.cluster.plan.sync_seconds
    await storm.a_while()
    disk.slowness = 1


@fault
async def full_disk(storm):
    disk = storm.osd().disk
    disk.free_bytes = storm.random.choice((1 << 30, 3 << 30))
    await storm.a_while(0.7, 2)
    disk.free_bytes = TOTAL_BYTES // 2


@fault
async def failing_disk(storm):
    """Writes and syncs fail, and what they held is gone."""
    machine = storm.osd()
    disk = machine.disk
    disk.failing = True
    machine.outages += 1
    await storm.a_while(0.1, 0.6)
    machine.kill()
    if disk is machine.disk:
        disk.lose_power()
    disk.failing = False
    machine.outages -= 1
    machine.start()


@fault
async def rot(storm):
    if (machine := storm.victim()) and machine.disk.connection:
        storm.cluster.rotted = True
        for _ in range(storm.random.choice((1, 4))):
            storm.cluster.world.note(f"ROT {machine.name} {machine.disk.rot(storm.random.random() < 0.03)}")


@fault
async def lost_disk(storm):
    if machine := storm.victim():
        storm.cluster.world.note(f"LOST {machine.name}")
        machine.kill(power=True)
        storm.cluster.replace(machine)


@fault
async def restored_disk(storm):
    """One OSD is put back as it was a while ago, alone or while the whole cluster is down."""
    if machine := storm.victim():
        restore = machine.own_disk.back_up()
        await storm.a_while(0.01, 0.1, 0.5, 2)
        machines = storm.random.choice(([machine], list(storm.cluster.osds.values())))
        for stopped in machines:
            stopped.kill(power=True)
        storm.cluster.world.note(f"RESTORE {machine.name}")
        restore()
        for stopped in machines:
            stopped.start()


@fault
async def swapped_disk(storm):
    """An OSD starts on a new, empty disk that has its number, and later gets its own back."""
    machine = storm.osd()
    for disk in (SimulatedDisk(storm.random, "foreign"), machine.own_disk):
        storm.cluster.world.note(f"SWAP {machine.name} {disk.id}")
        machine.kill()
        machine.disk = disk
        machine.start()
        if disk is not machine.own_disk:
            await storm.a_while()


@fault
async def moved_disk(storm):
    machine = storm.osd()
    machine.kill()
    machine.host = f"h{storm.random.randrange(storm.cluster.plan.hosts + 1)}"
    await storm.outage([machine], power=False)


@fault
async def add_osd(storm):
    if len(storm.cluster.osds) + storm.started.count("add_osd") <= _MOST_OSDS:
        storm.cluster.errand(storm.cluster.add_osd)


@fault
async def drain(storm):
    osd = storm.osd().id
    storm.operate(calls.DrainOsd(osd))
    await storm.a_while(0.1, 0.5, 2)
    if storm.random.random() < 0.7:
        storm.operate(calls.DrainOsd(osd, drained=False))


@fault
async def remove_osd(storm):
    machine = storm.osd()
    storm.cluster.errand(lambda client: storm.cluster.remove_osd(client, machine))


@fault
async def reweight(storm):
    storm.operate(calls.SetWeight(storm.osd().id, storm.random.choice((1, 300, 3000, 10_000))))


@fault
async def split(storm):
    """PGs split at the next change of weights, once OSDs are meant to hold more of them."""
    cluster_map = storm.cluster.map
    bits = min(cluster_map.pg_bits + storm.random.choice((1, 1, 2)), _MOST_PG_BITS)
    transition.MIN_PGS_PER_OSD = (3 << bits) / (len(cluster_map.osds) + 1)
    storm.operate(calls.SetWeight(storm.osd().id, storm.random.randrange(900, 1100)))


@fault
async def settings(storm):
    random, least = storm.random, min(storm.cluster.plan.settings.min_copies, 2)
    match random.randrange(4):
        case 0:
            storm.operate(calls.SetSetting("maintenance", True))
        case 1:
            storm.operate(calls.SetSetting("min_copies", random.randint(least, 3)))
        case _:
            # Two copies bring a minimum of one with them.
            storm.operate(calls.SetSetting("copies", random.randint(1 if least == 1 else 3, 4)))


@fault
async def accepted_loss(storm):
    """The operator gives up a PG whose members are all dead, and then they come back after all."""
    cluster = storm.cluster
    pg, bits = storm.random.choice(cluster.layout.pgs), cluster.map.pg_bits
    machines = [cluster.osds[osd] for osd in cluster.layout.members(pg)]
    for machine in machines:
        machine.outages += 1
        machine.kill()
    await storm.a_while(0.3)

    async def work(client):
        with contextlib.suppress(MethodError):
            await insist(client, calls.AcceptLoss([pg], bits))

    await cluster.with_client(work)
    await storm.outage(machines, power=False)
    for machine in machines:
        machine.outages -= 1
        machine.start()


async def long_outage(storm):
    """Writes wait for longer than any outcome is kept, since no monitor is there to drop a dead member."""
    machines = [*storm.cluster.monitors, storm.osd()]
    for machine in machines:
        machine.outages += 1
        machine.kill()
    await asyncio.sleep(4 * MAX_WRITE_SECONDS)
    for machine in machines:
        machine.outages -= 1
        machine.start()


# These cost too much time to be drawn. A plan may still name them.
SLOW_FAULTS = {"long_outage": long_outage}


@fault
async def scrub(storm):
    bits = storm.cluster.map.pg_bits
    name = name_at(pg_range(storm.random.randrange(1 << bits), bits)[0], "scrub")

    async def work(client):
        with contextlib.suppress(UnavailableError):
            await client.call(name, ScrubPg())

    storm.cluster.errand(work)
