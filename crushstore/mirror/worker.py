"""Keeps a mirror up to date: first a copy of all there is, then the feed, which has been kept since before that."""

import logging
from itertools import batched

import msgspec
from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.feed.jobs import Job
from crushstore.mirror import layout, markers
from crushstore.mirror.state import BENEATH, DOUBT_SECONDS, State, decode_state
from crushstore.mirror.store.protocol import Store
from crushstore.mirror.store.s3 import open_store
from crushstore.mirror.syncing import TRANSFERS, Syncer
from crushstore.mirror.target import decode_config
from crushstore.namespace.tree import head_or_none
from crushstore.tasks import for_each

CHECK_SECONDS = 5.0
_REST_FACTOR = 10  # Files that are left out take at most a tenth of the time.

log = logging.getLogger(__name__)


class _EmptiedError(Exception):
    pass


async def work(job: Job) -> None:
    config = decode_config(job.config)
    async with open_store(config.target, job.bucket.client.environment) as store:
        while True:
            state = decode_state(job.state)
            try:
                await Worker(job, store, state, config.keep_deleted).run()
            except _EmptiedError:
                log.warning("%s has lost %r, so all of %s is compared", store.name, state.witness, job.bucket.name)
                state.copied_to, state.ready, state.witness = "", False, ""
                job.report(ready=False)
            finally:
                job.state = msgspec.msgpack.encode(state)


class Worker:
    def __init__(self, job: Job, store: Store, state: State, keep_deleted: bool) -> None:
        self._job = job
        self._bucket = job.bucket
        self._store = store
        self._state = state
        self._syncer = Syncer(job, store, state, keep_deleted)
        self._environment = job.bucket.client.environment
        self._checked_at = self._retry_at = 0.0
        self._said_complete = False

    async def run(self) -> None:
        job, state, syncer = self._job, self._state, self._syncer
        is_successor = syncer.is_redoing = bool(job.state)
        await job.save(msgspec.msgpack.encode(state))
        await self._check_target()
        await syncer.copier.start()
        if state.copied_to is not None:
            await self._first_copy()
        # Folders may have moved from ahead of the first copy to behind it, so it ends only here.
        mark = await job.feed.end()
        syncer.is_redoing = is_successor
        async for entries in job.batches():
            if self._environment.monotonic() >= self._checked_at + CHECK_SECONDS:
                await self._check_target()
            await syncer.apply(entries)
            if job.cursor.has_reached(mark):
                state.ready, syncer.is_redoing = True, False
            await self._look_again()
            await self._save()

    @property
    def _is_complete(self) -> bool:
        return self._state.ready and not self._state.left_out

    async def _check_target(self) -> None:
        """Refuse to write to a bucket that is no longer this one's mirror, and notice if it has been emptied."""
        store, state, name = self._store, self._state, self._bucket.name
        marker, upstream = await markers.read(store), await markers.upstream_of(self._bucket)
        witness = state.witness and await store.head(layout.object_key(state.witness))
        if marker is None and not (witness and layout.LABEL_HEADER in witness.headers) and not await store.is_empty():
            raise CrushstoreError(f"{store.name} no longer says that it is the mirror of {name}, and holds other files")
        if marker and marker.id != self._job.bucket_id:
            raise CrushstoreError(f"{store.name} has become the mirror of another bucket, named {marker.bucket!r}")
        if self._job.bucket_id in upstream:
            raise CrushstoreError(f"{store.name} is mirrored back into {name}. Remove one mirror of that loop")
        if witness is None:
            if await head_or_none(self._bucket, state.witness) and state.witness not in state.doubted:
                raise _EmptiedError
            state.witness = ""
        wanted = markers.marker_of(self._bucket.info, upstream, complete=self._is_complete)
        if not marker or replace(marker, ended=False) != wanted:
            await markers.write(store, replace(wanted, ended=bool(marker and marker.ended)))
        self._checked_at, self._said_complete = self._environment.monotonic(), wanted.complete

    async def _save(self) -> None:
        state, why = self._state, ""
        if self._said_complete != self._is_complete:
            await self._check_target()
        if state.left_out:
            key, reason = next(iter(state.left_out.items()))
            why = f"it leaves out {len(state.left_out)} of the files, such as {key[:100]!r}: {reason}"
        self._job.report(stuck=why, ready=state.ready)
        if (encoded := msgspec.msgpack.encode(state)) != self._job.state:
            await self._job.save(encoded)

    async def _first_copy(self) -> None:
        state, store, syncer = self._state, self._store, self._syncer
        if not state.copied_to:
            await for_each(store.walk(layout.NAMES), lambda listed: store.delete(listed.key), TRANSFERS)
        async for key in syncer.walk("", state.copied_to or ""):
            state.copied_to, syncer.is_redoing = key, False
            await self._save()
            if self._environment.monotonic() >= self._checked_at + CHECK_SECONDS:
                await self._check_target()
        await syncer.sync({layout.TOP: None})
        state.copied_to = None
        await self._save()

    async def _look_again(self) -> None:
        """At some of the doubted keys, so that new changes need not wait long, and at the files that are left out."""
        state, syncer, monotonic = self._state, self._syncer, self._environment.monotonic
        now = self._environment.time_ns() // 10**9
        # Another host's clock may have set these times, or this one's before it stepped.
        due = {key: times for key, times in state.doubted.items() if not 0 < times[0] - now <= DOUBT_SECONDS[-1]}
        some = next(batched(due, 4 * TRANSFERS, strict=False), ())
        await syncer.sync({key: True for key in some if not key.endswith(BENEATH)})
        for folder in (key.removesuffix(BENEATH) for key in some if key.endswith(BENEATH)):
            async for _ in syncer.walk(folder, only_strays=True):
                pass
        for key in some:
            if state.doubted[key] == due[key]:
                state.doubted[key] = tuple(now + time - due[key][0] for time in due[key][1:])
        state.doubted = {key: times for key, times in state.doubted.items() if times} if some else state.doubted
        if state.left_out and (began := monotonic()) >= self._retry_at:
            await syncer.sync(dict.fromkeys(state.left_out, True))
            self._retry_at = monotonic() + max(CHECK_SECONDS, _REST_FACTOR * (monotonic() - began))
