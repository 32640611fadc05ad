"""Lifecycle rules and deletes against retention and legal holds: nothing goes early, and all that is due goes."""

import asyncio
import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import LifecycleRule
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Change, Details, Retention
from tests.simulator.audit import PATIENCE_SECONDS
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.buckets import BUCKET, BucketWorkload

_RULE = LifecycleRule(prefix="old/", expire_days=1, noncurrent_days=1, expire_delete_markers=True)
_KEYS = ("old/a", "old/b", "old/c", "kept/a")
_GONE = (Code.NO_SUCH_KEY, Code.NO_SUCH_VERSION)
_DRIFT = 1.1  # The most by which one clock has gained on another.


@dataclass
class _Version:
    key: str
    id: str
    data: bytes
    held: bool
    retained_until: float  # These are in the world's seconds, and err on the early side.
    expires_after: float
    deleted: bool = False  # Someone has tried.


class Expiry(BucketWorkload, seeds=10):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.versioning = "enabled"
        self._versions = []

    @staticmethod
    def adapt(plan, random):
        """Retention follows the primary's wall clock, so that may drift but not step."""
        plan = BucketWorkload.adapt(plan, random)
        return dataclasses.replace(plan, faults=tuple("reset" if one == "clock_step" else one for one in plan.faults))

    async def fill(self, bucket):
        await bucket.configure(lambda settings: replace(settings, object_lock=True, day_seconds=1, lifecycle=(_RULE,)))

    async def act(self, namespace, bucket):
        if not self._versions or self.random.random() < 0.4:
            await self._put(namespace, bucket)
        else:
            action = self.random.choice((self._get, self._get, self._delete, self._shorten))
            await action(bucket, self.random.choice(self._versions))

    async def _put(self, namespace, bucket):
        random, now = self.random, self.world.now
        key, data = random.choice(_KEYS), random.randbytes(random.choice((10, 300)))
        seconds, held = random.choice((0, 0, 2, 8)), random.random() < 0.15
        retention = Retention("COMPLIANCE", namespace.client.environment.time_ns() + seconds * 10**9)
        written = await bucket.put(key, data, Details(retention=retention if seconds else None, legal_hold=held))
        expires_after = (now + 1) / _DRIFT if key.startswith(_RULE.prefix) else float("inf")
        self._versions.append(_Version(key, written.version, data, held, (now + seconds) / _DRIFT, expires_after))

    def _is_protected(self, version):
        return version.held or self.world.now < version.retained_until

    async def _get(self, bucket, version):
        try:
            if await bucket.get(version.key, version.id) != version.data:
                raise Violation("durability", f"{version} has other bytes")
        except MethodError as error:
            if error.code not in _GONE:
                raise
            if self._is_protected(version) or (not version.deleted and self.world.now < version.expires_after):
                raise Violation("durability", f"{version} is gone at {self.world.now}") from None

    async def _delete(self, bucket, version):
        version.deleted = True
        await self._despite(bucket.delete(version.key, version.id, bypass_governance=True))
        await self._get(bucket, version)

    async def _shorten(self, bucket, version):
        change = Change(retention=Retention("COMPLIANCE", 1), bypass_governance=True)
        await self._despite(bucket.update(version.key, change, version.id))

    @staticmethod
    async def _despite(work):
        try:
            await work
        except MethodError as error:
            if error.code not in (Code.RETAINED, *_GONE):
                raise

    async def check(self, client):
        """A bucket with rules always has a chore, so they run their course and go before the usual checks."""
        bucket = await Namespace(client, self.tuning).bucket(BUCKET)
        await asyncio.sleep(9 + self.world.now * (_DRIFT - 1))
        for version in self._versions:
            await self._get(bucket, version)
        for found in (await bucket.list_versions()).versions:
            if found.head.details.legal_hold:
                await bucket.update(found.key, Change(legal_hold=False), found.head.version)
        deadline = self.world.now + PATIENCE_SECONDS
        while left := (await bucket.list_versions(_RULE.prefix)).versions:
            if self.world.now > deadline:
                raise Violation("leak", f"the rule has left {left}")
            await asyncio.sleep(1)
        await bucket.configure(lambda settings: replace(settings, lifecycle=()))
        await super().check(client)

    async def inspect(self, namespace, bucket):
        for version in self._versions:
            if not version.key.startswith(_RULE.prefix):
                await self._get(bucket, version)
