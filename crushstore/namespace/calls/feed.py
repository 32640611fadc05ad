"""The calls on a shard's part of its bucket's feed."""

from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.feed import Entry
from crushstore.namespace.model.records import Record


class FeedPage(Record):
    entries: list[Entry]
    through: int  # The sequence up to which the shard was read.
    order: tuple[int, int] | None  # The era and the time there, if the shard has more.


class ReadFeed(ShardCall[FeedPage]):
    background = True
    after: int
    limit: int
    mentioning: str = ""  # The shard may leave out entries that have nothing to do with this prefix.


class SeekFeed(ShardCall[int]):
    """The sequence after which come the entries from about that time on."""

    background = True
    time_ns: int


class FindFeedEnd(ShardCall[tuple[int, list[MoveId]]]):
    """The last sequence, and the moves that may still add entries."""

    background = True
