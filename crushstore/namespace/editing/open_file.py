"""A file that a mount has open: read, changed in place and locked, by its id. Its calls take turns."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.namespace.calls.editing import CheckRoom
from crushstore.namespace.calls.files import UpdateHead
from crushstore.namespace.data import copies, reader
from crushstore.namespace.editing.anchor import Anchor
from crushstore.namespace.editing.compaction import Compactor
from crushstore.namespace.editing.draft import Draft
from crushstore.namespace.editing.locking import Locking
from crushstore.namespace.editing.pending import Piece
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import END, Span
from crushstore.namespace.model.file.edits import Edit
from crushstore.namespace.model.file.locks import blocking_lock, with_lock
from crushstore.namespace.model.names import encode_key
from crushstore.namespace.model.records import Change, Condition, Details, Found, Head, Lock, Run
from crushstore.namespace.routing.quota import check_room
from crushstore.namespace.routing.route import Route
from crushstore.placement.features import Feature, require_feature


class OpenFile:
    """Share one among all of a mount's handles on a file. Any number of tasks may use it.

    Its reads see its own writes at once, and others' after `refresh`, `flush` or `lock`. Writes that a flush refused
    stay pending, unless they were made under a lock that is gone. Writes that failed on their way, or whose flush got
    no answer, are dropped, and a flush raises that error.
    """

    def __init__(self, route: Route, key: bytes, found: Found, *, exists: bool = True) -> None:
        self._route = route
        self._anchor = Anchor(route, key, found.head)
        self._draft = Draft(self._anchor, found, exists)
        self._pending = self._draft.pending
        self._compactor = Compactor(self._draft)
        self._locking = Locking(self._draft)
        self._turn = asyncio.Lock()
        self._orphan = False

    @property
    def head(self) -> Head:
        """As last flushed or refreshed."""
        return self._pending.head

    @property
    def exists(self) -> bool:
        """False until the first flush of a file from `Bucket.new_file`."""
        return self._draft.exists

    @property
    def outside_changes(self) -> int:
        """Grows when the bytes may have changed other than by a write made here."""
        return self._draft.outside_changes

    @property
    def size(self) -> int:
        """With the pending writes."""
        return self._pending.size

    @property
    def dirty(self) -> bool:
        return bool(self._draft.failure) or (not self._orphan and (bool(self._pending.count) or not self.exists))

    def require_writable(self) -> None:
        """Refuse now what a flush is known to be refused for, since many programs ignore what `close` returns."""
        self._route.require_writable()

    def renamed(self, key: str) -> None:
        """Follow a rename that this mount made."""
        if self._anchor.key[0]:
            self._anchor.key = encode_key(key)
        self._anchor.name = encode_key(key)

    def unlinked(self) -> None:
        """The name that it was opened by is gone. If it has another, perhaps made elsewhere, `refresh` finds it."""
        self._anchor.share()

    def orphan(self) -> None:
        """The file has lost its last name. It stays readable, writable and lockable here, and flushes do nothing."""
        self._orphan = True

    def close(self) -> None:
        """Let go of the file, and of any writes that were not flushed. Locks that are left expire."""
        self._draft.close()
        self._locking.keep(())

    def discard(self) -> None:
        """Drop the writes that were not flushed, and keep the locks."""
        self._draft.drop_pending()

    @contextlib.contextmanager
    def _dropping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._draft.drop_pending(error)
            raise

    async def refresh(self) -> None:
        """See what others have flushed. Raises `STALE` if the name no longer means this file."""
        async with self._turn:
            if not self._orphan:
                await self._draft.fetch()

    async def _catch_up(self) -> None:
        if self._draft.behind and self._orphan:
            raise refusal(Code.STALE, "the open file has no name, and its bytes were lost with a failed write")
        if self._draft.behind:
            await self._draft.fetch()

    async def read(self, offset: int, length: int) -> bytes:
        async with self._turn:
            await self._catch_up()
            try:
                await self._pending.drain()
            except CrushstoreError as error:
                self._draft.drop_pending(error)
                raise
            view = self._pending.content.view(offset, offset + length)
            holds = self._draft.hold_content()
        try:
            return await reader.read(self._route.session, view, offset, offset + length)
        finally:
            for hold in holds:
                hold.release()

    async def data_ranges(self, start: int = 0, end: int | None = None) -> list[Span]:
        """The start and the end of each part that is not a hole, in order, with the pending writes."""
        async with self._turn:
            await self._catch_up()
            return self._pending.content.data_ranges(start, end)

    async def write(self, pieces: Iterable[Piece]) -> None:
        """Write each (offset, data) in turn. It returns once the chunks are on their way, and `flush` commits them.

        Pieces in ascending order within one aligned chunk's worth of the file share a chunk, so pass many together.
        """
        async with self._turn:
            with self._dropping_on_error():
                await self._pending.write(self._anchor.key, pieces)
                await self._limit_pending()

    async def _limit_pending(self) -> None:
        if self._orphan:
            await self._pending.settle()
        elif self._pending.large and not self._draft.failure:
            await self._flush(None)

    async def check_room(self, added: int) -> int | None:
        """Refuse now if the cluster is full, or the pending writes and `added` more bytes would not fit the quota.

        Returns a number of further bytes that would fit too, or None if there is no quota. It reserves nothing.
        """
        route, needed = self._route, max(0, self.size + added - self.head.size)
        if Feature.EDITS in route.client.map.features:
            return await route.call(CheckRoom(0, self._anchor.key, needed))
        await route.retrying(lambda table, _: check_room(route, table, needed))
        return None if route.info.settings.quota_bytes is None else 0

    async def truncate(self, size: int) -> None:
        """Pending, like a write. Growing a file adds a hole, which costs nothing."""
        if not 0 <= size < END:
            raise refusal(Code.INVALID_ARGUMENT, f"a file cannot have {size} bytes")
        await self._add(Edit(size))

    async def punch(self, offset: int, length: int) -> None:
        """Make a hole, and keep the size. Pending, like a write."""
        if not 0 <= offset < offset + length < END:
            raise refusal(Code.INVALID_ARGUMENT, f"a hole of {length} bytes cannot start at {offset}")
        require_feature(self._route.client.map.features, Feature.EDITS, "punching a hole")
        await self._add(Edit(offset, hole_bytes=length))

    async def copy_range(self, source: reader.Reader, start: int, length: int, offset: int) -> int:
        """Make bytes of `source` this file's from `offset` on, by sharing their chunks. It flushes.

        Returns how many there were. Raises `NOT_SUPPORTED`, and changes nothing, if they have to be written instead.
        """
        end, pending = min(start + length, source.head.size), self._pending
        if self._orphan or not copies.can_share(self._route, source):
            raise refusal(Code.NOT_SUPPORTED, "these bytes cannot be shared")
        if start >= end:
            return 0
        if start < 0 or not 0 <= offset < END - (end - start):
            raise refusal(Code.INVALID_ARGUMENT, f"{end - start} bytes cannot be copied from {start} to {offset}")

        async def commit(runs: list[Run]) -> None:
            await self._catch_up()
            try:
                pending.add(Edit(offset, hole_bytes=end - start))
                await pending.write(self._anchor.key, [(offset, source.content.body[start:end])])
                for run in runs:
                    pending.add(Edit(run.offset, run=run))
                if pending.size < offset + end - start:
                    pending.add(Edit(offset + end - start))
                await self._flush(None)
            except BaseException:
                self._draft.drop_pending()
                raise

        async with self._turn:
            if pending.count or self._draft.failure:
                await self._flush(None)
            await copies.share(
                self._route, self._anchor.key, copies.runs_between(source.content, start, end, offset), commit
            )
        return end - start

    async def _add(self, edit: Edit) -> None:
        async with self._turn:
            self._pending.add(edit)
            with self._dropping_on_error():
                await self._limit_pending()

    async def flush(self, change: Change | None = None) -> Head:
        """Commit the pending writes onto the file as it is now, and `change` with them.

        Changed bytes give it a new ETag, and new times unless `change` sets them. Raises `STALE`, and harms nothing,
        if the file was replaced or a lock taken here has expired. A new file's first flush may raise `EXISTS`.
        """
        async with self._turn:
            await self._flush(change)
            return self.head

    async def _flush(self, change: Change | None) -> None:
        draft = self._draft
        if failure := draft.failure:
            draft.failure = None
            raise failure
        if self._orphan:
            return
        if self._pending.count or not self.exists:
            await self._compactor.commit(change, self._locking.session)
        elif change:
            await draft.call_for_head(UpdateHead(0, b"", change, None, Condition(file_id=self.head.file_id)))
        if draft.behind:
            # The flush has succeeded whatever happens here, and a read would try again.
            with contextlib.suppress(CrushstoreError):
                await draft.fetch()

    async def give_name(self, key: str, details: Details, change: Change | None = None) -> Head:
        """Create `key`, which must be free, from a new file that was made an orphan before its first flush."""
        async with self._turn:
            if self.exists or not self._orphan:
                raise refusal(Code.INVALID_ARGUMENT, "only a new file that never had a name can be given one")
            await self._catch_up()
            self._anchor.key = encode_key(key)
            self._pending.head = msgspec.structs.replace(self.head, details=details)
            self._pending.restate()
            with self._dropping_on_error():
                await self._pending.write_again(self._anchor.key)
            await self._compactor.commit(change, 0)
            self._orphan = False
            await self._locking.publish()
            return self.head

    async def take_over_locks(self, session: int, locks: Iterable[Lock]) -> None:
        """Go on with the locks of an open file elsewhere, before they expire. Nothing may be locked here yet."""
        await self._locking.take_over(session, locks)

    async def test_lock(self, lock: Lock) -> Lock | None:
        """Return a lock that is in this one's way."""
        lock = self._locking.own(lock)
        if (blocker := blocking_lock(self._locking.locks, lock)) or self._orphan or not self.exists:
            return blocker
        return await self._locking.find_blocker(lock)

    async def lock(self, lock: Lock) -> Lock | None:
        """Take a lock and see what others have flushed, or return a lock that is in the way. It does not wait."""
        locking = self._locking
        lock = locking.own(lock)
        async with self._turn:
            if blocker := blocking_lock(locking.locks, lock):
                return blocker
            if self._orphan:
                locking.keep(with_lock(locking.locks, lock, release=False))
                return None
            # A change from exclusive to shared lets readers in, so they must find what was written.
            await self._flush(None)
            if not (blocker := await locking.acquire(lock)) and self._draft.behind:
                await self._draft.fetch()
            return blocker

    async def unlock(self, lock: Lock) -> None:
        """Flush, then release the owner's locks of that kind in that range. It costs nothing if there are none."""
        locking = self._locking
        lock = locking.own(lock)
        async with self._turn:
            left = with_lock(locking.locks, lock, release=True)
            if left == locking.locks:
                return
            try:
                await self._flush(None)
            except BaseException:
                self._draft.drop_pending()
                raise
            finally:
                try:
                    if not self._orphan:
                        await locking.release(lock)
                finally:
                    locking.keep(left)
