"""Replication alone, by methods of its own: registers, counters, appends, conditions, scans and large values."""

import asyncio

from xxhash import xxh32_intdigest

from crushstore.errors import FULL, MethodError, UnavailableError
from crushstore.placement.hashing import name_at, object_hash, pg_of
from crushstore.wire.call import Call
from osd.methods.dispatch import METHODS, StoredObject, method, narrow
from osd.store.address import object_prefix
from osd.store.checksums import BLOCK_BYTES
from tests.simulator.audit import PATIENCE_SECONDS
from tests.simulator.disk import open_image
from tests.simulator.linearizability import History
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.workload import Workload

_COUNT = b"count"  # How many writes the object has had.
_KEYS = (b"a", b"b", b"c", b"d")
_MISMATCH, _MISSING = "Mismatch", "Missing"
_AUDIT_CHANCE = 0.15

# The object's count, and the sums of some values.
Seen = tuple[int, list[tuple[bytes, int]]]


class SimWrite(Call[Seen]):
    effect = "write"
    values: list[tuple[bytes, bytes | None]]
    append: bool = False
    if_odd: bool = False  # Refuse unless the count is odd, so that a late duplicate may fare differently.


class SimRead(Call[Seen]):
    key: bytes | None  # None scans.


class SimPutBlob(Call[None]):
    effect = "write"
    idempotent = True
    value: bytes


class SimReadBlob(Call[bytes]):
    any_copy = True
    offset: int
    length: int


def _count(stored):
    return int(stored.get(_COUNT) or 0)


@method
def _write(stored: StoredObject, call: SimWrite) -> Seen:
    count, replaced = _count(stored), []
    for key, value in call.values:
        before = stored.get(key) or b""
        replaced.append((key, xxh32_intdigest(before)))
        if value is None:
            stored.delete(key)
        else:
            stored.put(key, before[-300:] + value if call.append else value)
    if call.if_odd and count % 2 == 0:
        raise MethodError(_MISMATCH)
    stored.put(_COUNT, b"%d" % (count + 1))
    return count + 1, replaced


@narrow()
@method
def _read(stored: StoredObject, call: SimRead) -> Seen:
    found = stored.scan(b"", b"z", 100) if call.key is None else [(call.key, stored.get(call.key) or b"")]
    return _count(stored), [(key, xxh32_intdigest(value)) for key, value in found]


@method
def _put_blob(stored: StoredObject, call: SimPutBlob) -> None:
    stored.put(b"", call.value)


@method
def _read_blob(stored: StoredObject, call: SimReadBlob) -> bytes:
    if (value := stored.read(b"", call.offset, call.length)) is None:
        raise MethodError(_MISSING)
    return value


class _Model(dict):
    """An object on one machine that never fails."""

    put = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)

    def scan(self, start, end, limit):
        return sorted(self.items())


def _step(state, operation):
    model = _Model(state)
    try:
        result = METHODS[type(operation.call).__name__][2](model, operation.call)
        state = frozenset(model.items())
    except MethodError as error:
        result = error.code
    return [state] if operation.allows(result) else []


class Records(Workload, seeds=300):
    def __init__(self, cluster):
        super().__init__(cluster)
        names = [f"object{self.random.getrandbits(20)}-{n}" for n in range(self.random.choice((3, 8)))]
        self._histories = {name: History(self.world, name, frozenset(), _step) for name in names}
        self._hot = names[: self.random.choice((1, 2, 4))]
        self._read_share = self.random.choice((0.2, 0.5, 0.7))
        self._promised = {}  # The highest count that any client has been told.
        self._blobs = {}
        self._stored_blobs = []
        self._forfeited = set()
        cluster.shared.observers += [self._forfeit, self._audit_new_members]

    async def set_up(self, client):
        await asyncio.gather(
            *[self._call(client, name, self._any_write(), PATIENCE_SECONDS) for name in self._histories]
        )

    async def run(self, client):
        # One that only reads is not held up by a primary that can no longer write.
        read_share = 1 if self.random.random() < 0.3 else self._read_share
        await asyncio.gather(*[self._lane(client, read_share) for _ in range(self.random.choice((1, 2)))])

    async def _lane(self, client, read_share):
        random = self.random
        while not self.stopping:
            name = random.choice(self._hot if random.random() < 0.85 else list(self._histories))
            seconds = random.choice((30, 30, 30, 30, 0.3))
            if random.random() < 0.15 * (1 - read_share):
                await self._use_blob(client, seconds)
            elif random.random() < read_share:
                await self._call(client, name, SimRead(random.choice((*_KEYS, None))), seconds)
            else:
                await self._call(client, name, self._any_write(), seconds)
            await self.think()

    def _any_write(self):
        random = self.random
        keys = random.sample(_KEYS, random.choice((0, 1, 1, 1, 3)))
        values = [
            (key, random.randbytes(random.choice((4, 60, 1200))) if random.random() < 0.7 else None) for key in keys
        ]
        return SimWrite(values, append=random.random() < 0.3, if_odd=random.random() < 0.25)

    async def _call(self, client, name, call, seconds):
        history = self._histories[name]
        operation = history.begin(call, call.effect == "read")
        try:
            result = await client.call(name, call, seconds=seconds)
        except UnavailableError:
            if seconds == PATIENCE_SECONDS:
                raise Violation("stuck", f"{name} is unavailable although nothing is wrong") from None
            return
        except MethodError as error:
            if error.code == FULL:
                history.forget(operation)
                return
            if error.code != _MISMATCH:
                raise Violation("durability", f"{call!r:.100} on {name} failed: {error}") from None
            result = error.code
        else:
            if name in self._forfeited:
                return
            self._promised[name] = max(result[0], self._promised.get(name, 0))
            if self.random.random() < _AUDIT_CHANCE:
                for osd in self.cluster.layout.members(self._pg(name)):
                    self._audit(osd, [name])
        history.end(operation, result)
        self.answers += 1

    async def _use_blob(self, client, seconds):
        try:
            if self._stored_blobs and self.random.random() < 0.6:
                await self._check_blob(client, self.random.choice(self._stored_blobs), seconds)
            else:
                name = f"blob{len(self._blobs)}"
                self._blobs[name] = self.random.randbytes(self.random.choice((10, 1500, 1500, BLOCK_BYTES + 10)))
                await client.call(name, SimPutBlob(self._blobs[name]), seconds=seconds)
                self._stored_blobs.append(name)
        except UnavailableError:
            pass
        except MethodError as error:
            if error.code != FULL:
                raise

    async def _check_blob(self, client, name, seconds):
        value = self._blobs[name]
        offset = self.random.choice((0, self.random.randrange(len(value))))
        try:
            found = await client.call(name, SimReadBlob(offset, len(value)), seconds=seconds)
        except MethodError as error:
            found = error
        if found != value[offset:] and name not in self._forfeited:
            raise Violation("durability", f"reading {name} gave {found!r:.100}")

    def _pg(self, name):
        return pg_of(object_hash(name), self.cluster.map.pg_bits)

    def _forfeit(self, before, after):
        """Nothing is promised of what a lost PG held. New objects take over, and get every promise."""
        lost = [pg for pg, epoch in after.map.reborn.items() if epoch > before.map.epoch]
        self._forfeited.update(name for name in (*self._histories, *self._blobs) if self._pg(name) in lost)
        for name in [name for name in self._histories if name in self._forfeited]:
            del self._histories[name]
            self._promised.pop(name, None)
            heir = name_at(object_hash(name), f"{name}-{after.map.epoch}")
            self._histories[heir] = History(self.world, heir, frozenset(), _step)
            self._hot = [heir if hot == name else hot for hot in self._hot]

    def _audit_new_members(self, before, after):
        split = after.map.pg_bits - before.map.pg_bits
        for osd in after.map.osds:
            joined = [pg for pg in after.pgs if osd in after.members(pg) and osd not in before.members(pg >> split)]
            if joined:
                self._audit(osd, [name for name in self._promised if self._pg(name) in joined])

    def _audit(self, osd, names):
        """A member must have synced all that was acknowledged, whether or not a fault ever calls on it."""
        machine = self.cluster.osds[osd]
        if machine is self.cluster.victim:
            return
        database = open_image(machine.own_disk.synced_image)
        for name in names:
            count = database.execute("SELECT body FROM records WHERE address = ?", (object_prefix(name) + _COUNT,)).get
            if int(count or 0) < self._promised[name]:
                told = self._promised[name]
                raise Violation("durability", f"{name} was seen at {told}, and member osd.{osd} has synced {count}")

    async def check(self, client):
        reads = [self._call(client, name, SimRead(None), PATIENCE_SECONDS) for name in self._histories]
        await asyncio.gather(*reads, *[self._check_blob(client, name, PATIENCE_SECONDS) for name in self._stored_blobs])
        for history in self._histories.values():
            history.check()
