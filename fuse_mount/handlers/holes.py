"""Making room in a file, punching holes in it, and finding them."""

import errno
import os

from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Request
from fuse_mount.kernel.errors import Refused
from fuse_mount.tree import Tree, file_of

_KEEP_SIZE, _PUNCH_HOLE, _ZERO_RANGE = 0x01, 0x02, 0x10
_FIRST_LOOK_BYTES = 1 << 20


class Holes:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._nodes = tree.nodes

    async def fallocate(self, request: Request) -> bytes:
        _, offset, length, mode = protocol.FALLOCATE_IN.unpack(request.body)
        tree, node = self._tree, self._nodes.by_number[request.node]
        # Keeping the size and doing nothing else asks only for reserved space, and there is none.
        if mode not in (0, _PUNCH_HOLE | _KEEP_SIZE, _ZERO_RANGE, _ZERO_RANGE | _KEEP_SIZE):
            raise Refused(errno.ENOTSUP)
        end = offset + length
        grows = not mode & _KEEP_SIZE and end > file_of(node).size
        if grows:
            await tree.room.require(node, end, end)
        async with tree.gate(node), node.turn:
            if punches := mode and offset < file_of(node).size:
                await tree.punch(node, offset, min(end, file_of(node).size) - offset)
            if grows and end > file_of(node).size:
                await tree.truncate(node, end)
            if punches or grows:
                tree.touch(node)
        return b""

    async def lseek(self, request: Request) -> bytes:
        offset, whence = protocol.LSEEK_IN.unpack(request.body)
        file = file_of(self._nodes.by_number[request.node])
        size, reach = file.size, _FIRST_LOOK_BYTES
        # Each look goes twice as far, so that walking a file of many ranges takes time in proportion.
        while 0 <= offset < size:
            end = min(size, offset + reach)
            ranges = await file.data_ranges(offset, end)
            if whence == os.SEEK_DATA and ranges:
                return protocol.NUMBER_IN.pack(ranges[0][0])
            if whence == os.SEEK_HOLE:
                hole = ranges[0][1] if ranges and ranges[0][0] == offset else offset
                if hole < end or end == size:
                    return protocol.NUMBER_IN.pack(hole)
            offset, reach = end, reach * 2
        raise Refused(errno.ENXIO)
