"""The calls that count a shard, and share out its bucket's quota."""

from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.model.records import Usage


class GetUsage(ShardCall[Usage]):
    pass


class BeginCount(ShardCall[tuple[str, int] | None]):
    """Take away a shard's part of the quota. Returns a mark, and the bytes that it holds."""

    seconds: float  # For this long, writers that need room wait for `EndCount` instead of counting too.
    leads: bool = False  # Return None if another count is under way.


class EndCount(ShardCall[bool]):
    """Give a shard its part of the quota, if the mark is still its latest."""

    mark: str
    ceiling: int
