"""Files as mounts use them: changed in place, flushed and locked, while they are renamed, linked and pruned."""

import asyncio
import contextlib

from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Lock
from tests.simulator.linearizability import History
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.buckets import BucketWorkload

# Each file starts with a counter, which changes only under a lock.
_COUNTER_BYTES = 4
_MOST_BYTES = 600
_RACES = (Code.NO_SUCH_KEY, Code.STALE, Code.EXISTS)
_ACTIONS = {"edit": 5, "read": 4, "count": 4, "rename": 1, "link": 1, "prune": 1}


def _edited(content, edits):
    for offset, data in edits:
        start = content[:offset].ljust(offset, b"\0")
        content = start if data is None else start + data + content[offset + len(data) :]
    return content


def _step(content, operation):
    match operation.call:
        case ("edit", edits):
            return [_edited(content, edits)]
        case ("count", old, new):
            return [_edited(content, [(0, new)])] if content.startswith(old) else []
    return [content] if operation.allows(content) else []


class Edits(BucketWorkload, seeds=50):
    def __init__(self, cluster):
        super().__init__(cluster)
        sizes = [self.random.choice((10, 300)) for _ in range(self.random.choice((1, 2)))]
        self._first = {f"file{n}": bytes(_COUNTER_BYTES) + self.random.randbytes(size) for n, size in enumerate(sizes)}
        self._histories = {name: History(self.world, name, content, _step) for name, content in self._first.items()}
        self._homes = {name: name for name in self._first}  # A guess, to save most calls from a wrong name.
        names = cluster.plan.options.get("actions") or ["edit", *self.random.sample(list(_ACTIONS), 4)]
        self._actions = [getattr(self, f"_{name}") for name in names for _ in range(_ACTIONS[name])]

    async def fill(self, bucket):
        for name, content in self._first.items():
            await bucket.put(name, content)

    async def act(self, namespace, bucket):
        await self.random.choice(self._actions)(bucket, self.random.choice(list(self._first)))

    def excuses(self, error):
        return error.code in _RACES or super().excuses(error)

    def new_bytes(self, size):
        return self.random.randbytes(size)

    def _any_key(self, name):
        return self._homes[name] if self.random.random() < 0.8 else name + self.random.choice(("", ".moved", ".link"))

    async def _edit(self, bucket, name):
        random, history = self.random, self._histories[name]
        with contextlib.closing(await bucket.open_file(self._any_key(name))) as file:
            for _ in range(random.choice((1, 2))):
                edits = []
                for _ in range(random.choice((1, 1, 3))):
                    offset = random.randrange(_COUNTER_BYTES, random.choice((20, _MOST_BYTES)))
                    data = self.new_bytes(random.choice((5, 5, 200))) if random.random() < 0.85 else None
                    await (file.write([(offset, data)]) if data else file.truncate(offset))
                    edits.append((offset, data))
                await self.dawdle()
                look = history.begin(("read",), True)
                await self.attempt(history, ("edit", edits), file.flush())
                history.end(look, await file.read(0, 2 * _MOST_BYTES))

    async def _read(self, bucket, name, key=None):
        history = self._histories[name]
        look = history.begin(("read",), True)
        reader = await bucket.open(key or self._any_key(name))
        opened = next(self.world.order)
        if not self.stopping:
            await self.dawdle()
        history.end(look, await reader.read())
        look.end = opened

    async def _count(self, bucket, name):
        lock = Lock(owner=1, exclusive=True)
        with contextlib.closing(await bucket.open_file(self._any_key(name))) as file:
            if await file.lock(lock):
                await asyncio.sleep(0.05)
                return
            old = await file.read(0, _COUNTER_BYTES)
            await file.write([(0, new := (int.from_bytes(old) + 1).to_bytes(_COUNTER_BYTES))])
            await self.dawdle()
            await self.attempt(self._histories[name], ("count", old, new), file.flush())
            await file.unlock(lock)

    async def _rename(self, bucket, name):
        source, target = self.random.sample((name, f"{name}.moved"), 2)
        await bucket.rename(source, target)
        self._homes[name] = target

    async def _link(self, bucket, name):
        if self.versioning == "off":
            link = f"{name}.link"
            await (bucket.link(self._homes[name], link) if self.random.random() < 0.6 else bucket.delete(link))

    async def _prune(self, bucket, name):
        """Old versions share chunks with their neighbours."""
        old = [version for version in (await bucket.list_versions(name)).versions if not version.latest]
        # The null version's id passes to whatever is written next.
        for version in self.random.sample(old, min(len(old), 3)):
            if version.head.version != "null":
                await bucket.delete(version.key, version.head.version)

    async def inspect(self, namespace, bucket):
        for name, history in self._histories.items():
            keys = [key for key, _ in (await bucket.list(name)).files]
            if len({name, f"{name}.moved"}.intersection(keys)) != 1:
                raise Violation("durability", f"{name} now has the names {keys}")
            for key in keys:
                await self._read(bucket, name, key)
            history.check()
