"""A file that a mount has open: read, changed in place and locked, by its id."""

import asyncio
import contextlib
from collections.abc import Iterable

import msgspec

from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.calls.editing import FlushFile, LockFile, ShrinkFile
from crushstore.namespace.calls.files import GetFile, GetHead, KeyCall, UpdateHead
from crushstore.namespace.data import reader
from crushstore.namespace.editing.pending import Pending, Piece
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.content import END, MAX_RUNS, Content
from crushstore.namespace.model.edits import Edit
from crushstore.namespace.model.locks import blocking_lock, with_lock
from crushstore.namespace.model.names import encode_key, shared_key
from crushstore.namespace.model.records import Change, Condition, Found, Head, Lock
from crushstore.namespace.routing.holds import Hold, are_held
from crushstore.namespace.routing.quota import check_room
from crushstore.namespace.routing.route import Route

_COMPACTIONS = 8  # At one flush, unless the file nears its limit of runs.


class OpenFile:
    """Share one among all of a mount's handles on a file. Any number of tasks may use it.

    Its reads see its own writes at once, and others' after `refresh`, `flush` or `lock`. Writes that a flush refused
    stay pending, unless they were made under a lock that is gone. Writes that failed on their way, or whose flush got
    no answer, are dropped, and a flush raises that error.
    """

    def __init__(self, route: Route, key: bytes, found: Found, *, exists: bool = True) -> None:
        self.exists = exists  # False until the first flush of a file from `Bucket.new_file`.
        self.head = found.head
        self.outside_changes = 0  # Grows when the bytes may have changed other than by a write made here.
        self._behind = False  # The content is not that of `head` with the pending writes, and must be fetched.
        self._route = route
        self._session = route.session
        self._key = shared_key(found.head.file_id) if found.head.links else key
        self._hold = self._session.holds.take(found.head.file_id, found.head.revision)
        self._turn = asyncio.Lock()
        self._pending = Pending(route, self._apply)
        self._failure: Exception | None = None
        self._orphan = False
        self._locks: tuple[Lock, ...] = ()
        self._lock_session = self._session.new_id()
        self._lock_hold: Hold | None = None
        self._take(found)

    @property
    def size(self) -> int:
        """With the pending writes. `head` is as last flushed or refreshed."""
        return self._content.size

    @property
    def dirty(self) -> bool:
        return bool(self._failure) or (not self._orphan and (bool(self._pending.edits) or not self.exists))

    def renamed(self, key: str) -> None:
        """Follow a rename that this mount made."""
        if self._key[0]:
            self._key = encode_key(key)

    def unlinked(self) -> None:
        """The name that it was opened by is gone. If it has another, perhaps made elsewhere, `refresh` finds it."""
        self._key = shared_key(self.head.file_id)

    def orphan(self) -> None:
        """The file has lost its last name. It stays readable, writable and lockable here, and flushes do nothing."""
        self._orphan = True

    def close(self) -> None:
        """Let go of the file, and of any writes that were not flushed. Locks that are left expire."""
        self._pending.clear()
        self._hold.release()
        self._set_locks(())

    def discard(self) -> None:
        """Drop the writes that were not flushed, and keep the locks."""
        self._drop_pending()

    def _apply(self, edit: Edit) -> None:
        self._content.apply([edit])

    def _take(self, found: Found) -> None:
        self._content = Content.of(found)
        self._content.apply(self._pending.edits)
        if self._behind or not self._is_same(found.head):
            self.outside_changes += 1
        self._behind = False
        self._adopt(found.head, True)

    def _is_same(self, head: Head) -> bool:
        return (head.revision, head.etag) == (self.head.revision, self.head.etag)

    def _adopt(self, head: Head, same_content: bool) -> None:
        self.head = head
        self._behind = self._behind or not same_content
        # The hold stays at the revision that the runs in hand belong to.
        if not self._behind:
            self._hold.revision = head.revision

    def _drop_pending(self, error: BaseException | None = None) -> None:
        self._pending.clear()
        self._behind = True
        if error:
            self._failure = error if isinstance(error, Exception) else CrushstoreError("a write was interrupted")

    def _stale(self) -> MethodError:
        return refusal(Code.STALE, "the open file was replaced, renamed or deleted")

    async def _call[Result](self, call: KeyCall[Result]) -> Result:
        """Send a call to the file's head, which a hard link may have moved."""
        call.key = self._key
        try:
            return await self._route.call(call)
        except MethodError as error:
            if error.code == Code.NO_SUCH_KEY:
                raise self._stale() from None
            if error.code == Signal.LINKED:
                self._key = shared_key(self.head.file_id)
                if not isinstance(call, FlushFile):
                    return await self._call(call)
            raise

    def _is_pointer(self, head: Head) -> bool:
        if head.file_id != self.head.file_id:
            raise self._stale()
        if head.link:
            self._key = shared_key(head.file_id)
        return bool(head.link)

    async def _fetch(self) -> None:
        if not self.exists:
            self._take(Found(self.head))
            return
        while self._is_pointer((found := await self._call(GetFile(0, b""))).head):
            pass
        self._take(found)

    async def refresh(self) -> None:
        """See what others have flushed. Raises `STALE` if the name no longer means this file."""
        async with self._turn:
            if not self._orphan:
                await self._fetch()

    async def read(self, offset: int, length: int) -> bytes:
        async with self._turn:
            if self._behind:
                await self._fetch()
            try:
                await self._pending.drain()
            except CrushstoreError as error:
                self._drop_pending(error)
                raise
            view = self._content.view(offset, offset + length)
            # A flush may move the file's own hold on while this read is still under way.
            hold = self._session.holds.take(self.head.file_id, self._hold.revision)
        try:
            return await reader.read(self._session, view, offset, offset + length)
        finally:
            hold.release()

    async def write(self, pieces: Iterable[Piece]) -> None:
        """Write each (offset, data) in turn. It returns once the chunks are on their way, and `flush` commits them.

        Pieces in ascending order within one aligned chunk's worth of the file share a chunk, so pass many together.
        """
        async with self._turn:
            try:
                await self._pending.write(self._key, pieces)
            except BaseException as error:
                self._drop_pending(error)
                raise
            if self._orphan:
                self._pending.forget_edits()
            elif self._pending.large and not self._failure:
                try:
                    await self._flush(None)
                except BaseException as error:
                    self._drop_pending(error)
                    raise

    async def check_room(self, added: int) -> None:
        """Refuse now if the pending writes and `added` more bytes would not fit the quota at the flush."""
        needed = self.size + added - self.head.size
        await self._route.retrying(lambda table, _: check_room(self._route, table, needed))

    async def truncate(self, size: int) -> None:
        """Pending, like a write. Growing a file adds a hole, which costs nothing."""
        if not 0 <= size < END:
            raise refusal(Code.INVALID_ARGUMENT, f"a file cannot have {size} bytes")
        async with self._turn:
            self._pending.add(Edit(size))

    async def flush(self, change: Change | None = None) -> Head:
        """Commit the pending writes onto the file as it is now, and `change` with them.

        Changed bytes give it a new ETag, and new times unless `change` sets them. Raises `STALE`, and harms nothing,
        if the file was replaced or a lock taken here has expired. A new file's first flush may raise `EXISTS`.
        """
        async with self._turn:
            await self._flush(change)
            return self.head

    async def _flush(self, change: Change | None) -> None:
        if failure := self._failure:
            self._failure = None
            raise failure
        if self._orphan:
            return
        if self._pending.edits or not self.exists:
            written = [edit.offset for edit in self._pending.edits if edit.run]
            await self._commit(change, None)
            if written and not self._behind:
                await self._compact(written)
        elif change:
            await self._call_for_head(UpdateHead(0, b"", change, None, Condition(file_id=self.head.file_id)))
        if self._behind:
            # The flush has succeeded whatever happens here, and a read would try again.
            with contextlib.suppress(CrushstoreError):
                await self._fetch()

    async def _call_for_head(self, call: KeyCall[Head]) -> None:
        head = await self._call(call)
        self._adopt(head, self._is_same(head))

    async def _commit(self, change: Change | None, compacts: str | None) -> None:
        pending = self._pending
        try:
            await pending.drain()
            await pending.move_to(self._key)
        except BaseException as error:
            self._drop_pending(None if isinstance(error, Exception) else error)
            raise
        shrinks = self.exists and not any(edit.data or edit.run for edit in pending.edits)
        call = (ShrinkFile if shrinks else FlushFile)(
            0,
            b"",
            self.head.file_id,
            pending.edits,
            self._session.tuning.page_runs,
            change,
            self._lock_session if self._locks else 0,
            compacts,
            None if self.exists else self.head.details,
        )
        try:
            head, old_etag = await (pending.blob.committing(self._call(call)) if pending.blob else self._call(call))
        except MethodError as error:
            if error.code == Signal.LINKED:
                return await self._commit(change, compacts)
            if error.code == Code.UPLOAD_EXPIRED or (error.code == Code.STALE and self._locks):
                self._drop_pending()
            raise
        except BaseException as error:
            self._drop_pending(None if isinstance(error, Exception) else error)
            raise
        pending.clear()
        self.exists = True
        self._adopt(head, (head.revision - 1, old_etag) == (self.head.revision, self.head.etag))

    async def _compact(self, offsets: list[int]) -> None:
        """Rewrite as one chunk each part of the file that these writes have left in many pieces."""
        tuning, runs = self._session.tuning, self._content.runs
        urgent = len(runs) > MAX_RUNS // 2
        spans = []
        for start in sorted({offset - offset % tuning.chunk_bytes for offset in offsets}):
            pieces = runs.touching(start, start + tuning.chunk_bytes)
            if len(pieces) > (tuning.compact_runs // 8 + 1 if urgent else tuning.compact_runs):
                spans.append((max(start, pieces[0].offset), min(start + tuning.chunk_bytes, pieces[-1].end)))
        if not spans:
            return
        try:
            for start, end in spans if urgent else spans[:_COMPACTIONS]:
                data = await reader.read(self._session, self._content.view(start, end), start, end)
                await self._pending.write(self._key, [(start, data)])
            await self._commit(None, self.head.etag)
        except BaseException as error:
            # Left pending, these bytes would later go over whatever others have written since.
            self._drop_pending()
            if not isinstance(error, CrushstoreError):
                raise

    def _set_locks(self, locks: tuple[Lock, ...]) -> None:
        self._locks = locks
        if not locks and self._lock_hold:
            self._lock_hold.release()
            self._lock_hold = None

    async def _is_alive(self, lock: Lock) -> bool:
        if lock.session == self._lock_session:
            return lock in self._locks
        return (await are_held(self._route.client, [(lock.session, 0)], self._session.tuning.lock_seconds))[0]

    async def test_lock(self, lock: Lock) -> Lock | None:
        """Return a lock that is in this one's way."""
        lock = msgspec.structs.replace(lock, session=self._lock_session)
        if (blocker := blocking_lock(self._locks, lock)) or self._orphan or not self.exists:
            return blocker
        while self._is_pointer(head := await self._call(GetHead(0, b""))):
            pass
        for other in head.locks:
            if blocking_lock([other], lock) and await self._is_alive(other):
                return other
        return None

    async def lock(self, lock: Lock) -> Lock | None:
        """Take a lock and see what others have flushed, or return a lock that is in the way. It does not wait."""
        lock = msgspec.structs.replace(lock, session=self._lock_session)
        async with self._turn:
            if blocker := blocking_lock(self._locks, lock):
                return blocker
            if not self._orphan:
                # A change from exclusive to shared lets readers in, so they must find what was written.
                await self._flush(None)
                try:
                    if blocker := await self._acquire(lock):
                        return blocker
                    self._locks = with_lock(self._locks, lock, release=False)
                finally:
                    self._set_locks(self._locks)
                if self._behind:
                    await self._fetch()
            else:
                self._locks = with_lock(self._locks, lock, release=False)
            return None

    async def _acquire(self, lock: Lock) -> Lock | None:
        self._lock_hold = self._lock_hold or await self._session.holds.take_for_locks(self._lock_session)
        # With no lock here, any of this session's at the shard were left by a call that got no answer.
        expired = [] if self._locks else [self._lock_session]
        while True:
            try:
                await self._call_for_head(LockFile(0, b"", self.head.file_id, lock, False, bool(self._locks), expired))
                return None
            except MethodError as error:
                if error.code != Code.LOCKED:
                    raise
                blocker = msgspec.msgpack.decode(error.detail, type=Lock)
            if blocker.session == self._lock_session or await self._is_alive(blocker):
                return blocker
            expired.append(blocker.session)

    async def unlock(self, lock: Lock) -> None:
        """Flush, then release the owner's locks of that kind in that range. It costs nothing if there are none."""
        lock = msgspec.structs.replace(lock, session=self._lock_session)
        async with self._turn:
            left = with_lock(self._locks, lock, release=True)
            if left == self._locks:
                return
            try:
                await self._flush(None)
            except BaseException:
                self._drop_pending()
                raise
            finally:
                try:
                    if not self._orphan:
                        await self._release(lock)
                finally:
                    self._set_locks(left)

    async def _release(self, lock: Lock) -> None:
        try:
            await self._call(LockFile(0, b"", self.head.file_id, lock, True, False))
        except MethodError as error:
            if error.code != Code.STALE:
                raise
