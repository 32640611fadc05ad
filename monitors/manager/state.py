"""The manager's view of the cluster, which its routes share."""

import asyncio
import time
from contextlib import suppress

import msgspec

from crushstore.admin.calls import GetStatus
from crushstore.admin.feeds import add_feeds
from crushstore.admin.hosts import HostReport, ListHostReports, local_report
from crushstore.admin.local import add_local_facts
from crushstore.admin.status import Status
from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.folder import new_client
from crushstore.host import supervisor
from crushstore.host.folder import Folder
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.visits import Visitors
from monitors.manager.history import SAMPLE_SECONDS, History
from monitors.manager.tokens import Tokens

# A page or a scrape must say that the cluster is in trouble, not wait for it. Prometheus gives up after 10 s.
PATIENCE_SECONDS = 4.0
BUCKETS_AT_ONCE = 100
RECOUNT_SECONDS = 10.0


class BucketRow(msgspec.Struct):
    name: str
    owner: str
    created: float
    versioning: str
    shards: int
    quota_bytes: int | None
    # Old versions count. Null while one of the bucket's shards does not answer, and for a key that may not list it all.
    files: int | None = None
    used_bytes: int | None = None
    trash_bytes: int | None = None
    snapshot_bytes: int | None = None


async def describe(namespace: Namespace, info: BucketInfo) -> BucketRow:
    settings, created = info.settings, info.created_ns / 1e9
    row = BucketRow(info.name, info.owner, created, settings.versioning, len(info.shards), settings.quota_bytes)
    with suppress(CrushstoreError, TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            usage = await (await namespace.bucket(info.name)).usage()
        row.files, row.used_bytes = usage.files, usage.bytes
        row.trash_bytes, row.snapshot_bytes = usage.trash_bytes, usage.snapshot_bytes
    return row


class Manager:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.config = folder.config()
        self.tokens = Tokens(folder)
        self.history = History()
        self.client = new_client(folder)
        self._namespace = Namespace(self.client, via="dashboard")
        self.visitors = Visitors(self._namespace)
        self._starting = asyncio.create_task(self.client.start(patient=True))
        self._sampling = asyncio.create_task(self._sample())
        self._counting: asyncio.Task[None] | None = None
        self._counted: list[BucketRow] = []
        self._recount_at = 0.0

    async def close(self) -> None:
        for task in filter(None, (self._starting, self._sampling, self._counting)):
            task.cancel()
        await self._namespace.close()

    async def namespace(self) -> Namespace:
        if not self._starting.done() and not (await asyncio.wait([self._starting], timeout=PATIENCE_SECONDS))[0]:
            raise UnavailableError("no monitor and no OSD answers. See: crushstore status")
        return self._namespace

    async def status(self) -> Status:
        status = await self.client.ask_monitor(GetStatus(), seconds=PATIENCE_SECONDS)
        if self._starting.done():
            await add_feeds(self.client, status)
        await add_local_facts(self.folder, status)
        return status

    async def hosts(self) -> list[HostReport]:
        """This host is there even when no monitor answers."""
        here, reports = self.config.host, []
        if self.config.address:
            with suppress(CrushstoreError):
                reports = await self.client.ask_monitor(ListHostReports(), seconds=PATIENCE_SECONDS)
        own = local_report(self.folder, here, await supervisor.daemons(self.folder))
        return sorted([own, *(each for each in reports if each.host != here)], key=lambda report: report.host)

    async def _sample(self) -> None:
        while True:
            with suppress(CrushstoreError, OSError):  # The charts show a gap.
                self.history.add(await self.status(), await self.hosts(), time.monotonic(), time.time())
            await asyncio.sleep(SAMPLE_SECONDS)

    async def counted_buckets(self) -> list[BucketRow]:
        """Every bucket as last counted. A count that takes long goes on, and serves a later caller."""
        counting = self._counting
        if counting is None or (counting.done() and time.monotonic() >= self._recount_at):
            counting = self._counting = asyncio.create_task(self._count())
        await asyncio.wait([counting], timeout=PATIENCE_SECONDS)
        return self._counted

    async def _count(self) -> None:
        rows: list[BucketRow] = []
        with suppress(CrushstoreError):
            infos = await (await self.namespace()).list_buckets()
            for start in range(0, len(infos), BUCKETS_AT_ONCE):
                some = infos[start : start + BUCKETS_AT_ONCE]
                rows += await asyncio.gather(*(describe(self._namespace, info) for info in some))
        self._counted, self._recount_at = rows, time.monotonic() + RECOUNT_SECONDS
