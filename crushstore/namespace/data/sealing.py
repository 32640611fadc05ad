"""Seals and opens the bytes of encrypted files, so that no OSD sees them in the clear.

A run counts plain bytes, and its chunks hold segments. Each chunk and each piece of a body has a key of its own.
"""

import functools
from collections.abc import Iterable

from msgspec.structs import replace

from crushstore.encryption.segments import SEGMENT_BYTES, Buffer, sealed_span
from crushstore.namespace.calls.chunks import ReadChunk
from crushstore.namespace.data.chunks import read_chunk
from crushstore.namespace.model.file.edits import BodyPiece, Edit
from crushstore.namespace.model.file.sealed_body import decode_pieces, encode_pieces, reach
from crushstore.namespace.model.objects import chunk_name
from crushstore.namespace.model.records import Details, Found, Opened, Run, RunSeal, Seal
from crushstore.namespace.routing.session import Session

_SALT_BYTES = 16
_OFFLOAD_BYTES = 256 << 10


def labelled(details: Details, key_name: str | None) -> Details:
    """For a file whose bytes are all sealed with that key."""
    seal = None if key_name is None else Seal(key_name)
    return details if details.seal == seal else replace(details, seal=seal)


def _chunk_salt(blob: bytes, index: int) -> bytes:
    return b"chunk" + index.to_bytes(8) + blob


async def seal_chunk(session: Session, key: int, blob: bytes, index: int, data: Buffer) -> memoryview:
    environment, cipher = session.client.environment, await session.keys.cipher(key, _chunk_salt(blob, index))
    seal = functools.partial(cipher.seal, data, environment.random)
    sealed: memoryview = await environment.offload(seal) if len(data) >= _OFFLOAD_BYTES else seal()
    return sealed


async def read_sealed(
    session: Session, run: Run, seal: RunSeal, index: int, inside: int, length: int
) -> list[bytes | memoryview]:
    cipher = await session.keys.cipher(seal.key, _chunk_salt(run.blob, index))
    start, end = sealed_span(inside, inside + length, seal.chunk_length(run.chunk_bytes, index))
    parts = await read_chunk(session.client, chunk_name(run.blob, index), ReadChunk(start, end - start))
    first, skipped = divmod(inside, SEGMENT_BYTES)
    unseal = functools.partial(cipher.open, parts[0] if len(parts) == 1 else b"".join(parts), first=first)
    plain = await session.client.environment.offload(unseal) if length >= _OFFLOAD_BYTES else unseal()
    return [plain[skipped : skipped + length]]


def _piece_salt(offset: int, salt: bytes) -> bytes:
    return b"piece" + offset.to_bytes(8) + salt


async def _seal_piece(session: Session, key: int, offset: int, data: Buffer) -> BodyPiece:
    random = session.client.environment.random
    salt = random.randbytes(_SALT_BYTES)
    cipher = await session.keys.cipher(key, _piece_salt(offset, salt))
    return BodyPiece(offset, len(data), bytes(cipher.seal(data, random)), key, salt)


async def seal_body(session: Session, key_name: str, data: Buffer) -> memoryview:
    key = await session.keys.number_of(key_name)
    return memoryview(encode_pieces([await _seal_piece(session, key, 0, data)] if data else []))


async def seal_edits(session: Session, key_name: str, edits: Iterable[Edit]) -> list[Edit]:
    key = await session.keys.number_of(key_name)
    return [
        Edit(edit.offset, piece=await _seal_piece(session, key, edit.offset, edit.data)) if edit.data else edit
        for edit in edits
    ]


def is_clear(found: Found) -> bool:
    return not (found.head.details.seal and found.body) or type(found) is Opened


async def opened(session: Session, found: Found) -> Found:
    """With its body in the clear."""
    if is_clear(found):
        return found
    pieces = decode_pieces(found.body)
    body = bytearray(reach(pieces))
    for piece in pieces:
        data: Buffer = piece.data or bytes(piece.length)
        if piece.key:
            data = (await session.keys.cipher(piece.key, _piece_salt(piece.offset, piece.salt))).open(data)
        body[piece.offset : piece.end] = data[: piece.length]
    return Opened(found.head, bytes(body), found.pages)
