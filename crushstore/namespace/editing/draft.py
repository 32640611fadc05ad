"""Keeps an open file's bytes in step with its head: fetches what others committed, and commits what is pending."""

from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.calls.editing import FlushFile, ShrinkFile
from crushstore.namespace.calls.files import KeyCall
from crushstore.namespace.data.sealing import opened, seal_edits
from crushstore.namespace.editing.anchor import Anchor
from crushstore.namespace.editing.pending import Pending
from crushstore.namespace.model.bucket_records import key_name_for
from crushstore.namespace.model.codes import Code, Signal
from crushstore.namespace.model.records import Change, Found, Head
from crushstore.namespace.routing.holds import Hold


class Draft:
    """One task at a time may use it."""

    def __init__(self, anchor: Anchor, found: Found, exists: bool) -> None:
        self.anchor = anchor
        self.session = anchor.route.session
        self.pending = Pending(anchor.route, found)
        self.exists = exists
        self.outside_changes = 0
        self.behind = False  # The content is not that of `head` with the pending writes, and must be fetched.
        self.failure: Exception | None = None  # Writes were dropped for it, and no flush has said so yet.
        self._hold = self.session.holds.take(found.head.file_id, found.head.revision)

    @property
    def head(self) -> Head:
        return self.pending.head

    def close(self) -> None:
        self.pending.close()
        self._hold.release()

    def hold_content(self) -> list[Hold]:
        """For a read, during which a flush may commit the pending chunks and move the file's own hold on."""
        first = self._hold.revision
        revisions = (first, first + 1) if self.pending.blob else (first,)
        return [self.session.holds.take(self.head.file_id, revision) for revision in revisions]

    def _is_same(self, head: Head) -> bool:
        return (head.revision, head.etag) == (self.head.revision, self.head.etag)

    def _adopt(self, head: Head, same_content: bool) -> None:
        self.pending.head = head
        self.behind = self.behind or not same_content
        # The hold stays at the revision that the runs in hand belong to.
        if not self.behind:
            self._hold.revision = head.revision

    def drop_pending(self, error: BaseException | None = None) -> None:
        self.pending.clear()
        self.behind = True
        if error:
            self.failure = error if isinstance(error, Exception) else CrushstoreError("a write was interrupted")

    async def fetch(self) -> None:
        found = await opened(self.session, await self.anchor.file()) if self.exists else Found(self.head)
        self.pending.rebase(found)
        if self.behind or not self._is_same(found.head):
            self.outside_changes += 1
        self.behind = False
        self._adopt(found.head, True)

    async def call_for_head(self, call: KeyCall[Head]) -> None:
        head = await self.anchor.call(call)
        self._adopt(head, self._is_same(head))

    async def commit(
        self, change: Change | None, lock_session: int, *, compacts: bool = False, key_name: str | None = None
    ) -> None:
        pending, anchor = self.pending, self.anchor
        try:
            await pending.drain()
            if pending.blob and pending.blob.key != anchor.key:
                await pending.write_again(anchor.key)
        except BaseException as error:
            self.drop_pending(None if isinstance(error, Exception) else error)
            raise
        edits = pending.edits
        shrinks = self.exists and not any(edit.data or edit.run for edit in edits)
        if key_name is None:
            key_name = key_name_for(self.head.details, anchor.route.info.settings)
        if key_name is not None:
            edits = await seal_edits(self.session, key_name, edits)
        call = (ShrinkFile if shrinks else FlushFile)(
            0,
            b"",
            self.head.file_id,
            edits,
            self.session.tuning.page_runs,
            change,
            lock_session,
            self.head.etag if compacts else None,
            None if self.exists else self.head.details,
            b"" if anchor.key[0] else anchor.name,
        )
        call.key_name = key_name
        try:
            head, old_etag = await (pending.blob.committing(anchor.call(call)) if pending.blob else anchor.call(call))
        except MethodError as error:
            if error.code == Signal.LINKED:
                return await self.commit(change, lock_session, compacts=compacts)
            if error.code == Code.MUST_SEAL:
                return await self.commit(change, lock_session, compacts=compacts, key_name=error.detail.decode())
            if error.code == Code.UPLOAD_EXPIRED or (error.code == Code.STALE and lock_session):
                self.drop_pending()
            raise
        except BaseException as error:
            self.drop_pending(None if isinstance(error, Exception) else error)
            raise
        pending.clear()
        self.exists = True
        self._adopt(head, (head.revision - 1, old_etag) == (self.head.revision, self.head.etag))
