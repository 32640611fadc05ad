"""The calls that list a shard."""

from typing import Literal

from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.model.records import Record


class ShardPage(Record):
    """Rows in order. A common prefix has an empty value. Everything before `rest` has been reported."""

    positions: list[bytes]
    values: list[bytes]
    rest: bytes | None
    folder_moves: int


class ListShard(ShardCall[ShardPage]):
    kind: Literal["files", "versions", "uploads"]
    prefix: bytes
    delimiter: bytes
    start: bytes
    limit: int


class HasKeys(ShardCall[tuple[bool, int]]):
    """Whether the shard may have a key under the prefix, and its `folder_moves`."""

    prefix: bytes
