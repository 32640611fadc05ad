"""Reading folders. Each name comes with its attributes, so `ls -l` makes no further call."""

import asyncio
import itertools
import stat
from dataclasses import dataclass

from crushstore.namespace.model.records import Head
from crushstore.tasks import ignore
from fuse_mount.kernel import protocol
from fuse_mount.kernel.channel import Later, Request
from fuse_mount.kernel.protocol import DIRENT, ENTRY_OUT
from fuse_mount.names import alias_of, name_of
from fuse_mount.nodes import Node, implied_inode
from fuse_mount.tree import CACHE_SECONDS, Tree

_NO_ENTRY = bytes(ENTRY_OUT.size + protocol.ATTRIBUTES.size)
# A page gives attributes for this long, and is then read again. With the kernel's cache that makes two seconds.
_PAGE_SECONDS = 1

_Row = tuple[bytes, str, Head | None]  # A name, its leaf, and its head. The leaf of "." and ".." is empty.


@dataclass(slots=True)
class _Page:
    rows: list[_Row]
    asked: float
    after: str | None  # Where the next page starts, as a leaf, since the folder may be renamed meanwhile.
    before: str  # The leaf that this one starts after.
    files: set[str]  # Those so far that may still hide a folder of the same name.


@dataclass(slots=True)
class _Cursor:
    page: _Page | None = None
    offset: int = 0  # Of the page's first row.
    subfolders: int = 0
    started: int = 0  # The folder's ctime then.
    coming: asyncio.Task[_Page] | None = None


def _count_folders(rows: list[_Row]) -> int:
    return sum([leaf.endswith("/") for _, leaf, _ in rows])


class Listing:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._nodes = tree.nodes
        self._cursors: dict[int, _Cursor] = {}
        self._numbers = itertools.count(1)

    def opendir(self, request: Request) -> bytes:
        self._cursors[number := next(self._numbers)] = _Cursor()
        return protocol.OPEN_OUT.pack(number, 0)

    def releasedir(self, request: Request) -> bytes:
        del self._cursors[protocol.NUMBER_IN.unpack_from(request.body)[0]]
        return b""

    async def fsyncdir(self, request: Request) -> bytes:
        folder = self._nodes.by_number[request.node]
        async with self._tree.gate(folder):
            for node in self._unborn_in(folder):
                async with node.turn:
                    await self._tree.save(node)
            await self._tree.save_quietly(folder)
        return b""

    def _unborn_in(self, folder: Node) -> list[Node]:
        return [node for node in self._tree.opened if node.unborn and node.places and node.places[0][0] is folder]

    def readdirplus(self, request: Request) -> bytes | Later:
        number, offset, size, _, _ = protocol.IO_IN.unpack_from(request.body)
        folder, cursor = self._nodes.by_number[request.node], self._cursors[number]
        page, index = cursor.page, offset - cursor.offset
        if page and offset and index >= 0:
            if index < len(page.rows) and self._is_fresh(page):
                return self._pack(folder, page, index, offset, size)
            if index >= len(page.rows) and page.after is None:
                return b""
        return self._seek(folder, cursor, offset, size)

    def _is_fresh(self, page: _Page) -> bool:
        return self._tree.monotonic() - page.asked < _PAGE_SECONDS

    async def _seek(self, folder: Node, cursor: _Cursor, offset: int, size: int) -> bytes:
        if cursor.page is None or offset == 0 or offset < cursor.offset:
            if unborn := self._unborn_in(folder):
                async with self._tree.gate(folder):
                    await asyncio.gather(*map(self._tree.save_quietly, unborn))
            cursor.page, cursor.offset, cursor.subfolders, cursor.started = None, 0, 0, folder.posix.ctime_ns
            page = self._turn_to(folder, cursor, await self._fetch(folder, "", set()))
        else:
            page = cursor.page
        while offset >= cursor.offset + len(page.rows) and page.after is not None:
            coming, cursor.coming = cursor.coming, None
            following = await (coming or self._fetch(folder, page.after, page.files))
            cursor.offset += len(page.rows)
            page = self._turn_to(folder, cursor, following)
        if offset > 1 and offset - cursor.offset < len(page.rows) and not self._is_fresh(page):
            # Without attributes each name would cost a call, which would make every later page late too.
            read, unread = page.rows[: offset - cursor.offset], page.rows[offset - cursor.offset :]
            again = await self._fetch(folder, read[-1][1] if read else page.before, page.files, dots=False)
            cursor.offset, cursor.subfolders = offset, cursor.subfolders - _count_folders(unread)
            page = self._turn_to(folder, cursor, again)
        return self._pack(folder, page, offset - cursor.offset, offset, size)

    def _turn_to(self, folder: Node, cursor: _Cursor, page: _Page) -> _Page:
        cursor.page, cursor.coming = page, None
        cursor.subfolders += _count_folders(page.rows)
        if page.after is not None:
            cursor.coming = asyncio.create_task(self._fetch(folder, page.after, page.files))
            ignore(cursor.coming)
        elif cursor.started == folder.posix.ctime_ns:
            folder.subfolders = cursor.subfolders
        return page

    async def _fetch(self, folder: Node, after: str, earlier: set[str], *, dots: bool = True) -> _Page:
        async with self._tree.gate(folder):
            prefix, asked = folder.key, self._tree.monotonic()
            found = await self._tree.bucket.list_folder(prefix, after=after and prefix + after)
        rows: list[_Row] = [(b".", "", None), (b"..", "", None)] if dots and not after else []
        files = {leaf for leaf in earlier if after.startswith(leaf)}
        for key, head in found.entries:
            leaf = key[len(prefix) :]
            if leaf[-1] != "/":
                files.add(leaf)
                name = name_of(leaf)
            else:
                name = None if leaf[:-1] in files else name_of(leaf[:-1])
            if name is None:
                folder.aliases[name := alias_of(leaf)] = leaf
            rows.append((name, leaf, head))
        return _Page(rows, asked, found.next_after and found.next_after[len(prefix) :], after, files)

    def _pack(self, folder: Node, page: _Page, index: int, offset: int, size: int) -> bytes:
        nodes = self._nodes
        fresh = self._is_fresh(page)
        parts: list[bytes] = []
        for position in range(index, len(page.rows)):
            name, leaf, head = page.rows[position]
            size -= len(_NO_ENTRY) + DIRENT.size + len(name) + -len(name) % 8
            if size < 0:
                break
            offset += 1
            known, entry = folder.children.get(leaf), _NO_ENTRY
            if not leaf:
                inode = (folder.places[-1][0] if name == b".." and folder.places else folder).inode
                mode = stat.S_IFDIR
            elif fresh and not nodes.changed_since(head, page.asked) and not (known and known.file):
                node = nodes.found(folder, leaf, head)
                inode, mode, node.checked = node.inode, node.posix.mode, page.asked
                entry = ENTRY_OUT.pack(node.number, CACHE_SECONDS, CACHE_SECONDS) + node.attributes()
            else:
                inode = known.inode if known else head.file_id if head else implied_inode(folder.key + leaf)
                mode = nodes.posix_of(head, leaf[-1] == "/").mode
            parts += (entry, protocol.dirent(inode ^ folder.salt, offset, name, mode))
        return b"".join(parts)
