"""A stripe's answers about many segments: which hold data, what they take, what has changed, and what is lost."""

from collections import Counter
from collections.abc import Callable

from crushstore.block import calls
from crushstore.block.records import LOST_LAYER, MAX_IMAGE_BYTES, SEGMENT_BYTES, Extent, View, branch_of
from osd.methods.dispatch import StoredObject, method
from osd.methods.images import patches
from osd.methods.images.index import notes_of
from osd.methods.images.loss import loss_of
from osd.methods.images.patches import Patch

_MAP_SEGMENTS = 4
_LOSS_SEGMENTS = 32
_PAGE_RECORDS = 1000


def _map(
    stripe: StoredObject, view: View, shared: int, within: Extent, most_segments: int, wanted: Callable[[Patch], object]
) -> tuple[list[Extent], int]:
    extents: list[Extent] = []
    for count, segment in enumerate(patches.segments_within(stripe, *within)):
        base = segment * SEGMENT_BYTES
        if count == most_segments:
            return extents, base
        for start, end, patch in notes_of(stripe).index(stripe, segment, view, shared).pieces:
            if wanted(patch):
                joins = extents and extents[-1][1] == base + start
                extents.append((extents.pop()[0] if joins else base + start, base + end))
    return extents, within[1]


def _page(stripe: StoredObject, start: bytes) -> tuple[list[Patch], bytes]:
    """Some patches of any layer, and where the next page starts, if there is one."""
    if (loss := loss_of(stripe)) and not loss.noted:
        return [], b""
    rows = stripe.sizes(start or patches.PATCH, patches.PAST_PATCHES, _PAGE_RECORDS)
    return [patches.parse_patch(*row) for row in rows], rows[-1][0] + b"\0" if len(rows) == _PAGE_RECORDS else b""


@method
def map_stripe(stripe: StoredObject, call: calls.MapStripe) -> tuple[list[Extent], int]:
    return _map(stripe, call.view, call.shared, (call.start, MAX_IMAGE_BYTES), _MAP_SEGMENTS, lambda one: one.stored)


@method
def map_stripe_loss(stripe: StoredObject, call: calls.MapStripeLoss) -> tuple[list[Extent], int]:
    return _map(stripe, call.view, call.shared, (call.start, call.end), _LOSS_SEGMENTS, lambda patch: patch.lost)


@method
def measure_stripe(stripe: StoredObject, call: calls.MeasureStripe) -> tuple[dict[int, int], bytes]:
    found, rest = _page(stripe, call.start)
    layers: Counter[int] = Counter({LOST_LAYER: 0} if loss_of(stripe) else {})
    for patch in found:
        layers[LOST_LAYER if patch.lost else patch.layer] += 0 if patch.lost else patch.stored
    return dict(layers), rest


@method
def compare_in_stripe(stripe: StoredObject, call: calls.CompareInStripe) -> tuple[list[Extent], bytes, bool]:
    found, rest = _page(stripe, call.start)
    ours, theirs = ({branch_of(tip): tip for tip in view} for view in (call.view, call.other))
    extents = []
    for patch in found:
        branch = branch_of(patch.layer)
        if (patch.layer <= ours.get(branch, 0)) != (patch.layer <= theirs.get(branch, 0)):
            base = patches.segment_of(patch) * SEGMENT_BYTES
            extents.append((base + patch.start, base + patch.end))
    return extents, rest, loss_of(stripe) is not None
