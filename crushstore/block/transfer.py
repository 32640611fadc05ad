"""Copying between raw files and images, with holes kept."""

import asyncio
import errno
import os
import stat
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import BinaryIO

from crushstore.block.digests import BLOCK_BYTES, block_sum, digest_of
from crushstore.block.disk import Disk, in_segments
from crushstore.block.records import SEGMENT_BYTES, Extent, check_size

Advance = Callable[[int], None]

_IN_FLIGHT = 16
_HOLE_BYTES = 4096
_RUNS_AT_ONCE = 4096
_ZEROS = bytes(SEGMENT_BYTES)


def is_plain_file(file: BinaryIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def nonzero(data: bytes) -> Iterator[Extent]:
    """The parts that are left once whole blocks of zeros are taken out."""
    if _ZEROS.startswith(data):
        return
    start, hole = 0, _ZEROS[:_HOLE_BYTES]
    for at in range(0, len(data), _HOLE_BYTES):
        if data.startswith(hole, at):
            if start < at:
                yield start, at
            start = at + _HOLE_BYTES
    if start < len(data):
        yield start, len(data)


def _next_data(file: BinaryIO, base: int, offset: int) -> tuple[int, bytes]:
    """Skip a plain file's hole and read to the end of a segment. At the file's end, that is its size and nothing."""
    try:
        offset = os.lseek(file.fileno(), base + offset, os.SEEK_DATA) - base
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return max(os.fstat(file.fileno()).st_size - base, 0), b""
    return offset, os.pread(file.fileno(), SEGMENT_BYTES - offset % SEGMENT_BYTES, base + offset)


async def import_file(file: BinaryIO, disk: Disk, advance: Advance) -> None:
    """Fill a disk from `Images.importing` with the rest of a file, a device or a pipe."""
    base = file.tell() if is_plain_file(file) else None
    writes: deque[asyncio.Task[None]] = deque()
    end = 0
    async with asyncio.TaskGroup() as group:
        while True:
            # On a thread, so that a slow source does not make our hold lapse.
            if base is None:
                offset, data = end, await _read_stream(file)
            else:
                offset, data = await asyncio.to_thread(_next_data, file, base, end)
            advance(offset + len(data) - end)
            check_size(end := offset + len(data))
            if not data:
                break
            for start, stop in nonzero(data):
                writes.append(group.create_task(disk.write(offset + start, memoryview(data)[start:stop])))
                if len(writes) > _IN_FLIGHT:
                    await writes.popleft()
    await disk.set_size(end)


async def _read_stream(file: BinaryIO) -> bytes:
    return await asyncio.to_thread(file.read, SEGMENT_BYTES)


async def _data_spans(disk: Disk, size: int) -> AsyncIterator[tuple[int, int]]:
    """Offsets and lengths, in whole blocks."""
    offset = covered = 0
    while offset < size:
        for length, is_data in await disk.runs(offset, size - offset, _RUNS_AT_ONCE):
            if is_data:
                start = max(offset - offset % BLOCK_BYTES, covered)
                covered = min(offset + length + -(offset + length) % BLOCK_BYTES, size)
                for span in in_segments(start, covered - start):
                    yield span
            offset += length


async def export_file(disk: Disk, file: BinaryIO, advance: Advance, *, sparse: bool) -> bytes:
    """`sparse` is for a new plain file. Anything else is sent its zeros. Returns the digest of a snapshot."""
    size, position, total = disk.size, 0, 0
    summing = disk.volume.is_snapshot and not disk.volume.digest
    reads: deque[tuple[int, asyncio.Task[bytes]]] = deque()

    def put(offset: int, data: bytes) -> None:
        if sparse:
            for start, stop in nonzero(data):
                file.seek(offset + start)
                file.write(memoryview(data)[start:stop])
            return
        for at in range(position, offset, SEGMENT_BYTES):
            file.write(memoryview(_ZEROS)[: offset - at])
        file.write(data)

    async def emit(offset: int, data: bytes) -> None:
        nonlocal position, total
        total += block_sum(offset, data) if summing else 0
        await asyncio.to_thread(put, offset, data)
        advance(offset + len(data) - position)
        position = offset + len(data)

    if sparse:
        file.truncate(size)
    async with asyncio.TaskGroup() as group:
        async for start, length in _data_spans(disk, size):
            reads.append((start, group.create_task(disk.read(start, length))))
            if len(reads) > _IN_FLIGHT:
                offset, read = reads.popleft()
                await emit(offset, await read)
        for offset, read in reads:
            await emit(offset, await read)
    await emit(size, b"")
    file.flush()
    return digest_of(total) if summing else disk.volume.digest
