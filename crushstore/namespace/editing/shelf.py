"""Bounds the memory that open files keep: the bytes of those used longest ago wait in a nameless local file.

They cannot be fetched again instead, since a small file's bytes leave the cluster with its name.
"""

import os
import tempfile
import weakref
from collections import OrderedDict, defaultdict
from contextlib import suppress
from functools import cached_property
from random import SystemRandom
from typing import IO

import msgspec

from crushstore.encryption.segments import Cipher
from crushstore.namespace.model.file.content import Content
from crushstore.namespace.model.file.edits import Edit
from crushstore.namespace.routing.session import Session

_decode = msgspec.msgpack.Decoder(tuple[bytes, list[Edit]]).decode


class Item:
    """An open file's content, and its edits that are not committed. Only what `Shelf.use` returns is whole."""

    __slots__ = ("content", "edits", "inline_bytes", "place")

    def __init__(self, content: Content) -> None:
        self.content = content
        self.edits: list[Edit] = []
        self.inline_bytes = 0  # In the edits.
        self.place: tuple[int, int] | None = None  # The offset and the length on the shelf.


def _slot_bytes(length: int) -> int:
    return 1 << length.bit_length()


class Shelf:
    def __init__(self, budget_bytes: int) -> None:
        self._left_bytes = budget_bytes
        self._in_memory: OrderedDict[Item, int] = OrderedDict()
        self._file: IO[bytes] | None = None
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # The offsets of slots, by their size.
        self._end = 0
        self._shelved = 0

    @cached_property
    def _cipher(self) -> Cipher:
        """The files may be encrypted ones, and the local drive an OSD's."""
        return Cipher(os.urandom(32))

    def use(self, item: Item) -> Item:
        """Make the item whole until another is used, and count it as it is now."""
        if item.place and self._file:
            offset, length = item.place
            item.content.body, item.edits = _decode(self._cipher.open(os.pread(self._file.fileno(), length, offset)))
        self.forget(item)
        if cost := len(item.content.body) + item.inline_bytes:
            self._in_memory[item] = cost
            self._left_bytes -= cost
        # If the local drive is full, the bytes stay where they are.
        with suppress(OSError):
            while self._left_bytes < 0 and (oldest := next(iter(self._in_memory))) is not item:
                self._put_away(oldest)
        return item

    def forget(self, item: Item) -> None:
        self._left_bytes += self._in_memory.pop(item, 0)
        if item.place:
            self._free[_slot_bytes(item.place[1])].append(item.place[0])
            item.place = None
            self._shelved -= 1
            if not self._shelved and self._file:
                self._file.close()
                self._file, self._end = None, 0
                self._free.clear()

    def _put_away(self, item: Item) -> None:
        file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        data = self._cipher.seal(msgspec.msgpack.encode((item.content.body, item.edits)), SystemRandom())
        if not (free := self._free[_slot_bytes(len(data))]):
            free.append(self._end)
            self._end += _slot_bytes(len(data))
        if os.pwrite(file.fileno(), data, free[-1]) < len(data):
            raise OSError("the drive is full")
        self.forget(item)
        item.content.body, item.edits, item.place = b"", [], (free.pop(), len(data))
        self._shelved += 1


_SHELVES: weakref.WeakKeyDictionary[Session, Shelf] = weakref.WeakKeyDictionary()


def shelf_of(session: Session) -> Shelf:
    return _SHELVES.get(session) or _SHELVES.setdefault(session, Shelf(session.tuning.open_bytes))
