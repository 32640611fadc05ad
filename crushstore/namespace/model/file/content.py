"""A file's bytes as a body and runs, and how edits change them. Pure: a shard and an open file both use it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import msgspec

from crushstore.namespace.model.file.edits import Edit
from crushstore.namespace.model.records import Details, Found, Head, Page, Run

END = 1 << 63
HEAD_RUNS = 8
MAX_RUNS = 1 << 17  # All of a file's runs travel in one message.
BLOCK_BYTES = 4096  # The smallest hole that a body has.

Span = tuple[int, int]  # A start and an end.

decode_runs = msgspec.msgpack.Decoder(list[Run]).decode
_offset = attrgetter("offset")


def clip(run: Run, start: int, end: int) -> Run:
    start, end = max(start, run.offset), min(end, run.end)
    return msgspec.structs.replace(run, offset=start, length=end - start, start=run.start + start - run.offset)


def _continues(last: Run, run: Run) -> bool:
    if last.seal != run.seal and not (last.seal and run.seal and last.seal.key == run.seal.key):
        return False
    return (last.end, last.start + last.length, last.blob, last.claim) == (run.offset, run.start, run.blob, run.claim)


def by_window(spans: list[Span], window: int) -> list[list[Span]]:
    groups: dict[int, list[Span]] = {}
    for start, end in spans:
        for low in range(start - start % window, end, window):
            groups.setdefault(low, []).append((max(start, low), min(end, low + window)))
    return list(groups.values())


def chunk_pieces(run: Run) -> Iterator[tuple[int, int, int, int]]:
    """Yield the offset in the file, the chunk's index, the offset in that chunk and the length of each piece."""
    done = 0
    while done < run.length:
        index, inside = divmod(run.start + done, run.chunk_bytes)
        length = min(run.length - done, run.chunk_bytes - inside)
        yield run.offset + done, index, inside, length
        done += length


def joined(spans: Iterable[Span]) -> list[Span]:
    """The same bytes in as few spans as can be, in order."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        elif start < end:
            result.append((start, end))
    return result


@dataclass(slots=True)
class _Page:
    offset: int
    stored: Page | None  # None once it has changed.
    runs: list[Run] | None  # None until it is needed.


class Runs:
    """Runs in order and without overlap. Pages are loaded only where they are touched."""

    def __init__(self, head: Head, load: Callable[[int], bytes]) -> None:
        self._load = load
        self._pages = [_Page(page.offset, page, None) for page in head.pages]
        if head.runs:
            self._pages = [_Page(head.runs[0].offset, None, list(head.runs))]

    def __len__(self) -> int:
        return sum(page.stored.count if page.stored else len(self._runs(page)) for page in self._pages)

    def _runs(self, page: _Page) -> list[Run]:
        if page.runs is None:
            page.runs = decode_runs(self._load(page.stored.body)) if page.stored else []
        return page.runs

    def _overlaps(self, start: int, end: int) -> Iterator[tuple[_Page, list[Run], int, int]]:
        first = max(0, bisect_right(self._pages, start, key=_offset) - 1)
        for page in self._pages[first : bisect_left(self._pages, end, key=_offset)]:
            runs = self._runs(page)
            low = bisect_right(runs, start, key=_offset)
            if low and runs[low - 1].end > start:
                low -= 1
            high = bisect_left(runs, end, key=_offset)
            if low < high:
                yield page, runs, low, high

    def touching(self, start: int, end: int) -> list[Run]:
        return [run for _, runs, low, high in self._overlaps(start, end) for run in runs[low:high]]

    def unshared_bytes(self, other: Runs, end: int) -> int:
        """How many bytes below `end` are in these runs, and not at the same place in the same blob in `other`."""
        common = {page.stored.body for page in other._pages if page.stored}
        changed = (page for page in self._pages if not (page.stored and page.stored.body in common))
        total = 0
        for run in (clip(run, 0, end) for page in changed for run in self._runs(page) if run.offset < end):
            theirs = (clip(near, run.offset, run.end) for near in other.touching(run.offset, run.end))
            same = (one for one in theirs if (one.blob, one.start - one.offset) == (run.blob, run.start - run.offset))
            total += run.length - sum(one.length for one in same)
        return total

    def cut(self, start: int, end: int) -> None:
        for page, runs, low, high in self._overlaps(start, end):
            left, right = clip(runs[low], 0, start), clip(runs[high - 1], end, END)
            runs[low:high] = [run for run in (left, right) if run.length > 0]
            page.stored = None
            if runs:
                page.offset = runs[0].offset
            else:
                self._pages = [other for other in self._pages if other is not page]

    def add(self, run: Run) -> None:
        self.cut(run.offset, run.end)
        if not self._pages:
            self._pages.append(_Page(run.offset, None, []))
        page = self._pages[max(0, bisect_right(self._pages, run.offset, key=_offset) - 1)]
        runs = self._runs(page)
        index = bisect_left(runs, run.offset, key=_offset)
        last = runs[index - 1] if index else None
        if last and _continues(last, run):
            runs[index - 1] = msgspec.structs.replace(last, length=last.length + run.length, seal=run.seal)
        else:
            runs.insert(index, run)
        page.stored, page.offset = None, runs[0].offset

    def save(self, head: Head, page_runs: int, store: Callable[[bytes], int]) -> None:
        """Name the runs in `head`. Only pages that changed are stored, under new numbers, so versions can share."""
        if len(self) <= min(HEAD_RUNS, page_runs):
            head.runs, head.pages = tuple(self.touching(0, END)), ()
            return
        pages = []
        for page in self._pages:
            if page.stored:
                pages.append(page.stored)
                continue
            runs = self._runs(page)
            count = -(-len(runs) // page_runs)
            for index in range(count):
                part = runs[index * len(runs) // count : (index + 1) * len(runs) // count]
                pages.append(Page(part[0].offset, store(msgspec.msgpack.encode(part)), len(part)))
        head.runs, head.pages = (), tuple(pages)


class Content:
    def __init__(self, size: int, body: bytes, runs: Runs) -> None:
        self.size = size
        self.body = body
        self.runs = runs

    @classmethod
    def of(cls, found: Found) -> Content:
        return cls(found.head.size, found.body, Runs(found.head, found.pages.__getitem__))

    @classmethod
    def of_runs(cls, size: int, body: bytes, runs: Iterable[Run]) -> Content:
        return cls.of(Found(Head(0, size, "", Details(), runs=tuple(runs)), body))

    def view(self, start: int, end: int) -> Content:
        """A copy that is right for this range, and that later edits leave alone."""
        return self.of_runs(self.size, self.body, self.runs.touching(start, end))

    def data_ranges(self, start: int = 0, end: int | None = None) -> list[Span]:
        """The parts of this range that are not holes. In the body, a block of zeros counts as a hole."""
        end, body = self.size if end is None else end, self.body
        blocks = ((at, min(at + BLOCK_BYTES, len(body))) for at in range(0, len(body), BLOCK_BYTES))
        spans = [(low, high) for low, high in blocks if body.count(0, low, high) < high - low]
        spans += [(run.offset, run.end) for run in self.runs.touching(start, end)]
        return joined((max(start, low), min(end, high)) for low, high in spans)

    def suits_body(self, offset: int) -> bool:
        """Whether bytes at `offset` can join the body, which would store whatever lies between as zeros."""
        end = len(self.body)
        return offset <= end or (offset < end + BLOCK_BYTES and not self.runs.touching(end, offset))

    def apply(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            if edit.run:
                self.runs.add(edit.run)
                self.size = max(self.size, edit.run.end)
                if edit.run.end >= len(self.body):
                    self.body = self.body[: edit.offset]
            elif edit.data:
                end = edit.offset + len(edit.data)
                self.runs.cut(edit.offset, end)
                self.body = self.body[: edit.offset].ljust(edit.offset, b"\0") + edit.data + self.body[end:]
                self.size = max(self.size, end)
            elif edit.hole_bytes:
                end = edit.offset + edit.hole_bytes
                self.runs.cut(edit.offset, end)
                rest = self.body[end:]
                self.body = self.body[: edit.offset] + (rest and bytes(edit.hole_bytes) + rest)
            else:
                self.runs.cut(edit.offset, END)
                self.body = self.body[: edit.offset]
                self.size = edit.offset
