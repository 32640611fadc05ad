"""What a shard remembers of a split that is copying it. If that is lost, the split starts again."""

from dataclasses import dataclass, field

from crushstore.namespace.calls.moves import MoveId
from crushstore.namespace.model.codes import Signal, refusal

LEAD_BYTES = 8 << 20
_COPIED_FOR_EACH_BYTE = 3  # A new record may be copied twice: by the scan, and as a change.
_STALLED_SECONDS = 1.0


@dataclass
class Watch:
    """The records that changed while the shard's upper half is being copied."""

    move: MoveId
    name: str
    low: int
    changed: list[bytes] = field(default_factory=list)
    lead_bytes: int = 0  # How far writers are ahead of the copy.
    copied_at: float = float("-inf")

    def keep_pace(self, place: int, size: int, now: float) -> None:
        """Hold a writer back while it outruns the split, which would otherwise never end. A stalled one holds none."""
        if place >= self.low:
            if self.lead_bytes > LEAD_BYTES and now < self.copied_at + _STALLED_SECONDS:
                raise refusal(Signal.OUTRUNS_SPLIT)
            self.lead_bytes = min(self.lead_bytes, LEAD_BYTES) + size

    def note_copied(self, size: int, now: float, *, has_caught_up: bool) -> None:
        self.lead_bytes = 0 if has_caught_up else max(0, self.lead_bytes - size // _COPIED_FOR_EACH_BYTE)
        self.copied_at = now
