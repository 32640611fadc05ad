"""An entry in a shard's queue of what nothing refers to."""

from collections.abc import Iterable

import msgspec

from crushstore.namespace.model.records import Record, Run, Usage


class ChunkRange(Record):
    blob: bytes
    first: int
    end: int
    size: int  # At most.
    claim: bytes = b""
    born: int = 0


class Entry(Record):
    sequence: int  # Tells its age.
    held: int  # A hold on this id, at `revision` or an earlier one, keeps it waiting.
    revision: int
    chunks: list[ChunkRange]
    reserved: bool = False  # A commit may still take it out of the queue.
    link: int = 0  # In place of chunks: a name that the hard-linked file `held` has lost.

    @property
    def size(self) -> int:
        return sum(chunks.size for chunks in self.chunks)

    @property
    def usage(self) -> Usage:
        return Usage(garbage_entries=1, garbage_bytes=self.size)


decode_entry = msgspec.msgpack.Decoder(Entry).decode


def _span(run: Run) -> tuple[int, int]:
    return run.start // run.chunk_bytes, (run.start + run.length - 1) // run.chunk_bytes + 1


def unreferenced(dropped: Iterable[Run], kept: Iterable[Run]) -> list[ChunkRange]:
    """The chunks that `dropped` touches and `kept` does not, under the same claim."""
    by_blob: dict[tuple[bytes, bytes], list[Run]] = {}
    for run in dropped:
        by_blob.setdefault((run.blob, run.claim), []).append(run)
    kept_spans: dict[tuple[bytes, bytes], list[tuple[int, int]]] = {}
    for run in kept:
        if (run.blob, run.claim) in by_blob:
            kept_spans.setdefault((run.blob, run.claim), []).append(_span(run))
    ranges = []
    for (blob, claim), runs in by_blob.items():
        spans = sorted(kept_spans.get((blob, claim), ()), reverse=True)
        done = 0
        for run in sorted(runs, key=_span):
            first, end = _span(run)
            done = max(done, first)
            while done < end:
                if spans and spans[-1][0] <= done:
                    done = max(done, spans.pop()[1])
                    continue
                stop = min(end, spans[-1][0]) if spans else end
                size = min(run.length, (stop - done) * run.chunk_bytes)
                ranges.append(ChunkRange(blob, done, stop, size, claim, run.born))
                done = stop
    return ranges
