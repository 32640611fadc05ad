"""Writers that compete for the last of a bucket's quota: it is never passed, and nothing that fits is refused."""

import itertools

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.model.codes import Code
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.buckets import BucketWorkload


class Quotas(BucketWorkload, seeds=12):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.versioning = "off"
        self._quota = self.random.choice((100, 300, 1000))
        self._keys = (f"{number}/file" for number in itertools.count())
        self._stored = {}  # Sizes, of what is certainly there.
        self._offered_bytes = self._freed_bytes = 0

    async def fill(self, bucket):
        await bucket.configure(lambda settings: replace(settings, quota_bytes=self._quota))

    async def act(self, namespace, bucket):
        if self._stored and self.random.random() < 0.3:
            size = self._stored.pop(key := self.random.choice(list(self._stored)))
            await bucket.delete(key)
            self._freed_bytes += size
        else:
            await self._put(bucket, self.random.choice((1, 20, 35, self._quota // 4)))

    async def _put(self, bucket, size):
        key, freed_bytes = next(self._keys), self._freed_bytes
        self._offered_bytes += size
        try:
            await bucket.put(key, bytes(size))
        except MethodError as error:
            if error.code != Code.QUOTA_EXCEEDED:
                raise
            if (most := self._offered_bytes - freed_bytes) <= self._quota:
                raise Violation("refused", f"at most {most} bytes were there or on their way: {error}") from None
            self._freed_bytes += size
            return
        self._stored[key] = size
        if sum(self._stored.values()) > self._quota:
            raise Violation("usage", f"{self._stored} passes the quota of {self._quota}")

    async def inspect(self, namespace, bucket):
        """Whatever counts were cut short, exactly the rest can be used."""
        self._stored = {key: head.size async for key, head in bucket.walk()}
        self._offered_bytes, self._freed_bytes = sum(self._stored.values()), 0
        if self._offered_bytes > self._quota:
            raise Violation("usage", f"{self._stored} passes the quota of {self._quota}")
        for size in (self._quota - self._offered_bytes, 1):
            await self._put(bucket, size)
