"""Asks on open files. A file is reached only through a name that the caller may use, never by its id alone."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from crushstore.access import AccessDeniedError
from crushstore.access.needs import Need, Permit, to_write
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import Span
from crushstore.namespace.model.names import encode_key
from crushstore.namespace.model.records import Details, Head, Lock
from crushstore.namespace.tree import head_or_none
from crushstore.remote import asks
from crushstore.remote.asks import FileAsk, FileEdit, FileState
from crushstore.visits import views
from crushstore.visits.checks import check_lock
from crushstore.visits.handles import not_open
from crushstore.visits.names import check_may_read, find, may_write
from crushstore.visits.transfers import check_length, reading_of
from crushstore.visits.visit import Visit, handler, refusal_of

MAX_LOCKS = 4096


def _gone() -> MethodError:
    return refusal(Code.STALE, "the open file was replaced, renamed or deleted")


class _Opened:
    def __init__(self, permit: Permit, bucket: str, key: str, file: OpenFile, *, made_here: bool, gone: bool) -> None:
        self.permit = permit
        self.bucket = bucket
        self.key = key  # A name that was seen to be this file's. It is judged by that.
        self.file = file
        self.made_here = made_here  # So all of its bytes are the caller's own, until someone else writes.
        self.gone = gone  # It is a nameless stand-in, made of the client's own copy.
        self.name = "kept"
        self.edited = False
        self._told: Head | None = None
        self._outside_changes = file.outside_changes

    def close(self) -> None:
        self.file.close()

    def to_read(self) -> Need:
        if self.made_here and not self.file.outside_changes:
            return to_write(self.key, replace=False)
        return views.to_get(self.key, self.file.head)

    def to_write(self) -> Need:
        file = self.file
        return to_write(self.key, replace=file.exists, details=None if file.exists else file.head.details)

    def require_name(self) -> None:
        if self.gone and self.name != "orphan":
            raise _gone()

    async def follow(self, visit: Visit, key: str, name: str) -> None:
        file = self.file
        if key != self.key and name != "orphan" and not self.gone:
            head = await head_or_none(self.permit.bucket, key) if file.exists else None
            if not file.exists or (head and head.file_id == file.head.file_id):
                file.renamed(key)
                self.key = key
        if name != self.name and self.name != "orphan" and name != "kept":
            self.name = name
            if name == "orphan":
                file.orphan()
            elif visit.last_unlinked == (self.permit.bucket.info.id, file.head.file_id):
                # It now goes by its id alone, so the client's word that it had a hard link is not enough.
                file.unlinked()

    def state(self, wrote: bool, value: Any = None, error: CrushstoreError | None = None) -> FileState[Any]:
        file, head = self.file, None
        if file.head is not self._told and not self.gone:
            self._told = file.head
            readable = self.permit.allows(self.to_read())
            head = views.shown(self.permit, self.key, file.head) if readable else views.listed(self.permit, file.head)
        changed, self._outside_changes = file.outside_changes != self._outside_changes, file.outside_changes
        dirty = file.dirty or (self.gone and self.name != "orphan" and self.edited)
        refused = refusal_of(error) if error else None
        writable = (wrote and not error) or may_write(self.permit, self.key, exists=file.exists)
        return FileState(head, file.size, file.exists or self.gone, dirty, changed, writable, value, refused)


async def _existing(visit: Visit, permit: Permit, key: str, file_id: int) -> OpenFile | None:
    bucket = permit.bucket
    if found := visit.recall(bucket.info, key, file_id):
        return bucket.open_found(key, found)
    try:
        file = await bucket.open_file(key)
    except MethodError as error:
        if error.code not in (Code.NO_SUCH_KEY, Code.ENCRYPTED):
            raise
        return None
    if file.head.file_id == file_id:
        return file
    file.close()
    return None


async def _open(visit: Visit, key: str, opening: asks.Opening) -> _Opened:
    permit, made_here = await visit.permit(opening.bucket), opening.details is not None
    encode_key(key)
    if made_here:
        visit.own_id(opening.file_id)
    file = None if made_here and not opening.again else await _existing(visit, permit, key, opening.file_id)
    if file is None and made_here:
        file = permit.bucket.new_file(key, views.taken(permit, opening.details), file_id=opening.file_id)
    elif file is None:
        return await _stand_in(visit, permit, key, opening)
    opened = _Opened(permit, opening.bucket, key, file, made_here=made_here and not file.exists, gone=False)
    try:
        if not opened.made_here:
            check_may_read(visit, permit, key, opened.to_read())
        await permit.require(opened.to_read())
        for lock in opening.locks:
            check_lock(lock)
        if len(opening.locks) > MAX_LOCKS:
            raise refusal(Code.INVALID_ARGUMENT, f"a file may have {MAX_LOCKS} locks")
        await file.take_over_locks(visit.own_id(opening.session), opening.locks)
    except BaseException:
        file.close()
        raise
    return opened


async def _stand_in(visit: Visit, permit: Permit, key: str, opening: asks.Opening) -> _Opened:
    """A small file that has lost its name stays usable. It gets a new id, so it can reach no head."""
    if opening.body is None or not permit.allows(to_write(key, replace=False)):
        # This tells a caller who may not know the key nothing more than if the file had been there.
        await find(visit, permit, key, None, permit.bucket.head(key))
        raise _gone()
    file = permit.bucket.new_file(key, Details())
    file.orphan()
    await file.write([(0, opening.body)])
    return _Opened(permit, opening.bucket, key, file, made_here=True, gone=True)


async def _apply(file: OpenFile, edits: list[FileEdit]) -> None:
    for writes, group in itertools.groupby(edits, lambda edit: edit.data is not None):
        if writes:
            await file.write([(edit.offset, edit.data) for edit in group if edit.data])
            continue
        for edit in group:
            await (file.punch(edit.offset, edit.hole_bytes) if edit.hole_bytes else file.truncate(edit.offset))


async def _enter(visit: Visit, ask: FileAsk[Any], writes: bool) -> _Opened:
    """It needs the handle's turn."""
    handle = visit.handles.get(ask.handle)
    if ask.opening:
        visit.handles.keep(ask.handle, handle, await _open(visit, ask.key, ask.opening))
    if not isinstance(opened := handle.thing, _Opened):
        raise not_open()
    await opened.follow(visit, ask.key, ask.name)
    needs = [opened.to_read(), *[opened.to_write()] * (writes or bool(ask.edits))]
    info = await visit.recent_rules(opened.permit.bucket.info, opened.bucket)
    if info.generation != opened.permit.bucket.info.generation:
        await opened.permit.require()
        await opened.permit.bucket.refresh()
    await opened.permit.require(*needs)
    return opened


async def _run(
    visit: Visit, ask: FileAsk[Any], work: Callable[[_Opened], Awaitable[Any]] | None, *, writes: bool = False
) -> FileState[Any]:
    handle = visit.handles.claim(ask.handle) if ask.opening else visit.handles.get(ask.handle)
    async with handle.turn:
        opened = await _enter(visit, ask, writes)
        try:
            opened.edited = opened.edited or bool(ask.edits)
            await _apply(opened.file, ask.edits)
            return opened.state(writes, await work(opened) if work else None)
        except CrushstoreError as error:
            return opened.state(writes, None, error)


@handler
async def apply(visit: Visit, ask: asks.Apply) -> FileState[None]:
    return await _run(visit, ask, None)


@handler
async def refresh(visit: Visit, ask: asks.Refresh) -> FileState[None]:
    async def work(opened: _Opened) -> None:
        opened.require_name()
        await opened.file.refresh()
        opened.permit.check(opened.to_read())

    return await _run(visit, ask, work)


@handler
async def read_file(visit: Visit, ask: asks.ReadFile) -> bytes:
    """Reads run side by side, and change nothing that the client must be told."""
    check_length(ask.length)
    async with visit.handles.get(ask.handle).turn:
        opened = await _enter(visit, asks.Apply(0, ask.handle, None, ask.key, "kept", []), False)
    data = await opened.file.read(ask.offset, ask.length)
    opened.permit.check(opened.to_read())
    return data


@handler
async def data_ranges(visit: Visit, ask: asks.DataRanges) -> FileState[list[Span]]:
    return await _run(visit, ask, lambda opened: opened.file.data_ranges(ask.start, ask.end))


@handler
async def check_room(visit: Visit, ask: asks.CheckRoom) -> FileState[int]:
    """A mount asks this before it takes a write, so the program hears at once that it may not."""
    return await _run(visit, ask, lambda opened: opened.file.check_room(ask.added), writes=True)


@handler
async def flush(visit: Visit, ask: asks.Flush) -> FileState[None]:
    async def work(opened: _Opened) -> None:
        opened.require_name()
        await opened.file.flush(ask.change and views.posix_only(ask.change))

    return await _run(visit, ask, work, writes=True)


@handler
async def copy_range(visit: Visit, ask: asks.CopyRange) -> FileState[int]:
    async def work(opened: _Opened) -> int:
        opened.require_name()
        source = (await reading_of(visit, ask.source, keep=False)).reader
        return await opened.file.copy_range(source, ask.start, ask.length, ask.offset)

    return await _run(visit, ask, work, writes=True)


@handler
async def give_name(visit: Visit, ask: asks.GiveName) -> FileState[None]:
    async def work(opened: _Opened) -> None:
        if opened.gone:
            raise _gone()
        details = views.taken(opened.permit, ask.details)
        await opened.permit.require(to_write(ask.new_key, replace=False, details=details))
        await opened.file.give_name(ask.new_key, details, ask.change and views.posix_only(ask.change))
        opened.key, opened.name = ask.new_key, "kept"

    return await _run(visit, ask, work)


@handler
async def use_lock(visit: Visit, ask: asks.UseLock) -> FileState[Lock]:
    """As on a local disk, it takes the right to write to keep readers out."""

    async def drop_if_denied() -> None:
        opened = handle.thing if (handle := visit.handles.open.get(ask.handle)) else None
        try:
            if isinstance(opened, _Opened):
                opened.to_read()(visit.caller, await visit.recent_rules(opened.permit.bucket.info, opened.bucket))
        except AccessDeniedError, MethodError:
            await visit.handles.release(ask.handle)

    async def work(opened: _Opened) -> Lock | None:
        file = opened.file
        check_lock(ask.lock)
        if ask.how == "unlock":
            await file.unlock(ask.lock)
            return None
        opened.require_name()
        blocker = await (file.lock(ask.lock) if ask.how == "lock" else file.test_lock(ask.lock))
        visit.on_beat[ask.handle] = drop_if_denied
        return blocker and replace(blocker, session=0)

    return await _run(visit, ask, work, writes=ask.how == "lock" and ask.lock.exclusive)
