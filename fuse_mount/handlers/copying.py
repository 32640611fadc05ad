"""`copy_file_range`, which `cp` calls: the copy shares its original's chunks."""

import errno
from contextlib import closing

from crushstore.errors import MethodError
from crushstore.namespace.model.codes import Code
from fuse_mount.kernel import protocol
from fuse_mount.kernel.errors import Refused
from fuse_mount.nodes import Handle, Node
from fuse_mount.tree import Tree, file_of

_LEAST_BYTES = 1 << 20  # Less is written with the file's one commit, which costs no more.
_MOST_BYTES = (1 << 32) - (4 << 20)  # The answer has 32 bits.


def _by_reads_and_writes() -> Refused:
    """The kernel then copies the bytes itself."""
    return Refused(errno.ENOTSUP)


async def copy_range(
    origin: Tree, source: Node, start: int, tree: Tree, target: Handle, offset: int, length: int
) -> bytes:
    """`origin` is `tree`, or one of its snapshots."""
    node, file = target.node, file_of(source)
    if target.failure:
        raise Refused(target.failure)
    if start >= file.size:
        return protocol.SIZE_OUT.pack(0)
    length = min(length, file.size - start, _MOST_BYTES)
    if length < _LEAST_BYTES or file.dirty or not (source.links and source.places and node.links):
        raise _by_reads_and_writes()
    try:
        async with origin.gate(source):
            reader = await origin.bucket.open(source.key)
    except MethodError:
        raise _by_reads_and_writes() from None
    with closing(reader):
        if (reader.head.file_id, reader.head.etag) != (file.file.head.file_id, file.file.head.etag):
            raise _by_reads_and_writes()
        await tree.room.require(node, offset, offset + length)
        async with tree.gate(node), node.turn:
            if file_of(node).dirty:
                await tree.save(node)
            try:
                count = await file_of(node).copy_range(reader, start, length, offset)
            except MethodError as error:
                raise _by_reads_and_writes() if error.code == Code.NOT_SUPPORTED else error from None
            tree.nodes.take_head(node, file_of(node).file.head)
            tree.nodes.note_change(node.file_id)
            tree.written(node, drops_privileges=False)
    return protocol.SIZE_OUT.pack(count)
