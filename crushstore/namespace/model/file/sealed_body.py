"""The inline body of an encrypted file: pieces that were each sealed whole, later ones over earlier ones. Pure.

A shard has no key, so it only adds, shortens and drops pieces.
"""

from collections.abc import Iterable

import msgspec

from crushstore.namespace.model.file.content import Content
from crushstore.namespace.model.file.edits import BodyPiece, Edit

_decode = msgspec.msgpack.Decoder(list[BodyPiece]).decode


def decode_pieces(body: bytes | memoryview) -> list[BodyPiece]:
    return _decode(body) if body else []


def encode_pieces(pieces: list[BodyPiece]) -> bytes:
    return msgspec.msgpack.encode(pieces) if pieces else b""


def reach(pieces: list[BodyPiece]) -> int:
    return max((piece.end for piece in pieces), default=0)


def _shortened(pieces: list[BodyPiece], size: int) -> list[BodyPiece]:
    kept = (piece for piece in pieces if piece.offset < size)
    return [msgspec.structs.replace(piece, length=min(piece.length, size - piece.offset)) for piece in kept]


def apply_sealed(content: Content, pieces: list[BodyPiece], edits: Iterable[Edit]) -> list[BodyPiece]:
    """`Content.apply`, for content that has no body of its own. Returns the new pieces."""
    end = reach(pieces)
    for edit in edits:
        if piece := edit.piece:
            content.runs.cut(piece.offset, piece.end)
            content.size, end = max(content.size, piece.end), max(end, piece.end)
            pieces = [piece] if piece.offset == 0 and piece.end == end else [*pieces, piece]
            continue
        content.apply([edit])
        if edit.offset < end <= edit.end:
            pieces = _shortened(pieces, edit.offset)
            end = reach(pieces)
        elif edit.hole_bytes and edit.offset < end:
            pieces = [*pieces, BodyPiece(edit.offset, edit.hole_bytes)]
    return pieces
