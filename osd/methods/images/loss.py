"""A stripe whose PG was given up after its family was made.

Nothing says which of its segments had been written, so every view has lost all of them, until later patches cover
them. The map says that there was a loss, so no read can slip in before it is noted here.
"""

from typing import NamedTuple

import msgspec

from crushstore.block.records import MAX_IMAGE_BYTES, SEGMENT_BYTES, STRIPES, birth_epoch, place_of_stripe
from osd.methods.dispatch import StoredObject

NOTED_LOSS = b"l"  # The loss's epoch, and the first segment past it.
_PAST_RECORDS = b"\xff"
_PAGE = 1000

_decode = msgspec.msgpack.Decoder(tuple[int, int]).decode


class Loss(NamedTuple):
    segments: range
    noted: bool  # Until then, any record here is from an old copy of the PG that its new primary happened to have.


def loss_of(stripe: StoredObject) -> Loss | None:
    if not (epoch := stripe.loss_epoch):
        return None
    family, first = place_of_stripe(stripe.name)
    if epoch <= birth_epoch(family):
        return None
    noted_epoch, past = _decode(stored) if (stored := stripe.get(NOTED_LOSS)) else (0, 0)
    noted = noted_epoch == epoch
    return Loss(range(first, past if noted else MAX_IMAGE_BYTES // SEGMENT_BYTES, STRIPES), noted)


def note_loss(stripe: StoredObject, past_segment: int = MAX_IMAGE_BYTES) -> None:
    """Call before any change to a stripe. Segments from `past_segment` on were in no image, so they are not lost."""
    loss = loss_of(stripe)
    if loss is None or (loss.noted and past_segment >= loss.segments.stop):
        return
    start = b""
    while not loss.noted and (page := stripe.sizes(start, _PAST_RECORDS, _PAGE)):
        for key, _ in page:
            stripe.delete(key)
        start = page[-1][0] + b"\0"
    stripe.put(NOTED_LOSS, msgspec.msgpack.encode((stripe.loss_epoch, min(past_segment, loss.segments.stop))))
