"""Writing what changed between two snapshots to a file, and applying that to a copy of the first."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import BinaryIO

from crushstore.block.change_file import Begin, ChangeReader, ChangeWriter, Data, End, Zeros
from crushstore.block.digests import block_sum, digest_of, whole_blocks
from crushstore.block.disk import Disk, in_segments
from crushstore.block.images import Images
from crushstore.block.records import Volume, check_name, check_size, refused, sees
from crushstore.block.transfer import IN_FLIGHT, Advance, nonzero
from crushstore.errors import CrushstoreError
from crushstore.tasks import gather_all


async def _read(disk: Disk | None, offset: int, length: int) -> bytes:
    """What lies past its end counts as zeros."""
    within = min(length, disk.size - offset) if disk else 0
    return (await disk.read(offset, within) if disk and within > 0 else b"").ljust(length, b"\0")


async def _changes(images: Images, new: Disk, old: Disk | None) -> AsyncIterator[tuple[int, bytes, int]]:
    """Yield offsets, the new bytes there, and what they add to the digest."""

    async def compare(offset: int, length: int) -> tuple[int, bytes, int]:
        after, before = await _read(new, offset, length), await _read(old, offset, length)
        return offset, after, block_sum(offset, after) - block_sum(offset, before)

    reads: deque[asyncio.Task[tuple[int, bytes, int]]] = deque()
    try:
        for start, end in whole_blocks(await images.changed_ranges(new.volume, old.volume if old else None)):
            for span in in_segments(start, end - start):
                reads.append(asyncio.create_task(compare(*span)))
                if len(reads) > IN_FLIGHT:
                    yield await reads.popleft()
        while reads:
            yield await reads.popleft()
    finally:
        for read in reads:
            read.cancel()
        await asyncio.gather(*reads, return_exceptions=True)


async def _digest(images: Images, disk: Disk) -> bytes:
    """It reads what has changed since the last snapshot whose digest is known or, with none, all the data."""
    volume = disk.volume
    if volume.digest:
        return volume.digest
    known = [one for one in await images.family(volume) if one.digest and sees(volume.view, one.view[-1])]
    if not known:
        return digest_of(sum([added async for *_, added in _changes(images, disk, None)]))
    nearest = max(known, key=lambda snapshot: snapshot.view[-1])
    async with images.open(nearest.name, "a comparison", read_only=True) as old:
        if old.volume.view != nearest.view or old.volume.family != nearest.family:
            raise refused(f"{nearest.name} was replaced just now. Try again.")
        added = sum([added async for *_, added in _changes(images, disk, old)])
    return digest_of(int.from_bytes(nearest.digest) + added)


def _records(offset: int, data: bytes) -> list[Data | Zeros]:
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
        async for offset, data, added in _changes(images, new, old):
            total += added
            # On a thread, so that a slow reader does not make our holds lapse.
            await asyncio.to_thread(writer.write, *_records(offset, data[: max(new.size - offset, 0)]))
            advance(len(data))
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
            if twin.size != disk.size or not await _are_equal(images, disk, snapshot):
                raise refused(f"{twin.name} is not the snapshot that these changes start from. Remove it first.")
        await images.note_digest(twin, begin.base_digest)
    return twin


async def _are_equal(images: Images, one: Disk, other: Disk) -> bool:
    return not sum([added async for *_, added in _changes(images, one, other)])


async def _write_changes(reader: ChangeReader, disk: Disk, advance: Advance) -> bytes:
    await disk.set_size(reader.begin.size)
    writes: deque[asyncio.Task[None]] = deque()
    try:
        while isinstance(record := await asyncio.to_thread(reader.read), Data | Zeros):
            if isinstance(record, Data):
                writes.append(asyncio.create_task(disk.write(record.offset, record.data)))
                advance(len(record.data))
            else:
                writes.append(asyncio.create_task(disk.zero(record.offset, record.length)))
            if len(writes) > IN_FLIGHT:
                await writes.popleft()
    finally:
        await gather_all(writes)
    if not isinstance(record, End):
        raise CrushstoreError("the file of changes is damaged: it has a second header")
    return record.digest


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
