"""A bucket's keys seen as files in folders. A folder is a `name/` key, or is implied by the keys under it.

Each file operation of the front ends is here once, on `Bucket`'s public methods alone. A folder's key has no slash
at its end unless a function says so, and the empty key is the bucket's top folder.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass

from crushstore.errors import FULL, CrushstoreError, MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import IF_ABSENT, Condition, Details, Head
from crushstore.namespace.moves.renames import Alike, Check
from crushstore.tasks import gather_all

NAME_IS_FREE = Condition(absent=True, twin_absent=True)
DOOMS_THE_REST = (FULL, Code.QUOTA_EXCEEDED, Code.NO_SUCH_BUCKET)
_SMALL_COPIES_AT_ONCE = 128
_LARGE_COPIES_AT_ONCE = 2
_SMALL_BYTES = 384 << 10

type Report = Callable[[str, int, MethodError | None], None]  # A `bucket/key`, its size, and its refusal if it had one.


@dataclass(frozen=True, slots=True)
class Entry:
    is_folder: bool
    head: Head | None  # None for a folder that is only implied.

    @property
    def file(self) -> Head | None:
        return None if self.is_folder else self.head


def prefix_of(key: str) -> str:
    return f"{key}/" if key else ""


async def head_or_none(bucket: Bucket, key: str) -> Head | None:
    try:
        return await bucket.head(key) if key else None
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            raise
        return None


async def is_folder(bucket: Bucket, key: str) -> bool:
    """It may be a file as well."""
    return not key or await bucket.has_keys_under(f"{key}/")


async def stat(bucket: Bucket, key: str) -> Entry | None:
    """A file hides a folder of the same name."""
    file, folder, implied = await bucket.look_up(key) if key else (None, None, True)
    if file:
        return Entry(False, file.head)
    return Entry(True, folder) if folder or implied else None


async def entries(bucket: Bucket, prefix: str) -> AsyncIterator[tuple[str, Head | None]]:
    """The keys that begin with `prefix` and lie in the same folder, in order. A folder inside it has no head."""
    after: str | None = ""
    while after is not None:
        page = await bucket.list(prefix, delimiter="/", after=after)
        rows: list[tuple[str, Head | None]] = [*page.files, *((name, None) for name in page.prefixes)]
        for row in sorted(rows, key=lambda row: row[0]):
            yield row
        after = page.next_after


async def children(bucket: Bucket, key: str) -> AsyncIterator[tuple[str, Head | None]]:
    """The names in a folder, in the order of their keys. A folder has no head.

    The folder's own key comes as the empty name.
    """
    prefix = prefix_of(key)
    async for name, head in entries(bucket, prefix):
        yield name[len(prefix) :].removesuffix("/"), head


async def pages(bucket: Bucket, prefix: str) -> AsyncIterator[list[tuple[str, Head]]]:
    after: str | None = ""
    while after is not None:
        page = await bucket.list(prefix, after=after)
        if page.files:
            yield page.files
        after = page.next_after


async def refuse_beneath_file(bucket: Bucket, key: str) -> None:
    """What is made beneath a file is hidden by it."""
    above = [key[:at] for at, letter in enumerate(key) if letter == "/" and at and key[at - 1] != "/"]
    for name, head in zip(above, await gather_all(head_or_none(bucket, name) for name in above), strict=True):
        if head:
            raise refusal(Code.NOT_A_FOLDER, f"{bucket.name}/{name} is a file, so nothing can be made in it")


async def _put_folder(bucket: Bucket, key: str, details: Details | None, condition: Condition) -> Head | None:
    try:
        written = await bucket.put(f"{key}/", b"", details, condition=condition)
    except MethodError as error:
        if error.code != Code.PRECONDITION_FAILED:
            raise
        return None
    return Head(written.file_id, 0, written.etag, details or Details(), written.modified_ns)


async def keep_folder(bucket: Bucket, key: str, details: Details | None = None) -> None:
    """Give a folder a key of its own, so that it outlasts its files. One that has a key keeps its details."""
    if key:
        await _put_folder(bucket, key, details, IF_ABSENT)


async def make_folder(
    bucket: Bucket, key: str, details: Details | None = None, *, exist_ok: bool = False, looked_up: bool = False
) -> Head:
    """Raises `EXISTS` or `NOT_A_FOLDER`. With `looked_up`, the caller has just seen the parent and no such name."""
    if not looked_up:
        await refuse_beneath_file(bucket, key)
    while True:
        entry = None if looked_up else await stat(bucket, key)
        if entry and not (entry.is_folder and exist_ok):
            raise refusal(Code.EXISTS, f"{bucket.name}/{key} already exists{'' if entry.is_folder else ', as a file'}")
        if head := (entry and entry.head) or await _put_folder(bucket, key, details, NAME_IS_FREE):
            return head
        looked_up = False


class _Outcomes:
    """One file's refusal does not stop the others. With nobody to report to, the first is raised at the end."""

    def __init__(self, bucket: Bucket, report: Report | None) -> None:
        self._bucket = bucket
        self._report = report
        self._first: MethodError | None = None
        self.count = 0

    async def _run(self, key: str, size: int, work: Awaitable[object]) -> None:
        refused = None
        try:
            await work
        except MethodError as error:
            if error.code in DOOMS_THE_REST:
                raise
            refused, self._first = error, self._first or error
        self.count += 1
        if self._report:
            self._report(f"{self._bucket.name}/{key}", size, refused)

    async def run(self, works: Iterable[tuple[str, int, Awaitable[object]]]) -> None:
        await gather_all(self._run(*work) for work in works)

    def finish(self) -> None:
        if self._first and not self._report:
            raise self._first


async def versions_of(bucket: Bucket, name: str) -> AsyncIterator[list[tuple[str, Head]]]:
    """Pages of the versions and delete markers of one key or, if it is empty or ends in a slash, of all under it."""
    after: str | None = ""
    after_version = None
    while after is not None:
        page = await bucket.list_versions(name, after=after, after_version=after_version)
        rows = [(row.key, row.head) for row in page.versions if name[-1:] in ("", "/") or row.key == name]
        if rows:
            yield rows
        if len(rows) < len(page.versions):
            return
        after, after_version = page.next_after, page.next_after_version


async def remove_tree(
    bucket: Bucket,
    key: str,
    *,
    versions: bool = False,
    trash: bool = True,
    permit: Callable[[list[str]], Awaitable[None]] | None = None,
    report: Report | None = None,
) -> bool:
    """Delete a folder and all in it, with old `versions` if asked. Returns whether there was anything.

    `key` may end in its slash. `permit` may raise to refuse some keys. It sees them all before any
    goes, and each again as it goes.
    """
    prefix = key if key.endswith("/") else prefix_of(key)
    listed, outcomes = versions_of if versions else pages, _Outcomes(bucket, report)
    if permit:
        async for files in listed(bucket, prefix):
            await permit([name for name, _ in files])
    async for files in listed(bucket, prefix):
        if permit:
            await permit([name for name, _ in files])
        await outcomes.run(
            (name, head.size, bucket.delete(name, head.version if versions else None, trash=trash))
            for name, head in files
        )
    outcomes.finish()
    return outcomes.count > 0


async def copy(source: Bucket, old: str, target: Bucket, new: str, *, replace: bool = True) -> Head:
    """Copy one key, and return the head that was copied. A folder that is there already keeps its details."""
    reader = await source.open(old)
    onto_folder = new[-1:] in ("", "/") and not reader.head.size
    if onto_folder and not new:
        return reader.head
    exists = refusal(Code.EXISTS, f"{target.name}/{new} already exists")
    if not replace and reader.data is None and await head_or_none(target, new):
        raise exists
    try:
        await target.copy_from(reader, new, condition=IF_ABSENT if onto_folder or not replace else None)
    except MethodError as error:
        if error.code != Code.PRECONDITION_FAILED:
            raise
        if not onto_folder:
            raise exists from None
    return reader.head


async def _move_across(source: Bucket, old: str, target: Bucket, new: str, replace: bool) -> int:
    copied = await copy(source, old, target, new, replace=replace)
    try:
        await source.delete(old, condition=Condition(file_id=copied.file_id, etag=copied.etag))
    except MethodError as error:
        if error.code in (Code.STALE, Code.PRECONDITION_FAILED):
            raise refusal(Code.STALE, "it changed while it was copied, so it was not removed") from None
        raise
    return copied.size


async def move(
    source: Bucket,
    old: str,
    target: Bucket,
    new: str,
    *,
    replace: bool = True,
    check: Check | None = None,
    alike: Alike | None = None,
    report: Report | None = None,
) -> None:
    """Move a file or, if the names end in a slash, a folder.

    Within a bucket it is one atomic step, with `check` and `alike` as for `Bucket.rename`. Between two, each file is
    copied and then deleted unless it has changed, and a folder merges into one that is there.
    """
    if source.name == target.name:
        await source.rename(old, new, replace=replace, check=check, alike=alike)
        size = 0
    elif check:
        raise CrushstoreError("only a move within a bucket can be checked")
    elif old.endswith("/"):
        return await _move_folder_across(source, old, target, new, replace, _Outcomes(source, report))
    else:
        size = await _move_across(source, old, target, new, replace)
    if report:
        report(f"{source.name}/{old}", size, None)


async def _move_folder_across(
    source: Bucket, old: str, target: Bucket, new: str, replace: bool, outcomes: _Outcomes
) -> None:
    small, large = asyncio.Semaphore(_SMALL_COPIES_AT_ONCE), asyncio.Semaphore(_LARGE_COPIES_AT_ONCE)

    async def move_one(key: str, head: Head) -> None:
        async with small if head.size <= _SMALL_BYTES else large:
            await _move_across(source, key, target, new + key[len(old) :], replace)

    async for files in pages(source, old):
        await outcomes.run((key, head.size, move_one(key, head)) for key, head in files)
    if not outcomes.count:
        raise refusal(Code.NO_SUCH_KEY, f"{source.name}/{old} does not exist")
    outcomes.finish()
