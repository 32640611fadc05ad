"""Follows a hard link's head to the shared head that it points to."""

from typing import cast

import msgspec

from crushstore.errors import MethodError
from crushstore.namespace.calls.editing import DropLink
from crushstore.namespace.calls.files import DeleteFile, GetFile, GetHead, KeyCall, PutFile, UpdateHead
from crushstore.namespace.calls.uploads import CompleteUpload
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.file.metadata import inherited
from crushstore.namespace.model.names import shared_key
from crushstore.namespace.model.records import Change, Condition, Found, Head
from crushstore.namespace.routing.route import Route


def _as_seen_by(name: Head, shared: Head) -> Head:
    shared.version, shared.sequence = name.version, name.sequence
    shared.details.retention, shared.details.legal_hold = name.details.retention, name.details.legal_hold
    return shared


async def if_exists[Result](route: Route, call: KeyCall[Result]) -> Result | None:
    try:
        return await route.call(call)
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            raise
        return None


async def shared_head(route: Route, name: Head) -> Head | None:
    """None means that the file has lost its last name since `name` was read."""
    shared = await if_exists(route, GetHead(0, shared_key(name.file_id)))
    return shared and _as_seen_by(name, shared)


def _check_progress(key: bytes, name: Head, last: Head | None) -> None:
    if last and last.link == name.link:
        raise refusal(Code.MISSING_SHARD, f"{key.decode()} is a hard link to a file that was lost with its shard")


async def resolve_head(route: Route, call: GetHead, head: Head) -> Head:
    last = None
    while head.link:
        _check_progress(call.key, head, last)
        last, head = head, await shared_head(route, head) or await route.call(call)
    return head


async def resolve_file(route: Route, call: GetFile, found: Found) -> Found:
    last = None
    while found.head.link:
        _check_progress(call.key, found.head, last)
        last = found.head
        if shared := await if_exists(route, GetFile(0, shared_key(last.file_id))):
            _as_seen_by(last, shared.head)
        found = shared or await route.call(call)
    return found


async def find_file(route: Route, call: GetFile) -> Found:
    found = await route.call(call)
    return await resolve_file(route, call, found) if found.head.link else found


def _pointer(error: MethodError) -> Head:
    if error.code != Signal.LINKED:
        raise error
    return msgspec.msgpack.decode(error.detail, type=Head)


async def call_with_condition[Result](route: Route, call: KeyCall[Result]) -> Result:
    """A hard link's shard cannot see the file, so its condition is checked here and becomes one on the file's id.

    What replaces the link gets the file's owner and mode here too.
    """
    try:
        return await route.call(call)
    except MethodError as error:
        name, on_id = _pointer(error), msgspec.structs.replace(call)
        if not isinstance(on_id, PutFile | DeleteFile | CompleteUpload | UpdateHead):
            raise
        condition = on_id.condition
        if not (isinstance(on_id, PutFile | CompleteUpload) or (condition and condition.needs_content)):
            raise
    shared = await shared_head(route, name)
    if condition and (shared is None or not condition.matches(shared)):
        raise refusal(Code.PRECONDITION_FAILED, f"{call.key.decode()} is not as the condition requires")
    on_id.condition = Condition(file_id=name.file_id)
    if shared and isinstance(on_id, PutFile | CompleteUpload) and (details := on_id.details) and not details.posix:
        posix = inherited(shared.details.posix, details.metadata, route.client.environment.time_ns())
        on_id.details = msgspec.structs.replace(details, posix=posix)
    try:
        return await route.call(cast(KeyCall[Result], on_id))
    except MethodError as error:
        if error.code != Code.STALE:
            raise
    return await call_with_condition(route, call)


async def update(route: Route, key: bytes, change: Change, version: str | None, condition: Condition | None) -> Head:
    try:
        head = await call_with_condition(route, UpdateHead(0, key, change, version, condition))
    except MethodError as error:
        name = _pointer(error)
        return _as_seen_by(name, await route.call(UpdateHead(0, shared_key(name.file_id), change, name=key)))
    if not head.link:
        return head
    rest = msgspec.structs.replace(change, retention=None, legal_hold=None)
    return _as_seen_by(head, await route.call(UpdateHead(0, shared_key(head.file_id), rest, name=key)))


async def drop_link(route: Route, file_id: int, link: int) -> None:
    """The name's shard has queued this too. Doing it now makes the link count right at once."""
    await route.call(DropLink(0, shared_key(file_id), link))
