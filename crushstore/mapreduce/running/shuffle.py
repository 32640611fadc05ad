"""Sorts lines by key within a bounded memory: sorted runs, stored in the cluster, then merged.

The unit is a record. It is a line with its bytes renumbered so that the tab is lowest, which makes the plain order of
records the order of keys and then values. A line that came many times is one record, with the count after a zero byte.
So sorting, merging and counting all run inside CPython's own C loops. Records are Latin-1 text, since those loops have
fast paths for that and none for bytes.
"""

import os
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from crushstore.mapreduce.connection import Connection
from crushstore.mapreduce.job import JobError
from crushstore.namespace.bucket import Bucket

BUFFER_BYTES = 16 << 20  # A larger one sorts no faster.
RECORD_OVERHEAD_BYTES = 110
COUNT_BYTES = 16 << 10  # Lines are counted this many at a time, so that they stay in the processor's cache.
FRAME_BYTES = 32 << 10
FRAME_RECORDS = 512
READ_BYTES = 4 << 20  # For all the runs of a merge together.
BLOCK_BYTES = 256 << 10
FEW_REPEATS_BYTES = 2 << 10
MERGE_WIDTH = 64
RUN_FORMAT = 2
NONCE_BYTES = 12

_PLAIN, _RENUMBERED = b"\n\t" + bytes(range(9)), bytes(range(11))
_ENCODE, _DECODE = bytes.maketrans(_PLAIN, _RENUMBERED), bytes.maketrans(_RENUMBERED, _PLAIN)
_END, _TAB = "\0", "\1"
_decode_frame = msgspec.msgpack.Decoder(list[str]).decode


class Segment(NamedTuple):
    """One reducer's part of a stored run: frames, each a length, a nonce and a sealed list of records."""

    key: str
    etag: str
    start: int
    end: int


def sort(blocks: Iterable[bytes], buffer_bytes: int = BUFFER_BYTES) -> Iterator[list[str]]:
    """The lines as sorted records, a bufferful at a time."""
    counts: Counter[str] = Counter()
    size = 0
    for block in blocks:
        start = 0
        while start < len(block):
            end = block.find(b"\n", min(start + COUNT_BYTES, len(block) - 1))
            known = len(counts)
            counts.update(block[start:end].translate(_ENCODE).decode("latin-1").split(_END))
            new = len(counts) - known
            size += new * RECORD_OVERHEAD_BYTES + sum(map(len, islice(reversed(counts.keys()), new)))
            start = end + 1
            if size >= buffer_bytes:
                yield _drain(counts)
                size = 0
    if counts:
        yield _drain(counts)


def _drain(counts: Counter[str]) -> list[str]:
    records = [line if count == 1 else f"{line}\0{count}" for line, count in counts.items()]
    counts.clear()
    records.sort()
    return records


def as_lines(batches: Iterable[list[str]]) -> Iterator[bytes]:
    """Blocks of the lines that the records stand for."""
    for records in batches:
        for frame in _frames(records):
            text = _END.join(frame)
            if text.count(_END) == len(frame) - 1:
                yield _plain(text + _END)
            else:
                yield from _repeated(frame)


def _plain(text: str) -> bytes:
    return text.encode("latin-1").translate(_DECODE)


def _repeated(records: list[str]) -> Iterator[bytes]:
    lines: list[str] = []
    for record in records:
        if _END not in record:
            lines.append(record + _END)
            continue
        line, _, digits = record.partition(_END)
        line, count = line + _END, int(digits)
        if count * len(line) <= FEW_REPEATS_BYTES:
            lines.append(line * count)
            continue
        if lines:
            yield _plain("".join(lines))
            lines = []
        plain, step = _plain(line), BLOCK_BYTES // len(line) + 1
        for left in range(count, 0, -step):
            yield plain * min(left, step)
    if lines:
        yield _plain("".join(lines))


def _frames(records: list[str]) -> Iterator[list[str]]:
    for start in range(0, len(records), FRAME_RECORDS):
        yield from _halved(records[start : start + FRAME_RECORDS])


def _halved(records: list[str]) -> Iterator[list[str]]:
    if len(records) == 1 or sum(map(len, records)) <= FRAME_BYTES:
        yield records
    else:
        yield from _halved(records[: len(records) // 2])
        yield from _halved(records[len(records) // 2 :])


def partition(records: list[str], reducers: int) -> list[list[str]]:
    if reducers == 1:
        return [records]
    parts: list[list[str]] = [[] for _ in range(reducers)]
    for record in records:
        parts[zlib.crc32(record.partition(_TAB)[0].partition(_END)[0].encode()) % reducers].append(record)
    return parts


class _Front:
    """The next records of a run. It reads on once half a frame is left, so that each round of a merge takes many."""

    def __init__(self, frames: Iterator[list[str]]) -> None:
        self.records: list[str] = []
        self._frames = frames
        self._low = 0

    def top_up(self) -> bool:
        if len(self.records) <= self._low:
            frame = next(self._frames, [])
            self.records += frame
            self._low = len(frame) // 2
        return bool(self.records)


def merge(sources: Iterable[Iterator[list[str]]]) -> Iterator[list[str]]:
    """Each round takes from every source what is not above the lowest of their fronts' ends."""
    fronts = [_Front(source) for source in sources]
    while fronts := [front for front in fronts if front.top_up()]:
        bound = min(front.records[-1] for front in fronts)
        taken: list[str] = []
        for front in fronts:
            cut = bisect_right(front.records, bound)
            taken += front.records[:cut]
            del front.records[:cut]
        taken.sort()
        yield taken


class Runs:
    """A job's runs. They outlive the worker that wrote them, so a finished map never has to run again.

    They are sealed with the job's key, since those who may read its output need not be allowed its input.
    """

    def __init__(self, connection: Connection, bucket: Bucket, scratch: str, secret: bytes) -> None:
        self._cipher = AESGCM(secret)
        self._connection = connection
        self._bucket = bucket
        self._scratch = scratch

    def store(self, parts: Iterable[Iterable[list[str]]]) -> list[Segment]:
        """Write one run, and return a segment for each part. A part is sorted batches, one after another."""
        etag = os.urandom(16).hex()
        key = f"{self._scratch}{etag}.run{RUN_FORMAT}"
        segments = []

        def encoded() -> Iterator[bytes]:
            end = 0
            for batches in parts:
                start = end
                for records in batches:
                    for plain in map(msgspec.msgpack.encode, _frames(records)):
                        nonce = os.urandom(NONCE_BYTES)
                        frame = nonce + self._cipher.encrypt(nonce, plain, None)
                        end += 4 + len(frame)
                        yield len(frame).to_bytes(4) + frame
                segments.append(Segment(key, etag, start, end))

        self._connection.write(self._bucket, key, encoded(), etag=etag)
        return segments

    def merged(self, segments: Sequence[Segment]) -> Iterator[list[str]]:
        waiting = list(segments)
        while len(waiting) > MERGE_WIDTH:
            waiting.sort(key=lambda segment: segment.end - segment.start)
            width = min(MERGE_WIDTH, len(waiting) - MERGE_WIDTH + 1)
            waiting[:width] = self.store([self._merge(waiting[:width])])
        return self._merge(waiting)

    def _merge(self, segments: Sequence[Segment]) -> Iterator[list[str]]:
        return merge(self._read(segment, READ_BYTES // len(segments)) for segment in segments)

    def _read(self, segment: Segment, step_bytes: int) -> Iterator[list[str]]:
        reader = self._connection.run(self._bucket.open(segment.key))
        if reader.head.etag != segment.etag:
            raise JobError(f"{segment.key} was replaced while the job ran")
        buffer = bytearray()
        for data in self._connection.read(reader, segment.start, segment.end, step_bytes):
            buffer += data
            while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
                nonce, sealed = buffer[4 : 4 + NONCE_BYTES], buffer[4 + NONCE_BYTES : end]
                yield _decode_frame(self._cipher.decrypt(nonce, sealed, None))
                del buffer[:end]
