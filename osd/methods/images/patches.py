"""A stripe's records. Each is a **patch**: whole sectors of one segment, with their data or, for a hole, no value.

Keys sort by segment, layer and sequence number, and of two patches in a view the later key wins. A patch
whose bytes are lost has a value of one byte, so that it still hides what lay beneath it.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain

import msgspec

from crushstore.block.records import LOST_LAYER, SECTOR_BYTES, SEGMENT_BYTES, View, branch_of, first_layer, is_stripe
from crushstore.errors import DAMAGED, MethodError
from osd.methods.dispatch import STAND_INS, StoredObject
from osd.methods.images.loss import loss_of

PATCH = b"p"
PAST_PATCHES = b"q"

# The kind, the segment, the layer, the sequence number, the first sector and the one past the last.
_KEY = struct.Struct(">cIQQHH")
_PLACE = struct.Struct(">cIQ")
_PAGE = 300
_LOST_VALUE = b"?"


class Patch(msgspec.Struct, gc=False, eq=False):
    key: bytes
    layer: int
    sequence: int
    start: int  # In bytes, within the segment.
    end: int
    stored: int  # Bytes. A hole has none.
    visible: int = 0  # Bytes, kept by the index that has the patch.
    lost: bool = False


def new_patch(segment: int, layer: int, sequence: int, start: int, end: int, stored: int) -> Patch:
    key = _KEY.pack(PATCH, segment, layer, sequence, start // SECTOR_BYTES, end // SECTOR_BYTES)
    return Patch(key, layer, sequence, start, end, stored)


def parse_patch(key: bytes, stored: int) -> Patch:
    _, _, layer, sequence, first, past = _KEY.unpack(key)
    start, end = first * SECTOR_BYTES, past * SECTOR_BYTES
    if stored == len(_LOST_VALUE):
        return Patch(key, layer, sequence, start, end, end - start, lost=True)
    return Patch(key, layer, sequence, start, end, stored)


def segment_of(patch: Patch) -> int:
    segment: int = _PLACE.unpack_from(patch.key)[1]
    return segment


def _stand_in(name: str, key: bytes) -> bytes | None:
    return _LOST_VALUE if key.startswith(PATCH) and is_stripe(name) else None


STAND_INS.append(_stand_in)


def _key_at(segment: int, layer: int = 0) -> bytes:
    return _PLACE.pack(PATCH, segment, layer)


def read_patch(stripe: StoredObject, patch: Patch, start: int, end: int) -> bytes:
    if patch.lost:
        at = segment_of(patch) * SEGMENT_BYTES + start
        raise MethodError(DAMAGED, f"the bytes at {at:,} are lost. Overwrite or trim them. See: crushstore lost")
    data = stripe.read(patch.key, start - patch.start, end - start)
    if data is None or len(data) != end - start:
        raise MethodError(DAMAGED, f"a record of {stripe.name} is gone. See: crushstore scrub")
    return data


def segments(stripe: StoredObject, first: int) -> Iterator[int]:
    """The segments from `first` on that have a patch, in any layer."""
    while found := stripe.sizes(_key_at(first), PAST_PATCHES, 1):
        first = _PLACE.unpack_from(found[0][0])[1]
        yield first
        first += 1


def segments_within(stripe: StoredObject, start: int, end: int) -> Iterator[int]:
    """Those that have a patch or are lost."""
    first = start // SEGMENT_BYTES
    found = segments(stripe, first)
    if loss := loss_of(stripe):
        beyond = segments(stripe, max(first, loss.segments.stop)) if loss.noted else ()
        found = chain(loss.segments[bisect_left(loss.segments, first) :], beyond)
    for segment in found:
        if segment * SEGMENT_BYTES >= end:
            return
        yield segment


def all_patches(stripe: StoredObject, segment: int) -> list[Patch]:
    start, end = _key_at(segment), _key_at(segment + 1)
    patches: list[Patch] = []
    while True:
        page = stripe.sizes(start, end, _PAGE)
        patches += [parse_patch(*row) for row in page]
        if len(page) < _PAGE:
            return patches
        start = page[-1][0] + b"\0"


def patches_in_view(stripe: StoredObject, segment: int, view: View) -> list[Patch]:
    """Usually one scan. Where other branches have many patches, it skips them."""
    tips = {branch_of(tip): tip for tip in view}
    start, end = _key_at(segment), _key_at(segment, view[-1] + 1)
    patches: list[Patch] = []
    if (loss := loss_of(stripe)) and segment in loss.segments:
        patches.append(parse_patch(new_patch(segment, LOST_LAYER, 0, 0, SEGMENT_BYTES, 0).key, len(_LOST_VALUE)))
        if not loss.noted:
            return patches
    while True:
        page = [parse_patch(*row) for row in stripe.sizes(start, end, _PAGE)]
        patches += [patch for patch in page if patch.layer <= tips.get(branch_of(patch.layer), 0)]
        if len(page) < _PAGE:
            return patches
        branch = next(branch for branch, tip in tips.items() if tip >= page[-1].layer)
        start = max(page[-1].key + b"\0", _key_at(segment, first_layer(branch)))
