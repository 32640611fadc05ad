"""The methods of a stripe. A write adds a patch, and deletes the private patches that it covers."""

from itertools import islice

import msgspec

from crushstore.block import calls
from crushstore.block.records import SECTOR_BYTES, SEGMENT_BYTES, View
from osd.methods.dispatch import CHORE_KEY, StoredObject, method
from osd.methods.images import patches
from osd.methods.images.folding import SPARE_PATCHES, Sweep, fold_private, is_wasteful
from osd.methods.images.index import Index, Notes, notes_of, weigh
from osd.methods.images.loss import NOTED_LOSS, note_loss

FOLD_CHORE = b"fold image"

_MARK = (
    b"m"  # A segment that waits for folding, and the view's newest layer. The value is the view and its shared layer.
)
_PAST_MARKS = b"n"
# A write folds its segment at once if so much in it is covered, so that no pattern of writes outruns the chore.
_MOST_COVERED_BYTES = 2 * SEGMENT_BYTES
_IDLE_SECONDS = 3.0
_BUSY_FOLD_SECONDS = 60.0
_ZERO_SEGMENTS = 8
_SWEEP_BYTES = 2 << 20
_SCAN_COST_BYTES = 2048

_decode_mark = msgspec.msgpack.Decoder(tuple[int, View, int]).decode


def _use(stripe: StoredObject) -> Notes:
    notes = notes_of(stripe)
    notes.used_at = stripe.serving_seconds
    return notes


def _check_within_segment(start: int, length: int) -> None:
    if not 0 < length <= SEGMENT_BYTES - start:
        raise ValueError(f"{length} bytes at {start} are not within one segment")


class _Change:
    """Changes to one segment. The index outlives a method that fails, so it is dropped then."""

    __slots__ = ("index", "notes", "segment", "stripe", "view")

    def __init__(self, stripe: StoredObject, segment: int, view: View, shared: int) -> None:
        if view[-1] <= shared:
            raise ValueError("a layer that others see cannot change")
        note_loss(stripe)
        self.stripe = stripe
        self.segment = segment
        self.view = view
        self.notes = _use(stripe)
        self.index: Index = self.notes.index(stripe, segment, view, shared)

    def write(self, start: int, data: bytes | memoryview) -> None:
        index, end = self.index, start + len(data)
        if start % SECTOR_BYTES or end % SECTOR_BYTES:
            first, past = start - start % SECTOR_BYTES, end + -end % SECTOR_BYTES
            data = b"".join((self._read(first, start), data, self._read(end, past)))
            start, end = first, past
        under = index.within(start, end)
        old = under[0][2] if len(under) == 1 else None
        if old and old.layer > index.shared and old.start == start and old.stored == old.visible == end - start:
            self.stripe.put(old.key, data)
            old.lost = False
            return
        patch = patches.new_patch(self.segment, self.view[-1], index.next_sequence, start, end, end - start)
        self.stripe.put(patch.key, data)
        index.add(patch)

    def zero(self, start: int, end: int) -> None:
        first, past = start + -start % SECTOR_BYTES, end - end % SECTOR_BYTES
        for edge_start, edge_end in [(start, end)] if first > past else [(start, first), (past, end)]:
            if self._has_data(edge_start, edge_end):
                self.write(edge_start, bytes(edge_end - edge_start))
        if self._has_data(first, past):
            index = self.index
            hole = patches.new_patch(self.segment, self.view[-1], index.next_sequence, first, past, 0)
            index.add(hole)
            if any(patch.stored and patch.start < past and first < patch.end for patch in index.patches.values()):
                self.stripe.put(hole.key, b"")
            else:
                index.withdraw(hole)

    def finish(self) -> None:
        stripe, index = self.stripe, self.index
        while index.covered:
            stripe.delete(index.covered.pop().key)
        weigh(index)
        if index.private_bytes - index.private_visible_bytes > _MOST_COVERED_BYTES:
            self.notes.forget(self.segment)
            fold_private(stripe, self.segment, list(index.patches.values()), index.shared)
        elif not index.marked and (
            index.private_patches > SPARE_PATCHES or is_wasteful(index.private_bytes, index.private_visible_bytes)
        ):
            index.marked = True
            key = _MARK + self.segment.to_bytes(4) + self.view[-1].to_bytes(8)
            stripe.put(key, msgspec.msgpack.encode((self.segment, self.view, index.shared)))
            if stripe.size(CHORE_KEY) is None:
                stripe.put(CHORE_KEY, FOLD_CHORE)

    def _has_data(self, start: int, end: int) -> bool:
        return start < end and any(patch.stored for _, _, patch in self.index.within(start, end))

    def _read(self, start: int, end: int) -> bytes | bytearray:
        return (start < end and self.index.read(self.stripe, start, end)) or bytes(end - start)


@method
def read_segment(stripe: StoredObject, call: calls.ReadSegment) -> bytes | bytearray:
    segment, start = divmod(call.offset, SEGMENT_BYTES)
    _check_within_segment(start, call.length)
    return _use(stripe).index(stripe, segment, call.view, call.shared).read(stripe, start, start + call.length)


@method
def write_segment(stripe: StoredObject, call: calls.WriteSegment) -> None:
    segment, start = divmod(call.offset, SEGMENT_BYTES)
    _check_within_segment(start, len(call.data))
    change = _Change(stripe, segment, call.view, call.shared)
    try:
        change.write(start, call.data)
        change.finish()
    except BaseException:
        change.notes.forget(segment)
        raise


@method
def zero_stripe(stripe: StoredObject, call: calls.ZeroStripe) -> int:
    found = list(islice(patches.segments_within(stripe, call.start, call.end), _ZERO_SEGMENTS + 1))
    try:
        for segment in found[:_ZERO_SEGMENTS]:
            base = segment * SEGMENT_BYTES
            change = _Change(stripe, segment, call.view, call.shared)
            change.zero(max(call.start - base, 0), min(call.end - base, SEGMENT_BYTES))
            change.finish()
    except BaseException:
        for segment in found:
            notes_of(stripe).forget(segment)
        raise
    return found[-1] * SEGMENT_BYTES if len(found) > _ZERO_SEGMENTS else call.end


@method
def bound_stripe_loss(stripe: StoredObject, call: calls.BoundStripeLoss) -> None:
    note_loss(stripe, -(-call.size // SEGMENT_BYTES))
    notes = notes_of(stripe)
    for segment in list(notes.indexes):
        notes.forget(segment)


@method
def touch_stripe(stripe: StoredObject, call: calls.TouchStripe) -> None:
    """The request's epoch has done the work."""


@method
def fold_stripe(stripe: StoredObject, call: calls.FoldStripe) -> float:
    notes, now = notes_of(stripe), stripe.serving_seconds
    if now < notes.used_at + _IDLE_SECONDS and now < notes.folded_at + _BUSY_FOLD_SECONDS:
        return _IDLE_SECONDS
    marks = stripe.scan(_MARK, _PAST_MARKS, 2)
    for key, mark in marks[:1]:
        # A view made since the mark starts from the marked one or from its shared layers, so the mark still holds.
        segment, view, shared = _decode_mark(mark)
        notes.forget(segment)
        notes.folded_at = now
        fold_private(stripe, segment, patches.patches_in_view(stripe, segment, view), shared)
        stripe.delete(key)
    if len(marks) > 1:
        return 0.0
    stripe.delete(CHORE_KEY)
    return _IDLE_SECONDS


@method
def sweep_stripe(stripe: StoredObject, call: calls.SweepStripe) -> int | None:
    sweep, budget_bytes = Sweep(call.plan), _SWEEP_BYTES
    if call.plan.views:
        note_loss(stripe)
    elif stripe.size(NOTED_LOSS) is not None:
        stripe.delete(NOTED_LOSS)
    for segment in patches.segments(stripe, call.segment):
        if budget_bytes <= 0:
            return segment
        found = patches.all_patches(stripe, segment)
        finished, work = sweep.run(stripe, segment, found, budget_bytes)
        if work:
            notes_of(stripe).forget(segment)
        if not finished:
            return segment
        budget_bytes -= work + (len(found) + len(call.plan.views) + 4) * _SCAN_COST_BYTES
    return None
