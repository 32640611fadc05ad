"""Making, removing and renaming names."""

import asyncio
import errno
import stat
from contextlib import AsyncExitStack

from crushstore.errors import MethodError
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Details, Head, Posix
from crushstore.namespace.tree import NAME_IS_FREE, make_folder
from fuse_mount.handlers.lookup import leaf_of
from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Later, Request
from fuse_mount.kernel.errors import Refused
from fuse_mount.names import part_of
from fuse_mount.nodes import Node, Place
from fuse_mount.tree import Tree, entry_of


def new_posix(request: Request, folder: Node, mode: int, now_ns: int) -> Posix:
    gid = request.gid
    if folder.posix.mode & stat.S_ISGID:
        gid = folder.posix.gid
        mode |= stat.S_ISGID if stat.S_ISDIR(mode) else 0
    return Posix(mode, request.uid, gid, now_ns, now_ns, now_ns)


class Entries:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._nodes = tree.nodes
        self._bucket = tree.bucket

    def _changed(self, folder: Node, leaf: str, count: int) -> None:
        """The folder has gained a name, or lost one."""
        self._tree.touch(folder)
        if folder.subfolders is not None and leaf[-1] == "/":
            folder.subfolders = max(0, folder.subfolders + count)

    def mkdir(self, request: Request) -> Later:
        (mode,) = protocol.MKDIR_IN.unpack_from(request.body)
        return self._make(request, request.body[protocol.MKDIR_IN.size : -1], stat.S_IFDIR | stat.S_IMODE(mode))

    def mknod(self, request: Request) -> Later:
        mode, device = protocol.MKNOD_IN.unpack_from(request.body)
        return self._make(request, request.body[protocol.MKNOD_IN.size : -1], mode, device)

    def symlink(self, request: Request) -> Later:
        name, target, _ = request.body.split(b"\0")
        return self._make(request, name, stat.S_IFLNK | 0o777, 0, target)

    async def _make(self, request: Request, name: bytes, mode: int, device: int = 0, target: bytes = b"") -> bytes:
        folder = self._nodes.by_number[request.node]
        leaf = part_of(name) + "/" * stat.S_ISDIR(mode)
        posix = new_posix(request, folder, mode, self._tree.time_ns())
        posix.device, posix.target = device, target
        async with self._tree.gate(folder):
            details = Details(posix=posix)
            if stat.S_ISDIR(mode):
                head = await make_folder(self._bucket, folder.key + leaf[:-1], details, looked_up=True)
            else:
                written = await self._bucket.put(folder.key + leaf, b"", details, condition=NAME_IS_FREE)
                head = Head(written.file_id, 0, written.etag, details, written.modified_ns)
            self._nodes.displace(folder, leaf.removesuffix("/"))
            self._nodes.displace(folder, leaf)
            node = self._nodes.found(folder, leaf, head)
        node.subfolders = 0 if node.is_folder else None
        self._changed(folder, leaf, 1)
        return entry_of(node)

    async def link(self, request: Request) -> bytes:
        tree, folder = self._tree, self._nodes.by_number[request.node]
        node = self._nodes.by_number[protocol.NUMBER_IN.unpack_from(request.body)[0]]
        leaf = part_of(request.body[protocol.NUMBER_IN.size : -1])
        async with tree.gate(node, folder), node.turn:
            if node.unborn and not node.links:
                head = await tree.give_name(node, folder.key + leaf)
            else:
                await tree.save(node)
                head = await self._bucket.link(node.key, folder.key + leaf)
            self._nodes.note_change(head.file_id)
            self._changed(folder, leaf, 1)
            if head.file_id != node.file_id:
                # Another mount replaced the source a moment ago, so the new name means the replacement.
                return entry_of(self._nodes.found(folder, leaf, head))
            if node.file:
                await tree.open(node)
            return entry_of(self._nodes.found(folder, leaf, head))

    async def _lost_name(self, node: Node) -> None:
        """It needs the node's turn, if it is an open file."""
        self._nodes.note_change(node.file_id)
        node.links = max(0, node.links - 1)
        node.posix.ctime_ns = self._tree.time_ns()
        if not node.file:
            return
        if not node.unborn:
            # Other mounts add and remove names too, so only the cluster knows whether that was the last.
            node.file.file.unlinked()
            node.links = 1
            try:
                await self._tree.open(node)
            except MethodError as error:
                if error.code != Code.STALE:
                    raise
                node.links = 0
        if not node.links:
            node.file.file.orphan()

    async def unlink(self, request: Request) -> bytes:
        folder = self._nodes.by_number[request.node]
        leaf = leaf_of(folder, request.body[:-1])
        if (node := folder.children.get(leaf)) is None or node.is_folder:
            raise Refused(errno.ESTALE)
        async with self._tree.gate(node, folder), node.turn:
            await self._tree.give_head(folder)
            file_id = node.file_id
            if not node.unborn:
                deleted = await self._bucket.delete(folder.key + leaf)
                if not deleted.existed:
                    raise Refused(errno.ENOENT)
                self._nodes.note_change(file_id := deleted.file_id)
            self._changed(folder, leaf, -1)
            self._nodes.displace(folder, leaf)
            if file_id == node.file_id:
                await self._lost_name(node)
        return b""

    def _require_nothing_unborn(self, folder: Node) -> None:
        if any(node.unborn and node.is_within(folder) for node in self._tree.opened):
            raise Refused(errno.ENOTEMPTY)

    async def rmdir(self, request: Request) -> bytes:
        folder, name = self._nodes.by_number[request.node], request.body[:-1]
        leaf = leaf_of(folder, name)
        if (node := folder.children.get(leaf)) is None or not node.is_folder:
            raise Refused(errno.ESTALE)
        async with self._tree.gate(node, folder), node.turn:
            self._require_nothing_unborn(node)
            await self._tree.give_head(folder)
            await self._bucket.remove_folder(folder.key + leaf)
            self._changed(folder, leaf, -1)
            self._nodes.displace(folder, leaf)
            folder.aliases.pop(name, None)
            await self._lost_name(node)
        return b""

    def rename(self, request: Request) -> Later:
        (folder,) = protocol.NUMBER_IN.unpack_from(request.body)
        return self._rename(request.node, folder, request.body[protocol.NUMBER_IN.size :], 0)

    def rename2(self, request: Request) -> Later:
        folder, flags = protocol.RENAME2_IN.unpack_from(request.body)
        if flags not in (0, protocol.RENAME_NOREPLACE, protocol.RENAME_EXCHANGE):
            raise Refused(errno.EINVAL)
        return self._rename(request.node, folder, request.body[protocol.RENAME2_IN.size :], flags)

    async def _rename(self, source_number: int, target_number: int, names: bytes, flags: int) -> bytes:
        tree = self._tree
        source, target = self._nodes.by_number[source_number], self._nodes.by_number[target_number]
        source_name, target_name, _ = names.split(b"\0")
        source_leaf, target_leaf = leaf_of(source, source_name), leaf_of(target, target_name)
        node, other = source.children.get(source_leaf), target.children.get(target_leaf)
        exchange = flags == protocol.RENAME_EXCHANGE
        if node is None or (exchange and other is None):
            raise Refused(errno.ESTALE)
        moving = [node, other] if exchange and other else [node]
        folders = [each for each in moving if each.is_folder]
        passage = tree.gate.alone(node, other or node) if folders else tree.gate(source, target)
        async with passage, AsyncExitStack() as turns:
            inside = [each for folder in folders for each in tree.opened if each.is_within(folder)]
            # Their keys are about to change, and only the key that a chunk was written for can commit it.
            await asyncio.gather(*map(tree.save_quietly, inside))
            for each in sorted({node, other or node, *inside}, key=lambda each: each.number):
                await turns.enter_async_context(each.turn)
            for each in moving:
                await tree.give_head(each)
                await tree.save(each)
            await tree.give_head(source)
            if exchange and other:
                await self._exchange(node, (source, source_leaf), other, (target, target_leaf))
            else:
                await self._move(node, (source, source_leaf), other, (target, target_leaf), not flags)
                source.aliases.pop(source_name, None)
            for each in (*moving, *inside):
                if each.file and each.places:
                    each.file.file.renamed(each.key)
            for each in moving:
                each.posix.ctime_ns = tree.time_ns()
                each.checked = float("-inf")
                self._nodes.note_change(each.file_id)
        return b""

    def _relocate(self, node: Node, old: Place, new: Place) -> None:
        folder, leaf = new[0], new[1].removesuffix("/") + "/" * node.is_folder
        self._changed(*old, -1)
        self._changed(folder, leaf, 1)
        self._nodes.place(node, folder, leaf)

    async def _exchange(self, node: Node, source: Place, other: Node, target: Place) -> None:
        await self._bucket.rename(source[0].key + source[1], target[0].key + target[1], exchange=True)
        self._nodes.displace(*source)
        self._nodes.displace(*target)
        self._relocate(node, source, target)
        self._relocate(other, target, source)

    async def _move(self, node: Node, source: Place, other: Node | None, target: Place, replace: bool) -> None:
        if other and other.is_folder:
            self._require_nothing_unborn(other)
        key = target[0].key + target[1].removesuffix("/") + "/" * node.is_folder
        replaced = await self._bucket.rename(source[0].key + source[1], key, replace=replace)
        self._nodes.displace(*source)
        self._nodes.displace(*target)
        self._relocate(node, source, target)
        if replaced:
            self._nodes.note_change(replaced)
        if other and (other.file_id == replaced or other.unborn or other.is_folder):
            self._changed(*target, -1)
            await self._lost_name(other)
