"""Layers, folding and sweeping, on objects in memory."""

import asyncio
import functools
from random import Random

import pytest

from crushstore.block import Images, calls
from crushstore.block.catalog import Catalog
from crushstore.block.records import CATALOG, stripe_names
from crushstore.errors import MethodError
from osd.methods.dispatch import CHORE_KEY
from osd.methods.images import chores, folding, index, patches, stripe
from tests.block.memory import MemoryClient
from tests.block.model import MIB, Model, same


def in_loop(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        asyncio.run(test(*arguments, **options))

    return run


async def settle(client):
    """Run the chores to their end."""
    await chores.sweep(client, CATALOG)
    for stored in client.stripes():
        while CHORE_KEY in stored.records:
            client.skipped_seconds += 100
            await client.call(stored.name, calls.FoldStripe())


async def content_of(images, name):
    async with images.open(name, "a test") as disk:
        return await disk.read(0, disk.size)


async def filled(client, size=4 * MIB):
    images = Images(client)
    await images.create("a", size)
    async with images.open("a", "a test") as disk:
        await disk.write(0, b"a" * size)
    return images


@pytest.mark.parametrize("seed", range(24))
@in_loop
async def test_model_with_late_sweeps_and_folds(seed, monkeypatch):
    client, random, plans = MemoryClient(seed), Random(seed), []
    if seed % 2:
        monkeypatch.setattr(folding, "SPARE_PATCHES", 2)
        monkeypatch.setattr(stripe, "SPARE_PATCHES", 2)
        monkeypatch.setattr(stripe, "_MOST_COVERED_BYTES", 100_000)
        monkeypatch.setattr(stripe, "_SWEEP_BYTES", 1)
        monkeypatch.setattr(patches, "_PAGE", 3)
        monkeypatch.setattr(index, "CACHED_PATCHES", 60)

    async def background():
        if plan := await client.call(CATALOG, calls.NextSweep(0)):
            plans.append(plan)
        for stored in client.stripes():
            client.skipped_seconds += 100
            match random.randrange(8):
                case 0:
                    stored.memory = {}
                case 1:
                    await client.call(stored.name, calls.FoldStripe())
                case 2 | 3 if plans:
                    plan = random.choice([plans[-1], random.choice(plans)])
                    if stored.name in stripe_names(plan.family):
                        await client.call(stored.name, calls.SweepStripe(plan, 0))

    model = Model(client, seed, background)
    await model.run(80)
    await settle(client)
    for name in model.contents:
        await model.check(name)
    await model.remove_all()
    await settle(client)
    await chores.sweep(client, CATALOG)
    assert client.record_count() == 0
    assert list(client.objects[CATALOG].records) == [b"b"]  # The count of backups.
    assert not await Catalog(client).backups()


@in_loop
async def test_a_small_write_changes_one_record_and_folding_joins_them():
    client = MemoryClient()
    images = await filled(client, MIB)
    async with images.open("a", "a test") as disk:
        await disk.write(8192, b"b" * 4096)
        assert len(client.stripes()[0].undo) == 1
        for offset in range(0, MIB, 8192):
            await disk.write(offset, b"c" * 4096)
    before = await content_of(images, "a")
    assert client.stored_bytes() == 1.5 * MIB
    await settle(client)
    assert (client.record_count(), client.stored_bytes()) == (1, MIB)
    assert same(await content_of(images, "a"), before)


@in_loop
async def test_overlapping_writes_cannot_outrun_folding():
    client = MemoryClient()
    images = await filled(client, MIB)
    async with images.open("a", "a test") as disk:
        for offset in range(0, 50 * 512, 512):
            await disk.write(offset, b"b" * (MIB - offset))
            assert client.stored_bytes() <= 3 * MIB


@in_loop
async def test_removing_a_snapshot_frees_its_space_and_spares_its_clone():
    client = MemoryClient()
    images = await filled(client)
    await images.snapshot("a@1")
    await images.clone("a@1", "b")
    for name, length in (("a", 4 * MIB), ("b", MIB + MIB // 2)):
        async with images.open(name, "a test") as disk:
            await disk.write(0, name.upper().encode() * length)
    assert [(one.used_bytes, one.inherited_bytes) for one in await images.usage()] == [
        (8 * MIB, 0),
        (1.5 * MIB, 4 * MIB),
    ]
    await images.remove("a@1")
    await settle(client)
    assert client.stored_bytes() == 8 * MIB
    await images.remove("a")
    await settle(client)
    assert client.stored_bytes() == 4 * MIB
    assert same(await content_of(images, "b"), (b"B" * (MIB + MIB // 2)).ljust(4 * MIB, b"a"))
    async with images.open("b", "a test") as disk:
        await disk.zero(0, disk.size)
    assert client.stored_bytes() == 0


@in_loop
async def test_a_sweep_planned_before_a_snapshot_spares_it():
    client = MemoryClient()
    images = await filled(client, MIB)
    await images.snapshot("a@old")
    await images.remove("a@old")
    plan = await client.call(CATALOG, calls.NextSweep(0))
    await images.snapshot("a@new")
    await images.clone("a@new", "b")
    for name in "ab":
        async with images.open(name, "a test") as disk:
            await disk.write(0, name.upper().encode() * MIB)
    await client.call(stripe_names(plan.family)[0], calls.SweepStripe(plan, 0))
    assert [set(await content_of(images, name)) for name in ("a@new", "a", "b")] == [set(b"a"), set(b"A"), set(b"B")]


@in_loop
async def test_a_snapshot_waits_for_writes_in_flight_and_holds_back_new_ones():
    client = MemoryClient()
    images = await filled(client, 2 * MIB)
    async with images.open("a", "a test") as disk:
        client.delays = lambda call: isinstance(call, calls.WriteSegment) and call.offset == MIB
        early = asyncio.create_task(disk.write(MIB - 1, b"XY"))
        snapshot = asyncio.create_task(images.snapshot("a@1"))
        while disk._paused is None and not snapshot.done():
            await asyncio.sleep(0.01)
        late = asyncio.create_task(disk.write(0, b"Z"))
        await asyncio.wait([snapshot, late], timeout=0.3)
        assert not snapshot.done() and not late.done()
        client.deliver()
        await asyncio.gather(early, snapshot, late)
        assert await disk.read(0, 1) == b"Z"
    taken = await content_of(images, "a@1")
    assert (taken[:1], taken[MIB - 1 : MIB + 1]) == (b"a", b"XY")


@in_loop
async def test_a_write_that_fails_leaves_no_trace_in_the_index():
    client = MemoryClient()
    images = await filled(client, MIB)
    async with images.open("a", "a test") as disk:
        for change in (disk.zero(512, MIB // 2), disk.write(0, b"b" * (MIB // 2))):
            client.stripes()[0].failing = True
            with pytest.raises(MethodError):
                await change  # The patch is added, and then marking its segment fails.
            client.stripes()[0].failing = False
            assert set(await disk.read(0, MIB)) == set(b"a")


@in_loop
async def test_a_missing_record_is_an_error_and_never_zeros():
    client = MemoryClient()
    images = await filled(client, MIB)
    client.stripes()[0].records.clear()
    with pytest.raises(MethodError, match="is gone"):
        await content_of(images, "a")


@in_loop
async def test_a_huge_sparse_image_is_mapped_trimmed_and_shrunk_by_its_data():
    client = MemoryClient()
    images = Images(client)
    await images.create("a", 16 << 40)
    offsets = [number * (256 * MIB) + 4096 for number in range(20)] + [(16 << 40) - 4096]
    async with images.open("a", "a test") as disk:
        for offset in offsets:
            await disk.write(offset, b"x" * 4096)
        found, at = [], 0
        while at < disk.size:
            for length, is_data in await disk.runs(at, disk.size - at, 3):
                found += [(at, length)] * is_data
                at += length
        assert found == [(offset, 4096) for offset in offsets]
    await images.shrink("a", 5000)
    await images.grow("a", 16 << 40)
    async with images.open("a", "a test") as disk:
        assert await disk.read(4096, 4096) == (b"x" * 904).ljust(4096, b"\0")
        assert await disk.runs(8192, disk.size - 8192, 5) == [(disk.size - 8192, False)]
