"""Puts files back, from wherever they were kept. Each is a copy, so a restore can stop anywhere and be run again."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.calls.files import DeleteFile, GetFile, GetHead
from crushstore.namespace.data.copies import put_copy
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.sealing import opened
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.names import encode_key, shared_key
from crushstore.namespace.model.records import Condition, Details, Head, Record
from crushstore.namespace.moves import renames
from crushstore.namespace.routing import links
from crushstore.namespace.routing.quota import check_room
from crushstore.namespace.routing.route import Route
from crushstore.placement.features import Feature, require_feature
from crushstore.tasks import for_each

AT_ONCE = 128
_NAME_IS_FREE = Condition(absent=True, twin_absent=True)

type Progress = Callable[[int, int], object]  # How many files are done, and of how many.


class Restored(Record):
    files: int = 0  # Folders too.
    bytes: int = 0
    deleted: int = 0
    in_the_way: list[str] = []  # Keys that were not restored, since a live file or folder has the name.  # noqa: RUF012


@dataclass(slots=True)
class Item:
    key: str
    size: int
    open: Callable[[], Awaitable[Reader]]
    linked: int = 0  # The id of the file, if it had several names.
    then: Callable[[], Awaitable[object]] | None = None  # Once it is back.


def _comparable(details: Details) -> Details:
    posix = details.posix and replace(details.posix, atime_ns=0, ctime_ns=0)
    return replace(details, posix=posix, retention=None, legal_hold=None)


def are_alike(one: Head, other: Head) -> bool:
    """Whether restoring one over the other would change nothing that matters."""
    return (one.etag, one.size) == (other.etag, other.size) and _comparable(one.details) == _comparable(other.details)


async def head_of(route: Route, key: bytes) -> Head | None:
    head = await links.if_exists(route, call := GetHead(0, key))
    return await links.resolve_head(route, call, head) if head and head.link else head


async def open_reader(route: Route, key: bytes, version: str | None = None) -> Reader:
    return Reader(route, key, await opened(route.session, await links.find_file(route, GetFile(0, key, version))))


class Restorer:
    """Object lock holds: in a bucket with versions, it only adds versions and delete markers."""

    def __init__(self, route: Route, *, replace: bool, progress: Progress | None, confined: bool = False) -> None:
        """If `confined`, no name is linked to a live file, whose other names the caller may have no right to."""
        route.require_writable()
        require_feature(route.client.map.features, Feature.UNDO, "restoring")
        self._route = route
        self._replace = replace
        self._confined = confined
        self._progress = progress
        self._total = 0
        self._result = Restored()

    async def run(self, items: list[Item], deleted: list[str], added_bytes: int) -> Restored:
        """Nothing changes if `added_bytes` would not fit the quota."""
        route, result = self._route, self._result
        if added_bytes > 0:
            await route.retrying(lambda table, _: check_room(route, table, added_bytes))
        self._total = len(items) + len(deleted)
        await for_each(deleted, self._delete, AT_ONCE)
        files: dict[object, list[Item]] = {}
        for item in items:
            files.setdefault(item.linked or item.key, []).append(item)
        await for_each(files.values(), self._restore_file, AT_ONCE)
        result.in_the_way.sort()
        return result

    def _report(self) -> None:
        if self._progress:
            self._progress(self._result.files + self._result.deleted + len(self._result.in_the_way), self._total)

    async def _delete(self, key: str) -> None:
        await self._route.call(DeleteFile(0, encode_key(key)))
        self._result.deleted += 1
        self._report()

    async def _restore_file(self, names: list[Item]) -> None:
        """Its names become links again: to the file itself if that is still here and alike, or else to one copy."""
        route, reader = self._route, await names[0].open()
        may_link = bool(names[0].linked) and route.info.settings.versioning == "off"
        original = None
        if may_link and not self._confined and (live := await head_of(route, home := shared_key(names[0].linked))):
            original = home if are_alike(live, reader.head) else None
        for item in names:
            try:
                original = await self._restore_name(reader, encode_key(item.key), original if may_link else None)
            except MethodError as error:
                if error.code not in (Code.PRECONDITION_FAILED, Code.EXISTS):
                    raise
                self._result.in_the_way.append(item.key)
            else:
                self._result.files += 1
                self._result.bytes += item.size
                if item.then:
                    await item.then()
            self._report()
        reader.close()

    async def _restore_name(self, reader: Reader, key: bytes, original: bytes | None) -> bytes:
        """Returns the key to which further names can be linked."""
        route = self._route
        if original is None:
            details = replace(reader.head.details, retention=None, legal_hold=None)
            await put_copy(route, reader, key, details, None if self._replace else _NAME_IS_FREE, restores=True)
            return key
        if self._replace:
            await route.call(DeleteFile(0, key))
        await renames.link(route, original, key)
        return original


async def make_so(
    route: Route,
    pairs: Iterable[tuple[Item | None, str, Head | None]],
    progress: Progress | None,
    *,
    confined: bool = False,
) -> Restored:
    """Each is what a key is to have, the key, and what it has."""
    items, deleted, added_bytes = [], [], 0
    frees = route.info.settings.versioning != "enabled"
    for item, key, head in pairs:
        if item:
            items.append(item)
        else:
            deleted.append(key)
        added_bytes += (item.size if item else 0) - (head.size if head and frees else 0)
    return await Restorer(route, replace=True, progress=progress, confined=confined).run(items, deleted, added_bytes)
