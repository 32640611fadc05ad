"""After a flush, rewrites the chunks that it left mostly dead, and those that are too many and too small.

It always rewrites all that lives in a chunk, so that the chunk goes, and it leaves holes alone.
"""

import itertools
from collections.abc import Iterable

from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.calls.chunks import ReadChunk
from crushstore.namespace.data import reader
from crushstore.namespace.editing.draft import Draft
from crushstore.namespace.editing.pending import Chunk
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import MAX_RUNS, Content, Span, by_window, chunk_pieces, clip, joined
from crushstore.namespace.model.objects import chunk_name
from crushstore.namespace.model.records import Change, Run

_LIVE_SHARE = 0.75  # Of a chunk, at least. So a file's chunks take at most 4/3 of its bytes.
_GAP_TIMES = 16  # Near the limit of runs, a hole is filled if it is at most this many times the bytes after it.
_BODY_SLACK_BYTES = 256
_ATTEMPTS = 3  # Against other writers.
_KNOWN_SIZES = 1024
_BATCH_WINDOWS = 8  # In one commit. No more are put together at one flush, unless the file nears its limit of runs.

Live = dict[Chunk, list[Span]]  # What parts of the file each chunk still holds.


def _live(runs: Iterable[Run]) -> Live:
    live: Live = {}
    for run in runs:
        for offset, index, _, length in chunk_pieces(run):
            live.setdefault((run.blob, index), []).append((offset, offset + length))
    return live


def _too_small(live: Live, most: int) -> list[Chunk]:
    """If there are more than `most` chunks or seams, the fewest bytes whose rewriting halves that.

    The smallest chunks go first, so an appended byte is rewritten a few times, and never with much older ones.
    """
    ranges = len(joined(itertools.chain(*live.values())))

    def excess(taken: list[Chunk], left: list[Chunk]) -> int:
        pieces = len(joined(span for chunk in taken for span in live[chunk])) + sum(len(live[chunk]) for chunk in left)
        return max(len(left) + bool(taken), pieces - ranges + 1)

    if excess([], list(live)) <= most:
        return []
    sizes = {chunk: sum(end - start for start, end in spans) for chunk, spans in live.items()}
    limit = min(sizes.values())
    while True:
        limit *= 2
        taken = [chunk for chunk in live if sizes[chunk] < limit]
        if excess(taken, [chunk for chunk in live if sizes[chunk] >= limit]) <= most // 2 + 1:
            return taken


def _bridges(live: Live) -> list[Span]:
    pairs = itertools.pairwise(joined(itertools.chain(*live.values())))
    return [(one[0], other[1]) for one, other in pairs if other[0] - one[1] <= _GAP_TIMES * (other[1] - other[0])]


class Compactor:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._tuning = draft.session.tuning
        self._windows: set[int] = set()  # The starts of those that were edited.
        self._cut: list[Run] = []
        self._most_bytes: dict[Chunk, int] = {}  # What is known of chunks' sizes. No run says.

    async def commit(self, change: Change | None, lock_session: int) -> None:
        """Commit the pending edits, and then compact. Only the first can fail."""
        draft, window = self._draft, self._tuning.chunk_bytes
        self._windows.update(edit.offset - edit.offset % window for edit in draft.pending.edits)
        await self._commit(change, lock_session, False)
        for _ in range(_ATTEMPTS):
            try:
                if draft.behind:
                    await draft.fetch()
                    # The edits went over runs that were never seen here.
                    runs = draft.pending.content.runs
                    self._cut += [run for start in self._windows for run in runs.touching(start, start + window)]
                spans = self._crumbs() + self._patched_body()
                while spans := joined(spans + await self._wasted()):
                    await self._rewrite(spans, lock_session)
                    spans = []
                break
            except BaseException as error:
                if draft.pending.count or draft.pending.blob:
                    # Left pending, these bytes would later go over whatever others have written since.
                    draft.drop_pending()
                if not isinstance(error, CrushstoreError):
                    raise
                if not (isinstance(error, MethodError) and error.code == Code.STALE):
                    break
        self._windows, self._cut = set(), []

    async def _commit(self, change: Change | None, lock_session: int, compacts: bool) -> None:
        pending = self._draft.pending
        if len(self._most_bytes) > _KNOWN_SIZES:
            self._most_bytes.clear()
        self._most_bytes |= pending.chunk_sizes
        self._cut += pending.cut
        await self._draft.commit(change, lock_session, compacts=compacts)

    def _crumbs(self) -> list[Span]:
        """What to rewrite so that the edited windows are in fewer pieces."""
        runs, window = self._draft.pending.content.runs, self._tuning.chunk_bytes
        crowded = len(runs) > MAX_RUNS // 2
        most = self._tuning.compact_runs // 8 + 1 if crowded else self._tuning.compact_runs
        plans = []
        for start in sorted(self._windows):
            if len(pieces := runs.touching(start, start + window)) > most:
                live = _live(clip(run, start, start + window) for run in pieces)
                spans = [span for chunk in _too_small(live, most) for span in live[chunk]]
                if spans := spans + _bridges(live) if crowded else spans:
                    plans.append(spans)
        return list(itertools.chain(*(plans if crowded else plans[:_BATCH_WINDOWS])))

    def _patched_body(self) -> list[Span]:
        """An encrypted body grows with each edit, since its shard cannot merge the pieces."""
        head = self._draft.head
        length = len(self._draft.pending.content.body) if head.details.seal else head.body_bytes
        return [(0, length)] if length and head.body_bytes > length + _BODY_SLACK_BYTES + length // 32 else []

    async def _wasted(self) -> list[Span]:
        """What lives in the chunks that have lost too much."""
        runs = self._draft.pending.content.runs
        suspects = {(run.blob, index): (at, run) for run in self._cut for at, index, _, _ in chunk_pieces(run)}
        spans = []
        for (blob, index), (at, run) in suspects.items():
            low, high = index * run.chunk_bytes, (index + 1) * run.chunk_bytes
            # A chunk's bytes lie within one chunk's length of the file.
            near = (other for other in runs.touching(at - run.chunk_bytes, at + run.chunk_bytes) if other.blob == blob)
            clips = (clip(one, one.offset + low - one.start, one.offset + high - one.start) for one in near)
            parts = [part for part in clips if part.length > 0]
            allowed = int(sum(part.length for part in parts) / _LIVE_SHARE)
            if run.seal:
                self._most_bytes[blob, index] = run.seal.chunk_length(run.chunk_bytes, index)
            if parts and allowed < self._most_bytes.get((blob, index), run.chunk_bytes):
                reach = max(part.start + part.length for part in parts) - low
                if run.seal or reach > allowed or await self._is_longer((blob, index), allowed):
                    spans += [(part.offset, part.end) for part in parts]
        return spans

    async def _is_longer(self, chunk: Chunk, length: int) -> bool:
        try:
            await self._draft.session.client.call(chunk_name(*chunk), ReadChunk(length, 1))
        except MethodError as error:
            if error.code != Code.MISSING_CHUNK:
                raise
            self._most_bytes[chunk] = length
            return False
        return True

    async def _rewrite(self, spans: list[Span], lock_session: int) -> None:
        draft, window = self._draft, self._tuning.chunk_bytes
        for batch in itertools.batched(by_window(spans, window), _BATCH_WINDOWS, strict=False):
            for group in batch:
                content, start = draft.pending.content, group[0][0]
                runs = [clip(run, *span) for span in group for run in content.runs.touching(*span)]
                view = Content.of_runs(content.size, content.body, runs)
                data = memoryview(await reader.read(draft.session, view, start, group[-1][1]))
                await draft.pending.write(draft.anchor.key, [(at, data[at - start : end - start]) for at, end in group])
            await self._commit(None, lock_session, True)
            if draft.behind:
                raise refusal(Code.STALE, "another writer compacted the file meanwhile")
