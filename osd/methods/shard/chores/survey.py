"""The first step of a shard's chore: what there is to do."""

import msgspec

from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import Record, Usage
from crushstore.wire.call import Call
from osd.methods.dispatch import CHORE_KEY
from osd.methods.shard.chores import versions
from osd.methods.shard.chores.lifecycle import SWEPT
from osd.methods.shard.kinds import FEED, GARBAGE, LATE, LEDGER, STATE, TRASH, kinds_that_are
from osd.methods.shard.state import RESTING_CHORE, Shard, past, shard_method
from osd.methods.shard.undo.snapshots import orphans

_LIFECYCLE_SECONDS = 3600
# In units of `garbage_delay_seconds`. The first is how long a chunk may take on its way, far longer than any retry.
LATE_DELAYS = 20
_RESTING_DELAYS = 10
_LASTING = (FEED, TRASH, LATE)
_AWAITED = kinds_that_are("awaited")
PRUNE_PREFIXES = 32  # By how much the table grows between two looks for folders that have been emptied.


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
    late_sequence: int = 0  # Reservations up to this are due to be collected once more.
    refile: bool = False
    scheduled: bool = False  # This shard takes the bucket's scheduled snapshots.
    busy_places: list[int] = []  # noqa: RUF012
    suspects: bool = False  # Some folders may have become empty.
    prune: bool = False  # The bucket's table of prefixes has grown, and this shard is to shorten it.
    measure: bool = False  # Its old versions may no longer have this size.
    version_bytes: int = 0
    trim: bool = False  # It is time to look for entries of the feed that nobody needs.


class SurveyShard(Call[Survey]):
    """Say what there is to do. If there is nothing, the chore ends, and so does a shard that was removed."""

    effect = "free"
    idempotent = True


def _due_sequence(shard: Shard, delay: float) -> int:
    """Age is counted from the first survey that saw an entry, and so afresh in each term."""
    now = shard.stored.serving_seconds
    marks: list[tuple[float, int]] = shard.stored.memory.setdefault(("marks", delay), [])
    if shard.state.phase == "pending":
        return 0
    marks.append((now, shard.ledger.sequence))
    while len(marks) > 1 and marks[1][0] + delay <= now:
        del marks[0]
    return marks[0][1] if marks[0][0] + delay <= now else 0


def _has(shard: Shard, *kinds: bytes) -> bool:
    return any(shard.stored.sizes(kind, past(kind), 1) for kind in kinds)


def _rest(shard: Shard) -> bool:
    """Returns whether the chore was resting before. Only then can a change not have woken it unnoticed."""
    shard.chore_is_awake = False
    if shard.stored.get(CHORE_KEY) == RESTING_CHORE:
        return True
    shard.stored.put(CHORE_KEY, RESTING_CHORE)
    return False


def _is_pruning_due(shard: Shard) -> bool:
    length, memory = len(shard.state.info.prefixes), shard.stored.memory
    shortest = min(length, memory.get("prefixes", 0))
    is_due = shard.low == 0 and length >= shortest + PRUNE_PREFIXES
    memory["prefixes"] = length if is_due else shortest
    return is_due


def _is_trimming_due(shard: Shard, delay: float) -> bool:
    now, memory = shard.stored.serving_seconds, shard.stored.memory
    if now < memory.get("trim", 0) or not _has(shard, FEED):
        return False
    memory["trim"] = now + delay / 2
    return True


@shard_method
def survey_shard(shard: Shard, call: SurveyShard) -> Survey:
    stored, state = shard.stored, shard.state
    serving = state.phase == "serving"
    delay = max(1, stored.settings.garbage_delay_seconds)
    again_seconds = min(10, delay / 4)
    has_rules = serving and bool(shard.settings.lifecycle)
    if has_rules:
        interval = min(_LIFECYCLE_SECONDS, shard.settings.day_seconds / 4)
        again_seconds = min(again_seconds, interval)
        generation, when = stored.memory.get("swept", (0, 0))
        sweep = generation != shard.generation or stored.serving_seconds >= when + interval
    else:
        sweep = state.phase == "removed" and _has(shard, *SWEPT)
    busy_places, shard.load.busy_places = shard.load.busy_places, []
    survey = Survey(
        state.info,
        state.low,
        msgspec.structs.replace(shard.usage) if state.phase in ("serving", "removed") else Usage(),
        [fence.move for fence in shard.fences],
        serving,
        state.strays,
        sweep,
        serving and (shard.too_large or bool(busy_places)) and shard.high - shard.low > 1,
        _due_sequence(shard, delay),
        again_seconds,
        _due_sequence(shard, LATE_DELAYS * delay) if _has(shard, LATE) else 0,
        orphans(shard) is not None,
        serving and state.low == 0 and shard.settings.schedule is not None,
        busy_places,
        serving and bool(shard.hints.suspects),
        serving and _is_pruning_due(shard),
        measure=versions.is_stale(shard),
        version_bytes=versions.measure_of(shard).size,
    )
    survey.trim = serving and _is_trimming_due(shard, delay)
    has_work = state.strays or sweep or survey.split or survey.refile or survey.measure or survey.suspects
    if shard.fences or has_work or has_rules or _has(shard, GARBAGE):
        shard.wake_chore()
    elif (
        survey.scheduled
        or survey.usage.snapshot_bytes
        or (serving and survey.version_bytes)
        or _has(shard, *(_LASTING if serving else _AWAITED))
    ):
        if _rest(shard):
            survey.again_seconds = delay * (1 if _has(shard, LATE, FEED) else _RESTING_DELAYS)
    else:
        stored.delete(CHORE_KEY)
        shard.chore_is_awake = shard.feed_is_tended = False
        if not serving:
            stored.delete(STATE)
            stored.delete(LEDGER)
            stored.memory.clear()
    return survey
