"""A chunk's claims. Each file that shares it has one, and it goes with the last.

Its writer's claim is the empty one, and has a record only once it is dropped. So an unshared chunk has none.
"""

from crushstore.namespace.calls.chunks import DeleteChunk, HasChunk
from crushstore.namespace.calls.claims import AddClaim, DropClaim
from crushstore.namespace.model.codes import Code, refusal
from osd.methods.chunks import delete_chunk, has_chunk
from osd.methods.dispatch import StoredObject, method

_CLAIM, _WRITER_GONE = b"c", b"d"


@method
def add_claim(chunk: StoredObject, call: AddClaim) -> None:
    if not has_chunk(chunk, HasChunk()):
        raise refusal(Code.MISSING_CHUNK, f"{chunk.name} is missing: it was lost, or its file was deleted long ago")
    chunk.put(_CLAIM + call.claim, b"")


@method
def drop_claim(chunk: StoredObject, call: DropClaim) -> None:
    records = {record for record, _ in chunk.sizes(_CLAIM, _WRITER_GONE, 2)}
    if call.claim and chunk.size(_CLAIM + call.claim) is not None:
        chunk.delete(_CLAIM + call.claim)
    is_marked = chunk.size(_WRITER_GONE) is not None
    if records - {_CLAIM + call.claim}:
        if not call.claim:
            chunk.put(_WRITER_GONE, b"")
    elif is_marked or not call.claim:
        if is_marked:
            chunk.delete(_WRITER_GONE)
        delete_chunk(chunk, DeleteChunk())
