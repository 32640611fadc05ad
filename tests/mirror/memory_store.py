"""A mirror's target in memory. Its requests take time, and while it is `flaky` some fail, or land after they failed."""

import asyncio
import contextlib
from hashlib import md5

from crushstore.errors import UnavailableError
from crushstore.mirror import api, restoring, worker
from crushstore.mirror.store.protocol import Listed, Stored
from crushstore.mirror.target import Target
from crushstore.remote.credentials import Login

TARGET = Target(Login("https://far.invalid", "key", "secret"), "copy")


class MemoryStore:
    name = TARGET.name

    def __init__(self, random):
        self.random = random
        self.objects = {}
        self.flaky = 0.0
        self.unanswered = 0
        self.sent_bytes = self.listings = 0
        self._tags = {}

    def stand_in(self, set_attribute):
        for module in api, restoring, worker:
            set_attribute(module, "open_store", lambda *arguments: contextlib.nullcontext(self))

    async def _travel(self, change=None):
        await asyncio.sleep(0.02 * self.random.random())
        if self.random.random() < self.flaky:
            if change:
                self.unanswered += 1
                asyncio.get_running_loop().call_later(8 * self.random.random(), change)
            raise UnavailableError(f"{self.name} does not answer")
        if change:
            change()

    def _stored(self, key):
        data, headers = self.objects[key]
        return Stored(key, len(data), md5(data).hexdigest(), headers)

    async def find(self):
        return 0

    async def is_empty(self):
        return not self.objects

    async def tags(self):
        return self._tags

    async def set_tags(self, tags):
        self._tags = tags

    async def head(self, key):
        await self._travel()
        return self._stored(key) if key in self.objects else None

    async def get(self, key):
        return (stored := await self.head(key)) and (stored, self.objects[key][0])

    async def rest(self, stored, start):
        return
        yield

    async def put(self, key, headers, size, read):
        data = await read(0, size)
        self.sent_bytes += size
        await self._travel(lambda: self.objects.update({key: (data, headers)}))

    async def copy(self, original, key, headers):
        if original.key not in self.objects or self._stored(original.key).etag != original.etag:
            return False
        data = self.objects[original.key][0]
        await self._travel(lambda: self.objects.update({key: (data, headers)}))
        return True

    async def delete(self, key):
        await self._travel(lambda: self.objects.pop(key, None))

    async def walk(self, prefix="", after=""):
        await self._travel()
        self.listings += not prefix
        for key in sorted(self.objects, key=str.encode):
            if key.startswith(prefix) and key > after and key in self.objects:
                yield Listed(*self._stored(key)[:3])

    async def abort_uploads(self):
        pass

    @property
    def files(self):
        return {key: data for key, (data, _) in self.objects.items() if not key.startswith(".crushstore-mirror/")}
