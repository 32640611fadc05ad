"""The first step of a shard's chore: what there is to do."""

import msgspec

from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Record, Usage
from crushstore.wire.call import Call
from osd.methods.dispatch import CHORE_KEY
from osd.methods.shard.chores.lifecycle import SWEPT
from osd.methods.shard.kinds import LEDGER, STATE, kinds_that_are
from osd.methods.shard.state import Shard, past, shard_method

_LIFECYCLE_SECONDS = 3600


class Survey(Record):
    info: BucketInfo
    low: int
    usage: Usage
    fences: list[MoveId]
    serving: bool
    strays: bool
    sweep: bool
    split: bool
    due_sequence: int  # Garbage up to this has waited long enough.
    again_seconds: float


class SurveyShard(Call[Survey]):
    """Say what there is to do. If there is nothing, the chore ends, and so does a shard that was removed."""

    effect = "free"
    idempotent = True


def _is_still(shard: Shard) -> bool:
    """Under a whole fence the shard's records may already have been handed to another, so none may change."""
    return any(fence.whole for fence in shard.fences)


def _due_sequence(shard: Shard) -> int:
    """Age is counted from the first survey that saw an entry, and so afresh in each term."""
    now, delay = shard.stored.serving_seconds, max(1, shard.stored.settings.garbage_delay_seconds)
    marks: list[tuple[float, int]] = shard.stored.memory.setdefault("marks", [])
    if shard.state.phase == "pending":
        return 0
    marks.append((now, shard.ledger.sequence))
    while len(marks) > 1 and marks[1][0] + delay <= now:
        del marks[0]
    return marks[0][1] if marks[0][0] + delay <= now else 0


@shard_method
def survey_shard(shard: Shard, call: SurveyShard) -> Survey:
    stored, state = shard.stored, shard.state
    serving = state.phase == "serving"
    again_seconds = min(10, max(1, stored.settings.garbage_delay_seconds) / 4)
    has_rules = serving and bool(shard.settings.lifecycle)
    if has_rules:
        interval = min(_LIFECYCLE_SECONDS, shard.settings.day_seconds / 4)
        again_seconds = min(again_seconds, interval)
        generation, when = stored.memory.get("swept", (0, 0))
        sweep = generation != shard.generation or stored.serving_seconds >= when + interval
    else:
        sweep = state.phase == "removed" and any(stored.sizes(kind, past(kind), 1) for kind in SWEPT)
    split = serving and shard.too_large and shard.high - shard.low > 1
    awaited = any(stored.sizes(kind, past(kind), 1) for kind in kinds_that_are("awaited"))
    survey = Survey(
        state.info,
        state.low,
        msgspec.structs.replace(shard.usage) if state.phase in ("serving", "removed") else Usage(),
        [fence.move for fence in shard.fences],
        serving,
        state.strays,
        sweep,
        split,
        _due_sequence(shard),
        again_seconds,
    )
    if not (awaited or state.strays or sweep or split or has_rules):
        stored.delete(CHORE_KEY)
        if not serving:
            stored.delete(STATE)
            stored.delete(LEDGER)
            stored.memory.clear()
    return survey
