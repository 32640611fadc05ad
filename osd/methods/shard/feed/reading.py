"""Reading entries."""

from typing import cast

import msgspec

from crushstore.namespace.calls.feed import FeedPage, FindFeedEnd, ReadFeed, SeekFeed
from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.feed import Entry
from osd.methods.shard.kinds import FEED
from osd.methods.shard.state import Shard, past, shard_method

decode_entry = msgspec.msgpack.Decoder(Entry).decode


def rows_after(shard: Shard, sequence: int, limit: int) -> list[tuple[bytes, bytes]]:
    return shard.stored.scan(FEED + (sequence + 1).to_bytes(8), past(FEED), limit)


@shard_method
def read_feed(shard: Shard, call: ReadFeed) -> FeedPage:
    shard.admit(call.generation)
    rows = rows_after(shard, call.after, call.limit) if call.after < shard.ledger.sequence else []
    # The first shard has the entries of whole folders, which need not name what is in them.
    word = call.mentioning.encode() if shard.low else b""
    entries = cast(list[Entry], [msgspec.Raw(value) for record, value in rows if word in value and shard.owns(record)])
    if len(rows) < call.limit:
        return FeedPage(entries, shard.ledger.sequence, None)
    last = decode_entry(rows[-1][1])
    return FeedPage(entries, last.sequence, (last.era, last.time_ns))


@shard_method
def find_feed_end(shard: Shard, call: FindFeedEnd) -> tuple[int, list[MoveId]]:
    shard.admit(call.generation)
    return shard.ledger.sequence, [fence.move for fence in shard.fences]


@shard_method
def seek_feed(shard: Shard, call: SeekFeed) -> int:
    shard.admit(call.generation)
    low, high = 0, shard.ledger.sequence
    while low < high:
        middle = (low + high) // 2
        rows = rows_after(shard, middle, 1)
        if rows and (entry := decode_entry(rows[0][1])).time_ns < call.time_ns:
            low = entry.sequence
        else:
            high = middle
    return low
