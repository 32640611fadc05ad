"""One mounted bucket: which of its views takes a request, what it saves in the background, and how it ends."""

import asyncio
import errno
import fcntl
import os
from functools import partial
from typing import NoReturn

from crushstore.namespace.bucket import Bucket
from fuse_mount.handlers.copying import copy_range
from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Answer, Channel, Handler, Later, Request
from fuse_mount.kernel.errors import Refused
from fuse_mount.kernel.protocol import ROOT, VIEW_SHIFT, Op
from fuse_mount.nodes import Node
from fuse_mount.snapshots import FOLDER_VIEW, NAME, OpenBucket, Snapshots
from fuse_mount.tree import Tree
from fuse_mount.view import View

_TICK_SECONDS = 0.5
_WRITE_BACK_SECONDS = 5
_IDLE_SECONDS = 5
_UNANSWERED = Op.FORGET, Op.BATCH_FORGET, Op.INTERRUPT
_CHANGES = (
    *(Op.SETATTR, Op.SYMLINK, Op.MKNOD, Op.MKDIR, Op.UNLINK, Op.RMDIR, Op.RENAME, Op.RENAME2, Op.LINK, Op.WRITE),
    *(Op.SETXATTR, Op.REMOVEXATTR, Op.CREATE, Op.FALLOCATE, Op.TMPFILE),
)
# Nobody can write there, so every lock is free, and nothing is left to store.
_GRANTED = dict.fromkeys((Op.SETLK, Op.SETLKW, Op.FSYNC, Op.FSYNCDIR, Op.FLUSH), b"")
_GRANTED[Op.GETLK] = protocol.LOCK_OUT.pack(0, 0, fcntl.F_UNLCK, 0)


def _ending(request: Request) -> NoReturn:
    raise Refused(errno.ENOTCONN)


def _within_live(handler: Handler, request: Request) -> Answer | Later:
    """The request starts with a second node. `mv` and `cp -l` know what to do with this error."""
    if protocol.NUMBER_IN.unpack_from(request.body)[0] >> VIEW_SHIFT:
        raise Refused(errno.EXDEV)
    return handler(request)


class Server:
    def __init__(
        self, bucket: Bucket, open_bucket: OpenBucket, channel: Channel, prefix: str = "", *, owns_all: bool = False
    ) -> None:
        """`prefix` is the folder to show. With `owns_all`, every file shows as the mounting user's."""
        self._channel = channel
        self._tree = Tree(bucket, channel, prefix, owns_all)
        live = self._live = View(self._tree)
        self._snapshots = Snapshots(self._tree, open_bucket)
        self._everywhere: dict[int, Handler] = {
            Op.FORGET: self._forget,
            Op.BATCH_FORGET: self._batch_forget,
            Op.COPY_FILE_RANGE: self._copy_file_range,
            Op.STATFS: live.handlers[Op.STATFS],
        }
        channel.handlers = live.handlers | self._everywhere | {Op.LOOKUP: self._lookup}
        channel.handlers |= {op: partial(_within_live, live.handlers[op]) for op in (Op.RENAME, Op.RENAME2, Op.LINK)}
        channel.other_views = self._in_snapshot
        self._chores = asyncio.create_task(self._do_chores())

    def _lookup(self, request: Request) -> Answer | Later:
        answer = self._live.handlers[Op.LOOKUP](request)
        if request.node == ROOT and request.body[:-1] == NAME and asyncio.iscoroutine(answer):
            return self._or_snapshots(answer)
        return answer

    async def _or_snapshots(self, lookup: Later) -> Answer:
        """A real file or folder of that name comes first."""
        try:
            return await lookup
        except Refused as refused:
            if refused.number != errno.ENOENT:
                raise
        return await self._snapshots.entry()

    def _view(self, node: int) -> View:
        view = self._snapshots.views.get(node >> VIEW_SHIFT) if node >> VIEW_SHIFT else self._live
        if view is None:
            raise Refused(errno.ESTALE)
        return view

    def _in_snapshot(self, op: int, request: Request) -> Answer | Later:
        if op in self._everywhere:
            return self._everywhere[op](request)
        if op in _CHANGES or (op == Op.OPEN and protocol.OPEN_IN.unpack(request.body)[0] & (os.O_ACCMODE | os.O_TRUNC)):
            raise Refused(errno.EROFS)
        if op in _GRANTED:
            return _GRANTED[Op(op)]
        is_folder = request.node >> VIEW_SHIFT == FOLDER_VIEW
        return (self._snapshots if is_folder else self._view(request.node)).handlers[op](request)

    def _forget_node(self, node: int, count: int) -> None:
        (self._snapshots if node >> VIEW_SHIFT else self._tree.nodes).forget(node, count)

    def _forget(self, request: Request) -> None:
        self._forget_node(request.node, protocol.NUMBER_IN.unpack(request.body)[0])

    def _batch_forget(self, request: Request) -> None:
        for node, count in protocol.FORGET_ONE.iter_unpack(request.body[protocol.BATCH_FORGET_IN.size :]):
            self._forget_node(node, count)

    def _copy_file_range(self, request: Request) -> Later:
        start, handle, offset, length = protocol.COPY_IN.unpack(request.body)
        origin = self._view(request.node).tree
        source, target = origin.nodes.by_number[request.node], self._live.handles[handle]
        return copy_range(origin, source, start, self._tree, target, offset, length)

    def _is_due(self, node: Node, seconds: float) -> bool:
        if node.file is None:
            return True
        # Each flush would be a version, so those are left to the program.
        return self._tree.bucket.info.settings.versioning == "off" and seconds >= _WRITE_BACK_SECONDS

    async def _save(self, node: Node) -> bool:
        async with self._tree.gate(node):
            return await self._tree.save_quietly(node)

    async def _do_chores(self) -> None:
        tree = self._tree
        tidied = tree.monotonic()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = tree.monotonic()
            for node, since in list(tree.nodes.unsaved.items()):
                if not node.busy and not tree.gate.stops(node) and self._is_due(node, now - since):
                    self._channel.spawn(self._save(node))
            if now - tidied > _IDLE_SECONDS:
                tree.nodes.forget_changes_before(tidied)
                tidied = now
                for view in self._live, *self._snapshots.views.values():
                    for node in view.tree.opened:
                        if node.file:
                            node.file.rest()

    async def close(self) -> bool:
        """Store all that programs have written, and release their locks. Returns whether that worked."""
        channel, tree, live = self._channel, self._tree, self._live
        self._chores.cancel()
        # This makes the kernel hand over what was written to shared maps.
        await asyncio.gather(*(channel.forget_pages(node.number) for node in tree.opened))
        channel.handlers = {op: handler if op in _UNANSWERED else _ending for op, handler in channel.handlers.items()}
        channel.other_views = lambda op, request: channel.handlers[op](request)
        live.locks.interrupt_all()
        while channel.tasks:
            await asyncio.wait(channel.tasks)
        stored = await asyncio.gather(*map(live.files.finish, live.handles.values()))
        await asyncio.gather(*map(self._save, list(tree.nodes.unsaved)))
        return all(stored)
