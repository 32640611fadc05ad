"""Keeps a folder's rename apart from the calls whose keys it would change under them. Other calls go on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fuse_mount.nodes import Node


class Gate:
    """`async with gate(node)` waits while that node, or one above it, is in `gate.alone`. Neither nests."""

    def __init__(self) -> None:
        self.inside: set[_Visit] = set()
        self.moving: tuple[Node, ...] = ()
        self.left = asyncio.Event()
        self.queue = asyncio.Lock()

    def __call__(self, *nodes: Node) -> _Visit:
        return _Visit(self, nodes)

    def stops(self, *nodes: Node) -> bool:
        return bool(self.moving) and any(node.is_within(moving) for node in nodes for moving in self.moving)

    @asynccontextmanager
    async def alone(self, *moving: Node) -> AsyncIterator[None]:
        async with self.queue:
            self.moving = moving
            try:
                while any(self.stops(*visit.nodes) for visit in self.inside):
                    self.left.clear()
                    await self.left.wait()
                yield
            finally:
                self.moving = ()


class _Visit:
    __slots__ = ("_gate", "nodes")

    def __init__(self, gate: Gate, nodes: tuple[Node, ...]) -> None:
        self._gate = gate
        self.nodes = nodes

    async def __aenter__(self) -> None:
        if self._gate.stops(*self.nodes):
            async with self._gate.queue:
                pass
        self._gate.inside.add(self)

    async def __aexit__(self, *_: object) -> None:
        self._gate.inside.remove(self)
        if self._gate.moving:
            self._gate.left.set()
