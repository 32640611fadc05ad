"""The calls that list a shard."""

from typing import Literal

from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.model.records import Record

HINTED = b"?"  # In place of a value: a subfolder that has only a hint.


class ShardPage(Record):
    """Rows in order. A common prefix has an empty value. Everything before `rest` has been reported."""

    positions: list[bytes]
    values: list[bytes]
    rest: bytes | None
    folder_moves: int


class ListShard(ShardCall[ShardPage]):
    # "entries" are the files of one folder, and its subfolders, each with its head if it has one.
    kind: Literal["files", "entries", "versions", "uploads"]
    prefix: bytes
    delimiter: bytes
    start: bytes
    limit: int
    end: bytes = b""  # If set, the caller has no use for files from here on.


class HasKeys(ShardCall[tuple[bool, int]]):
    """Whether the shard may have a key under the prefix, and its `folder_moves`."""

    prefix: bytes
