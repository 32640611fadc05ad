"""A blob's id is random. One that an open file wrote also tells which revisions of that file are too old to use it."""

from random import Random

from crushstore.namespace.model.records import Head


def new_blob_id(random: Random, edits: Head | None) -> bytes:
    if edits is None:
        return random.randbytes(16)
    return random.randbytes(8) + edits.file_id.to_bytes(8) + (edits.revision + 1).to_bytes(8)


def first_revision(blob: bytes, file_id: int) -> int:
    """No earlier revision of this file refers to the blob. A copy has another id, so for it this is 0."""
    return int.from_bytes(blob[16:]) if blob[8:16] == file_id.to_bytes(8) else 0
