"""A bucket's files: the API that every front end calls."""

import builtins
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from hashlib import md5

import msgspec

from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.calls.files import DeleteFile, GetFile, GetHead, PutFile
from crushstore.namespace.data import copies
from crushstore.namespace.data.puts import put_small
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.sealing import is_clear, opened
from crushstore.namespace.data.uploads import Uploads
from crushstore.namespace.data.writer import Writer
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.history.log import Log
from crushstore.namespace.locate import locate
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import ROOT_ID, encode_key, shared_key
from crushstore.namespace.model.records import (
    ACL_ATTRIBUTE,
    ADMIN,
    IF_ABSENT,
    BlockLocation,
    Brief,
    Change,
    Condition,
    Deleted,
    Details,
    FolderListing,
    Found,
    Head,
    Listing,
    Seal,
    Step,
    Usage,
    VersionListing,
    Written,
)
from crushstore.namespace.moves import buckets, conversion, renames
from crushstore.namespace.routing import hints, links, listing
from crushstore.namespace.routing.route import Route
from crushstore.namespace.undo import versions
from crushstore.namespace.undo.restoring import Progress, Restored
from crushstore.namespace.undo.snapshots import Snapshots
from crushstore.namespace.undo.trash import Trash

_NO_DETAILS = Details()
_SPACE_SECONDS = 2


class Bucket(Route):
    """A light handle. When a shard knows newer settings, it calls `guard` with them, takes them and tries again."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return self.info.shown_name

    @property
    def uploads(self) -> Uploads:
        return Uploads(self)

    @property
    def trash(self) -> Trash:
        return Trash(self)

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(self)

    @property
    def log(self) -> Log:
        return Log(self)

    async def configure(
        self, change: Callable[[BucketSettings], BucketSettings], remark: buckets.Remark | None = None
    ) -> None:
        """Change the settings on every shard at once. `change` is called again if someone else got in first."""
        await buckets.configure_bucket(self, change, remark)

    async def remove(self) -> None:
        """Delete the bucket, which must have no versions or delete markers. Unfinished uploads are aborted."""
        await buckets.remove_bucket(self)

    async def convert(self, report: Callable[[int], object] | None = None) -> None:
        """Place the keys by folder, if the bucket is from before that. `report` gets each step's count of files."""
        await conversion.convert(self, report)

    async def encrypt(self, key_name: str | None) -> None:
        """Seal whatever is written from now on with that key, of which "" is the cluster's own. None stops it."""
        if key_name is not None:
            await self.session.keys.number_of(key_name)
        await self.configure(lambda settings: msgspec.structs.replace(settings, encryption=key_name))

    async def usage(self) -> Usage:
        shards = await self.retrying(lambda table, _: self.shard_usage(table))
        return Usage(*map(sum, zip(*map(msgspec.structs.astuple, shards), strict=True)))

    async def space(self) -> tuple[int, int]:
        """The total and the free bytes, for files and not for their copies."""
        from crushstore.admin.calls import GetStatus

        status = await self.client.ask_monitor(GetStatus(), seconds=_SPACE_SECONDS)
        capacity, copies = status.capacity, status.settings.copies
        total, free = capacity.total_bytes // copies, capacity.free_bytes // copies
        if (quota := self.info.settings.quota_bytes) is None:
            return total, free
        return min(total, quota), max(0, min(free, quota - (await self.usage()).bytes))

    async def put(
        self,
        key: str,
        data: bytes | bytearray | memoryview,
        details: Details | None = None,
        *,
        condition: Condition | None = None,
        etag: str | None = None,
    ) -> Written:
        """Store a file of any size. A small one takes one round trip. The ETag is the MD5 unless given."""
        if details and details.posix and (target := details.posix.target):
            # A symbolic link has no bytes of its own. S3 shows its target as those.
            data, etag = b"", md5(target, usedforsecurity=False).hexdigest()
        session, body = self.session, memoryview(data)
        if body.nbytes > session.tuning.inline_bytes:
            async with self.writer(key, details, size_hint=body.nbytes, md5=etag is None) as writer:
                await writer.write(body)
                return await writer.commit(condition=condition, etag=etag)
        etag = etag or md5(body, usedforsecurity=False).hexdigest()
        call = PutFile(0, encode_key(key), session.new_id(), etag, details or _NO_DETAILS, body, condition)
        return await put_small(self, call)

    def writer(self, key: str, details: Details | None = None, *, size_hint: int = 0, md5: bool = True) -> Writer:
        """Stream a file in. Leaving its `async with` block without `commit` abandons it."""
        return Writer(self, encode_key(key), details or _NO_DETAILS, size_hint, md5)

    async def head(self, key: str, version: str | None = None) -> Head:
        call = GetHead(0, encode_key(key), version)
        head = await self.call(call)
        return await links.resolve_head(self, call, head) if head.link else head

    def refuse_encrypted(self, key: str, head: Head) -> None:
        if head.details.encrypted:
            raise refusal(Code.ENCRYPTED, f"{self.name}/{key} is encrypted with a key that only an S3 client has")

    async def open(self, key: str, version: str | None = None, *, allow_encrypted: bool = False) -> Reader:
        """Take a snapshot of a file, in one round trip that brings a small file's bytes too."""
        call = GetFile(0, encode_key(key), version)
        found = await links.find_file(self, call)
        if not allow_encrypted:
            self.refuse_encrypted(key, found.head)
        return Reader(self, call.key, await opened(self.session, found) if found.head.details.seal else found)

    async def get(self, key: str, version: str | None = None) -> bytes:
        reader = await self.open(key, version)
        return await reader.read() if reader.data is None else reader.data

    async def delete(
        self,
        key: str,
        version: str | None = None,
        *,
        condition: Condition | None = None,
        bypass_governance: bool = False,
        trash: bool = True,
    ) -> Deleted:
        """A key that does not exist is no error. With `trash=False`, as for scratch, it cannot be restored."""
        call = DeleteFile(0, encode_key(key), version, condition, bypass_governance, trash)
        deleted = await (links.call_with_condition(self, call) if condition else self.call(call))
        if deleted.link:
            await links.drop_link(self, deleted.file_id, deleted.link)
        return deleted

    async def update(
        self, key: str, change: Change, version: str | None = None, *, condition: Condition | None = None
    ) -> Head:
        """Change a version's details. Its bytes, ETag and `modified_ns` stay."""
        return await links.update(self, encode_key(key), change, version, condition)

    async def copy_from(
        self, reader: Reader, key: str, details: Details | None = None, *, condition: Condition | None = None
    ) -> Written:
        """Copy a file from any bucket. By default its details come too, but not who owns, may use or retains it.

        The copy shares its original's chunks, so it takes next to no time or space.
        """
        if details is None:
            details = msgspec.structs.replace(reader.head.details, owner=ADMIN, retention=None, legal_hold=None)
            details.attributes = {name: value for name, value in details.attributes.items() if name != ACL_ATTRIBUTE}
            if details.seal and self.info.settings.encryption is not None:
                details.seal = Seal(self.info.settings.encryption)
        if reader.data is not None:
            return await self.put(key, reader.data, details, condition=condition)
        if copies.can_share(self, reader):
            return await copies.put_copy(self, reader, encode_key(key), details, condition)
        async with self.writer(key, details, size_hint=reader.head.size) as writer, aclosing(reader.stream()) as pieces:
            async for piece in pieces:
                await writer.write(piece)
            return await writer.commit(condition=condition)

    async def restore_time(self, path: str, time_ns: int, *, progress: Progress | None = None) -> Restored:
        """With versions, make a file, a folder or the whole bucket what it was then, by adding versions."""
        return await versions.restore_time(self, path, time_ns, progress)

    async def rename(
        self,
        source: str,
        target: str,
        *,
        replace: bool = True,
        exchange: bool = False,
        check: renames.Check | None = None,
        alike: renames.Alike | None = None,
    ) -> int | None:
        """Rename a file or, if the names end in a slash, a folder. A crash leaves the old name or the new one.

        `check` is called with each file's old key, new key and head while nobody can change them, and may raise to
        stop the rename. That takes time for each file, unless `alike` says that every key in the folder would pass,
        under the settings that the handle has then. Returns the id of the file that was replaced, if any.
        """
        if not exchange:
            return await renames.rename(self, encode_key(source), encode_key(target), replace, check, alike)
        await renames.exchange(self, encode_key(source), encode_key(target), check)
        return None

    async def link(self, source: str, target: str) -> Head:
        """Give a file another name."""
        return await renames.link(self, encode_key(source), encode_key(target))

    async def remove_folder(self, folder: str) -> None:
        """Delete the head `folder`, which ends in a slash, if nothing is under it.

        A file that is put there meanwhile is safe: it implies the folder, as if it had come just after.
        """
        if not folder.endswith("/"):
            raise refusal(Code.INVALID_ARGUMENT, f"the folder {folder} must end in a slash")
        if self.info.has_hints and await hints.remove_if_plainly_empty(self, encode_key(folder)):
            return
        keys = [key for key, _ in (await self.list(folder, limit=2)).files]
        if not keys:
            raise refusal(Code.NO_SUCH_KEY, f"{self.name}/{folder} does not exist")
        if keys != [folder]:
            raise refusal(Code.NOT_EMPTY, f"{self.name}/{folder} is not empty")
        await self.delete(folder)

    async def has_keys_under(self, prefix: str) -> bool:
        return await listing.has_keys_under(self, prefix)

    async def look_up(self, name: str, *, with_bytes: bool = False) -> tuple[Found | None, Head | None, bool]:
        """The file `name`, the head `name/` and, if there is neither, whether keys imply that folder.

        It takes one round trip, unless the folder is implied. `open_found` takes a file that came `with_bytes`.
        """
        file, folder, implied = await listing.look_up(self, key := encode_key(name), with_bytes)
        if file and file.head.link:
            try:
                file = await links.resolve_file(self, GetFile(0, key), file)
            except MethodError as error:
                if error.code != Code.NO_SUCH_KEY:
                    raise
                file = None
        if file and not is_clear(file):
            try:
                file = await opened(self.session, file)
            except CrushstoreError:
                file = Found(file.head)  # Its name and size need no key. Whoever opens it gets the error.
        return file, folder, implied

    async def root(self, change: Change | None = None) -> Head | None:
        """The head of the bucket's top folder, after `change` if given. None until it has been changed once."""
        key = shared_key(ROOT_ID)
        while True:
            try:
                if change is None:
                    return await self.call(GetHead(0, key))
                return await links.update(self, key, change, None, None)
            except MethodError as error:
                if error.code != Code.NO_SUCH_KEY:
                    raise
            if change is None:
                return None
            try:
                await self.call(PutFile(0, key, ROOT_ID, "", _NO_DETAILS, memoryview(b""), IF_ABSENT))
            except MethodError as error:
                if error.code != Code.PRECONDITION_FAILED:
                    raise

    async def open_file(self, key: str) -> OpenFile:
        """Open a file to read, change in place and lock."""
        return self.open_found(
            key, await opened(self.session, await links.find_file(self, GetFile(0, encode_key(key))))
        )

    def open_found(self, key: str, found: Found) -> OpenFile:
        """Open a file that was looked up a moment ago, at no cost. Its chunks are held only from now."""
        self.refuse_encrypted(key, found.head)
        if (
            bool(found.body) != bool(found.head.body_bytes)
            or not is_clear(found)
            or len(found.pages) != len(found.head.pages)
        ):
            raise refusal(Code.INVALID_ARGUMENT, f"{key} was looked up without its bytes")
        return OpenFile(self, encode_key(key), found)

    def new_file(self, key: str, details: Details, *, file_id: int | None = None) -> OpenFile:
        """A file that has its id at once, and that its first flush creates, with whatever was written by then."""
        head = Head(file_id or self.session.new_id(), 0, "", details)
        return OpenFile(self, encode_key(key), Found(head), exists=False)

    def block_locations(self, key: str, head: Head) -> builtins.list[BlockLocation] | None:
        """Where a listed file's bytes are, at no cost. None if it is in so many pieces that only a reader knows."""
        return None if head.pages else Reader(self, encode_key(key), Found(head)).block_locations()

    async def locate(self, key: str) -> builtins.list[Step]:
        """The objects on the way to a key, which need not exist, and to its first chunks."""
        return await locate(self, encode_key(key))

    async def list(self, prefix: str = "", *, delimiter: str = "", after: str = "", limit: int = 1000) -> Listing[Head]:
        return await listing.list_files(self, prefix, delimiter, after, limit)

    async def list_briefly(
        self, prefix: str = "", *, delimiter: str = "", after: str = "", limit: int = 1000
    ) -> Listing[Brief]:
        """Faster, with only each file's size, ETag, time and owner. An encrypted file comes with its whole head."""
        return await listing.list_briefly(self, prefix, delimiter, after, limit)

    async def list_folder(self, folder: str, *, after: str = "", limit: int = 1000) -> FolderListing:
        """The names in a folder, which is empty or ends in a slash. A page of an ordinary one takes one call."""
        return await listing.list_folder(self, folder, after, limit)

    async def walk(self, prefix: str = "") -> AsyncIterator[tuple[str, Head]]:
        """Yield every file under a prefix, in order."""
        after: str | None = ""
        while after is not None:
            page = await self.list(prefix, after=after)
            for file in page.files:
                yield file
            after = page.next_after

    async def list_versions(
        self,
        prefix: str = "",
        *,
        delimiter: str = "",
        after: str = "",
        after_version: str | None = None,
        limit: int = 1000,
    ) -> VersionListing:
        return await listing.list_versions(self, prefix, delimiter, after, after_version, limit)
