"""Reads the lines of a split."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from crushstore.errors import MethodError
from crushstore.mapreduce.connection import Connection
from crushstore.mapreduce.job import JobError
from crushstore.mapreduce.running.lines import clean_lines
from crushstore.mapreduce.running.unpacking import unpacked
from crushstore.mapreduce.splits import Piece, readable_at
from crushstore.namespace.calls.files import ReadListedFile
from crushstore.namespace.data.reader import Reader

SMALL_BYTES = 1 << 20
STEP_BYTES = 4 << 20
FILES_AT_ONCE = 256
FIRST_TAIL_BYTES = 16 << 10

_LINE_END = re.compile(rb"\r\n?|\n")


def _is_small(piece: Piece) -> bool:
    return piece.end - piece.start == piece.size <= SMALL_BYTES


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        size += piece.size
        if size >= STEP_BYTES or len(batch) == FILES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class SplitReader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.local_bytes = 0

    def read(self, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Iterator[bytes]]]:
        """Each piece with its blocks."""
        for small, group in groupby(pieces, _is_small):
            if small:
                for batch in self._connection.ahead(map(self._fetch_all, _batches(group))):
                    for piece, data in batch:
                        yield piece, self._lines(piece, [data])
            else:
                for piece in group:
                    yield piece, self._lines(piece, self._bytes_of(piece))

    @staticmethod
    def _lines(piece: Piece, data: Iterable[bytes]) -> Iterator[bytes]:
        packed = piece.size and piece.compression
        plain = unpacked(data, piece.compression, piece.url) if packed else data
        return clean_lines(plain, piece.url, at_start=not piece.start)

    async def _open(self, piece: Piece) -> Reader:
        try:
            bucket = await self._connection.namespace.bucket(piece.bucket)
            reader = await bucket.open(piece.key)
        except MethodError as error:
            raise JobError(f"cannot read {piece.url}: {error}") from error
        if (reader.head.size, reader.head.etag) != (piece.size, piece.etag):
            raise JobError(f"{piece.url} changed while the job ran")
        for start, end, hosts in readable_at(reader.head, await reader.locations(piece.start, piece.end)):
            if self._connection.host in hosts:
                self.local_bytes += end - start
        return reader

    async def _fetch_inline(self, piece: Piece) -> bytes:
        bucket, key = await self._connection.namespace.bucket(piece.bucket), piece.key.encode()
        client, shard = bucket.client, bucket.shard_of(key)
        data = await client.call(shard, ReadListedFile(key, piece.etag))
        if any(client.map.osds[osd].host == self._connection.host for osd in client.members(shard)):
            self.local_bytes += len(data)
        return data

    async def _fetch(self, piece: Piece) -> tuple[Piece, bytes]:
        if piece.inline:
            # If the file is no longer where or what it was, opening it finds out which.
            with suppress(MethodError):
                return piece, await self._fetch_inline(piece)
        reader = await self._open(piece)
        return piece, await reader.read(0, piece.size) if reader.data is None else reader.data

    async def _fetch_all(self, batch: list[Piece]) -> list[tuple[Piece, bytes]]:
        return await asyncio.gather(*map(self._fetch, batch))

    def _bytes_of(self, piece: Piece) -> Iterator[bytes]:
        """The line in which a piece starts belongs to an earlier piece, which reads past its own end for it."""
        reader = self._connection.run(self._open(piece))
        skipping, after_return = piece.start > 0, False
        for data in self._connection.read(reader, piece.start, piece.end, STEP_BYTES):
            if after_return:
                data, after_return = data.removeprefix(b"\n"), False
            elif skipping and (end := _LINE_END.search(data)):
                data, skipping = data[end.end() :], False
                after_return = end[0] == b"\r" and not data
            if data and not skipping:
                yield data
        position, step = piece.end, FIRST_TAIL_BYTES
        while not skipping and position < piece.size:
            data = self._connection.run(reader.read(position, position + step))
            if after_return and data.startswith(b"\n"):
                return  # The skipped line ends only in the next piece.
            end, after_return = _LINE_END.search(data), False
            yield data[: end.end()] if end else data
            if end:
                return
            position, step = position + step, min(STEP_BYTES, step * 4)
