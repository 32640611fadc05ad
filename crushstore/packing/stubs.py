"""What stands in a packed chunk's object, and the calls that change it."""

from bisect import bisect_left
from itertools import accumulate
from typing import Literal

import msgspec

from crushstore.wire.call import Call

CAUCHY = 1  # Reed-Solomon over GF(256) with ISA-L's Cauchy matrix.

OUTDATED = "Outdated"  # The chunk or the map is no longer what the packer planned for.


class Fragment(msgspec.Struct, frozen=True, array_like=True, gc=False):
    osd: int
    # The attempt that wrote it. It is never used again, so a late drop cannot hit a newer fragment.
    attempt: int
    checksum: int = 0


class Stub(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The chunk's frames in a row are its packed bytes. Those are kept beside the stub, or cut into fragments."""

    size: int
    frame_bytes: int = 0
    frames: tuple[int, ...] = ()  # The packed size of each. Empty if the chunk is not compressed.
    data: int = 0  # The first so many fragments are the packed bytes, with zeros after them. The rest are parity.
    fragments: tuple[Fragment, ...] = ()
    codec: int = CAUCHY
    lost: bool = False  # Too few fragments were left, and the operator gave it up.

    @property
    def packed_bytes(self) -> int:
        return sum(self.frames) or self.size

    @property
    def fragment_bytes(self) -> int:
        return -(-self.packed_bytes // self.data)

    def offset_of(self, index: int) -> int:
        """Where in the chunk the bytes of a data fragment start. A frame counts for the fragment in which it starts."""
        start = index * self.fragment_bytes
        if self.frames:
            start = bisect_left(list(accumulate(self.frames, initial=0)), start) * self.frame_bytes
        return min(start, self.size)

    @property
    def osds(self) -> tuple[int, ...]:
        return tuple([fragment.osd for fragment in self.fragments])


class GetStub(Call[Stub | None]):
    """None if the chunk was never packed, or is gone."""

    background = True


class ReadCopy(Call[memoryview]):
    """All that is kept in the object itself, compressed or not, if its stub is still `stub`."""

    background = True
    stub: Stub | None


class BeginPacking(Call[None]):
    """Record that fragments are about to be written, so that they are dropped unless a stub comes to name them."""

    effect = "free"
    background = True
    attempt: int
    osds: list[int]


class SwapStub(Call[None]):
    """The one commit point of packing, healing, moving and recoding. Refused unless the map is still at `epoch`."""

    effect = "free"
    background = True
    epoch: int
    attempt: int
    old: Stub | None
    new: Stub
    copy: memoryview | None = None  # What the object itself keeps from now on, if that changes.


class TakeLoose(Call[dict[int, list[Fragment]]]):
    """Return the fragments to drop, by attempt. Attempts that were abandoned, and `ending`, can then never commit."""

    effect = "free"
    background = True
    ending: int = 0


class ForgetLoose(Call[None]):
    effect = "free"
    idempotent = True
    background = True
    attempts: list[int]


class IsWanted(Call[Literal["yes", "no", "undecided"]]):
    """A "no" is final: an attempt is recorded before its fragments are written, and none commits once it has ended."""

    background = True
    fragment: Fragment
