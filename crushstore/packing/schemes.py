"""Which erasure code a layout gets, where its fragments go, and what loss that survives. Pure."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache, reduce
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.placement.cluster_map import ClusterMap, Osd
from crushstore.placement.crush import Crush, Leaf, leaves_of
from crushstore.placement.hashing import HASH_BITS, object_hash

MOST_DATA = 16
MOST_PARITY = 7
# A rebuild reads this many fragments for each that it makes, and wider schemes save little more.
MOST_AUTO_DATA = 8
_SEED_BITS = 2  # A PG's chunks use four sets of OSDs.
_SAMPLE_SEEDS = range(16)
_MOST_OVERFILL = 1.25

type Leaves = dict[int, Leaf]


class Scheme(NamedTuple):
    """Any `data` of its fragments give the chunk back."""

    data: int
    parity: int

    @property
    def width(self) -> int:
        return self.data + self.parity

    def __str__(self) -> str:
        return f"{self.data}+{self.parity}"


def parse_coding(text: str) -> Scheme | None:
    """Check a value of the setting. `auto` and `off` name no scheme."""
    if text in ("auto", "off"):
        return None
    found = re.fullmatch(r"([1-9][0-9]?)\+([1-9])", text)
    if not found or not 2 <= int(found[1]) <= MOST_DATA or int(found[2]) > MOST_PARITY:
        raise CrushstoreError(
            f"coding is auto, off or K+M, such as 4+2, with K from 2 to {MOST_DATA} and M from 1 to {MOST_PARITY}. "
            f"It cannot be {text[:40]!r}"
        )
    return Scheme(int(found[1]), int(found[2]))


class Tolerance(NamedTuple):
    """How many of each may be lost, whichever they are. `osds` is negative if too many are gone already."""

    osds: int
    drives: int
    hosts: int
    racks: int

    def covers(self, other: Tolerance) -> bool:
        return self.least(other) == other

    def least(self, other: Tolerance) -> Tolerance:
        return Tolerance(*map(min, self, other, strict=True))

    def __str__(self) -> str:
        """As in "it survives losing ..."."""
        counts = (self.drives, "drive"), (self.hosts, "host"), (self.racks, "rack")
        losses = [(count, noun) for count, noun in counts if count > 0] or [(self.osds, "OSD")]
        words = " or ".join(f"any one {noun}" if count == 1 else f"any {count} {noun}s" for count, noun in losses)
        return words + (", but not a drive" if not self.drives else ", but not a host" if not self.hosts else "")


def _domains(places: Iterable[tuple[int, Leaf]]) -> list[tuple[object, ...]]:
    """The domain of each place, at each level of `Tolerance`."""
    return list(zip(*[(osd, leaf.drive, leaf.host, leaf.rack) for osd, leaf in places], strict=True)) or [()] * 4


def _tolerance(places: Collection[tuple[int, Leaf]], needed: int) -> Tolerance:
    spare = len(places) - needed
    worst_first = [sorted(Counter(level).values(), reverse=True) for level in _domains(places)[1:]]
    return Tolerance(spare, *[sum(lost <= spare for lost in accumulate(counts)) for counts in worst_first])


def tolerance(osds: Iterable[Osd], needed: int) -> Tolerance:
    """Of data with one piece on each of `osds`, any `needed` of which are enough."""
    return _tolerance([(osd.id, Leaf(osd.rack, osd.host, (osd.host, osd.drive), 0, 0)) for osd in osds], needed)


def seed_of(name: str, pg_bits: int) -> int:
    shift = max(HASH_BITS - pg_bits - _SEED_BITS, 0)
    return object_hash(name) >> shift << shift


class Spread:
    """Fragments over one set of OSDs. CRUSH spreads them as evenly as it can over racks, then hosts, then drives."""

    def __init__(self, leaves: Leaves, copies: int) -> None:
        self.leaves = leaves
        self._copies = copies
        self._levels = _domains(leaves.items())
        self.of_copies = Tolerance(*[min(copies, len(set(level))) - 1 for level in self._levels])
        self._crushes: dict[int, Crush] = {}
        self._widest: list[Scheme | None] = []

    def place(self, seed: int, width: int) -> tuple[int, ...]:
        if width not in self._crushes:
            self._crushes[width] = Crush(self.leaves, width)
        return self._crushes[width].place(seed)

    def without(self, osds: Collection[int]) -> Spread:
        return _spread(tuple([item for item in self.leaves.items() if item[0] not in osds]), self._copies)

    def tolerance(self, scheme: Scheme, seed: int) -> Tolerance:
        return _tolerance([(osd, self.leaves[osd]) for osd in self.place(seed, scheme.width)], scheme.data)

    def usual_tolerance(self, scheme: Scheme) -> Tolerance:
        return reduce(Tolerance.least, [self.tolerance(scheme, seed) for seed in _SAMPLE_SEEDS])

    def _fills_evenly(self, width: int) -> bool:
        """A wide scheme puts as much on a small drive as on a large one, and would fill it long before the rest."""
        weights = [leaf.weight / leaf.sharers for leaf in self.leaves.values()]
        scale = _MOST_OVERFILL * width / sum(weights)
        for level in self._levels[:2]:
            shares: dict[object, float] = {}
            for domain, weight in zip(level, weights, strict=True):
                shares[domain] = shares.get(domain, 0) + weight * scale
            if sum(min(share, -(-width // len(shares))) for share in shares.values()) < width:
                return False
        return True

    def _fits(self, scheme: Scheme) -> bool:
        return scheme.width <= len(self.leaves) and self.usual_tolerance(scheme).covers(self.of_copies)

    def _after_worst_loss(self) -> Spread:
        level = next(level for level in reversed(self._levels) if len(set(level)) > 1)
        ((largest, _),) = Counter(level).most_common(1)
        return self.without({osd for osd, domain in zip(self.leaves, level, strict=True) if domain == largest})

    def widest(self) -> Scheme | None:
        """The widest that survives all that copies would, and can do so again after healing from a loss."""
        if not self._widest:
            schemes = [Scheme(data, self._copies - 1) for data in range(MOST_AUTO_DATA, 1, -1) if self._copies > 1]
            good = (s for s in schemes if self._fits(s) and self._fills_evenly(s.width))
            self._widest.append(next((scheme for scheme in good if self._after_worst_loss()._fits(scheme)), None))
        return self._widest[0]


@lru_cache(maxsize=32)
def _spread(leaves: tuple[tuple[int, Leaf], ...], copies: int) -> Spread:
    return Spread(dict(leaves), copies)


class Coding:
    """What one map asks of cold chunks."""

    def __init__(self, cluster_map: ClusterMap) -> None:
        settings, osds = cluster_map.settings, cluster_map.osds.values()
        self.spread = _spread(tuple(leaves_of(osds).items()), settings.copies)
        self._off = settings.coding == "off"
        asked = parse_coding(settings.coding)
        self.by_hand = asked is not None and asked.width <= len(self.spread.leaves)
        # An OSD that is only down is expected back, so what is coded already is not narrowed for it.
        expected = [replace(osd, inside=True) for osd in osds if not osd.drained]
        self._widest = None if self._off else _spread(tuple(leaves_of(expected).items()), settings.copies).widest()
        now = self._widest and self.spread.widest()
        self.scheme = asked if self.by_hand else now and self._widest and min(now, self._widest)

    def scheme_for(self, seed: int, present: Scheme | None) -> Scheme | None:
        """What a chunk should be coded with, given what it is coded with. None means copies."""
        if self.by_hand or self._widest is None:
            return self.scheme
        kept = present and present.parity == self._widest.parity and (self.scheme or present) <= present <= self._widest
        for scheme in (present if kept else None, self.scheme):
            if scheme and self._is_as_safe_as_copies(scheme, seed):
                return scheme
        return None

    def _is_as_safe_as_copies(self, scheme: Scheme, seed: int) -> bool:
        return self.spread.tolerance(scheme, seed).covers(self.spread.of_copies)

    def promise(self, scheme: Scheme | None = None) -> Tolerance:
        """What cold data survives once it is all in place. A stub has the usual copies, so that is never more."""
        scheme, of_copies = scheme or self.scheme, self.spread.of_copies
        return self.spread.usual_tolerance(scheme).least(of_copies) if scheme else of_copies

    def describe(self, scheme: Scheme) -> str:
        promise, of_copies = self.promise(scheme), self.spread.of_copies
        words = f"It survives losing {promise}."
        if promise != of_copies:
            words += f" That is less than copies, which survive {of_copies}."
        if scheme.width == len(self.spread.leaves):
            words += " It leaves no spare OSD, so healing from a loss means recoding everything."
        return words
