"""The folder `.snapshots`, which no listing shows. Each name in it is the root of a view of its own."""

import errno
import itertools
import stat
from collections.abc import Awaitable, Callable

from crushstore.errors import MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Posix
from crushstore.namespace.tree import is_folder
from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Handler, Request
from fuse_mount.kernel.errors import Refused
from fuse_mount.kernel.protocol import ENTRY_OUT, VIEW_SHIFT, Op
from fuse_mount.nodes import Node
from fuse_mount.tree import CACHE_SECONDS, Tree, entry_of
from fuse_mount.view import View

NAME = b".snapshots"
FOLDER_VIEW = 1

type OpenBucket = Callable[[str], Awaitable[Bucket]]


class Snapshots:
    def __init__(self, live: Tree, open_bucket: OpenBucket) -> None:
        self.views: dict[int, View] = {}
        self._live = live
        self._open_bucket = open_bucket
        self._by_snapshot: dict[int, int] = {}
        self._numbers = itertools.count(FOLDER_VIEW + 1)
        self._listings: dict[int, list[bytes]] = {}
        owner = live.nodes.root.posix
        posix = Posix(stat.S_IFDIR | 0o555, owner.uid, owner.gid, owner.mtime_ns, owner.mtime_ns, owner.mtime_ns)
        self._node = Node(FOLDER_VIEW << VIEW_SHIFT, FOLDER_VIEW << VIEW_SHIFT, posix, True)
        self.handlers: dict[int, Handler] = {
            Op.LOOKUP: self._lookup,
            Op.GETATTR: lambda _: protocol.ATTRIBUTES_OUT.pack(CACHE_SECONDS) + self._node.attributes(),
            Op.OPENDIR: self._opendir,
            Op.READDIRPLUS: self._readdir,
            Op.RELEASEDIR: self._releasedir,
            Op.GETXATTR: _no_attribute,
            Op.LISTXATTR: lambda request: b"" if any(request.body[:4]) else protocol.SIZE_OUT.pack(0),
        }

    async def entry(self) -> bytes:
        """A bucket that never had a snapshot leaves the name free."""
        await self._live.bucket.refresh()
        if not (self._live.bucket.info.snapshots_taken or self._live.bucket.info.snapshots):
            raise Refused(errno.ENOENT)
        return entry_of(self._node)

    async def _lookup(self, request: Request) -> bytes:
        live, name = self._live, request.body[:-1].decode(errors="replace")
        try:
            bucket = await self._open_bucket(f"{live.bucket.info.name}@{name}")
        except MethodError as error:
            if error.code not in (Code.NO_SUCH_SNAPSHOT, Code.NO_SUCH_BUCKET):
                raise
            raise Refused(errno.ENOENT) from None
        prefix, snapshot = live.nodes.prefix, bucket.info.viewed
        if snapshot is None or not await is_folder(bucket, prefix[:-1]):
            raise Refused(errno.ENOENT)
        if (view := self.views.get(self._by_snapshot.get(snapshot.number, 0))) is None:
            number = self._by_snapshot[snapshot.number] = next(self._numbers)
            view = self.views[number] = View(live.of_snapshot(bucket, number))
        root = view.tree.nodes.root
        root.lookups += 1
        try:
            await view.tree.refresh(root)
        except BaseException:
            self.forget(root.number, 1)
            raise
        return entry_of(root)

    def forget(self, node: int, count: int) -> None:
        if view := self.views.get(node >> VIEW_SHIFT):
            view.tree.nodes.forget(node, count)
            if not view.tree.nodes.root.lookups and not view.handles:
                del self.views[node >> VIEW_SHIFT]

    async def _opendir(self, request: Request) -> bytes:
        snapshots = await self._live.bucket.snapshots.list()
        self._listings[request.unique] = [b".", b"..", *(snapshot.name.encode() for snapshot in snapshots)]
        return protocol.OPEN_OUT.pack(request.unique, 0)

    def _releasedir(self, request: Request) -> bytes:
        del self._listings[protocol.NUMBER_IN.unpack_from(request.body)[0]]
        return b""

    def _readdir(self, request: Request) -> bytes:
        number, offset, size, _, _ = protocol.IO_IN.unpack_from(request.body)
        answer, no_entry = b"", bytes(ENTRY_OUT.size + protocol.ATTRIBUTES.size)
        for after, name in enumerate(self._listings[number][offset:], offset + 1):
            row = no_entry + protocol.dirent(self._node.inode + after, after, name, stat.S_IFDIR)
            if len(answer) + len(row) > size:
                break
            answer += row
        return answer


def _no_attribute(request: Request) -> bytes:
    raise Refused(errno.ENODATA)
