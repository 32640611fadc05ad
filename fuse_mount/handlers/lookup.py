"""From a name to a node."""

import errno
import stat
from dataclasses import dataclass

from crushstore.namespace.model.records import Found, Head
from crushstore.namespace.tree import head_or_none
from fuse_mount.kernel.channel import Later, Request
from fuse_mount.kernel.errors import Refused
from fuse_mount.names import alias_of, may_be_alias, part_of
from fuse_mount.nodes import Node
from fuse_mount.tree import FRESH_SECONDS, Tree, entry_of, is_small

_REMEMBERED_THREADS = 128


def leaf_of(folder: Node, name: bytes) -> str:
    """The leaf of a name that the kernel has looked up, or else the leaf that a file of that name would get."""
    if alias := folder.aliases.get(name):
        return alias
    part = part_of(name)
    return part + "/" if part not in folder.children and part + "/" in folder.children else part


@dataclass(slots=True)
class Seen:
    """A file as a lookup found it, for the open that may follow in the same system call."""

    node: Node
    key: str
    found: Found
    head: Head | None  # The node's own then. Any other means that something has happened since.


class Lookup:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._nodes = tree.nodes
        self._seen: dict[int, Seen] = {}  # By thread.
        self._retrying: set[int] = set()

    def take_seen(self, thread: int, node: Node) -> Seen | None:
        seen = self._seen.pop(thread, None)
        fresh = not node.links or self._tree.monotonic() - node.checked < FRESH_SECONDS
        return seen if seen and seen.node is node and seen.head is node.head and fresh else None

    def expect_retry(self, thread: int) -> None:
        """After ESTALE the kernel looks the path up again and opens it, once. That open must not fail the same way."""
        self._retrying.add(thread)

    def lookup(self, request: Request) -> bytes | Later:
        folder, name = self._nodes.by_number[request.node], request.body[:-1]
        part = part_of(name)
        if (node := folder.children.get(part)) and node.unborn:
            node.lookups += 1
            return entry_of(node)
        return self._look_up(folder, name, part, request.thread)

    async def _look_up(self, folder: Node, name: bytes, part: str, thread: int) -> bytes:
        tree, nodes = self._tree, self._nodes
        retrying = thread in self._retrying
        self._retrying.discard(thread)
        async with tree.gate(folder.children.get(part + "/", folder)):
            while True:
                asked, known = tree.monotonic(), folder.children.get(part)
                leaf, head, found = await self._find(folder, name, part, retrying or known is None or is_small(known))
                known = folder.children.get(part)
                if known and known.unborn:
                    known.lookups += 1
                    return entry_of(known)
                # An open file takes nothing from the answer, so it does not matter how old that is.
                is_open = known and known.file and head and known.file_id == head.file_id
                if is_open or not nodes.changed_since(head, asked):
                    break
            key = folder.key + leaf
            if leaf == part + "/":
                nodes.displace(folder, part)
            node = nodes.found(folder, leaf, head)
            if node.file and node.head != head:
                try:
                    await tree.refresh(node)
                except Exception:
                    nodes.forget(node.number, 1)
                    raise
            node.checked = tree.monotonic()
        if retrying and not stat.S_ISREG(node.posix.mode):
            self._retrying.add(thread)
        elif found and (retrying or is_small(node)):
            if len(self._seen) >= _REMEMBERED_THREADS:
                del self._seen[next(iter(self._seen))]
            self._seen[thread] = Seen(node, key, found, node.head)
        return entry_of(node)

    async def _find(
        self, folder: Node, name: bytes, part: str, with_bytes: bool
    ) -> tuple[str, Head | None, Found | None]:
        """Return the leaf, its head unless it is an implied folder, and the file if its bytes came along."""
        bucket, key = self._tree.bucket, folder.key + part
        if name not in folder.aliases:
            file, head, implied = await bucket.look_up(key, with_bytes=with_bytes)
            if file:
                return part, file.head, file if with_bytes else None
            if head or implied:
                return part + "/", head, None
        if may_be_alias(name) and (leaf := folder.aliases.pop(name, None) or await self._search(folder, name)):
            head = await head_or_none(bucket, folder.key + leaf)
            if head or (leaf[-1] == "/" and await bucket.has_keys_under(folder.key + leaf)):
                folder.aliases[name] = leaf
                return leaf, head, None
        raise Refused(errno.ENOENT)

    async def _search(self, folder: Node, alias: bytes) -> str | None:
        prefix = folder.key
        after: str | None = ""
        while after is not None:
            page = await self._tree.bucket.list(prefix, delimiter="/", after=after)
            for key in (*page.prefixes, *(key for key, _ in page.files)):
                if alias_of(key[len(prefix) :]) == alias:
                    return key[len(prefix) :]
            after = page.next_after
        return None
