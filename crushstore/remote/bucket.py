"""A bucket through a gateway."""

from collections.abc import Callable
from functools import partial

from msgspec import structs

from crushstore.errors import MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.uploads import Uploads
from crushstore.namespace.data.writer import Writer
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.history.log import Log
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import encode_key
from crushstore.namespace.model.records import (
    Brief,
    Change,
    Condition,
    Deleted,
    Details,
    FolderListing,
    Found,
    Head,
    Listing,
    Usage,
    VersionListing,
    Written,
)
from crushstore.namespace.moves.buckets import Remark
from crushstore.namespace.moves.renames import Alike, Check
from crushstore.namespace.undo.restoring import Progress, Restored
from crushstore.namespace.undo.snapshots import Snapshots
from crushstore.namespace.undo.trash import Trash
from crushstore.remote import asks, outcomes
from crushstore.remote.line import Line
from crushstore.remote.log import RemoteLog
from crushstore.remote.open_file import RemoteFile
from crushstore.remote.stand_in import StandIn, only_on_hosts
from crushstore.remote.transfers import RemoteReader, RemoteUploads, RemoteWriter, refuse_etag, source_of
from crushstore.remote.undo import RemoteSnapshots, RemoteTrash, run_restore

_REMEMBERED_IDS = 4096


class RemoteBucket(StandIn, Bucket):
    def __init__(self, line: Line, info: BucketInfo) -> None:
        self._line = line
        self._info = info
        self._ids: dict[str, int] = {}  # The file last seen at each key, for `outcomes`.
        self._read_only: dict[str, None] = {}  # The keys that were last seen to be so.

    @property
    def info(self) -> BucketInfo:
        return self._info

    @property
    def uploads(self) -> Uploads:
        return RemoteUploads(self._line, self.name)

    @property
    def trash(self) -> Trash:
        return RemoteTrash(self._line, self.name, self)

    @property
    def snapshots(self) -> Snapshots:
        return RemoteSnapshots(self._line, self)

    @property
    def log(self) -> Log:
        return RemoteLog(self._line, self)

    def _saw_right(self, key: str, writable: bool) -> None:
        self._read_only.pop(key, None)
        if not writable:
            self._read_only[key] = None
            if len(self._read_only) > _REMEMBERED_IDS:
                self._read_only = dict.fromkeys([*self._read_only][_REMEMBERED_IDS // 2 :])

    def _saw(self, key: str, file_id: int | None) -> None:
        self._ids.pop(key, None)
        if file_id is not None:
            self._ids[key] = file_id
            if len(self._ids) > _REMEMBERED_IDS:
                self._ids = dict([*self._ids.items()][_REMEMBERED_IDS // 2 :])

    async def refresh(self) -> None:
        self._info = await self._line.call(asks.GetBucket(0, self.name))

    async def configure(self, change: Callable[[BucketSettings], BucketSettings], remark: Remark | None = None) -> None:
        """The gateway makes its own remark."""
        done = False
        while not done:
            old = self._info.settings
            done, self._info = await self._line.call(asks.Configure(0, self.name, old, change(old)))

    async def remove(self) -> None:
        await self._line.call(asks.RemoveBucket(0, self.name))

    async def encrypt(self, key_name: str | None) -> None:
        await self.configure(lambda settings: structs.replace(settings, encryption=key_name))

    async def restore_time(self, path: str, time_ns: int, *, progress: Progress | None = None) -> Restored:
        return await run_restore(self._line, asks.RestoreTime(0, self.name, path, 0, time_ns), progress)

    async def usage(self) -> Usage:
        return await self._line.call(asks.GetUsage(0, self.name))

    async def space(self) -> tuple[int, int]:
        return await self._line.call(asks.GetSpace(0, self.name))

    async def _put(self, key: str, data: memoryview, details: Details | None, condition: Condition | None) -> Written:
        ask = asks.Put(0, self.name, key, details, condition, data)
        written = await self._line.call(ask, partial(outcomes.of_put, self, key, data, details, condition))
        self._saw(key, written.file_id)
        return written

    async def put(
        self,
        key: str,
        data: bytes | bytearray | memoryview,
        details: Details | None = None,
        *,
        condition: Condition | None = None,
        etag: str | None = None,
    ) -> Written:
        refuse_etag(etag)
        if (view := memoryview(data).cast("B")).nbytes <= asks.PIECE_BYTES:
            return await self._put(key, view, details, condition)
        async with self.writer(key, details, size_hint=view.nbytes) as writer:
            await writer.write(view)
            return await writer.commit(condition=condition)

    def writer(self, key: str, details: Details | None = None, *, size_hint: int = 0, md5: bool = True) -> Writer:
        encode_key(key)
        begin = asks.BeginWrite(0, self.name, key, next(self._line.handles), details, size_hint, None)
        return RemoteWriter(self._line, begin, partial(self._put, key))

    async def head(self, key: str, version: str | None = None) -> Head:
        head = await self._line.call(asks.GetHead(0, self.name, key, version))
        if version is None:
            self._saw(key, head.file_id)
        return head

    async def open(self, key: str, version: str | None = None, *, allow_encrypted: bool = False) -> Reader:
        if allow_encrypted:
            raise only_on_hosts("reading ciphertext")
        handle = next(self._line.handles)
        found, ranges, _ = await self._line.call(asks.Open(0, self.name, key, version, handle))
        source = asks.Source(handle, self.name, key, version, found.head.file_id, found.head.etag)
        return RemoteReader(self._line, source, found, ranges)

    async def delete(
        self,
        key: str,
        version: str | None = None,
        *,
        condition: Condition | None = None,
        bypass_governance: bool = False,
        trash: bool = True,
    ) -> Deleted:
        """Over S3 nothing gets past the trash, so it does not here."""
        if not trash:
            raise only_on_hosts("deleting past the trash")
        ask = asks.Delete(0, self.name, key, version, condition, bypass_governance)
        outcome = partial(outcomes.of_delete, self, key, self._ids.pop(key, None))
        return await self._line.call(ask, None if version else outcome)

    async def update(
        self, key: str, change: Change, version: str | None = None, *, condition: Condition | None = None
    ) -> Head:
        return await self._line.call(asks.Update(0, self.name, key, change, version, condition))

    async def copy_from(
        self, reader: Reader, key: str, details: Details | None = None, *, condition: Condition | None = None
    ) -> Written:
        source = source_of(reader, self._line)
        try:
            return await self._line.call(asks.Copy(0, self.name, key, source, details, condition))
        except MethodError as error:
            if error.code != Code.STALE or reader.data is None:
                raise
        # A small file was replaced since it was opened, and only this client has the bytes.
        return await self.put(key, reader.data, details or reader.head.details, condition=condition)

    async def rename(
        self,
        source: str,
        target: str,
        *,
        replace: bool = True,
        exchange: bool = False,
        check: Check | None = None,
        alike: Alike | None = None,
    ) -> int | None:
        if check:
            raise only_on_hosts("checking each file of a rename")
        moved, other = self._ids.get(source), self._ids.get(target)
        ask = asks.Rename(0, self.name, source, target, replace, exchange)
        outcome = partial(outcomes.of_rename, self, source, target, moved, None if exchange else other)
        replaced = await self._line.call(ask, outcome)
        self._saw(source, other if exchange else None)
        self._saw(target, moved)
        return replaced

    async def link(self, source: str, target: str) -> Head:
        ask = asks.Link(0, self.name, source, target)
        head = await self._line.call(ask, partial(outcomes.of_link, self, target, self._ids.get(source)))
        self._saw(target, head.file_id)
        return head

    async def remove_folder(self, folder: str) -> None:
        ask = asks.RemoveFolder(0, self.name, folder)
        await self._line.call(ask, partial(outcomes.of_remove_folder, self, folder))

    async def has_keys_under(self, prefix: str) -> bool:
        return await self._line.call(asks.HasKeysUnder(0, self.name, prefix))

    async def look_up(self, name: str, *, with_bytes: bool = False) -> tuple[Found | None, Head | None, bool]:
        file, folder, implied, writable = await self._line.call(asks.LookUp(0, self.name, name, with_bytes))
        self._saw_right(name, writable)
        self._saw(name, file.head.file_id if file else None)
        if folder:
            self._saw(f"{name}/", folder.file_id)
        return file, folder, implied

    async def root(self, change: Change | None = None) -> Head | None:
        return await self._line.call(asks.Root(0, self.name, change))

    async def open_file(self, key: str) -> OpenFile:
        found, _, writable = await self._line.call(asks.Open(0, self.name, key, None, None))
        self._saw_right(key, writable)
        return self.open_found(key, found)

    def open_found(self, key: str, found: Found) -> OpenFile:
        self.refuse_encrypted(key, found.head)
        if not found.head.runs and len(found.body) != found.head.size:
            raise refusal(Code.INVALID_ARGUMENT, f"{key} was looked up without its bytes")
        return RemoteFile(self._line, self.name, key, found, writable=key not in self._read_only)

    def new_file(self, key: str, details: Details, *, file_id: int | None = None) -> OpenFile:
        if file_id is not None:
            raise only_on_hosts("choosing a file's id")
        encode_key(key)
        head = Head(self._line.new_id(), 0, "", details)
        self._saw(key, head.file_id)
        return RemoteFile(self._line, self.name, key, Found(head), exists=False, writable=key not in self._read_only)

    async def list(self, prefix: str = "", *, delimiter: str = "", after: str = "", limit: int = 1000) -> Listing[Head]:
        return await self._line.call(asks.List(0, self.name, prefix, delimiter, after, limit))

    async def list_briefly(
        self, prefix: str = "", *, delimiter: str = "", after: str = "", limit: int = 1000
    ) -> Listing[Brief]:
        return await self._line.call(asks.ListBriefly(0, self.name, prefix, delimiter, after, limit))

    async def list_folder(self, folder: str, *, after: str = "", limit: int = 1000) -> FolderListing:
        page = await self._line.call(asks.ListFolder(0, self.name, folder, "/", after, limit))
        for key, head in page.entries:
            self._saw(key, head.file_id if head else None)
        return page

    async def list_versions(
        self,
        prefix: str = "",
        *,
        delimiter: str = "",
        after: str = "",
        after_version: str | None = None,
        limit: int = 1000,
    ) -> VersionListing:
        ask = asks.ListVersions(0, self.name, prefix, delimiter, after, limit, after_version)
        return await self._line.call(ask)
