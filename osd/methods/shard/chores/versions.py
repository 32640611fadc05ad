"""Measuring a shard's old versions, for `status`. No count of them is stored, so a write pays nothing for it."""

from dataclasses import dataclass

from crushstore.placement.features import Feature
from crushstore.wire.call import Call
from osd.methods.shard.kinds import VERSION, decode_head
from osd.methods.shard.state import Shard, past, shard_method

_STEP_ROWS = 256
_ROWS_A_SECOND = 200  # On average, while versions keep changing.


class MeasureVersions(Call[int | None]):
    """Take one step. Returns their size once it is known."""


@dataclass
class Measure:
    size: int = 0  # As last measured.
    mark: tuple[int, int] | None = None  # What the ledger said when that began.
    rests_until: float = 0
    start: bytes | None = None  # Of the next step, and what the steps have found so far.
    found_bytes: int = 0


def measure_of(shard: Shard) -> Measure:
    measure: Measure = shard.stored.memory.setdefault(Measure, Measure())
    return measure


def _mark(shard: Shard) -> tuple[int, int]:
    return shard.ledger.sequence, shard.usage.shard_bytes


def is_stale(shard: Shard) -> bool:
    if shard.settings.versioning == "off" or Feature.UNDO not in shard.stored.features:
        return False
    return shard.state.phase == "serving" and (
        measure_of(shard).start is not None or measure_of(shard).mark != _mark(shard)
    )


@shard_method
def measure_versions(shard: Shard, call: MeasureVersions) -> int | None:
    measure, now = measure_of(shard), shard.stored.serving_seconds
    if measure.start is None:
        if now < measure.rests_until:
            return measure.size
        measure.start, measure.found_bytes, measure.mark, measure.rests_until = VERSION, 0, _mark(shard), now
    rows = shard.stored.scan(measure.start, past(VERSION), _STEP_ROWS)
    heads = (decode_head(value) for record, value in rows if shard.owns(record))
    measure.found_bytes += sum(head.size - head.shared_bytes for head in heads)
    measure.rests_until += len(rows) / _ROWS_A_SECOND
    if len(rows) == _STEP_ROWS:
        measure.start = rows[-1][0] + b"\0"
        return None
    measure.start, measure.size = None, measure.found_bytes
    return measure.size
