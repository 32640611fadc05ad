"""Incremental backups, between two clusters in memory."""

import io
import tempfile

import pytest

from crushstore.block import Images, calls
from crushstore.block.change_file import MAGIC
from crushstore.block.incremental import apply_changes, export_changes
from crushstore.block.transfer import export_file, import_file
from crushstore.errors import CrushstoreError
from tests.block.memory import MemoryClient
from tests.block.model import MIB, Model, same
from tests.block.test_layers import content_of, filled, in_loop, settle


def unseen(count):
    pass


async def copy(source, snapshot, target, name):
    with tempfile.TemporaryFile() as file:
        async with source.open(snapshot, "a test") as disk:
            await source.note_digest(disk.volume, await export_file(disk, file, unseen, sparse=True))
        file.seek(0)
        async with target.importing(name) as disk:
            await import_file(file, disk, unseen)


async def changes(images, name, since):
    await export_changes(images, name, since, file := io.BytesIO(), unseen)
    return file.getvalue()


async def write(images, name, offset, data):
    async with images.open(name, "a test") as disk:
        await disk.write(offset, data)


@pytest.fixture(autouse=True)
def quick_snapshots(monkeypatch):
    monkeypatch.setattr("crushstore.block.disk.RENEW_SECONDS", 0.005)
    monkeypatch.setattr("crushstore.block.holds._POLL_SECONDS", 0.005)


@pytest.mark.parametrize("seed", range(3))
@in_loop
async def test_a_chain_of_changes_keeps_a_copy_equal(seed):
    client, target = MemoryClient(seed), Images(MemoryClient(seed + 100))
    model = Model(client, seed)
    await model.images.create("a", 2 * MIB)
    model.contents["a"] = bytearray(2 * MIB)
    await model.change()
    await model.snapshot()
    await copy(model.images, last := model.pick(True), target, "copy")
    for _ in range(7):
        await model.random.choice((model.change, model.roll_back, model.resize))()
        await model.change()
        await model.snapshot()
        since, last = last, list(model.contents)[-1]
        made = await apply_changes(target, io.BytesIO(await changes(model.images, last, since)), "copy", unseen)
        assert made.name == last.replace("a@", "copy@")
        assert same(await content_of(target, "copy"), model.contents[last])
        if model.random.random() < 0.5:
            await model.images.remove(since)
            del model.contents[since]
            await settle(client)


async def prepared():
    client, target = MemoryClient(), Images(MemoryClient(1))
    images = await filled(client)
    await images.snapshot("a@1")
    await copy(images, "a@1", target, "copy")
    for offset in (5, 3 * MIB):
        await write(images, "a", offset, b"changed")
    await images.snapshot("a@2")
    return client, images, target


@in_loop
async def test_it_reads_and_writes_only_what_changed():
    client, images, _ = await prepared()
    sent = []
    client.delays = sent.append
    assert len(await changes(images, "a@2", "a@1")) < 2 * 4096 + 500
    assert sum(call.length for call in sent if type(call) is calls.ReadSegment) == 4 * 4096


@in_loop
async def test_a_wrong_base_is_refused():
    _, images, target = await prepared()
    file = await changes(images, "a@2", "a@1")
    await write(target, "copy", 2 * MIB, b"x")
    with pytest.raises(CrushstoreError, match="not the base"):
        await apply_changes(target, io.BytesIO(file), "copy", unseen)
    await write(target, "copy", 2 * MIB, b"a")
    await apply_changes(target, io.BytesIO(file), "copy", unseen)
    with pytest.raises(CrushstoreError, match="applied before"):
        await apply_changes(target, io.BytesIO(file), "copy", unseen)
    await target.remove("copy@2")
    with pytest.raises(CrushstoreError, match="rollback copy@1"):
        await apply_changes(target, io.BytesIO(file), "copy", unseen)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file[:-1], "cut short"),
        (lambda file: file[:-100] + b"!" + file[-99:], "checksum"),
        (lambda file: file + file, "after its end"),
        (lambda file: MAGIC + b"\0\2" + file[len(MAGIC) + 2 :], "format 2"),
        (lambda file: bytes(4096), "not made by"),
    ],
)
@in_loop
async def test_a_bad_file_changes_nothing(spoil, message):
    _, images, target = await prepared()
    with pytest.raises(CrushstoreError, match=message):
        await apply_changes(target, io.BytesIO(spoil(await changes(images, "a@2", "a@1"))), "copy", unseen)
    assert same(await content_of(target, "copy"), b"a" * 4 * MIB)


@in_loop
async def test_a_change_that_was_lost_is_not_left_out():
    client, images, _ = await prepared()
    client.lose(client.stripes()[0].name)
    with pytest.raises(CrushstoreError, match="lost"):
        await changes(images, "a@2", "a@1")
