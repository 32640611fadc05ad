"""Keeps the nodes in step with the cluster, and the kernel's caches in step with the nodes."""

import errno
import os
import stat
import time
from contextlib import suppress

from crushstore.errors import NOT_UPGRADED, CrushstoreError, MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.editing.buffered_file import BufferedFile
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.editing.read_ahead import Budget
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Change, Condition, Details, Head
from crushstore.namespace.routing.tuning import Tuning
from crushstore.namespace.tree import head_or_none, keep_folder
from fuse_mount.gate import Gate
from fuse_mount.kernel.channel import Channel
from fuse_mount.kernel.errors import Refused, errno_of
from fuse_mount.kernel.protocol import ENTRY_OUT
from fuse_mount.nodes import Node, Nodes
from fuse_mount.room import Room

CACHE_SECONDS = 1  # The kernel's, for attributes and for most names.
FRESH_SECONDS = 0.5  # For this long the mount repeats what the cluster said.
WRITE_BUFFER_BYTES = 64 << 20
READ_AHEAD_BYTES = 64 << 20


def is_small(node: Node) -> bool:
    """Its bytes come with its head."""
    head = node.head
    return stat.S_ISREG(node.posix.mode) and head is not None and not (head.runs or head.pages or head.links)


def without_privileges(mode: int) -> int:
    """Without group execution, the setgid bit grants nothing and stays."""
    return mode & ~(stat.S_ISUID | (stat.S_ISGID if mode & stat.S_IXGRP else 0))


def file_of(node: Node) -> BufferedFile:
    if node.file is None:
        raise Refused(errno.EBADF)
    return node.file


def entry_of(node: Node) -> bytes:
    """A small file's name is not cached. So each open starts with a lookup, and needs no call of its own."""
    return ENTRY_OUT.pack(node.number, 0 if is_small(node) else CACHE_SECONDS, CACHE_SECONDS) + node.attributes()


class Tree:
    """A caller is inside `gate` while it uses a key. It takes a node's turn after that, never before."""

    def __init__(self, bucket: Bucket, channel: Channel, prefix: str, owns_all: bool, view: int = 0) -> None:
        self.bucket = bucket
        self.channel = channel
        self.monotonic = time.monotonic
        self.time_ns = time.time_ns
        self.nodes = Nodes(
            os.getuid(),
            os.getgid(),
            bucket.info.created_ns,
            self.monotonic,
            owns_all=owns_all,
            prefix=prefix,
            view=view,
        )
        self.gate = Gate()
        self.opened: set[Node] = set()
        self.room = Room(bucket, self.opened, self.monotonic)
        self._writes = Budget(WRITE_BUFFER_BYTES)
        self._reads = Budget(READ_AHEAD_BYTES)

    def of_snapshot(self, bucket: Bucket, view: int) -> Tree:
        tree = Tree(bucket, self.channel, self.nodes.prefix, self.nodes.owns_all, view)
        tree._reads = self._reads
        return tree

    def written(self, node: Node, *, drops_privileges: bool) -> None:
        self.touch(node)
        if drops_privileges and (mode := without_privileges(node.posix.mode)) != node.posix.mode:
            self.nodes.change(node, mode=mode)
            self.channel.forget_attributes(node.number)

    def touch(self, node: Node) -> None:
        now_ns = self.time_ns()
        self.nodes.change(node, mtime_ns=now_ns, ctime_ns=now_ns)

    def attach(self, node: Node, file: OpenFile) -> None:
        node.file = BufferedFile(file, Tuning().chunk_bytes, self._writes, self._reads)
        node.outside_changes = file.outside_changes
        self.opened.add(node)
        self.nodes.take_head(node, file.head)

    async def open(self, node: Node) -> BufferedFile:
        """Open the file as it is now, or bring it up to date if it is open. It needs the node's turn."""
        if node.file is None:
            try:
                file = await self.bucket.open_file(node.key)
            except MethodError as error:
                raise Refused(errno.ESTALE) if error.code == Code.NO_SUCH_KEY else error from None
            if file.head.file_id != node.file_id:
                file.close()
                raise Refused(errno.ESTALE)
            self.attach(node, file)
        elif node.links and not node.unborn:
            if node.places:
                # Another mount may have renamed it, and a lookup has then shown the new name.
                node.file.file.renamed(node.key)
            await node.file.file.refresh()
            self.nodes.take_head(node, node.file.file.head)
        if node.file is None:
            raise Refused(errno.ESTALE)
        return node.file

    def close_if_unused(self, node: Node) -> None:
        if node.handles or node.file is None:
            return
        file = node.file.file
        agree = not node.file.dirty and node.outside_changes == file.outside_changes
        node.cached_etag = file.head.etag if agree else ""
        if node.unborn and node.places:
            self.nodes.displace(*node.places[0])
        if node.inode != node.file_id:
            # It stood in for the file that it replaced.
            node.inode = node.file_id
            self.channel.forget_attributes(node.number)
        node.file.close()
        node.file = None
        node.changes.clear()
        self.opened.discard(node)
        self.nodes.unsaved.pop(node, None)
        self.nodes.drop_if_unused(node)

    async def _root(self, change: Change | None = None) -> Head | None:
        if not (prefix := self.nodes.prefix):
            return await self.bucket.root(change)
        if change is None:
            return await head_or_none(self.bucket, prefix)
        await keep_folder(self.bucket, prefix[:-1])
        return await self.bucket.update(prefix, change)

    async def refresh(self, node: Node) -> None:
        """See what others have done to it. An open file that has lost its name stays as it was."""
        async with node.turn:
            if node is self.nodes.root:
                self.nodes.take_others_head(node, await self._root())
            elif node.file:
                try:
                    await self.open(node)
                except MethodError as error:
                    if error.code != Code.STALE:
                        raise
            elif node.links:
                head = await head_or_none(self.bucket, node.key)
                if head and node.file_id in (0, head.file_id):
                    self.nodes.take_others_head(node, head)
                elif head or not node.is_folder or not await self.bucket.has_keys_under(node.key):
                    raise Refused(errno.ESTALE)
            node.checked = self.monotonic()
        await self.renew_pages(node)

    async def renew_pages(self, node: Node) -> None:
        """Make the kernel forget bytes that others have changed. It may have to write, so do not hold the turn."""
        if node.file and node.outside_changes != (seen := node.file.file.outside_changes):
            self.renew_size(node)
            await self.channel.forget_pages(node.number)
            node.outside_changes = seen

    def renew_size(self, node: Node) -> None:
        """The kernel appends at the size that it has cached, without asking."""
        if node.file:
            self.channel.store_pages(node.number, node.file.size, b"")
        self.channel.forget_attributes(node.number)

    def fail(self, node: Node, error: Exception) -> Refused:
        """Writes may have been lost, so no handle that could have made them may report success again."""
        number = errno_of(error)
        self.room.doubt()
        for handle in node.handles:
            if handle.writes:
                handle.failure = handle.failure or number
        return Refused(number)

    async def spill(self, node: Node, *, everything: bool) -> None:
        async with node.turn:
            try:
                if node.file:
                    await node.file.spill(everything=everything)
            except CrushstoreError as error:
                raise self.fail(node, error) from None

    async def make_room(self, node: Node) -> None:
        """Send a writer's full chunks on their way. If memory is short, send every file's bytes."""
        short = self._writes.left_bytes < 0
        for other in self.opened - {node} if short else ():
            # That file's own handles get the error.
            with suppress(Refused):
                await self.spill(other, everything=True)
        await self.spill(node, everything=short)

    async def truncate(self, node: Node, size: int) -> None:
        """Open the file if need be. It needs the node's turn, and `save` stores the result."""
        file = node.file or await self.open(node)
        if size > file.size and self.bucket.info.settings.quota_bytes is not None:
            await self.room.require(node, size, size)
        try:
            await file.truncate(size)
        except CrushstoreError as error:
            raise self.fail(node, error) from None

    async def punch(self, node: Node, offset: int, length: int) -> None:
        """It needs the node's turn."""
        try:
            await file_of(node).punch(offset, length)
        except CrushstoreError as error:
            if isinstance(error, MethodError) and error.code == NOT_UPGRADED:
                raise Refused(errno.ENOTSUP) from None
            raise self.fail(node, error) from None

    async def give_name(self, node: Node, key: str) -> Head:
        """Store a file that was made with O_TMPFILE. It needs the node's turn."""
        file, saving = file_of(node), dict(node.changes)
        if failure := next((handle.failure for handle in node.handles if handle.failure), 0):
            raise Refused(failure)
        try:
            await file.spill(everything=True)
        except CrushstoreError as error:
            raise self.fail(node, error) from None
        head = await file.file.give_name(key, Details(posix=node.posix), Change(mtime_ns=node.posix.mtime_ns))
        node.links = 1
        self._saved(node, head, saving)
        return head

    async def save(self, node: Node, more: Change | None = None) -> None:
        """Store the node's writes and changes, and `more` with them, in one commit. It needs the node's turn."""
        self.nodes.unsaved.pop(node, None)
        if not node.links or not (more or node.changes or (node.file and node.file.dirty)):
            return
        change, saving = more or Change(), dict(node.changes)
        change.default_posix = None if node.head and node.head.details.posix else node.posix
        for name, value in saving.items():
            if getattr(change, name) is None:
                setattr(change, name, value)
        node.saved_mtime_ns = change.mtime_ns
        head: Head | None
        if node.file:
            head = await self._flush(node, node.file, change)
        elif node is self.nodes.root:
            head = await self._root(change)
        else:
            await self.give_head(node)
            try:
                head = await self.bucket.update(node.key, change, condition=Condition(file_id=node.file_id))
            except MethodError as error:
                raise Refused(errno.ESTALE) if error.code == Code.NO_SUCH_KEY else error from None
        self._saved(node, head, saving)

    def _saved(self, node: Node, head: Head | None, saving: dict[str, object]) -> None:
        node.changes = {name: value for name, value in node.changes.items() if saving.get(name) != value}
        self.nodes.take_head(node, head)
        self.nodes.note_change(node.file_id)

    async def _flush(self, node: Node, file: BufferedFile, change: Change) -> Head:
        dirty = file.dirty
        try:
            return await file.flush(change)
        except CrushstoreError as error:
            if not dirty:
                raise
            if not (node.unborn and isinstance(error, MethodError) and error.code == Code.EXISTS):
                raise self.fail(node, error) from None
        if head := await self._join_rival(node, file):
            return head
        if node.places:
            self.nodes.displace(*node.places[0])
        node.links = 0
        file.file.orphan()
        raise self.fail(node, Refused(errno.ESTALE))

    async def _join_rival(self, node: Node, file: BufferedFile) -> Head | None:
        """Another mount made the name first. A file that is still empty, as one for locking is, becomes that one."""
        with suppress(CrushstoreError):
            rival = await self.bucket.open_file(node.key)
            theirs, ours = self.nodes.posix_of(rival.head, False), node.posix
            allowed = stat.S_ISREG(theirs.mode) and ours.uid in (0, theirs.uid)
            if allowed and not file.size and rival.head.file_id not in self.nodes.by_file_id:
                file.close()
                self.attach(node, rival)
                self.renew_size(node)
                return rival.head
            rival.close()
        return None

    async def give_head(self, folder: Node) -> None:
        """Make an implied folder a real one, which has attributes and outlasts the keys under it."""
        if folder.file_id or folder is self.nodes.root:
            return
        await keep_folder(self.bucket, folder.key[:-1], Details(posix=folder.posix))
        self.nodes.take_head(folder, await self.bucket.head(folder.key))

    async def save_quietly(self, node: Node) -> bool:
        """For when no program waits for the result. A file's handles get the error later. Returns whether it worked."""
        try:
            async with node.turn:
                # A time alone is not worth an object that S3 would list.
                if node.file_id or node is self.nodes.root:
                    await self.save(node)
                else:
                    self.nodes.unsaved.pop(node, None)
        except (CrushstoreError, Refused) as error:
            errno_of(error)
            return False
        finally:
            self.nodes.drop_if_unused(node)
        return True
