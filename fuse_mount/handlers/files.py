"""Opening, reading, writing and closing files."""

import asyncio
import errno
import itertools
import logging
import os
from contextlib import suppress

from crushstore.errors import CrushstoreError
from crushstore.namespace.model.records import Details
from fuse_mount.handlers.entries import new_posix
from fuse_mount.handlers.locks import Locks
from fuse_mount.handlers.lookup import Lookup, Seen
from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Answer, Later, Request
from fuse_mount.kernel.errors import Refused, errno_of
from fuse_mount.kernel.protocol import IO_IN
from fuse_mount.names import part_of
from fuse_mount.nodes import Handle, Node, Place
from fuse_mount.tree import Tree, entry_of, file_of, is_small

_INTENT = os.O_ACCMODE | os.O_TRUNC | os.O_EXCL | os.O_APPEND
# The kernel follows any other synchronous write with FSYNC, but not one of these that is asynchronous.
_DIRECT_SYNC = os.O_DIRECT | os.O_DSYNC
_REMEMBERED_THREADS = 128

log = logging.getLogger(__name__)


def _start_of(node: Node, offset: int, fuse_flags: int, flags: int) -> int:
    return file_of(node).size if flags & os.O_APPEND and not fuse_flags & protocol.WRITE_FROM_CACHE else offset


class Files:
    def __init__(self, tree: Tree, lookup: Lookup, locks: Locks, handles: dict[int, Handle]) -> None:
        self._tree = tree
        self._nodes = tree.nodes
        self._lookup = lookup
        self._locks = locks
        self._handles = handles
        self._numbers = itertools.count(1)
        self._replaced: dict[int, tuple[list[Place], int]] = {}  # By thread: the names and the inode that it missed.

    def _new_handle(self, node: Node, flags: int, keep_pages: bool) -> bytes:
        handle = Handle(node, flags & (os.O_ACCMODE | os.O_TRUNC) != os.O_RDONLY)
        try:
            if handle.writes:
                file_of(node).file.require_writable()
        except CrushstoreError:
            self._tree.close_if_unused(node)
            raise
        self._handles[number := next(self._numbers)] = handle
        node.handles += (handle,)
        return protocol.OPEN_OUT.pack(number, protocol.OPENED_KEEP_CACHE if keep_pages else 0)

    def create(self, request: Request) -> bytes | Later:
        flags, mode, _ = protocol.CREATE_IN.unpack_from(request.body)
        folder, leaf = self._nodes.by_number[request.node], part_of(request.body[protocol.CREATE_IN.size : -1])
        details = Details(posix=new_posix(request, folder, mode, self._tree.time_ns()))
        # Who only means to replace the file's bytes shares nothing with others, so its name can wait for them.
        if flags & _INTENT != os.O_WRONLY | os.O_TRUNC or self._tree.gate.stops(folder):
            return self._create_now(folder, leaf, details, flags)
        node = self._new_node(folder, leaf, details)
        self._nodes.change(node)
        self._tree.touch(folder)
        return entry_of(node) + self._new_handle(node, flags, False)

    def _new_node(self, folder: Node, leaf: str, details: Details) -> Node:
        file = self._tree.bucket.new_file(folder.key + leaf, details)
        try:
            file.require_writable()
        except CrushstoreError:
            file.close()
            raise
        node = self._nodes.found(folder, leaf, file.head)
        self._tree.attach(node, file)
        return node

    async def tmpfile(self, request: Request) -> bytes:
        flags, mode, _ = protocol.CREATE_IN.unpack_from(request.body)
        # The key only says which shard looks after its chunks. Nothing is stored under it.
        folder, leaf = self._nodes.by_number[request.node], f".unnamed-{request.unique}"
        async with self._tree.gate(folder):
            node = self._new_node(folder, leaf, Details(posix=new_posix(request, folder, mode, self._tree.time_ns())))
        self._nodes.displace(folder, leaf)
        node.links = 0
        file_of(node).file.orphan()
        return entry_of(node) + self._new_handle(node, flags, False)

    async def _create_now(self, folder: Node, leaf: str, details: Details, flags: int) -> bytes:
        async with self._tree.gate(folder):
            file = self._tree.bucket.new_file(folder.key + leaf, details)
            try:
                await file.flush()
            except CrushstoreError as error:
                file.close()
                if errno_of(error) == errno.EEXIST and not flags & os.O_EXCL:
                    # Another mount was first. On this error the kernel looks the name up again, and opens that file.
                    raise Refused(errno.ESTALE) from None
                raise
            node = self._nodes.found(folder, leaf, file.head)
            if node.file:
                file.close()
            else:
                self._tree.attach(node, file)
        self._tree.touch(folder)
        return entry_of(node) + self._new_handle(node, flags, False)

    def open(self, request: Request) -> bytes | Later:
        flags, fuse_flags = protocol.OPEN_IN.unpack(request.body)
        tree, node = self._tree, self._nodes.by_number[request.node]
        seen = self._lookup.take_seen(request.thread, node)
        if (replaced := self._replaced.pop(request.thread, None)) and not node.file:
            self._stand_in(node, *replaced)
        if seen is None or node.file or node.busy or tree.gate.stops(node) or flags & os.O_TRUNC:
            return self._open(request.thread, node, flags, fuse_flags, seen)
        self._open_seen(node, seen)
        # With no other handle, no read of the kernel's can be waiting. This saves it the one that it would make.
        whole = is_small(node) and len(seen.found.body) == seen.found.head.size
        if whole := whole and flags & os.O_ACCMODE != os.O_WRONLY:
            tree.channel.store_pages(node.number, 0, seen.found.body)
        return self._new_handle(node, flags, whole)

    def _stand_in(self, node: Node, places: list[Place], inode: int) -> None:
        """Until it is closed, show the inode number that `stat` gave for this name a moment ago.

        That came from the kernel's cache. `cp` and others refuse a file whose number differs once it is open.
        """
        if node.places and node.places[-1] in places:
            node.inode = inode
            self._tree.channel.forget_attributes(node.number)

    def _open_seen(self, node: Node, seen: Seen) -> None:
        """The file opens even if it has lost its name since the lookup, as it would on a local disk."""
        file = self._tree.bucket.open_found(node.key if node.places else seen.key, seen.found)
        if not node.links:
            file.orphan()
        self._tree.attach(node, file)

    async def _open(self, thread: int, node: Node, flags: int, fuse_flags: int, seen: Seen | None) -> bytes:
        tree = self._tree
        async with tree.gate(node), node.turn:
            before, was_open = node.head, node.file is not None
            if seen and not was_open and (seen.found.head is before or not node.links):
                self._open_seen(node, seen)
            elif not (seen and was_open):
                try:
                    await tree.open(node)
                except (CrushstoreError, Refused) as error:
                    if (number := errno_of(error)) not in (errno.ESTALE, errno.ENOENT):
                        raise Refused(number) from None
                    self._lookup.expect_retry(thread)
                    if len(self._replaced) >= _REMEMBERED_THREADS:
                        del self._replaced[next(iter(self._replaced))]
                    self._replaced[thread] = list(node.places), node.inode
                    raise Refused(errno.ESTALE) from None
            etag = file_of(node).file.head.etag
            if not was_open and (before is None or before.etag != etag):
                tree.renew_size(node)
            opened = self._new_handle(node, flags, was_open or node.cached_etag == etag)
            if flags & os.O_TRUNC:
                # The handle exists by now, so it reports a failure at its first write.
                with suppress(Refused):
                    await tree.truncate(node, 0)
                self._tree.written(node, drops_privileges=bool(fuse_flags & protocol.OPEN_KILL_SUIDGID))
        await tree.renew_pages(node)
        return opened

    async def read(self, request: Request) -> Answer:
        _, offset, size, _, _ = IO_IN.unpack(request.body)
        return await file_of(self._nodes.by_number[request.node]).read(offset, size)

    def write(self, request: Request) -> bytes | Later:
        number, offset, size, fuse_flags, flags = IO_IN.unpack_from(request.body)
        handle = self._handles[number]
        if handle.failure:
            raise Refused(handle.failure)
        start = _start_of(handle.node, offset, fuse_flags, flags)
        if self._tree.room.take(handle.node, start, start + size):
            return self._write(handle, offset, request.data, fuse_flags, flags)
        return self._ask_and_write(handle, offset, memoryview(bytes(request.data)), fuse_flags, flags)

    async def _ask_and_write(
        self, handle: Handle, offset: int, data: memoryview, fuse_flags: int, flags: int
    ) -> Answer:
        start = _start_of(handle.node, offset, fuse_flags, flags)
        await self._tree.room.require(handle.node, start, start + len(data))
        answer = self._write(handle, offset, data, fuse_flags, flags)
        return answer if isinstance(answer, bytes) else await answer

    def _write(self, handle: Handle, offset: int, data: memoryview, fuse_flags: int, flags: int) -> bytes | Later:
        node, answer = handle.node, protocol.SIZE_OUT.pack(len(data))
        if (start := _start_of(node, offset, fuse_flags, flags)) != offset:
            # Another mount has changed the size, so the kernel has cached these bytes in the wrong place.
            self._tree.channel.forget_pages(node.number)
        must_spill = file_of(node).write(start, data)
        self._tree.written(node, drops_privileges=bool(fuse_flags & protocol.WRITE_KILL_SUIDGID))
        if flags & _DIRECT_SYNC == _DIRECT_SYNC:
            return self._sync(handle, answer)
        return self._spill(node, answer) if must_spill else answer

    async def _spill(self, node: Node, answer: bytes) -> bytes:
        await self._tree.make_room(node)
        return answer

    async def syncfs(self, request: Request) -> bytes:
        tree = self._tree
        async with tree.gate(*tree.nodes.unsaved, *tree.opened):
            saved = await asyncio.gather(*map(tree.save_quietly, tree.opened | tree.nodes.unsaved.keys()))
        failures = [handle.failure for handle in self._handles.values() if handle.failure]
        if failures or not all(saved):
            raise Refused(failures[0] if failures else errno.EIO)
        return b""

    def fsync(self, request: Request) -> bytes | Later:
        return self._synced(self._handles[protocol.NUMBER_IN.unpack_from(request.body)[0]])

    def _synced(self, handle: Handle) -> bytes | Later:
        node = handle.node
        if node.busy or node.changes or file_of(node).dirty:
            return self._sync(handle)
        if handle.failure:
            raise Refused(handle.failure)
        return b""

    async def _sync(self, handle: Handle, answer: bytes = b"") -> bytes:
        async with self._tree.gate(handle.node), handle.node.turn:
            await self._tree.save(handle.node)
        if handle.failure:
            raise Refused(handle.failure)
        return answer

    def flush(self, request: Request) -> bytes | Later:
        """The kernel sends this at each `close`."""
        number, owner = protocol.FLUSH_IN.unpack(request.body)
        handle = self._handles[number]
        for other in handle.node.handles:
            if ("fcntl", owner) in other.lockers:
                return self._unlock_and_sync(handle, owner)
        return self._synced(handle) if handle.writes else b""

    async def _unlock_and_sync(self, handle: Handle, owner: int) -> bytes:
        await self._locks.release_process(handle.node, owner)
        return await self._sync(handle)

    def release(self, request: Request) -> bytes:
        """The last descriptor and the last map have gone. Nobody waits for the answer."""
        handle = self._handles.pop(protocol.NUMBER_IN.unpack_from(request.body)[0])
        node = handle.node
        if handle.lockers or node.busy or (node.links and (node.changes or file_of(node).dirty)):
            self._tree.channel.spawn(self.finish(handle))
        else:
            self._drop(handle)
        return b""

    async def finish(self, handle: Handle) -> bool:
        """Returns whether everything that was written through the handle is stored."""
        node = handle.node
        await self._locks.release_handle(handle)
        async with self._tree.gate(node):
            saved = not (handle.writes or node.handles == (handle,)) or await self._tree.save_quietly(node)
        async with node.turn:
            if not saved or handle.failure:
                name = node.places[-1][1] if node.places else "a file that was replaced"
                log.warning("writes to %s were not stored: %s", name, os.strerror(handle.failure or errno.EIO))
            self._drop(handle)
        return saved and not handle.failure

    def _drop(self, handle: Handle) -> None:
        node = handle.node
        node.handles = tuple(other for other in node.handles if other is not handle)
        self._tree.close_if_unused(node)
