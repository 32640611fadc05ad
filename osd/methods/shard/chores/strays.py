"""Deleting the records that a split handed over."""

import msgspec

from crushstore.wire.call import Call
from osd.methods.shard.chores.survey import (
    _is_still,
)
from osd.methods.shard.state import (
    PAST,
    Shard,
    shard_method,
)


class DropStrays(Call[bytes | None]):
    effect = "free"
    generation: int
    start: bytes
    limit: int


@shard_method
def drop_strays(shard: Shard, call: DropStrays) -> bytes | None:
    # A pass that began before another split has missed that one's strays.
    if not shard.state.strays or call.generation != shard.state.info.generation or _is_still(shard):
        return None
    rows = shard.stored.sizes(call.start, PAST, call.limit)
    for record, _ in rows:
        if not shard.owns(record):
            shard.delete(record)
    if len(rows) == call.limit:
        return rows[-1][0] + b"\0"
    shard.save_state(msgspec.structs.replace(shard.state, strays=False))
    return None
