"""Chunks that are written, read and deleted while they are compressed, coded, healed, moved and recoded."""

import asyncio
import contextlib
import dataclasses
from unittest import mock

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from crushstore.admin import calls
from crushstore.admin.packing import pack_cluster
from crushstore.errors import FULL, CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.calls.chunks import DeleteChunk, ReadChunk, WriteChunk
from crushstore.namespace.data.chunks import read_chunk
from crushstore.namespace.model.codes import Code
from crushstore.packing.calls import PutFragment
from crushstore.packing.schemes import Coding, Scheme, seed_of, tolerance
from crushstore.packing.stubs import SwapStub
from osd.methods import stubs as stub_methods
from osd.methods.dispatch import METHODS
from osd.methods.stubs import RAW, STUB, decode_stub, load_stub
from osd.packing import holder
from osd.store.address import FRAGMENTS, chunk_and_attempt, fragment_address, name_and_key, object_prefix, pg_holding
from tests.simulator import audit
from tests.simulator.disk import open_image
from tests.simulator.faults import SLOW_FAULTS
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.workload import Workload

# What gives up a disk's data on purpose, or leaves a PG one copy, has its own workload.
_UNSUITED = {"accepted_loss", "settings"}
# Beside the loss of two disks, a third OSD that drops out would be one loss too many.
_HARMLESS = {"client_crash", "client_pause", "monitor_restart", "clock_step", "add_osd", "reweight", "split", "scrub"}


def _fragments(connection):
    return connection.execute("SELECT address, body FROM records WHERE address >= ?", (FRAGMENTS,)).fetchall()


async def _victims(storm):
    """Once in a run, two OSDs whose disks may fail, at a moment when all that was acknowledged must survive that."""
    cluster = storm.cluster
    for _ in range(20):
        if cluster.victim is None and not audit.why_unclean(cluster):
            cluster.victim, other = storm.random.sample([cluster.osds[osd] for osd in cluster.map.osds], 2)
            return [cluster.victim, other]
        await storm.a_while(0.05)
    return []


def _lose(storm, machine):
    storm.cluster.world.note(f"LOST {machine.name}")
    machine.kill(power=True)
    storm.cluster.replace(machine)


async def lost_disks(storm):
    """As many as there is parity, at once."""
    for machine in await _victims(storm):
        _lose(storm, machine)


async def rot_while_healing(storm):
    if victims := await _victims(storm):
        _lose(storm, victims[0])
        storm.cluster.rotted = True
        for _ in range(4):
            if (disk := victims[1].disk).connection and (rows := _fragments(disk.connection)):
                address, body = storm.random.choice(rows)
                if type(body) is not int:
                    disk.connection.execute("UPDATE records SET body = x'00' WHERE address = ?", (address,))
                elif body > 0:
                    disk.connection.execute("UPDATE bodies SET value = x'00' WHERE id = ?", (body,))
                elif -body in disk.files:
                    disk.files[-body] = b""
            await storm.a_while(0.02, 0.2)


async def late_fragment(storm):
    """A fragment arrives long after its attempt was abandoned, and its drop."""
    data, osd = storm.random.randbytes(50), storm.osd().id
    call = PutFragment("chunk/0", storm.random.getrandbits(63), xxh3_64_intdigest(data), memoryview(data))

    async def work(client):
        with contextlib.suppress(CrushstoreError):
            await client.ask_osd(osd, call)

    storm.cluster.errand(work)


async def recoding(storm):
    storm.operate(calls.SetSetting("coding", storm.random.choice(("auto", "off", "2+2", "3+2", "2+3"))))


async def pack(storm):
    async def work(client):
        with contextlib.suppress(CrushstoreError):
            await pack_cluster(client, lambda left: None)

    storm.cluster.errand(work)


_OWN_FAULTS = (lost_disks, rot_while_healing, late_fragment, recoding, pack)
SLOW_FAULTS.update({work.__name__: work for work in _OWN_FAULTS})


class Packing(Workload, seeds=12):
    def __init__(self, cluster):
        super().__init__(cluster)
        self._data = {}  # Of every chunk that may have been written.
        self._kept = {}  # Those that were, and that nobody has begun to delete.
        self._deleted = []
        for module, name, short in ((stub_methods, "_ATTEMPT_SECONDS", 0.05), (holder, "_DOUBT_SECONDS", 0)):
            if cluster.plan.options.get(name, self.random.random() < 0.3):
                self.patches.enter_context(mock.patch.object(module, name, short))
        cluster.shared.observers.append(self._check_removals)
        call_type, decoder, self._real_swap = METHODS[SwapStub.__name__]
        self.patches.enter_context(mock.patch.dict(METHODS, {SwapStub.__name__: (call_type, decoder, self._swap)}))

    @staticmethod
    def adapt(plan, random):
        osds = random.choice((5, 5, 6, 6, 7))
        own = [work.__name__ for work in _OWN_FAULTS if random.random() < 0.3] or ["recoding"]
        suited = _HARMLESS if "lost_disks" in own else set(plan.faults) - _UNSUITED
        faults = own + [name for name in plan.faults if name in suited]
        coding = random.choice(("auto", "auto", "auto", "off", "2+2", "3+2"))
        settings = replace(
            plan.settings, copies=3, min_copies=2, coding=coding, pack_after_seconds=random.choice((0, 0, 1))
        )
        return dataclasses.replace(
            plan,
            osds=osds,
            hosts=random.choice((osds, osds, 3, 1)),
            clients=2,
            settings=settings,
            tuning=dataclasses.replace(plan.tuning, frame_bytes=random.choice((100, 256)), least_packed_bytes=40),
            storm_seconds=max(plan.storm_seconds, 2),
            think_seconds=0.25,
            faults=tuple(faults),
        )

    def _swap(self, chunk, call):
        """At the commit point: each new fragment is on its disk for good, and the chunk survives no less."""
        old, cluster_map = load_stub(chunk), chunk._context.map
        self._real_swap(chunk, call)
        new = call.new
        for fragment in set(new.fragments) - set(old.fragments if old else ()):
            disk = self.cluster.osds[fragment.osd].own_disk
            held = {address for address, _ in _fragments(open_image(disk.synced_image))}
            if fragment_address(chunk.name, fragment.attempt) not in held and not self._may_forget(fragment.osd):
                raise Violation("weakened", f"the stub of {chunk.name} names {fragment}, which is not synced")

        def survived(stub):
            osds = [cluster_map.osds[osd] for osd in stub.osds if osd in cluster_map.osds]
            return tolerance([osd for osd in osds if osd.up], stub.data)

        if new.fragments:
            spread = Coding(cluster_map).spread
            least = spread.of_copies
            if cluster_map.settings.coding != "auto":
                least = least.least(spread.tolerance(_scheme(new), seed_of(chunk.name, cluster_map.pg_bits)))
            if old and old.fragments:
                least = least.least(survived(old))
            if not survived(new).covers(least):
                raise Violation("weakened", f"{chunk.name} went from {old} to {new}, which survives less than {least}")

    def _check_removals(self, before, after):
        for osd in before.map.osds.keys() - after.map.osds.keys():
            for name in self._kept:
                primary = self.cluster.osds[after.members(pg_holding(object_prefix(name), after.map.pg_bits))[0]]
                if primary.running and primary.daemon and primary is not self.cluster.victim:
                    stored = primary.daemon.records.get(object_prefix(name) + STUB)
                    if stored and osd in decode_stub(stored).osds:
                        raise Violation("weakened", f"osd.{osd} was removed with a fragment of {name}")

    def _may_forget(self, osd):
        return self.cluster.osds[osd] is self.cluster.victim and "restored_disk" in self.cluster.plan.faults

    async def set_up(self, client):
        for _ in range(6):
            await self._write(client)
        if self.random.random() < 0.6:
            await pack_cluster(client, lambda left: None)

    async def _write(self, client):
        random, name = self.random, f"chunk/{len(self._data)}"
        parts = [random.choice((random.randbytes(size), bytes([size % 251]) * size)) for size in (30, 290, 811)]
        data = self._data[name] = b"".join(random.sample(parts, random.randint(1, 3)))
        await client.call(name, WriteChunk(memoryview(data)))
        self._kept[name] = None

    async def _read(self, client, name, start, end):
        try:
            found = b"".join(await read_chunk(client, name, ReadChunk(start, end - start)))
        except MethodError as error:
            if name in self._kept or error.code != Code.MISSING_CHUNK:
                raise Violation("durability", f"{name} cannot be read: {error}") from None
        else:
            if found != self._data[name][start:end]:
                raise Violation("durability", f"{name} does not have the bytes that were written")

    async def _act(self, client):
        random = self.random
        if not self._kept or (draw := random.random()) < 0.25:
            await self._write(client)
        elif draw < 0.35:
            del self._kept[name := random.choice(list(self._kept))]
            await client.call(name, DeleteChunk())
            self._deleted.append(name)
        else:
            name = random.choice(list(self._kept))
            start = random.randrange(size := len(self._data[name]))
            await self._read(client, name, *random.choice(((0, size), (start, random.randint(start + 1, size)))))
        self.answers += 1

    async def run(self, client):
        while not self.stopping:
            try:
                await self._act(client)
            except UnavailableError:
                pass
            except MethodError as error:
                if error.code != FULL:
                    raise
            await asyncio.sleep(self.random.expovariate(2 / self.cluster.plan.think_seconds))

    async def check(self, client):
        try:
            for name in list(self._kept):
                await self._read(client, name, 0, len(self._data[name]))
            if self.cluster.rotted:
                await audit.scrub_everything(self.cluster, client)
                await asyncio.sleep(1)  # An OSD that met a ruined index stops.
                await audit.settle(self.cluster)
            await audit.check_status(client)
            await pack_cluster(client, lambda left: None)
        except CrushstoreError as error:
            raise Violation("stuck", f"the cluster is clean, but {error}") from None

    def _stubs_and_fragments(self):
        stubs, fragments, loose = {}, {}, []
        for osd in self.cluster.map.osds:
            records = self.cluster.osds[osd].daemon.records
            for row in records.rows(b"", b"\xff" * 8, 10_000):
                if row[0] >= FRAGMENTS:
                    fragments[(osd, *chunk_and_attempt(row[0]))] = records, row
                elif (found := name_and_key(row[0]))[1] == STUB:
                    with contextlib.suppress(Exception):  # Another copy is sound.
                        stubs[found[0]] = decode_stub(records.value(row))
                elif found[1] > b"3":
                    loose.append(found)
        return stubs, fragments, loose

    def why_unfinished(self):
        stubs, fragments, loose = self._stubs_and_fragments()
        named = {(each.osd, name, each.attempt) for name, stub in stubs.items() for each in stub.fragments}
        if orphans := sorted(set(fragments) - named):
            return f"no stub names the fragments {orphans}"
        return loose and f"these records are left: {loose}"

    def check_records(self, records):
        stubs, fragments, _ = self._stubs_and_fragments()
        cluster_map, names = self.cluster.map, {name_and_key(address) for address in records}
        coding = Coding(cluster_map)
        for name in self._deleted:
            if (name, STUB) in names or (name, RAW) in names:
                raise Violation("leak", f"{name} was deleted, and is still there")
        for name in [name for name in self._kept if len(self._data[name]) >= 40]:
            stub, seed = stubs.get(name), seed_of(name, cluster_map.pg_bits)
            if stub is None or _scheme(stub) != coding.scheme_for(seed, _scheme(stub)):
                raise Violation("stuck", f"all is packed, but {name} has {stub}")
            if ((name, RAW) in names) != (not stub.fragments and not stub.frames):
                raise Violation("leak", f"{name} has {stub}, and raw bytes do not go with that")
            if stub.fragments and set(stub.osds) != set(coding.spread.place(seed, len(stub.osds))):
                raise Violation("stuck", f"the cluster is clean, but {name} has fragments on {stub.osds}")
            for each in stub.fragments:
                store, row = fragments.get((each.osd, name, each.attempt), (None, None))
                if row is None or xxh3_64_intdigest(store.value(row)) != each.checksum:
                    raise Violation("durability", f"the cluster is clean, but {name} lacks {each}")


def _scheme(stub):
    return Scheme(stub.data, len(stub.fragments) - stub.data) if stub.fragments else None
