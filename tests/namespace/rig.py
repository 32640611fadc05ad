"""The real namespace, methods and chores on objects in memory, in virtual time, with control of every call."""

import asyncio
import bisect
import random
import selectors
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import msgspec

import osd.methods  # noqa: F401
from crushstore.client.client import _result_decoder
from crushstore.encryption.keyring import empty_keyring, next_generation
from crushstore.environment import Environment
from crushstore.errors import TOO_LARGE, CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.file.content import chunk_pieces, decode_runs
from crushstore.namespace.model.objects import chunk_name
from crushstore.namespace.model.records import Usage
from crushstore.namespace.routing.tuning import Tuning
from crushstore.placement.cluster_map import FOREVER_SECONDS, Settings
from crushstore.placement.features import KNOWN_FEATURES
from crushstore.wire.call import MAX_CALL_BYTES
from osd.methods.dispatch import CHORE_KEY, CHORES, METHODS
from osd.methods.shard.chores import tending
from osd.methods.shard.kinds import HEAD_BYTES, decode_head, decode_part
from osd.methods.shard.state import load_shard

TINY = Tuning(
    chunk_bytes=64,
    inline_bytes=40,
    patch_bytes=24,
    shards=4,
    page_runs=3,
    compact_runs=5,
    batch_records=4,
    large_folder_keys=3,
    verdict_bytes=200,
)
NO_TRASH = BucketSettings(trash_seconds=0)
KEYRING, MASTER_KEY = next_generation(
    msgspec.structs.replace(empty_keyring(bytes(32)), names=("", "named")), [], random.Random(0)
)
START_NS = 1_700_000_000 * 10**9


class _JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and nothing will wake it"
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


class MemoryObject:
    client = put_bytes = 0

    def __init__(self, rig, name):
        self.name = name
        self.memory = {}
        self.values, self.keys, self.undo = {}, [], []
        self.term_start = rig.term_start
        self._rig = rig

    settings = property(lambda self: self._rig.settings)
    features = property(lambda self: self._rig.features)
    time_ns = property(lambda self: self._rig.time_ns())
    serving_seconds = property(lambda self: self._rig.now() - self.term_start)

    def start_term(self):
        self.term_start = self._rig.now()
        self.memory.clear()

    def watch(self):
        return load_shard(self).watch

    def get(self, key):
        self._rig.work["reads"] += 1
        return self.values.get(key)

    def read(self, key, offset, length):
        return self.values[key][offset : offset + length] if key in self.values else None

    def size(self, key):
        return len(self.values[key]) if key in self.values else None

    def scan(self, start, end, limit, *, reverse=False):
        low, high = bisect.bisect_left(self.keys, start), bisect.bisect_left(self.keys, min(end, CHORE_KEY))
        keys = self.keys[max(low, high - limit) : high][::-1] if reverse else self.keys[low : min(high, low + limit)]
        self._rig.work["reads"] += 1 + len(keys)
        return [(key, self.values[key]) for key in keys]

    def sizes(self, start, end, limit, *, reverse=False):
        return [(key, len(value)) for key, value in self.scan(start, end, limit, reverse=reverse)]

    def put(self, key, value):
        self._rig.work["writes"] += 1
        self._rig.work["written_bytes"] += len(value or b"")
        self.put_bytes += len(value or b"")
        if self.put_bytes > MAX_CALL_BYTES:
            raise MethodError(TOO_LARGE)
        self.undo.append((key, self.values.get(key)))
        self.set(key, None if value is None else bytes(value))

    def delete(self, key):
        self.put(key, None)

    def set(self, key, value):
        if value is not None:
            if key not in self.values:
                bisect.insort(self.keys, key)
            self.values[key] = value
        elif self.values.pop(key, None) is not None:
            del self.keys[bisect.bisect_left(self.keys, key)]


class RigClient:
    """`before(name, call)`, if set, is awaited ahead of each call: it may hold the call up, or raise."""

    def __init__(self, rig):
        async def offload(work):
            return work()

        self.before = None
        self.environment = Environment(None, "here", rig.now, rig.time_ns, random.Random(rig.random.random()), offload)
        self.environment.master_keys.save([MASTER_KEY])
        self._rig = rig

    @property
    def map(self):
        rig = self._rig
        return SimpleNamespace(
            settings=rig.settings,
            features=rig.features,
            pg_bits=4,
            trash_seconds=rig.trash_seconds,
            keyring=KEYRING,
            osds=rig.osds,
        )

    def call(self, name, call, *, seconds=30):
        return asyncio.ensure_future(self._send(name, msgspec.structs.replace(call), msgspec.msgpack.encode(call)))

    async def _send(self, name, call, arguments):
        if self.before:
            await self.before(name, call)
        await self._rig.travel()
        try:
            return _result_decoder(type(call))(self._rig.execute(name, type(call), arguments))
        finally:
            await self._rig.travel()

    def die(self):
        async def refuse(name, call):
            raise UnavailableError("the client is dead")

        self.before = refuse

    def close(self):
        pass


class Rig:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.features = KNOWN_FEATURES
        self.osds = dict.fromkeys(range(3), SimpleNamespace(inside=True))
        self.settings = Settings(garbage_delay_seconds=8)
        self.trash_seconds = FOREVER_SECONDS
        self.objects = {}
        self.work = Counter()
        self.term_start = 0.0
        self.latency_seconds = 0.002
        self.now = asyncio.get_running_loop().time
        self.failures = []
        self.chore_client = RigClient(self)

    def time_ns(self):
        return START_NS + int(self.now() * 1e9)

    async def travel(self):
        await asyncio.sleep(self.latency_seconds * self.random.random())

    def configure(self, **settings):
        self.settings = msgspec.structs.replace(self.settings, **settings)

    def namespace(self, tuning=TINY):
        return Namespace(RigClient(self), tuning)

    async def bucket(self, tuning=TINY):
        """A new client's handle on the bucket `bkt`."""
        return await self.namespace(tuning).bucket("bkt")

    def new_term(self):
        self.term_start = self.now()
        for stored in self.objects.values():
            stored.start_term()

    def wake_chores(self):
        for stored in self.named("/shard/").values():
            stored.set(CHORE_KEY, b"shard")

    def execute(self, name, call_type, arguments):
        stored = self.objects.get(name) or self.objects.setdefault(name, MemoryObject(self, name))
        _, decoder, handler = METHODS[call_type.__name__]
        stored.undo, stored.put_bytes = [], 0
        self.work["calls"] += 1
        try:
            result = msgspec.msgpack.encode(handler(stored, decoder.decode(arguments)))
        except MethodError:
            for key, value in reversed(stored.undo):
                stored.set(key, value)
            raise
        assert call_type.effect != "read" or not stored.undo
        return result

    async def run_chores(self):
        client, running = self.chore_client, {}

        async def run(name, kind):
            try:
                trash_seconds, due = self.trash_seconds, (await CHORES[kind](client, name)).again_seconds + self.now()
                stored = self.objects[name]
                while self.now() < due and (stored.values.get(CHORE_KEY), self.trash_seconds) == (kind, trash_seconds):
                    await asyncio.sleep(min(1, due - self.now()) + 1e-6)
            except CrushstoreError:
                pass
            except Exception as error:
                self.failures.append(error)
            del running[name]

        while True:
            await asyncio.sleep(1)
            for name, stored in self.objects.items():
                if CHORE_KEY in stored.values and name not in running:
                    running[name] = asyncio.create_task(run(name, stored.values[CHORE_KEY]))

    def named(self, part):
        return {name: stored for name, stored in self.objects.items() if part in name and stored.values}

    def named_with_memory(self, part):
        return [stored for name, stored in self.objects.items() if part in name]

    async def audit(self):
        """Once the chores are done, exactly what heads and parts refer to is stored, and every count is right.

        The trash gives way first, as in a cluster that is filling up.
        """
        self.trash_seconds = 0
        for _ in range(100):
            await asyncio.sleep(5)
            if not any(key[:1] in b"gftz" for stored in self.named("/shard/").values() for key in stored.keys):
                break
        await asyncio.sleep(30)
        wanted = set()
        for stored in self.named("/shard/").values():
            wanted |= _audit_shard(stored)
        assert set(self.named("chunk/")) == wanted
        assert not self.named("moves/")
        self.trash_seconds = FOREVER_SECONDS


def _audit_shard(stored):
    stored.memory.clear()
    shard = load_shard(stored)
    assert shard.state.phase == "serving" and not shard.fences and not shard.state.strays
    usage, runs, bodies = Usage(), [], set()
    for key, value in stored.values.items():
        assert key[:1] not in b"gtzwxy"
        if key[:1] == b"p":
            part = decode_part(value)
            usage.bytes += part.size
            usage.shard_bytes += HEAD_BYTES
            runs += part.runs
        elif key[:1] in b"hv":
            head = decode_head(value)
            hashed = shard.places.of_key(key[1:] if key[:1] == b"h" else key[1:-9])
            assert shard.low <= hashed < shard.high
            usage.shard_bytes += HEAD_BYTES + head.body_bytes
            usage.files += not (head.delete_marker or head.link)
            usage.bytes += head.size - head.shared_bytes
            pages = [b"b" + page.body.to_bytes(8) + hashed.to_bytes(4) for page in head.pages]
            runs += [*head.runs, *(run for page in pages for run in decode_runs(stored.values[page]))]
            bodies.update(pages, [b"b" + head.body.to_bytes(8) + hashed.to_bytes(4)] if head.body else [])
    assert shard.usage == usage
    assert {key for key in stored.keys if key[:1] == b"b"} == bodies
    return {chunk_name(run.blob, piece[1]) for run in runs for piece in chunk_pieces(run)}


def play(scenario, *arguments, seed=0, settings=NO_TRASH):
    """Run `scenario(rig, bucket, *arguments)` with the chores running, and a new bucket named `bkt`."""

    async def main():
        rig = Rig(seed)
        asyncio.get_running_loop().set_exception_handler(lambda _, context: rig.failures.append(context))
        chores = asyncio.create_task(rig.run_chores())
        try:
            async with asyncio.timeout(100_000):
                await scenario(rig, await rig.namespace().create_bucket("bkt", settings=settings), *arguments)
        finally:
            chores.cancel()
            assert not rig.failures, rig.failures

    with asyncio.Runner(loop_factory=_VirtualLoop) as runner, mock.patch.object(tending, "TUNING", TINY):
        runner.run(main())


async def refusal_of(call):
    """The code that the call is refused with, or None."""
    try:
        await call
    except MethodError as error:
        return error.code
    return None


async def contents(bucket):
    return {key: await bucket.get(key) async for key, _ in bucket.walk()}
