"""Deleting the records that a split handed over."""

import msgspec

from crushstore.namespace.model.paths import PAST
from crushstore.namespace.model.places import stamp_of
from crushstore.wire.call import Call
from osd.methods.shard.state import (
    Shard,
    shard_method,
)


class DropStrays(Call[bytes | None]):
    effect = "free"
    stamp: int
    start: bytes
    limit: int


@shard_method
def drop_strays(shard: Shard, call: DropStrays) -> bytes | None:
    # A pass that began before another split has missed that one's strays.
    if not shard.state.strays or call.stamp != stamp_of(shard.state.info, shard.low) or shard.is_still:
        return None
    rows = shard.stored.sizes(call.start, PAST, call.limit)
    for record, _ in rows:
        if not shard.owns(record):
            shard.delete(record)
    if len(rows) == call.limit:
        return rows[-1][0] + b"\0"
    shard.save_state(msgspec.structs.replace(shard.state, strays=False))
    return None
