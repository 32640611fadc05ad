"""Bytes at scattered offsets of a file, joined wherever they meet. Pure."""

from bisect import bisect_left, bisect_right


class Extents:
    __slots__ = ("_data", "_starts", "size_bytes")

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._data: list[bytearray] = []
        self.size_bytes = 0

    def __len__(self) -> int:
        return len(self._starts)

    @property
    def end(self) -> int:
        return self._starts[-1] + len(self._data[-1])

    def pieces(self) -> list[tuple[int, bytearray]]:
        return list(zip(self._starts, self._data, strict=True))

    def _first_reaching(self, offset: int) -> int:
        index = bisect_right(self._starts, offset)
        return index - 1 if index and self._starts[index - 1] + len(self._data[index - 1]) >= offset else index

    def write(self, offset: int, data: bytes | memoryview) -> None:
        starts, end = self._starts, offset + len(data)
        low, high = self._first_reaching(offset), bisect_right(starts, end)
        met = self._data[low:high]
        self.size_bytes -= sum(map(len, met))
        start, joined = (starts[low], met[0]) if met and starts[low] <= offset else (offset, bytearray())
        if end - start <= len(joined):
            memoryview(joined)[offset - start : end - start] = data
        else:
            del joined[offset - start :]
            joined += data
            if met and met[-1] is not joined:
                joined += memoryview(met[-1])[end - starts[high - 1] :]
        starts[low:high], self._data[low:high] = [start], [joined]
        self.size_bytes += len(joined)

    def copy(self, start: int, end: int) -> list[tuple[int, bytearray]]:
        """What lies in this range, as it is now."""
        found = slice(self._first_reaching(start), bisect_left(self._starts, end))
        return [
            (max(start, offset), data[max(0, start - offset) : end - offset])
            for offset, data in zip(self._starts[found], self._data[found], strict=True)
        ]
