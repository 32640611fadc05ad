"""`flock` and `fcntl` locks, and waiting for them."""

import asyncio
import errno
import fcntl
from contextlib import suppress
from typing import Literal

from crushstore.errors import CrushstoreError
from crushstore.namespace.model.records import Lock
from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Later, Request
from fuse_mount.kernel.errors import Refused, errno_of
from fuse_mount.nodes import Handle, Node
from fuse_mount.tree import Tree

_FIRST_WAIT_SECONDS = 0.002
_LONGEST_WAIT_SECONDS = 0.1
_CLOSING_SECONDS = 0.02


class _Waiter:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.woken = asyncio.Event()
        self.interrupted = False


class Locks:
    def __init__(self, tree: Tree, handles: dict[int, Handle]) -> None:
        self._tree = tree
        self._handles = handles
        self._waiters: dict[int, _Waiter] = {}

    def _parse(self, request: Request) -> tuple[Handle, Lock, int]:
        number, owner, first, last, kind, pid, flags = protocol.LOCK_IN.unpack(request.body)
        family: Literal["fcntl", "flock"] = "flock" if flags & protocol.LOCK_IS_FLOCK else "fcntl"
        return self._handles[number], Lock(owner, kind == fcntl.F_WRLCK, first, last + 1, family, pid), kind

    async def getlk(self, request: Request) -> bytes:
        handle, lock, _ = self._parse(request)
        node = handle.node
        async with self._tree.gate(node), node.turn:
            blocker = await node.file.file.test_lock(lock) if node.file else None
        if blocker is None:
            return protocol.LOCK_OUT.pack(0, 0, fcntl.F_UNLCK, 0)
        # A process id from another mount would name the wrong process here.
        local = any((blocker.kind, blocker.owner) in each.lockers for each in node.handles)
        kind = fcntl.F_WRLCK if blocker.exclusive else fcntl.F_RDLCK
        return protocol.LOCK_OUT.pack(blocker.start, blocker.end - 1, kind, blocker.pid if local else 0)

    async def setlk(self, request: Request) -> bytes:
        handle, lock, kind = self._parse(request)
        if kind == fcntl.F_UNLCK:
            await self._unlock(handle.node, lock)
            return b""
        if await self._try(handle, lock):
            return b""
        if lock.kind == "flock":
            # The kernel lets `close` return before it tells the holder's mount, so the lock may be on its way out.
            await asyncio.sleep(_CLOSING_SECONDS)
            if await self._try(handle, lock):
                return b""
        raise Refused(errno.EAGAIN)

    def setlkw(self, request: Request) -> Later:
        handle, lock, kind = self._parse(request)
        if kind == fcntl.F_UNLCK:
            return self.setlk(request)
        self._waiters[request.unique] = _Waiter(handle.node)
        return self._wait(request.unique, handle, lock)

    def interrupt(self, request: Request) -> None:
        """Only a wait for a lock gives way to a signal. Every other request ends by itself."""
        if waiter := self._waiters.get(protocol.NUMBER_IN.unpack(request.body)[0]):
            waiter.interrupted = True
            waiter.woken.set()

    def interrupt_all(self) -> None:
        for waiter in self._waiters.values():
            waiter.interrupted = True
            waiter.woken.set()

    async def _wait(self, unique: int, handle: Handle, lock: Lock) -> bytes:
        waiter, seconds = self._waiters[unique], _FIRST_WAIT_SECONDS
        try:
            while not await self._try(handle, lock):
                if lock.kind == "flock":
                    # As on a local file, the old lock goes first, so two sharers who both want more do not deadlock.
                    await self._unlock(handle.node, lock, wake=False)
                with suppress(TimeoutError):
                    await asyncio.wait_for(waiter.woken.wait(), seconds)
                if waiter.interrupted:
                    raise Refused(errno.EINTR)
                waiter.woken.clear()
                seconds = min(2 * seconds, _LONGEST_WAIT_SECONDS)
            return b""
        finally:
            del self._waiters[unique]

    async def _try(self, handle: Handle, lock: Lock) -> bool:
        tree, node = self._tree, handle.node
        async with tree.gate(node), node.turn:
            await tree.save(node)
            if node.file is None:
                raise Refused(errno.EBADF)
            handle.lockers.add((lock.kind, lock.owner))
            if await node.file.file.lock(lock):
                return False
            if node.links:
                tree.nodes.take_head(node, node.file.file.head)
        await tree.renew_pages(node)
        return True

    async def _unlock(self, node: Node, lock: Lock, *, wake: bool = True) -> None:
        async with self._tree.gate(node), node.turn:
            try:
                await self._tree.save(node)
            finally:
                if node.file:
                    await node.file.file.unlock(lock)
        for waiter in self._waiters.values():
            if wake and waiter.node is node:
                waiter.woken.set()

    async def release_process(self, node: Node, owner: int) -> None:
        """To close any descriptor of a file ends all of the process's `fcntl` locks on it."""
        for handle in node.handles:
            handle.lockers.discard(("fcntl", owner))
        await self._unlock(node, Lock(owner, False))

    async def release_handle(self, handle: Handle) -> None:
        """What is left belongs to the open file itself, and ends with it."""
        while handle.lockers:
            kind, owner = handle.lockers.pop()
            try:
                await self._unlock(handle.node, Lock(owner, False, kind=kind))
            except (CrushstoreError, Refused) as error:
                errno_of(error)
