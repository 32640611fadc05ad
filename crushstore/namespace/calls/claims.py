"""The calls by which a copy shares chunks with its original."""

from collections.abc import Sequence

from crushstore.namespace.calls.files import KeyCall, PutFile
from crushstore.namespace.model.garbage import ChunkRange
from crushstore.namespace.model.records import Run
from crushstore.wire.call import Call


class AddClaim(Call[None]):
    """Refused if the chunk is gone."""

    effect = "write"
    claim: bytes


class DropClaim(Call[None]):
    """The chunk goes with its last claim."""

    effect = "free"
    idempotent = True
    claim: bytes


class ReserveClaims(KeyCall[None]):
    """Queue claims as garbage before they are added. A commit takes them out again."""

    effect = "write"
    id: bytes
    chunks: list[ChunkRange]
    extends: bool  # They were reserved before, and must still be.


class PutCopy(PutFile):
    """A file of a body, holes and runs, whose blobs or claims are reserved."""

    size: int = 0
    runs: Sequence[Run] = ()
    page_runs: int = 0
    modified_ns: int = 0  # The time to keep, unless the bucket has versions, which it would put out of order.


class PutRestored(PutCopy):
    action = "restore"
