"""The runner: while it has the lease, it keeps one job going for each consumer."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping

from crushstore.admin.consumers import (
    CONSUMERS,
    LEASE_SECONDS,
    ClaimRunner,
    Consumer,
    ReleaseRunner,
    RemoveConsumer,
    list_consumers,
)
from crushstore.errors import CrushstoreError, MethodError
from crushstore.feed.jobs import Job
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code

type Work = Callable[[Job], Awaitable[object]]

_RENEW_SECONDS = 0.5
# Jobs stop this long before the lease ends, so that what they have sent arrives before a successor's.
_MARGIN_SECONDS = 2.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 15.0
_UNNAMED_SECONDS = 300  # Far longer than a change of settings can take.

log = logging.getLogger(__name__)


async def run(namespace: Namespace, workers: Mapping[str, Work]) -> None:
    """Serve the consumers whenever no other runner does, until cancelled. `workers` has the work of each kind."""
    await _Runner(namespace, workers).run()


class _Runner:
    def __init__(self, namespace: Namespace, workers: Mapping[str, Work]) -> None:
        self._namespace = namespace
        self._client = namespace.client
        self._workers = workers
        self._id = namespace.session.new_id()
        self._tasks: dict[tuple[int, str, int, bytes], asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._hold_lease()
                except (CrushstoreError, TimeoutError) as error:
                    log.warning("the lease could not be renewed: %s", error or "no answer came")
                await self._stop(list(self._tasks))
                await asyncio.sleep(_RENEW_SECONDS)
        finally:
            await self._stop(list(self._tasks))
            with contextlib.suppress(CrushstoreError):
                await self._client.call(CONSUMERS, ReleaseRunner(self._id), seconds=1)

    async def _hold_lease(self) -> None:
        now, known = asyncio.get_running_loop().time, None
        async with asyncio.timeout(None) as lease:
            while True:
                asked_at = now()
                revision = await self._client.call(CONSUMERS, ClaimRunner(self._id, self._client.environment.host))
                if revision is None:
                    return
                lease.reschedule(asked_at + LEASE_SECONDS - _MARGIN_SECONDS)
                if revision != known:
                    await self._follow(await list_consumers(self._client, with_states=True))
                    known = revision
                await asyncio.sleep(_RENEW_SECONDS)

    async def _stop(self, names: list[tuple[int, str, int, bytes]]) -> None:
        for name in names:
            self._tasks[name].cancel()
        if names:
            await asyncio.wait([self._tasks[name] for name in names])
        for name in names:
            del self._tasks[name]

    async def _follow(self, consumers: list[Consumer]) -> None:
        wanted = {(each.bucket_id, each.name, each.serial, each.config): each for each in consumers}
        await self._stop([name for name in self._tasks if name not in wanted])
        for name, consumer in wanted.items():
            if name not in self._tasks:
                self._tasks[name] = asyncio.create_task(self._serve(consumer))

    async def _bucket_of(self, consumer: Consumer) -> Bucket | None:
        """None if the bucket is gone, or whoever added or removed the consumer gave up halfway."""
        monotonic = self._client.environment.monotonic
        began = monotonic()
        while monotonic() < began + _UNNAMED_SECONDS:
            try:
                bucket = await self._namespace.bucket(consumer.bucket, fresh=True)
            except MethodError as error:
                if error.code != Code.NO_SUCH_BUCKET:
                    raise
                return None
            if bucket.info.id != consumer.bucket_id:
                return None
            if consumer.name in bucket.info.settings.consumers:
                return bucket
            await asyncio.sleep(0.05 + (monotonic() - began) / 4)
        return None

    async def _serve(self, consumer: Consumer) -> None:
        job, pause_seconds = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                bucket = await self._bucket_of(consumer)
                if bucket is None:
                    call = RemoveConsumer(consumer.bucket_id, consumer.name, consumer.serial)
                    return await self._client.call(CONSUMERS, call)
                job = job or Job(self._namespace, bucket, consumer, self._id)
                if await self._try(job, consumer.kind):
                    pause_seconds = _FIRST_PAUSE_SECONDS
                await job.flush()
            except CrushstoreError as error:
                log.warning("%s of %s waits for the cluster: %s", consumer.name, consumer.bucket, error)
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)

    async def _try(self, job: Job, kind: str) -> bool:
        """Work until that fails. Returns whether it had been getting on."""
        reporting = asyncio.create_task(job.keep_reporting())
        try:
            if kind not in self._workers:
                raise CrushstoreError(f"the release on {self._client.environment.host} has no {kind}. Upgrade it")
            await self._workers[kind](job)
        except Exception as error:
            is_ours = isinstance(error, CrushstoreError)
            log.warning("%s of %s failed: %s", job.name, job.bucket.name, error, exc_info=not is_ours)
            was_well, job.failure = not job.is_stuck, str(error) if is_ours else repr(error)
            return was_well
        finally:
            reporting.cancel()
        return False
