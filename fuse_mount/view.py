"""The handlers of one tree: the live bucket, or a snapshot."""

from fuse_mount.handlers.attributes import Attributes
from fuse_mount.handlers.entries import Entries
from fuse_mount.handlers.files import Files
from fuse_mount.handlers.holes import Holes
from fuse_mount.handlers.listing import Listing
from fuse_mount.handlers.locks import Locks
from fuse_mount.handlers.lookup import Lookup
from fuse_mount.kernel.channel import Handler
from fuse_mount.kernel.protocol import Op
from fuse_mount.nodes import Handle
from fuse_mount.tree import Tree

_ACROSS_VIEWS = Op.INIT, Op.FORGET, Op.BATCH_FORGET, Op.COPY_FILE_RANGE


class View:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.handles: dict[int, Handle] = {}
        self.locks = Locks(tree, self.handles)
        lookup = Lookup(tree)
        self.files = Files(tree, lookup, self.locks, self.handles)
        parts = lookup, self.files, self.locks, Entries(tree), Listing(tree), Attributes(tree), Holes(tree)
        self.handlers: dict[int, Handler] = {}
        for op in Op:
            if op not in _ACROSS_VIEWS:
                # Each request goes to the one method that has its name.
                [self.handlers[op]] = [
                    getattr(part, op.name.lower()) for part in parts if hasattr(part, op.name.lower())
                ]
