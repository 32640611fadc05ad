"""What a lost PG or a discarded record leaves of images, on objects in memory."""

import asyncio
from random import Random

import pytest

from crushstore.block import Images, calls
from crushstore.block.loss import images_at_risk, mend_images
from crushstore.block.records import CATALOG, CATALOG_BACKUPS, stripe_names
from crushstore.errors import DAMAGED, MethodError, UnavailableError
from osd.methods.dispatch import STAND_INS
from osd.methods.images import folding, stripe
from tests.block.memory import MemoryClient
from tests.block.model import MIB, same
from tests.block.test_layers import content_of, filled, in_loop, settle


async def lost_ranges(images, name="a"):
    return (await images.usage(name.partition("@")[0]))[0].lost[name]


async def fails(read):
    with pytest.raises(MethodError, match="lost") as caught:
        await read
    assert caught.value.code == DAMAGED


@pytest.mark.parametrize("old_copy", [False, True])
@in_loop
async def test_a_lost_range_fails_and_is_listed_until_it_is_overwritten_or_trimmed(old_copy):
    client = MemoryClient()
    images = await filled(client)
    lost = stripe_names((await images.snapshot("a@1")).family)[1]
    assert await images_at_risk(client, lambda name: name == lost) == ["a", "a@1"]
    client.lose(lost, left={lost: client.objects[lost].records} if old_copy else None)
    async with images.open("a", "a test") as disk:
        await fails(disk.read(MIB + 5, 1))
        assert await disk.runs(0, 4 * MIB, 9) == [(4 * MIB, True)]
        assert await lost_ranges(images) == [(MIB, 2 * MIB)]
        await disk.write(MIB, b"b" * 4096)
        await disk.zero(MIB + 8192, MIB - 8192)
    await images.snapshot("a@2")
    assert await lost_ranges(images, "a@1") == [(MIB, 2 * MIB)]
    await images.remove("a@1")
    await settle(client)
    assert await lost_ranges(images) == [(MIB + 4096, MIB + 8192)]
    await mend_images(client)
    await images.grow("a", 300 * MIB)
    async with images.open("a", "a test") as disk:
        await fails(disk.read(MIB, 8192))
        await disk.zero(MIB + 4096, 4096)
        assert same(await disk.read(MIB, MIB), (b"b" * 4096).ljust(MIB, b"\0"))
        assert await disk.read(257 * MIB, 4) == bytes(4)
    assert await lost_ranges(images) == []
    await images.remove("a", with_snapshots=True)
    await settle(client)
    assert client.record_count() == 0


@in_loop
async def test_an_image_made_after_a_loss_has_lost_nothing():
    client = MemoryClient()
    client.lose()
    volume = await (images := Images(client)).create("a", MIB)
    for name in stripe_names(volume.family):
        await client.call(name, calls.TouchStripe())
        client.objects[name].loss_epoch = client.map.epoch
    assert same(await content_of(images, "a"), bytes(MIB))


@pytest.mark.parametrize("seed", range(6))
@in_loop
async def test_a_discarded_patch_never_shows_older_bytes(seed, monkeypatch):
    monkeypatch.setattr(folding, "SPARE_PATCHES", 2)
    monkeypatch.setattr(stripe, "SPARE_PATCHES", 2)
    client, random, sectors = MemoryClient(), Random(seed), [b"a" * 512] * 32
    images = await filled(client, 32 * 512)
    await images.snapshot("a@1")
    for step in range(40):
        first, count = random.randrange(26), random.randint(1, 6)
        value = random.choice((bytes(512), random.randbytes(512)))
        (stored,) = client.stripes()
        before = dict(stored.records)
        async with images.open("a", "a test") as disk:
            await (disk.write(first * 512, value * count) if any(value) else disk.zero(first * 512, 512 * count))
        for key in [key for key in stored.records if before.get(key) != stored.records[key] and step % 5 == 0]:
            if stand_in := STAND_INS[0](stored.name, key):
                stored.records[key], stored.memory, value = stand_in, {}, None
        sectors[first : first + count] = [value] * count
        if step == 20:
            await images.remove("a@1")
        await settle(client)
        listed = {at for start, end in await lost_ranges(images) for at in range(start // 512, end // 512)}
        assert listed == {at for at, sector in enumerate(sectors) if sector is None}
        async with images.open("a", "a test") as disk:
            for at, sector in enumerate(sectors):
                if sector is None:
                    await fails(disk.read(at * 512, 512))
                else:
                    assert await disk.read(at * 512, 512) == sector


@pytest.mark.parametrize("old_copy", [False, True])
@in_loop
async def test_a_lost_catalog_is_rebuilt_while_an_image_is_open(old_copy):
    client = MemoryClient()
    images = await filled(client)
    await images.create("removed", MIB)
    old = {name: dict(client.objects[name].records) for name in (CATALOG, *CATALOG_BACKUPS)}
    await images.remove("removed")
    await images.snapshot("a@1")
    await images.clone("a@1", "b")
    await images.rename("a", "c")
    await settle(client)
    async with images.open("b", "a test") as disk:
        await disk.write(0, b"b")
        before = await images.volumes()
        client.lose(CATALOG, *CATALOG_BACKUPS[:2], left=old if old_copy else None)
        assert await images.volumes() == before
        await images.snapshot("b@1")
        await disk.write(0, b"c")
    await images.clone("c@1", "d")
    await mend_images(client)
    client.lose(CATALOG, *CATALOG_BACKUPS[1:])
    await settle(client)
    assert [(await content_of(images, name))[:2] for name in ("b", "b@1", "c", "d")] == [b"ca", b"ba", b"aa", b"aa"]


@in_loop
async def test_images_of_the_first_release_get_backups_with_the_first_change():
    client = MemoryClient()
    features, client.map.features = client.map.features, ()
    images = await filled(client)
    assert not client.objects.keys() & set(CATALOG_BACKUPS)
    client.map.features = features
    await images.create("b", MIB)
    await settle(client)
    client.lose(CATALOG)
    assert sorted(volume.name for volume in await images.volumes()) == ["a", "b"]


@pytest.mark.parametrize("late", [calls.MakeFamilyBackup, calls.KeepFamilyBackup])
@in_loop
async def test_a_change_that_a_rebuilding_missed_is_not_acknowledged(late):
    client = MemoryClient()
    images = await filled(client)
    client.delays = lambda call: type(call) is late
    snapshot = asyncio.create_task(images.snapshot("a@1"))
    while not client.delayed:
        await asyncio.sleep(0)
    client.lose(CATALOG)
    assert [volume.name for volume in await images.volumes()] == ["a"]
    client.deliver()
    with pytest.raises(UnavailableError):
        await snapshot


@in_loop
async def test_a_family_whose_counts_were_discarded_reuses_no_layer():
    client = MemoryClient()
    images = await filled(client)
    await images.snapshot("a@1")
    family = (await images.clone("a@1", "b")).family
    async with images.open("b", "a test") as disk:
        await disk.write(0, b"b")
    for key in (b"f" + family.to_bytes(8), b"b"):
        del client.objects[CATALOG].records[key]
    await images.clone("a@1", "c")
    client.lose(CATALOG)
    await images.clone("a@1", "d")
    assert [(await content_of(images, name))[:1] for name in "abcd"] == [b"a", b"b", b"a", b"a"]
