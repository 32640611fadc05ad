"""One consumer at work: its batches of entries, and the record of how far it has come."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from msgspec.structs import replace

from crushstore.admin.consumers import CONSUMERS, Consumer, SaveProgress
from crushstore.errors import CrushstoreError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.history.reader import Feed
from crushstore.namespace.model.feed import Entry

POLL_SECONDS = 0.25
_REPORT_SECONDS = 0.25
_LOOK_SECONDS = 2.0
_REASON_LENGTH = 500


class Job:
    def __init__(self, namespace: Namespace, bucket: Bucket, consumer: Consumer, runner: int) -> None:
        self.namespace = namespace
        self.bucket = bucket
        self.bucket_id = consumer.bucket_id
        self.feed = Feed(bucket)
        self.name = consumer.name
        self.config = consumer.config
        self.cursor = consumer.progress.cursor  # Past the batch that was last yielded.
        self.state = self._saved_state = consumer.state
        # Why the last try ended. It stands until a batch is done, or the work says otherwise.
        self.failure = consumer.progress.stuck
        self._consumer = consumer
        self._runner = runner
        self._progress, self._saved = replace(consumer.progress, stuck=""), consumer.progress
        self._saving = asyncio.Lock()
        self._monotonic = namespace.client.environment.monotonic
        self._read_at = float("-inf")

    @property
    def is_stuck(self) -> bool:
        return bool(self.failure or self._progress.stuck)

    def _set(self, **fields: Any) -> None:
        self._progress = replace(self._progress, **fields)

    def report(self, *, stuck: str | None = None, ready: bool | None = None) -> None:
        """Say why the work does not get on, or with "" that it does. It is saved within a moment."""
        if stuck is not None:
            self.failure = ""
            self._set(stuck=stuck)
        if ready is not None:
            self._set(ready=ready)

    async def save(self, state: bytes) -> None:
        self.state = state
        await self.flush()

    async def flush(self) -> None:
        async with self._saving:
            progress = replace(self._progress, stuck=(self.failure or self._progress.stuck)[:_REASON_LENGTH])
            consumer, state = self._consumer, self.state
            if (progress, state) != (self._saved, self._saved_state):
                changed = None if state == self._saved_state else state
                call = SaveProgress(self._runner, consumer.bucket_id, consumer.name, consumer.serial, progress, changed)
                await self.namespace.client.call(CONSUMERS, call)
                self._saved, self._saved_state = progress, state

    def _note_oldest(self, entries: list[Entry]) -> None:
        self._read_at = self._monotonic()
        self._set(behind_since_ns=min((entry.time_ns for entry in entries), default=0))

    async def batches(self, limit: int | None = None) -> AsyncIterator[list[Entry]]:
        """Yield what comes, or nothing at each poll, for ever. A batch counts as done when the next is asked for."""
        while True:
            began = self._monotonic()
            batch = await self.feed.read(self._progress.cursor, limit=limit)
            self._note_oldest(batch.entries)
            self.cursor = batch.cursor
            yield batch.entries
            self.failure = ""
            self._set(cursor=batch.cursor)
            await self.flush()
            if not batch.more:
                await asyncio.sleep(began + POLL_SECONDS - self._monotonic())

    async def keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            with contextlib.suppress(CrushstoreError):
                if not self._progress.behind_since_ns and self._monotonic() > self._read_at + _LOOK_SECONDS:
                    self._note_oldest((await self.feed.read(self._progress.cursor, limit=1)).entries)
                await self.flush()
