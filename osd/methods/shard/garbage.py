"""A shard's queue of chunks that nothing refers to. Only a commit adds to it: no scan decides to delete."""

from collections.abc import Iterable

from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.garbage import ChunkRange, Entry, decode_entry
from crushstore.namespace.model.records import Run
from crushstore.namespace.routing.holds import blob_hold
from osd.methods.shard.kinds import GARBAGE
from osd.methods.shard.state import Shard, encode

ANY_REVISION = 1 << 62
_ENTRY_RANGES = 256


def _span(run: Run) -> tuple[int, int]:
    return run.start // run.chunk_bytes, (run.start + run.length - 1) // run.chunk_bytes + 1


def unreferenced(dropped: Iterable[Run], kept: Iterable[Run]) -> list[ChunkRange]:
    """The chunks that `dropped` touches and `kept` does not."""
    by_blob: dict[bytes, list[Run]] = {}
    for run in dropped:
        by_blob.setdefault(run.blob, []).append(run)
    kept_spans: dict[bytes, list[tuple[int, int]]] = {}
    for run in kept:
        if run.blob in by_blob:
            kept_spans.setdefault(run.blob, []).append(_span(run))
    ranges = []
    for blob, runs in by_blob.items():
        spans = sorted(kept_spans.get(blob, ()), reverse=True)
        done = 0
        for run in sorted(runs, key=_span):
            first, end = _span(run)
            done = max(done, first)
            while done < end:
                if spans and spans[-1][0] <= done:
                    done = max(done, spans.pop()[1])
                    continue
                stop = min(end, spans[-1][0]) if spans else end
                ranges.append(ChunkRange(blob, done, stop, min(run.length, (stop - done) * run.chunk_bytes)))
                done = stop
    return ranges


def get_entry(shard: Shard, record: bytes) -> Entry | None:
    value = shard.stored.get(record)
    return decode_entry(value) if value else None


def put_entry(shard: Shard, record: bytes, entry: Entry, old: Entry | None = None) -> None:
    if old:
        shard.add_usage(old.usage, -1)
    shard.put(record, encode(entry))
    shard.add_usage(entry.usage, 1)
    shard.wake_chore()


def remove_entry(shard: Shard, record: bytes, entry: Entry) -> None:
    shard.delete(record)
    shard.add_usage(entry.usage, -1)


def queue_chunks(shard: Shard, suffix: bytes, chunks: list[ChunkRange], held: int, revision: int) -> None:
    for index in range(0, len(chunks), _ENTRY_RANGES):
        entry = Entry(shard.next_sequence(), held, revision, chunks[index : index + _ENTRY_RANGES])
        put_entry(shard, GARBAGE + entry.sequence.to_bytes(8) + suffix, entry)


def queue_link(shard: Shard, suffix: bytes, file_id: int, link: int) -> None:
    entry = Entry(shard.next_sequence(), file_id, 0, [], link=link)
    put_entry(shard, GARBAGE + entry.sequence.to_bytes(8) + suffix, entry)


def queue_blob(shard: Shard, suffix: bytes, chunks: ChunkRange, *, reserved: bool) -> None:
    record = GARBAGE + chunks.blob + suffix
    entry = Entry(shard.next_sequence(), blob_hold(chunks.blob), 0, [chunks], reserved)
    put_entry(shard, record, entry, get_entry(shard, record))


def reservation(shard: Shard, suffix: bytes, blob: bytes) -> Entry:
    entry = get_entry(shard, GARBAGE + blob + suffix)
    if entry is None or not entry.reserved:
        raise refusal(Code.UPLOAD_EXPIRED, "the write was silent for so long that its data was collected. Write again")
    return entry


def consume(shard: Shard, suffix: bytes, runs: Iterable[Run]) -> None:
    """Take the blobs of new runs out of the queue. One that the collector has claimed can never be committed."""
    for blob in dict.fromkeys(run.blob for run in runs):
        remove_entry(shard, GARBAGE + blob + suffix, reservation(shard, suffix, blob))
