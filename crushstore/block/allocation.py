"""Which bytes of an image hold data."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from crushstore.block.records import Extent


def joined(extents: Iterable[Extent]) -> list[Extent]:
    """In order, with those that touch or overlap made one."""
    found: list[Extent] = []
    for first, past in sorted(extents):
        if found and found[-1][1] >= first:
            found[-1] = found[-1][0], max(found[-1][1], past)
        else:
            found.append((first, past))
    return found


@dataclass(frozen=True)
class Allocation:
    """All the data between `start` and `end`, in order."""

    start: int
    end: int
    extents: list[Extent]

    @classmethod
    def join(cls, start: int, end: int, stripes: Iterable[tuple[list[Extent], int]]) -> Allocation:
        """It ends where the first stripe's answer does."""
        found: list[Extent] = []
        for extents, known_to in stripes:
            found += extents
            end = min(end, known_to)
        return cls(start, end, joined(found))

    def runs(self, start: int, end: int, limit: int) -> list[tuple[int, bool]]:
        """Up to `limit` lengths from `start` on, each with whether it is data. They may stop short of `end`."""
        end = min(end, self.end)
        runs: list[tuple[int, bool]] = []
        at = bisect_right(self.extents, start, key=lambda extent: extent[1])
        while start < end and len(runs) < limit:
            first, past = self.extents[at] if at < len(self.extents) else (end, end)
            is_data = first <= start
            stop = min(past if is_data else first, end)
            runs.append((stop - start, is_data))
            start, at = stop, at + is_data
        return runs
