"""A shard's part in sharing out its bucket's quota. `crushstore/namespace/routing/quota.py` says why it is exact."""

from crushstore.namespace.calls.usage import BeginCount, EndCount
from osd.methods.shard.state import Shard, shard_method


@shard_method
def begin_count(shard: Shard, call: BeginCount) -> tuple[str, int] | None:
    shard.admit(call.generation)
    stored = shard.stored
    if call.leads and shard.is_being_counted:
        return None
    # The shard names the mark, so that a late copy of this call cannot pass for the first.
    stored.memory["counts"] = number = stored.memory.get("counts", 0) + 1
    shard.ceiling, shard.mark = -1, f"{stored.time_ns}/{number}"
    shard.counted_until = stored.serving_seconds + call.seconds
    return shard.mark, shard.usage.bytes


@shard_method
def end_count(shard: Shard, call: EndCount) -> bool:
    shard.admit(call.generation)
    if shard.mark != call.mark:
        return False
    shard.ceiling, shard.counted_until = call.ceiling, 0
    return True
