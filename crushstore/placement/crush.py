"""CRUSH: from a number to an ordered list of OSDs. Integers only, so every machine gets the same answer.

Every OSD draws one straw2 straw. Each copy then goes to the best straw among the OSDs whose rack, then host, then
drive holds the fewest copies so far. A host thus wins as often as if it drew with its total weight, but a new OSD
takes data only for itself. Drawing level by level would also shuffle data among its neighbours.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import repeat, tee
from typing import NamedTuple

from xxhash import xxh64_intdigest

from crushstore.placement.cluster_map import Osd

_FRACTION_BITS = 32
_TABLE_BITS = 8


def _log2_fraction(index: int) -> int:
    """Return log2(1 + index / 256) in fixed point, a bit at a time by squaring."""
    value, result = ((1 << _TABLE_BITS) + index) << (64 - _TABLE_BITS), 0
    for _ in range(_FRACTION_BITS):
        value = value * value >> 64
        carry = value >> 65
        value, result = value >> carry, result << 1 | carry
    return result


_LOG2 = [*map(_log2_fraction, range(1 << _TABLE_BITS)), 1 << _FRACTION_BITS]


def negative_log2(draw: int) -> int:
    """Return -log2(draw / 2**64) in fixed point. It never grows as `draw` does."""
    draw |= 1
    bits = draw.bit_length()
    mantissa = (draw << (64 - bits)) - (1 << 63)
    index, rest = divmod(mantissa, 1 << (63 - _TABLE_BITS))
    fraction = _LOG2[index] + ((_LOG2[index + 1] - _LOG2[index]) * rest >> (63 - _TABLE_BITS))
    return ((65 - bits) << _FRACTION_BITS) - fraction


class Leaf(NamedTuple):
    """An OSD as CRUSH sees it. Its effective weight is `weight / sharers`."""

    rack: str
    host: str
    drive: tuple[str, str]
    weight: int
    sharers: int  # How many OSDs split the drive.


def leaves_of(osds: Iterable[Osd]) -> dict[int, Leaf]:
    """Return the OSDs that may be given data."""
    usable = [osd for osd in osds if osd.inside and osd.weight > 0]
    sharers = Counter((osd.host, osd.drive) for osd in usable)
    return {
        osd.id: Leaf(osd.rack, osd.host, (osd.host, osd.drive), osd.weight, sharers[osd.host, osd.drive])
        for osd in usable
    }


_Straw = tuple[int, int, int]  # Cost, negated draw, OSD. The least wins.


class _Pool:
    """Some OSDs to choose from."""

    def __init__(self, leaves: dict[int, Leaf]) -> None:
        self._leaves = leaves
        self._domains = [len({leaf[level] for leaf in leaves.values()}) for level in range(3)]
        self._by_weight: dict[tuple[int, int], tuple[list[int], list[bytes]]] = {}
        for osd, leaf in sorted(leaves.items()):
            ids, keys = self._by_weight.setdefault((leaf.weight, leaf.sharers), ([], []))
            ids.append(osd)
            keys.append(osd.to_bytes(8, "little"))

    def _straws(self, seed: int, weight: int, sharers: int) -> Iterator[_Straw]:
        # Equal weights rank as their draws do, so only the few straws that get looked at need a logarithm.
        ids, keys = self._by_weight[weight, sharers]
        draws = list(map(xxh64_intdigest, keys, repeat(seed)))
        for index in sorted(range(len(ids)), key=draws.__getitem__, reverse=True):
            yield (negative_log2(draws[index]) * sharers << 32) // weight, -draws[index], ids[index]

    def choose(self, seed: int, copies: int) -> tuple[int, ...]:
        chosen: list[int] = []
        held: list[dict[object, int]] = [{}, {}, {}]
        racks, hosts, drives = held
        ranking = merge(*[self._straws(seed, *weight) for weight in self._by_weight])
        for straws in tee(ranking, min(copies, len(self._leaves))):
            ideal = tuple([min(at.values()) if len(at) == n else 0 for at, n in zip(held, self._domains, strict=True)])
            best, fewest = -1, (copies, 0, 0)
            for _, _, osd in straws:
                rack, host, drive, _, _ = self._leaves[osd]
                crowding = racks.get(rack, 0), hosts.get(host, 0), drives.get(drive, 0)
                if crowding < fewest and osd not in chosen:
                    best, fewest = osd, crowding
                    if crowding == ideal:
                        break
            chosen.append(best)
            for at, domain in zip(held, self._leaves[best], strict=False):
                at[domain] = at.get(domain, 0) + 1
        return tuple(chosen)


class Crush:
    """CRUSH for one topology. It remembers its answers, and `previous` only saves time."""

    def __init__(self, leaves: dict[int, Leaf], copies: int, previous: Crush | None = None) -> None:
        self.leaves = leaves
        self.copies = copies
        self._pool = _Pool(leaves)
        self._answers: dict[int, tuple[int, ...]] = {}
        self._earlier: dict[int, tuple[int, ...]] = {}
        self._changed: set[int] = set()
        self._rivals: set[int] = set()  # Those of them that may be given data.
        if previous is not None and previous.copies == copies:
            changed = {osd for osd, _ in leaves.items() ^ previous.leaves.items()}
            if len(rivals := changed & leaves.keys()) * 16 < len(leaves):
                self._earlier, self._changed, self._rivals = previous._answers, changed, rivals

    def place(self, seed: int) -> tuple[int, ...]:
        answer = self._answers.get(seed)
        if answer is None:
            answer = self._answers[seed] = self._still_right(seed) or self._pool.choose(seed, self.copies)
        return answer

    def _still_right(self, seed: int) -> tuple[int, ...] | None:
        """An earlier answer beat every unchanged OSD, so it stands if it also beats the changed ones."""
        earlier = self._earlier.get(seed)
        if earlier is None or not self._changed.isdisjoint(earlier):
            return None
        if not self._rivals:
            return earlier
        pool = _Pool({osd: self.leaves[osd] for osd in (*earlier, *self._rivals)})
        return earlier if pool.choose(seed, self.copies) == earlier else None
