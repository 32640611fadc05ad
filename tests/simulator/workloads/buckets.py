"""What the workloads on the namespace share: tiny sizes, the errors that faults excuse, and the last clean-up."""

import asyncio
import dataclasses
from unittest import mock

from msgspec.structs import replace

from crushstore.errors import FULL, MethodError, UnavailableError
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.codes import Code
from crushstore.namespace.routing.tuning import Tuning
from crushstore.namespace.undo.trash import MAX_KEEP_SECONDS
from osd.methods.shard.chores import survey, tending
from osd.methods.shard.memory import watch
from osd.methods.shard.state import RESTING_CHORE
from osd.store.address import name_and_key
from tests.simulator.audit import eventually
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.workload import Workload

BUCKET = "simulated"
# None of these keeps a live client from renewing its holds in time.
GENTLE_FAULTS = ("crash", "client_crash", "split", "reweight", "add_osd", "reset", "clock_step", "monitor_restart")
_MOST_CANCELLATIONS = 5  # Each call with no known outcome doubles the orders that the checker may have to try.
_LATE_DELAYS = 10  # Still longer than a storm.
_EXPIRIES = (Code.UPLOAD_EXPIRED, Code.MISSING_CHUNK)


class BucketWorkload(Workload):
    def __init__(self, cluster):
        super().__init__(cluster)
        choice, options = self.random.choice, cluster.plan.options
        self.tuning = Tuning(
            chunk_bytes=choice((100, 250)),
            inline_bytes=40,
            patch_bytes=choice((0, 30)),
            parallel_chunks=choice((1, 3)),
            total_chunks=4,
            shards=options.get("shards", choice((1, 2, 2, 3))),
            page_runs=choice((1, 2, 100)),
            compact_runs=choice((2, 100)),
            batch_records=choice((2, 3, 100)),
            stall_seconds=choice((0.3, 1.0)),
            lock_seconds=2.0,
        )
        self.versioning = options.get("versioning", choice(("off", "off", "off", "off", "enabled", "suspended")))
        # Longer than any step of a clock.
        self.trash_seconds = options.get("trash_seconds", choice((0, MAX_KEEP_SECONDS)))
        self.patches.enter_context(mock.patch.object(survey, "LATE_DELAYS", _LATE_DELAYS))
        self.patches.enter_context(mock.patch.object(watch, "LEAD_BYTES", 0))
        self.gentle = set(cluster.plan.faults) <= set(GENTLE_FAULTS) and cluster.plan.settings.garbage_delay_seconds > 1
        self.patches.enter_context(mock.patch.object(tending, "TUNING", self.tuning))
        self._cancellations = 0

    @staticmethod
    def adapt(plan, random):
        faults, settings = tuple(name for name in plan.faults if name != "accepted_loss"), plan.settings
        if random.random() < 0.25:
            faults, settings = tuple(random.sample(GENTLE_FAULTS, 3)), replace(settings, garbage_delay_seconds=2)
        if random.random() < 0.35:
            settings = replace(settings, shard_split_bytes=random.choice((700, 1200)))
        return dataclasses.replace(
            plan,
            faults=(*faults, random.choice(("client_crash", "client_pause", faults[0]))),
            settings=settings,
            storm_seconds=plan.storm_seconds + 2,
            think_seconds=plan.think_seconds + 0.1,
            fault_seconds=plan.fault_seconds + 0.1,
        )

    async def set_up(self, client):
        namespace = Namespace(client, self.tuning)
        await self.fill(
            await namespace.create_bucket(
                BUCKET, settings=BucketSettings(self.versioning, trash_seconds=self.trash_seconds)
            )
        )

    async def fill(self, bucket):
        raise NotImplementedError

    async def act(self, namespace, bucket):
        """Do one thing. `UnavailableError`, and the refusals that `excuses` allows, may come out of it."""
        raise NotImplementedError

    async def inspect(self, namespace, bucket):
        raise NotImplementedError

    async def run(self, client):
        async def lane():
            while not self.stopping:
                try:
                    async with asyncio.timeout(self._patience_seconds()):
                        await self.act(namespace, await namespace.bucket(BUCKET))
                    self.answers += 1
                except TimeoutError:
                    self._cancellations += 1
                except UnavailableError:
                    pass
                except MethodError as error:
                    if not self.excuses(error):
                        raise Violation("refused", f"{error.code}: {error}") from error
                await self.think()

        async with Namespace(client, self.tuning) as namespace:
            await asyncio.gather(*[lane() for _ in range(self.random.choice((1, 2)))])

    def _patience_seconds(self):
        """Some callers hang up, at any step of their work."""
        plan = self.cluster.plan
        if self._cancellations < _MOST_CANCELLATIONS and self.random.random() < plan.options.get("cancelling", 0.1):
            return self.random.random() * 20 * (plan.latency_seconds + plan.sync_seconds)
        return None

    def excuses(self, error):
        return error.code == FULL or (error.code in _EXPIRIES and not self.gentle)

    async def attempt(self, history, call, work, refusals=(), reads=False):
        """Record a call. `work` gives its result, and one of `refusals` is a result too."""
        operation = history.begin(call, reads)
        try:
            result = await work
        except MethodError as error:
            if error.code not in refusals:
                history.forget(operation)
                raise
            result, operation.reads = Code(error.code), True
        history.end(operation, result)
        return result

    async def dawdle(self):
        """Now and then take longer than garbage waits, so that only a hold saves the chunks."""
        if self.random.random() < self.cluster.plan.options.get("dawdling", 0.08):
            await asyncio.sleep(2.5 + 2 * self.cluster.plan.settings.garbage_delay_seconds * self.random.random())

    def why_unfinished(self, but=None):
        for osd in self.cluster.map.osds:
            daemon = self.cluster.osds[osd].daemon
            if left := daemon and [name_and_key(at)[0] for at, kind in daemon.records.chores.items() if kind != but]:
                return f"chores are left: {left}"
        return None

    async def check(self, client):
        """Once garbage is collected, every file must be readable. Once all are deleted, nothing may be left."""
        await eventually(self.cluster, lambda: self.why_unfinished(RESTING_CHORE), "leak")
        namespace = Namespace(client, self.tuning)
        try:
            await self.inspect(namespace, await namespace.bucket(BUCKET))
            await eventually(self.cluster, lambda: self.why_unfinished(RESTING_CHORE), "leak")
            for info in await namespace.list_buckets():
                await self._empty(bucket := await namespace.bucket(info.name))
                for snapshot in info.snapshots:
                    await bucket.snapshots.remove(snapshot.name)
                await bucket.trash.keep(0)
                await bucket.remove()
        except (MethodError, UnavailableError) as error:
            raise Violation("durability", f"with no fault left: {error!r}") from error

    async def _empty(self, bucket):
        versions, usage = (await bucket.list_versions()).versions, await bucket.usage()
        uploads = (await bucket.uploads.list()).uploads
        parts = [part for upload in uploads for part in (await bucket.uploads.parts(upload.key, upload.id)).parts]
        files = [version for version in versions if not version.head.delete_marker]
        await asyncio.gather(*[bucket.get(file.key, file.head.version) for file in files])
        # The names of a hard-linked file count once.
        heads = {file.head.file_id if file.head.links else at: file.head for at, file in enumerate(files)}
        sizes = {at: head.size - head.shared_bytes for at, head in heads.items()}
        found = len(sizes), sum(sizes.values()) + sum(part.size for part in parts)
        if (usage.files, usage.bytes, usage.garbage_entries, usage.garbage_bytes) != (*found, 0, 0):
            raise Violation("usage", f"{bucket.name} has {found} files and bytes, and counts {usage}")
        for file in files:
            names = [other.key for other in files if other.head.file_id == file.head.file_id]
            if self.versioning == "off" and file.head.link_count != len(names):
                raise Violation("usage", f"{file.key} has the names {names}, and counts {file.head.link_count}")
        await asyncio.gather(*[bucket.delete(version.key, version.head.version) for version in versions])

    def check_records(self, records):
        names = {name_and_key(address)[0] for address in records}
        if left := sorted(name for name in names if any(kind in name for kind in ("chunk/", "shard/", "moves/"))):
            raise Violation("leak", f"with every bucket removed, these are left: {left}")
