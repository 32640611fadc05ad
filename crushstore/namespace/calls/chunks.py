"""The calls on a chunk, and on the objects that keep holds."""

from collections.abc import Sequence

from crushstore.packing.stubs import Stub
from crushstore.wire.call import Call


class WriteChunk(Call[None]):
    effect = "write"
    data: memoryview


class ReadChunk(Call[memoryview | Stub]):
    """A chunk that is coded answers with its stub. `read_chunk` goes on from there."""

    any_copy = True
    offset: int
    length: int


class HasChunk(Call[bool]):
    pass


class DeleteChunk(Call[None]):
    effect = "free"
    idempotent = True


class RenewHolds(Call[None]):
    holds: list[tuple[int, int]]  # Each is an id, and the revision that its holder reads.
    seconds: float


class AreHeld(Call[list[bool]]):
    wanted: list[tuple[int, int]]  # Each is an id, and the last revision that matters.
    seconds: float  # How long holders get to renew in a new term.
    firsts: Sequence[int] = ()  # For each, the first revision that matters. An OSD that skips this only keeps more.
