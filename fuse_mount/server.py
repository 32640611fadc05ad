"""One mounted bucket: which handler takes which request, what it saves in the background, and how it ends."""

import asyncio
import errno
from typing import NoReturn

from crushstore.namespace.bucket import Bucket
from fuse_mount.handlers.attributes import Attributes
from fuse_mount.handlers.entries import Entries
from fuse_mount.handlers.files import Files
from fuse_mount.handlers.holes import Holes
from fuse_mount.handlers.listing import Listing
from fuse_mount.handlers.locks import Locks
from fuse_mount.handlers.lookup import Lookup
from fuse_mount.kernel.channel import Channel, Request
from fuse_mount.kernel.errors import Refused
from fuse_mount.kernel.protocol import Op
from fuse_mount.nodes import Handle, Node
from fuse_mount.tree import Tree

_TICK_SECONDS = 0.5
_WRITE_BACK_SECONDS = 5
_IDLE_SECONDS = 5
_UNANSWERED = Op.FORGET, Op.BATCH_FORGET, Op.INTERRUPT


def _ending(request: Request) -> NoReturn:
    raise Refused(errno.ENOTCONN)


class Server:
    def __init__(self, bucket: Bucket, channel: Channel, prefix: str = "", *, owns_all: bool = False) -> None:
        """`prefix` is the folder to show. With `owns_all`, every file shows as the mounting user's."""
        self._channel = channel
        tree = self._tree = Tree(bucket, channel, prefix, owns_all)
        self._handles: dict[int, Handle] = {}
        self._locks = Locks(tree, self._handles)
        lookup = Lookup(tree)
        self._files = Files(tree, lookup, self._locks, self._handles)
        parts = lookup, self._files, self._locks, Entries(tree), Listing(tree), Attributes(tree), Holes(tree)
        for op in Op:
            if op is not Op.INIT:
                # Each request goes to the one method that has its name.
                [channel.handlers[op]] = [
                    getattr(part, op.name.lower()) for part in parts if hasattr(part, op.name.lower())
                ]
        self._chores = asyncio.create_task(self._do_chores())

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
                for node in tree.opened:
                    if node.file:
                        node.file.rest()

    async def close(self) -> bool:
        """Store all that programs have written, and release their locks. Returns whether that worked."""
        channel, tree = self._channel, self._tree
        self._chores.cancel()
        # This makes the kernel hand over what was written to shared maps.
        await asyncio.gather(*(channel.forget_pages(node.number) for node in tree.opened))
        channel.handlers = {op: handler if op in _UNANSWERED else _ending for op, handler in channel.handlers.items()}
        self._locks.interrupt_all()
        while channel.tasks:
            await asyncio.wait(channel.tasks)
        stored = await asyncio.gather(*map(self._files.finish, self._handles.values()))
        await asyncio.gather(*map(self._save, list(tree.nodes.unsaved)))
        return all(stored)
