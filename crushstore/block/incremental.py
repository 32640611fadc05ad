"""Writing what changed between two snapshots to a file, and applying that to a copy of the first."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from crushstore.block.change_file import Begin, ChangeReader, ChangeWriter, Data, End, Zeros
from crushstore.block.digests import block_sum, digest_of, whole_blocks
from crushstore.block.disk import Disk, in_segments
from crushstore.block.images import Images
from crushstore.block.records import SEGMENT_BYTES, Extent, Volume, check_name, check_size, refused, sees
from crushstore.block.transfer import Advance, nonzero
from crushstore.errors import CrushstoreError
from crushstore.tasks import gather_all

_BATCH_SPANS = 128
_BATCHES_IN_FLIGHT = 4
_WRITES_IN_FLIGHT = 48

Span = tuple[int, int]  # An offset and a length.
Batch = tuple[list[tuple[int, bytes]], int]  # Offsets with their new bytes, and what those add to the digest.


def _batches(extents: Iterable[Extent]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    batch_bytes = 0
    for start, end in extents:
        for span in in_segments(start, end - start):
            batch.append(span)
            batch_bytes += span[1]
            if batch_bytes >= 2 * SEGMENT_BYTES or len(batch) == _BATCH_SPANS:
                yield batch
                batch, batch_bytes = [], 0
    yield batch


async def _changes(images: Images, new: Disk, old: Disk | None) -> AsyncIterator[Batch]:
    async def summed(disk: Disk | None, spans: list[Span]) -> Batch:
        if disk is None:
            return [], 0
        found = [(offset, data) for (offset, _), data in zip(spans, await disk.read_many(spans), strict=True)]
        return found, sum(block_sum(*one) for one in found)

    async def compare(spans: list[Span]) -> Batch:
        (found, added), (_, removed) = await gather_all(summed(disk, spans) for disk in (new, old))
        return found, added - removed

    reads: deque[asyncio.Task[Batch]] = deque()
    try:
        for spans in _batches(whole_blocks(await images.changed_ranges(new.volume, old.volume if old else None))):
            reads.append(asyncio.create_task(compare(spans)))
            if len(reads) > _BATCHES_IN_FLIGHT:
                yield await reads.popleft()
        while reads:
            yield await reads.popleft()
    finally:
        for read in reads:
            read.cancel()
        await asyncio.gather(*reads, return_exceptions=True)


async def _difference(images: Images, new: Disk, old: Disk | None) -> int:
    """What to add to the digest of `old`, or of an empty image."""
    return sum([added async for _, added in _changes(images, new, old)])


async def _digest(images: Images, disk: Disk) -> bytes:
    """It reads what has changed since the last snapshot whose digest is known or, with none, all the data."""
    volume = disk.volume
    if volume.digest:
        return volume.digest
    known = [one for one in await images.family(volume) if one.digest and sees(volume.view, one.view[-1])]
    if not known:
        return digest_of(await _difference(images, disk, None))
    nearest = max(known, key=lambda snapshot: snapshot.view[-1])
    async with images.open(nearest.name, "a comparison", read_only=True) as old:
        if old.volume.view != nearest.view or old.volume.family != nearest.family:
            raise refused(f"{nearest.name} was replaced just now. Try again.")
        added = await _difference(images, disk, old)
    return digest_of(int.from_bytes(nearest.digest) + added)


def _records(offset: int, data: bytes, size: int) -> list[Data | Zeros]:
    data = data[: max(size - offset, 0)]
    records: list[Data | Zeros] = []
    position = 0
    for start, end in (*nonzero(data), (len(data), len(data))):
        if position < start:
            records.append(Zeros(offset + position, start - position))
        if start < end:
            records.append(Data(offset + start, memoryview(data)[start:end]))
        position = end
    return records


async def export_changes(images: Images, name: str, since: str, file: BinaryIO, advance: Advance) -> None:
    """Both are snapshots: of one image, or of an image and its clone."""
    check_name(name, snapshot=True)
    check_name(since, snapshot=True)
    images.require_upgrade("an incremental backup")
    if name == since:
        raise refused(f"nothing can have changed between {name} and itself")
    async with images.open(name, "image export") as new, images.open(since, "image export") as old:
        if new.volume.family != old.volume.family:
            raise refused(f"{name} and {since} share no history. Name two snapshots of one image.")
        base_digest = await _digest(images, old)
        await images.note_digest(old.volume, base_digest)
        writer, total = ChangeWriter(file), int.from_bytes(base_digest)
        writer.write(Begin(since.partition("@")[2], old.size, base_digest, name.partition("@")[2], new.size))
        async for found, added in _changes(images, new, old):
            total += added
            # On a thread, so that a slow reader does not make our holds lapse.
            await asyncio.to_thread(writer.write, *(one for at, data in found for one in _records(at, data, new.size)))
            advance(sum(len(data) for _, data in found))
        writer.write(End(digest_of(total)))
        await images.note_digest(new.volume, digest_of(total))
    file.flush()


async def _base_snapshot(images: Images, disk: Disk, begin: Begin) -> Volume:
    """Refuse an image that is not the base. Return a snapshot of it as it is, to go back to."""
    name, wanted = disk.volume.name, (begin.base_size, begin.base_digest)
    snapshots = {one.name: one for one in await images.family(disk.volume) if one.is_snapshot and one.image == name}
    if (made := f"{name}@{begin.snapshot}") in snapshots:
        raise refused(f"{made} already exists. Were these changes applied before?")
    twin = next((one for one in snapshots.values() if (one.size, one.digest) == wanted), None)
    if disk.size != begin.base_size or await _digest(images, disk) != begin.base_digest:
        advice = f"First run: crushstore image rollback {twin.name}" if twin else "Apply the files in order."
        raise refused(f"{name} is not the base of these changes, which start from a snapshot {begin.base}. {advice}")
    if twin is None:
        twin = snapshots.get(f"{name}@{begin.base}") or await images.snapshot(f"{name}@{begin.base}")
        async with images.open(twin.name, "image apply") as snapshot:
            if twin.size != disk.size or await _difference(images, disk, snapshot):
                raise refused(f"{twin.name} is not the snapshot that these changes start from. Remove it first.")
        await images.note_digest(twin, begin.base_digest)
    return twin


async def _write_changes(reader: ChangeReader, disk: Disk, advance: Advance) -> bytes:
    await disk.set_size(reader.begin.size)
    writes: deque[asyncio.Task[None]] = deque()
    try:
        while True:
            for record in await asyncio.to_thread(reader.read_some):
                match record:
                    case Data(offset, data):
                        writes.append(asyncio.create_task(disk.write(offset, data)))
                        advance(len(data))
                    case Zeros(offset, length):
                        writes.append(asyncio.create_task(disk.zero(offset, length)))
                    case End(digest):
                        return digest
                    case Begin():
                        raise CrushstoreError("the file of changes is damaged: it has a second header")
                if len(writes) > _WRITES_IN_FLIGHT:
                    await writes.popleft()
    finally:
        await gather_all(writes)


async def apply_changes(images: Images, file: BinaryIO, name: str, advance: Advance) -> Volume:
    """Return the new snapshot, which has the name that it had at the source. An error puts the image back."""
    check_name(name, snapshot=False)
    images.require_upgrade("an incremental backup")
    reader = await asyncio.to_thread(ChangeReader, file)
    check_name(made := f"{name}@{reader.begin.snapshot}")
    check_size(reader.begin.size)
    undo = None
    try:
        async with images.open(name, "image apply") as disk:
            undo = await _base_snapshot(images, disk, reader.begin)
            digest = await _write_changes(reader, disk, advance)
            snapshot, undo = await images.snapshot(made), None
    finally:
        if undo is not None:
            with suppress(CrushstoreError):
                await images.roll_back(undo.name)
    await images.note_digest(snapshot, digest)
    return snapshot
