"""The changes of `folders`, with a log, a mirror and a webhook. Every client is also a runner, and dies as one."""

import asyncio
import contextlib
import dataclasses
import json
from unittest import mock

from crushstore.admin.consumers import Cursor
from crushstore.feed import consumers, delivery, running
from crushstore.feed.events import Rule
from crushstore.feed.notifications import Webhooks, set_rules
from crushstore.mirror import worker
from crushstore.mirror.api import Mirrors
from crushstore.mirror.state import DOUBT_SECONDS
from crushstore.namespace.api import Namespace
from crushstore.namespace.history.reader import Feed
from crushstore.namespace.undo.trash import MAX_KEEP_SECONDS
from osd.methods.shard.chores import tending
from tests.mirror.memory_store import TARGET, MemoryStore
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.buckets import BUCKET
from tests.simulator.workloads.folders import Folders

_WORK = {"mirror": worker.work, "notify": delivery.work}
_PATIENCE_SECONDS = 200


class Feeds(Folders, seeds=12):
    weights = {name: weight for name, weight in Folders.weights.items() if name != "convert"} | {"link": 1}

    def __init__(self, cluster):
        super().__init__(cluster)
        options, choice = cluster.plan.options, self.random.choice
        self.tuning = dataclasses.replace(self.tuning, fold_entries=choice((2, 10_000)))
        self.patches.enter_context(mock.patch.object(tending, "TUNING", self.tuning))
        self._notifies, self._logs = options.get("notifies", choice((True, False))), choice((True, False))
        self._store = MemoryStore(self.random)
        self._store.stand_in(lambda *named: self.patches.enter_context(mock.patch.object(*named)))
        self.patches.enter_context(mock.patch.object(delivery, "poster", lambda: contextlib.nullcontext(self._post)))
        self._flaky = options.get("flaky", choice((0, 0.05)))
        self._events = {}  # For each key, by sequencer, in the order of their first arrival.

    async def _post(self, webhook, message):
        await asyncio.sleep(0.02 * self.random.random())
        if self.random.random() < self._store.flaky:
            return "it is down"
        record = json.loads(message)["Records"][0]
        file = record["s3"]["object"]
        events = self._events.setdefault(file["key"], {})
        if file["sequencer"] not in events and file["sequencer"] < max(events, default=""):
            self._events["disorder"] = {file["key"]: True}
        events[file["sequencer"]] = record["eventName"].startswith("ObjectCreated")
        return ""

    async def set_up(self, client):
        await super().set_up(client)
        await Mirrors(Namespace(client, self.tuning)).add(BUCKET, TARGET)
        self._store.flaky = self._flaky

    async def fill(self, bucket):
        namespace = Namespace(bucket.client, self.tuning)
        if self._logs:
            await bucket.log.keep(MAX_KEEP_SECONDS)
        if self._notifies:
            await Webhooks(namespace).add("hook", "https://hook.invalid")
            await set_rules(namespace, bucket, [Rule("all", "hook", ("s3:ObjectCreated:*", "s3:ObjectRemoved:*"))])
        await super().fill(bucket)

    @contextlib.asynccontextmanager
    async def _runner(self, client):
        namespace = Namespace(client, self.tuning)
        task = asyncio.create_task(running.run(namespace, _WORK))
        yield namespace
        task.cancel()
        await asyncio.wait([task])
        namespace.session.holds.close()

    async def run(self, client):
        async with self._runner(client):
            await super().run(client)

    async def check(self, client):
        self._store.flaky = 0
        async with self._runner(client) as namespace:
            bucket = await namespace.bucket(BUCKET)
            names = bucket.info.settings.consumers
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    for rest_seconds in (DOUBT_SECONDS[0] + 2, 0) if self._store.unanswered else (0,):
                        for name in names:
                            await consumers.wait(bucket, name)
                        await asyncio.sleep(rest_seconds)
            except TimeoutError:
                raise Violation("stuck", f"not caught up: {await Mirrors(namespace).list()}") from None
        await self._compare(bucket, {key: await bucket.get(key) async for key, _ in bucket.walk()})
        await consumers.change(bucket, {}, names, every_change=True, ready=True)
        await bucket.log.keep(0)
        await super().check(client)

    async def _compare(self, bucket, files):
        if self._store.files != files:
            differing = {
                key for key in files.keys() | self._store.files if files.get(key) != self._store.files.get(key)
            }
            raise Violation("mirror", f"the mirror differs at {sorted(differing)}")
        told = {key for key, events in self._events.items() if events[max(events)]}
        if self._notifies and told != files.keys():
            raise Violation("events", f"by the events, these are wrong: {sorted(told ^ files.keys())}")
        if self._logs and (logged := await _replay(bucket)) != files.keys():
            raise Violation("log", f"by the log, these are wrong: {sorted(logged ^ files.keys())}")


async def _replay(bucket):
    keys, cursor, more = set(), Cursor(), True
    while more:
        entries, cursor, more = await Feed(bucket).read(cursor, by_time=True)
        for entry in entries:
            if entry.whole:
                swaps = {entry.key: entry.other, entry.other: entry.key}.items()
                keys = {next((new + key[len(old) :] for old, new in swaps if key.startswith(old)), key) for key in keys}
            elif entry.key:
                (keys.discard if entry.gone else keys.add)(entry.key)
    return keys
