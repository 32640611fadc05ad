"""Copying between raw files and images, with holes kept."""

import asyncio
import errno
import os
import stat
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import BinaryIO

from crushstore.block.disk import Disk
from crushstore.block.records import SEGMENT_BYTES, Extent, check_size

Advance = Callable[[int], None]

_IN_FLIGHT = 16
_HOLE_BYTES = 4096
_RUNS_AT_ONCE = 4096
_ZEROS = bytes(SEGMENT_BYTES)


def is_plain_file(file: BinaryIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def _nonzero(data: bytes) -> Iterator[Extent]:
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
            for start, stop in _nonzero(data):
                writes.append(group.create_task(disk.write(offset + start, memoryview(data)[start:stop])))
                if len(writes) > _IN_FLIGHT:
                    await writes.popleft()
    await disk.set_size(end)


async def _read_stream(file: BinaryIO) -> bytes:
    return await asyncio.to_thread(file.read, SEGMENT_BYTES)


async def _data_spans(disk: Disk, size: int) -> AsyncIterator[Extent]:
    offset = 0
    while offset < size:
        for length, is_data in await disk.runs(offset, size - offset, _RUNS_AT_ONCE):
            end = offset + length
            while is_data and offset < end:
                start, offset = offset, min(end, offset - offset % SEGMENT_BYTES + SEGMENT_BYTES)
                yield start, offset
            offset = end


async def export_file(disk: Disk, file: BinaryIO, advance: Advance, *, sparse: bool) -> None:
    """`sparse` is for a new plain file. Anything else is sent its zeros."""
    size, position = disk.size, 0
    reads: deque[tuple[int, asyncio.Task[bytes]]] = deque()

    def put(offset: int, data: bytes) -> None:
        if sparse:
            for start, stop in _nonzero(data):
                file.seek(offset + start)
                file.write(memoryview(data)[start:stop])
            return
        for at in range(position, offset, SEGMENT_BYTES):
            file.write(memoryview(_ZEROS)[: offset - at])
        file.write(data)

    async def emit(offset: int, data: bytes) -> None:
        nonlocal position
        await asyncio.to_thread(put, offset, data)
        advance(offset + len(data) - position)
        position = offset + len(data)

    if sparse:
        file.truncate(size)
    async with asyncio.TaskGroup() as group:
        async for start, end in _data_spans(disk, size):
            reads.append((start, group.create_task(disk.read(start, end - start))))
            if len(reads) > _IN_FLIGHT:
                offset, read = reads.popleft()
                await emit(offset, await read)
        for offset, read in reads:
            await emit(offset, await read)
    await emit(size, b"")
    file.flush()
