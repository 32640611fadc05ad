"""A shard's part in encryption. It has no key: it refuses clear bytes where sealed ones belong, and labels files."""

from collections.abc import Iterable

from msgspec.structs import replace

from crushstore.namespace.calls.editing import FlushFile
from crushstore.namespace.model.bucket_records import key_name_for
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import Content
from crushstore.namespace.model.file.edits import BodyPiece
from crushstore.namespace.model.file.sealed_body import apply_sealed, decode_pieces, encode_pieces
from crushstore.namespace.model.records import Details, Head, Run, Seal
from osd.methods.shard.slot import Slot


def require_sealed(slot: Slot, details: Details, is_sealed: bool) -> None:
    """The writer's settings, or its head, were old. The refusal names the key with which to try again."""
    if not is_sealed and (key_name := key_name_for(details, slot.shard.settings)) is not None:
        raise refusal(Code.MUST_SEAL, f"the bytes of {slot} must be encrypted", key_name.encode())


def has_clear(runs: Iterable[Run]) -> bool:
    return any(run.seal is None for run in runs)


def flush_sealed(old: Head, content: Content, call: FlushFile, key_name: str) -> tuple[Details, bytes]:
    """Apply the edits to `content`, and return the new details and body. A clear file's old bytes stay clear."""
    seal = old.details.seal
    if seal:
        pieces = decode_pieces(content.body)
    else:
        pieces = [BodyPiece(0, len(content.body), content.body)] if content.body else []
    content.body = b""
    pieces = apply_sealed(content, pieces, call.edits)
    emptied = any(edit.offset == 0 and edit.end >= old.size for edit in call.edits)
    was_clear = old.size > 0 and (seal is None or seal.partly) and not emptied
    partly = was_clear or has_clear(edit.run for edit in call.edits if edit.run)
    return replace(old.details, seal=Seal(seal.key if seal else key_name, partly)), encode_pieces(pieces)
