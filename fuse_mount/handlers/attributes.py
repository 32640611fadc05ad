"""Owners, modes, times, sizes and extended attributes, and the size of the whole."""

import errno
import os
import stat
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.namespace.model.records import Change
from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Later, Request
from fuse_mount.kernel.errors import Refused
from fuse_mount.names import MAX_NAME_BYTES
from fuse_mount.nodes import Node
from fuse_mount.tree import CACHE_SECONDS, FRESH_SECONDS, Tree, without_privileges

_SECOND_NS = 10**9
_TIME_LIMIT_NS = (1 << 63) - 1
_SPACE_SECONDS = 2
_FILES = 1 << 40  # Nothing limits their number.
_VALID = protocol.ATTRIBUTES_OUT.pack(CACHE_SECONDS)


def _time_ns(seconds: int, nanoseconds: int) -> int:
    return max(-_TIME_LIMIT_NS, min(_TIME_LIMIT_NS, seconds * _SECOND_NS + nanoseconds))


def _supported(name: bytes) -> bytes:
    """ACLs and SELinux labels would be stored and never enforced, so they are refused."""
    if not name.startswith((b"user.", b"trusted.", b"security.")) or name == b"security.selinux":
        raise Refused(errno.ENOTSUP)
    return name


def _sized(value: bytes, size: int) -> bytes:
    if size and len(value) > size:
        raise Refused(errno.ERANGE)
    return value if size else protocol.SIZE_OUT.pack(len(value))


class Attributes:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._nodes = tree.nodes
        self._space = 0, 0
        self._space_checked = float("-inf")

    def getattr(self, request: Request) -> bytes | Later:
        node = self._nodes.by_number[request.node]
        # A file that is being written must not wait for the cluster, nor for its own chunks.
        if self._tree.monotonic() - node.checked < FRESH_SECONDS or (node.file and node.file.dirty):
            return _VALID + node.attributes()
        return self._refreshed(node)

    async def _refreshed(self, node: Node) -> bytes:
        async with self._tree.gate(node):
            await self._tree.refresh(node)
        return _VALID + node.attributes()

    def readlink(self, request: Request) -> bytes:
        return self._nodes.by_number[request.node].posix.target

    async def setattr(self, request: Request) -> bytes:
        tree, node = self._tree, self._nodes.by_number[request.node]
        which, size, atime, mtime, atime_ns, mtime_ns, mode, uid, gid = protocol.SETATTR_IN.unpack(request.body)
        async with tree.gate(node), node.turn:
            now_ns = tree.time_ns()
            fields: dict[str, Any] = {"ctime_ns": now_ns}
            for bit, name, value in (
                (protocol.SET_KILL_SUIDGID, "mode", without_privileges(node.posix.mode)),
                (protocol.SET_MODE, "mode", stat.S_IFMT(node.posix.mode) | stat.S_IMODE(mode)),
                (protocol.SET_UID, "uid", uid),
                (protocol.SET_GID, "gid", gid),
                (protocol.SET_SIZE, "mtime_ns", now_ns),
                (protocol.SET_ATIME, "atime_ns", _time_ns(atime, atime_ns)),
                (protocol.SET_MTIME, "mtime_ns", _time_ns(mtime, mtime_ns)),
                (protocol.SET_ATIME_NOW, "atime_ns", now_ns),
                (protocol.SET_MTIME_NOW, "mtime_ns", now_ns),
            ):
                if which & bit:
                    fields[name] = value
            if not which & protocol.SET_MODE and fields.get("mode") == node.posix.mode:
                del fields["mode"]
            writing = any(handle.writes for handle in node.handles)
            try:
                if which & protocol.SET_SIZE:
                    await tree.truncate(node, size)
                    writing = writing and bool(which & protocol.SET_HANDLE)
                if not node.links or (writing and node.file and node.file.dirty):
                    # They go with the flush that is coming anyway, which makes `cp -p` one commit.
                    self._nodes.change(node, **fields)
                else:
                    await tree.save(node, Change(**fields))
            finally:
                tree.close_if_unused(node)
        return _VALID + node.attributes()

    def getxattr(self, request: Request) -> bytes:
        size, _ = protocol.XATTR_IN.unpack_from(request.body)
        name = _supported(request.body[protocol.XATTR_IN.size : -1])
        if (value := self._nodes.by_number[request.node].posix.xattrs.get(name)) is None:
            raise Refused(errno.ENODATA)
        return _sized(value, size)

    def listxattr(self, request: Request) -> bytes:
        size, _ = protocol.XATTR_IN.unpack(request.body)
        names = self._nodes.by_number[request.node].posix.xattrs
        visible = (name for name in names if request.uid == 0 or not name.startswith(b"trusted."))
        return _sized(b"".join(name + b"\0" for name in visible), size)

    def setxattr(self, request: Request) -> Later:
        _, flags = protocol.XATTR_IN.unpack_from(request.body)
        name, _, value = request.body[protocol.XATTR_IN.size :].partition(b"\0")
        return self._set(self._nodes.by_number[request.node], _supported(name), value, flags)

    def removexattr(self, request: Request) -> Later:
        return self._set(self._nodes.by_number[request.node], _supported(request.body[:-1]), None, os.XATTR_REPLACE)

    async def _set(self, node: Node, name: bytes, value: bytes | None, flags: int) -> bytes:
        async with self._tree.gate(node), node.turn:
            if node.links:
                change = Change(ctime_ns=self._tree.time_ns(), xattrs={name: value})
                if flags:
                    change.xattrs_must = "not exist" if flags & os.XATTR_CREATE else "exist"
                # Writes go first, so that a refused attribute does not look like a failed flush.
                await self._tree.save(node)
                await self._tree.save(node, change)
            elif flags & (os.XATTR_CREATE if name in node.posix.xattrs else os.XATTR_REPLACE):
                raise Refused(errno.EEXIST if name in node.posix.xattrs else errno.ENODATA)
            else:
                xattrs = {key: kept for key, kept in (node.posix.xattrs | {name: value}).items() if kept is not None}
                node.posix = replace(node.posix, xattrs=xattrs)
        return b""

    async def statfs(self, request: Request) -> bytes:
        if self._tree.monotonic() - self._space_checked > _SPACE_SECONDS:
            # Files work without a monitor, so `df` and `pathconf` make do with the last answer.
            with suppress(CrushstoreError):
                self._space = await self._tree.bucket.space()
            self._space_checked = self._tree.monotonic()
        block = protocol.PAGE_BYTES
        total, free = (count // block for count in self._space)
        return protocol.STATFS_OUT.pack(total, free, free, _FILES, _FILES, block, MAX_NAME_BYTES, block)
