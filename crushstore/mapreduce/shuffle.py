"""Sorts lines by key within a bounded memory: sorted runs, stored in the cluster, then merged.

The unit is a record. It is a line with its bytes renumbered so that the tab is lowest, which makes the plain order of
records the order of keys and then values. A line that came many times is one record, with the count after a zero byte.
So sorting, merging and counting all run inside CPython's own C loops.
"""

import os
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from crushstore.mapreduce.job import JobError
from crushstore.mapreduce.session import Session, joined
from crushstore.namespace.bucket import Bucket

BUFFER_BYTES = 64 << 20
RECORD_OVERHEAD_BYTES = 120
COUNT_BYTES = 128 << 10  # Lines are counted this many at a time, so that they stay in the processor's cache.
FRAME_BYTES = 128 << 10
FRAME_RECORDS = 2048
READ_BYTES = 256 << 10
BLOCK_BYTES = 256 << 10
MERGE_WIDTH = 64
RUN_FORMAT = 1

_PLAIN, _RENUMBERED = b"\n\t" + bytes(range(9)), bytes(range(11))
_ENCODE, _DECODE = bytes.maketrans(_PLAIN, _RENUMBERED), bytes.maketrans(_RENUMBERED, _PLAIN)
_END, _TAB = b"\0", b"\1"
_decode_frame = msgspec.msgpack.Decoder(list[bytes]).decode


class Segment(NamedTuple):
    """One reducer's part of a stored run: frames, each a length and a list of records."""

    key: str
    etag: str
    start: int
    end: int


def sort(blocks: Iterable[bytes], buffer_bytes: int = BUFFER_BYTES) -> Iterator[list[bytes]]:
    """The lines as sorted records, a bufferful at a time."""
    counts: Counter[bytes] = Counter()
    size = 0
    for block in blocks:
        start = 0
        while start < len(block):
            end = block.find(b"\n", min(start + COUNT_BYTES, len(block) - 1))
            known = len(counts)
            counts.update(block[start:end].translate(_ENCODE).split(_END))
            new = len(counts) - known
            size += new * RECORD_OVERHEAD_BYTES + sum(map(len, islice(reversed(counts.keys()), new)))
            start = end + 1
            if size >= buffer_bytes:
                yield _drain(counts)
                size = 0
    if counts:
        yield _drain(counts)


def _drain(counts: Counter[bytes]) -> list[bytes]:
    records = [line if count == 1 else b"%b\0%d" % (line, count) for line, count in counts.items()]
    counts.clear()
    records.sort()
    return records


def as_lines(batches: Iterable[list[bytes]]) -> Iterator[bytes]:
    """Blocks of the lines that the records stand for."""
    for records in batches:
        for frame in _frames(records):
            text = _END.join(frame)
            if text.count(_END) == len(frame) - 1:
                yield text.translate(_DECODE) + b"\n"
            else:
                yield from joined(_repeated(frame), BLOCK_BYTES)


def _repeated(records: list[bytes]) -> Iterator[bytes]:
    for record in records:
        line, _, digits = record.partition(_END)
        line, count = line.translate(_DECODE) + b"\n", int(digits or 1)
        step = BLOCK_BYTES // len(line) + 1
        while count > step:
            yield line * step
            count -= step
        yield line * count


def _frames(records: list[bytes]) -> Iterator[list[bytes]]:
    for start in range(0, len(records), FRAME_RECORDS):
        yield from _halved(records[start : start + FRAME_RECORDS])


def _halved(records: list[bytes]) -> Iterator[list[bytes]]:
    if len(records) == 1 or sum(map(len, records)) <= FRAME_BYTES:
        yield records
    else:
        yield from _halved(records[: len(records) // 2])
        yield from _halved(records[len(records) // 2 :])


def partition(records: list[bytes], reducers: int) -> list[list[bytes]]:
    if reducers == 1:
        return [records]
    parts: list[list[bytes]] = [[] for _ in range(reducers)]
    for record in records:
        parts[zlib.crc32(record.partition(_TAB)[0].partition(_END)[0]) % reducers].append(record)
    return parts


def merge(sources: Iterable[Iterator[list[bytes]]]) -> Iterator[list[bytes]]:
    """Each round takes from every source what is not above the lowest of their frames' ends."""
    fronts = [(frame, source) for source in sources if (frame := next(source, None))]
    while fronts:
        bound = min(frame[-1] for frame, _ in fronts)
        taken: list[bytes] = []
        for frame, source in fronts:
            if cut := bisect_right(frame, bound):
                taken += frame[:cut]
                del frame[:cut]
                if not frame:
                    frame += next(source, ())
        fronts = [front for front in fronts if front[0]]
        taken.sort()
        yield taken


class Runs:
    """A job's runs. They outlive the worker that wrote them, so a finished map never has to run again."""

    def __init__(self, session: Session, bucket: Bucket, scratch: str) -> None:
        self._session = session
        self._bucket = bucket
        self._scratch = scratch

    def store(self, parts: Iterable[Iterable[list[bytes]]]) -> list[Segment]:
        """Write one run, and return a segment for each part. A part is sorted batches, one after another."""
        etag = os.urandom(16).hex()
        key = f"{self._scratch}{etag}.run{RUN_FORMAT}"
        segments = []

        def encoded() -> Iterator[bytes]:
            end = 0
            for batches in parts:
                start = end
                for records in batches:
                    for frame in map(msgspec.msgpack.encode, _frames(records)):
                        end += 4 + len(frame)
                        yield len(frame).to_bytes(4) + frame
                segments.append(Segment(key, etag, start, end))

        self._session.write(self._bucket, key, encoded(), etag=etag)
        return segments

    def merged(self, segments: Sequence[Segment]) -> Iterator[list[bytes]]:
        waiting = list(segments)
        while len(waiting) > MERGE_WIDTH:
            waiting.sort(key=lambda segment: segment.end - segment.start)
            width = min(MERGE_WIDTH, len(waiting) - MERGE_WIDTH + 1)
            waiting[:width] = self.store([merge(map(self._read, waiting[:width]))])
        return merge(map(self._read, waiting))

    def _read(self, segment: Segment) -> Iterator[list[bytes]]:
        reader = self._session.run(self._bucket.open(segment.key))
        if reader.head.etag != segment.etag:
            raise JobError(f"{segment.key} was replaced while the job ran")
        buffer = bytearray()
        for data in self._session.read(reader, segment.start, segment.end, READ_BYTES):
            buffer += data
            while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
                yield _decode_frame(buffer[4:end])
                del buffer[:end]
