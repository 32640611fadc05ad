"""What the mount remembers of the files and folders that the kernel knows, and of their names. No I/O."""

import asyncio
import errno
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import xxhash
from msgspec.structs import replace

from crushstore.namespace.editing.buffered_file import BufferedFile
from crushstore.namespace.model.file.metadata import with_metadata
from crushstore.namespace.model.records import Head, Posix
from fuse_mount.kernel.errors import Refused
from fuse_mount.kernel.protocol import ATTRIBUTES, PAGE_BYTES, ROOT, VIEW_SHIFT

_SECOND_NS = 10**9
_FILE_BLOCK_BYTES = 128 << 10  # Programs size their buffers by it.

# A folder, and the last part of a key in it. That ends in a slash if it names a folder.
Place = tuple["Node", str]


@dataclass(slots=True, eq=False)
class Handle:
    node: Node
    writes: bool
    failure: int = 0  # The errno with which writes were lost while it was open. It lasts until it is closed.
    lockers: set[tuple[Literal["fcntl", "flock"], int]] = field(default_factory=set)  # Who has locked through it.


class Node:
    """One inode of the kernel's."""

    # Most nodes are only listed, so they get no more than `__init__` sets.
    prefix: str | None = None  # Only a root has one: the folder that is mounted.
    salt = 0  # In a snapshot it changes the inode's number, or `cp` and `diff` would take it for the live file.
    file_id = 0  # Stays 0 for a folder that keys only imply.
    head: Head | None = None
    lookups = 0
    checked = float("-inf")  # When the cluster was last asked about it.
    links = 1  # 0 once this mount has removed its last name.
    file: BufferedFile | None = None
    handles: tuple[Handle, ...] = ()
    outside_changes = 0  # Those of `file` that the kernel has been told of.
    cached_etag = ""  # Of the bytes that the kernel may have kept since the file was closed.
    subfolders: int | None = None
    saved_mtime_ns: int | None = None  # The last that this mount sent. Any other shows that a folder changed elsewhere.
    _turn: asyncio.Lock | None = None

    def __init__(self, number: int, inode: int, posix: Posix, is_folder: bool) -> None:
        self.number = number
        self.inode = inode
        self.posix = posix
        self.is_folder = is_folder
        self.changes: dict[str, Any] = {}  # The fields of `posix` that are not stored yet.
        self.places: list[Place] = []  # The one that was seen last comes last.
        if is_folder:
            self.children: dict[str, Node] = {}
            self.aliases: dict[bytes, str] = {}

    @property
    def turn(self) -> asyncio.Lock:
        """Held while the file is being changed, opened or renamed."""
        self._turn = self._turn or asyncio.Lock()
        return self._turn

    @property
    def busy(self) -> bool:
        return self._turn is not None and self._turn.locked()

    @property
    def key(self) -> str:
        key, node = "", self
        while node.prefix is None:
            if not node.places:
                raise Refused(errno.ESTALE if self.links else errno.ENOENT)
            node, leaf = node.places[-1]
            key = leaf + key
        return node.prefix + key

    @property
    def unborn(self) -> bool:
        """It was created here, and its first flush will store it."""
        return self.file is not None and not self.file.file.exists

    def is_within(self, folder: Node) -> bool:
        node = self
        while node is not folder and node.places:
            node = node.places[-1][0]
        return node is folder

    def change(self, fields: dict[str, Any]) -> None:
        self.changes.update(fields)
        self.posix = replace(self.posix, **fields)

    def attributes(self) -> bytes:
        posix, head, links = self.posix, self.head, self.links
        if self.is_folder:
            size = used = PAGE_BYTES
            # To `find` and its like, 1 means that the subfolders were not counted.
            links = links and (1 if self.subfolders is None else 2 + self.subfolders)
        elif posix.target or head is None:
            size, used = len(posix.target), 0
        elif self.file and (self.file.dirty or not links):
            size = used = self.file.size
        else:
            size = head.size
            used = size if head.pages else head.body_bytes + (sum(run.length for run in head.runs) if head.runs else 0)
        atime, atime_ns = divmod(posix.atime_ns, _SECOND_NS)
        mtime, mtime_ns = divmod(posix.mtime_ns, _SECOND_NS)
        ctime, ctime_ns = divmod(posix.ctime_ns, _SECOND_NS)
        return ATTRIBUTES.pack(
            *(self.inode ^ self.salt, size, -(-used // 512), atime, mtime, ctime, atime_ns, mtime_ns, ctime_ns),
            *(posix.mode, links, posix.uid, posix.gid, posix.device, _FILE_BLOCK_BYTES),
        )


def implied_inode(key: str) -> int:
    return xxhash.xxh3_64_intdigest(key.encode()) >> 1


class Nodes:
    """A node lasts while the kernel knows it, it is open, it has changes to store, or a node lies under it."""

    def __init__(
        self,
        uid: int,
        gid: int,
        created_ns: int,
        monotonic: Callable[[], float],
        *,
        owns_all: bool = False,
        prefix: str = "",
        view: int = 0,
    ) -> None:
        self.prefix = prefix
        self.owns_all = owns_all
        self._owner = uid, gid
        self._created_ns = created_ns
        self._monotonic = monotonic
        self.root = Node(ROOT + (view << VIEW_SHIFT), ROOT, self.posix_of(None, True), True)
        self.root.prefix, self.root.salt = prefix, view and implied_inode(str(view))
        self.by_number = {self.root.number: self.root}
        self.by_file_id: dict[int, Node] = {}
        self.unsaved: dict[Node, float] = {}  # With the time of the oldest change.
        self._changed: dict[int, float] = {}
        self._last_number = self.root.number

    def posix_of(self, head: Head | None, is_folder: bool) -> Posix:
        """What came in another way belongs to whoever mounts, unless its metadata says otherwise."""
        posix = head.details.posix if head else None
        if posix and stat.S_ISDIR(posix.mode) == is_folder:
            return self._owned(posix)
        time_ns = head.modified_ns if head else self._created_ns
        mode = stat.S_IFDIR | 0o755 if is_folder else stat.S_IFREG | 0o644
        posix = Posix(mode, *self._owner, time_ns, time_ns, time_ns)
        return self._owned(with_metadata(posix, head.details.metadata)) if head and head.details.metadata else posix

    def _owned(self, posix: Posix) -> Posix:
        return replace(posix, uid=self._owner[0], gid=self._owner[1]) if self.owns_all else posix

    def take_head(self, node: Node, head: Head | None) -> None:
        node.checked = self._monotonic()
        if head is None:
            return
        if head.file_id != node.file_id:
            self.by_file_id.pop(node.file_id, None)
            node.file_id = head.file_id
            self.by_file_id[head.file_id] = node
        posix = self.posix_of(head, node.is_folder)
        node.head, node.links = head, node.links and head.link_count
        node.posix = replace(posix, **node.changes) if node.changes else posix

    def take_others_head(self, node: Node, head: Head | None) -> None:
        """Take a head that did not come from a change of this mount's. An open file gets its own."""
        if node.subfolders is not None and head:
            ours = node.saved_mtime_ns, self.posix_of(node.head, True).mtime_ns
            if self.posix_of(head, True).mtime_ns not in ours:
                node.subfolders = None
        if not node.file:
            node.links = 1
            self.take_head(node, head)

    def found(self, folder: Node, leaf: str, head: Head | None) -> Node:
        """The node for what the cluster has under this name. The caller hands it to the kernel, so it counts."""
        is_folder = leaf[-1] == "/"
        node = self.by_file_id.get(head.file_id) if head else None
        if node is None and is_folder:
            node = folder.children.get(leaf)
            if node and head and node.file_id:
                node = None
            elif node and node.file_id:
                self.by_file_id.pop(node.file_id, None)
                node.file_id, node.head = 0, None
        if node is None:
            self._last_number += 1
            inode = head.file_id if head else implied_inode(folder.key + leaf)
            node = Node(self._last_number, inode, self.posix_of(head, is_folder), is_folder)
            self.by_number[node.number] = node
            if folder.salt:
                node.salt = folder.salt
        elif is_folder and folder.is_within(node):
            raise Refused(errno.ESTALE)
        node.lookups += 1
        self.take_others_head(node, head)
        self.place(node, folder, leaf)
        return node

    def place(self, node: Node, folder: Node, leaf: str) -> None:
        place, old = (folder, leaf), folder.children.get(leaf)
        if old:
            old.places.remove(place)
        folder.children[leaf] = node
        node.places.append(place)
        while len(node.places) > max(1, node.links):
            self.displace(*node.places[0])

    def displace(self, folder: Node, leaf: str) -> None:
        if node := folder.children.pop(leaf, None):
            node.places.remove((folder, leaf))
            self.drop_if_unused(folder)

    def drop_if_unused(self, node: Node) -> None:
        while not (node.lookups or node.file or node in self.unsaved or (node.is_folder and node.children)):
            if node is self.root or self.by_number.pop(node.number, None) is None:
                return
            if self.by_file_id.get(node.file_id) is node:
                del self.by_file_id[node.file_id]
            while len(node.places) > 1:
                self.displace(*node.places[0])
            if not node.places:
                return
            node, leaf = node.places.pop()
            del node.children[leaf]

    def forget(self, number: int, count: int) -> None:
        if node := self.by_number.get(number):
            node.lookups -= count
            self.drop_if_unused(node)

    def change(self, node: Node, **fields: Any) -> None:
        """Show a change at once, and leave it to be stored later."""
        node.change(fields)
        if node not in self.unsaved:
            self.unsaved[node] = self._monotonic()

    def note_change(self, file_id: int) -> None:
        """Answers about this file that were asked for before now are out of date."""
        self._changed[file_id] = self._monotonic()

    def changed_since(self, head: Head | None, time: float) -> bool:
        return head is not None and self._changed.get(head.file_id, float("-inf")) >= time

    def forget_changes_before(self, time: float) -> None:
        self._changed = {file_id: when for file_id, when in self._changed.items() if when >= time}
