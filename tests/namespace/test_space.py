"""What edited files take: holes stay holes, dead bytes go, and little is rewritten."""

import asyncio
import random
from dataclasses import replace

import msgspec

from crushstore.namespace.editing import compaction
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Details
from crushstore.namespace.routing.tuning import Tuning
from osd.methods.shard.chores import collection
from osd.methods.shard.slot import Slot
from tests.guards import noticed_by
from tests.namespace.rig import TINY, play, refusal_of

WINDOW = 1 << 16
SMALL = Tuning(chunk_bytes=WINDOW, inline_bytes=64, patch_bytes=64, compact_runs=16)


def chunk_bytes(rig):
    return sum(len(value) for chunk in rig.named("chunk/").values() for value in chunk.values.values())


async def synced(file, offset, data):
    await file.write([(offset, data)])
    await file.flush()


async def holes_stay_holes(rig, _):
    file = (await rig.bucket(SMALL)).new_file("k", Details())
    offsets = [5000 + 1000 * number for number in range(120)]
    for offset in offsets:
        await synced(file, offset, b"x")
    await rig.audit()
    assert chunk_bytes(rig) == len(offsets) and len(rig.named("chunk/")) <= 2 * SMALL.compact_runs
    assert await file.data_ranges() == [(offset, offset + 1) for offset in offsets]


async def dead_bytes_go(rig, _):
    bucket = await rig.bucket(SMALL)
    await bucket.put("k", wanted := random.Random(0).randbytes(WINDOW))
    for number in range(10):
        file = await bucket.open_file("k")
        await synced(file, 100 * number, data := bytes([number]) * (WINDOW // 2))
        wanted = wanted[: 100 * number] + data + wanted[100 * number + len(data) :]
        file.close()
    for size in (WINDOW, *(int(WINDOW * 0.9**times) for times in range(1, 30, 2))):
        file = await bucket.open_file("k")
        await file.truncate(size)
        await file.flush()
        file.close()
        await rig.audit()
        assert chunk_bytes(rig) <= size * 4 / 3 and await bucket.get("k") == wanted[:size]


async def appends_leave_old_bytes_alone(rig, _):
    bucket = await rig.bucket(SMALL)
    await bucket.put("log", bytes(WINDOW * 3 // 4))
    [first] = rig.named("chunk/")
    file = await bucket.open_file("log")
    for _ in range(200):
        await synced(file, file.size, b"line\n")
    await rig.audit()
    assert first in rig.named("chunk/") and len(rig.named("chunk/")) <= SMALL.compact_runs


@noticed_by(play, holes_stay_holes)
def test_compaction_fills_holes(patch):
    patch.around(compaction, "by_window")(lambda real, spans, window: real([(spans[0][0], spans[-1][1])], window))


@noticed_by(play, dead_bytes_go)
def test_a_lost_tail_is_not_noticed(patch):
    async def never(*_):
        return False

    patch.set(compaction.Compactor, "_is_longer", never)


@noticed_by(play, appends_leave_old_bytes_alone)
def test_compaction_takes_the_whole_window(patch):
    patch.set(compaction, "_too_small", lambda live, most: list(live))


def test_a_file_with_no_name_sheds_what_it_overwrote_and_can_be_named():
    async def scenario(rig, bucket):
        file = bucket.new_file("unnamed", Details())
        file.orphan()
        for number in range(200):
            await file.write([(0, bytes([number]) * 128)])
        assert (await file.give_name("named", Details())).size == 128
        await rig.audit()
        assert await bucket.get("named") == bytes([199]) * 128 and chunk_bytes(rig) == 128

    play(scenario)


def test_files_past_the_memory_budget_keep_their_bytes_and_their_writes():
    async def scenario(rig, _):
        bucket = await rig.bucket(replace(TINY, open_bytes=50))
        files = [bucket.new_file(str(number), Details()) for number in range(20)]
        for start in (0, 10):
            for number, file in enumerate(files):
                await file.write([(start, bytes([number + start + 1]) * 10)])
        for number, file in enumerate(files):
            wanted = bytes([number + 1] * 10 + [number + 11] * 10)
            assert await file.read(0, 99) == wanted
            await file.flush()
            assert await bucket.get(str(number)) == wanted

    play(scenario)


async def a_reader_pins_only_what_it_sees(rig, _):
    bucket = await rig.bucket(SMALL)
    await bucket.put("k", old := random.Random(0).randbytes(8 * WINDOW))
    reader, file = await (await rig.bucket(SMALL)).open_file("k"), await bucket.open_file("k")
    for number in range(10):
        await synced(file, 0, bytes([number]) * len(old))
    await asyncio.sleep(60)
    assert chunk_bytes(rig) == 2 * len(old) and await reader.read(0, len(old)) == old


@noticed_by(play, a_reader_pins_only_what_it_sees)
def test_a_hold_covers_later_revisions(patch):
    patch.set(collection, "_first_revision", lambda entry: 0)


async def versions_count_shared_bytes_once(rig, _):
    bucket = await rig.bucket(SMALL)
    await bucket.configure(lambda old: msgspec.structs.replace(old, versioning="enabled", quota_bytes=2 * WINDOW + 500))
    versions = [(await bucket.put("k", bytes(2 * WINDOW))).version]
    file = await bucket.open_file("k")
    for number in range(50):
        await synced(file, 1000 + 20 * (number % 3), b"x" * 10)
        versions.append(file.head.version)
    assert (await bucket.usage()).bytes == 2 * WINDOW + 500
    assert await refusal_of(synced(file, 1000, b"y")) == Code.QUOTA_EXCEEDED
    file.close()
    for version in random.Random(0).sample(versions, 50):
        await bucket.delete("k", version)
        assert 2 * WINDOW <= (await bucket.usage()).bytes <= 2 * WINDOW + 500
    assert (await bucket.usage()).bytes == 2 * WINDOW


@noticed_by(play, versions_count_shared_bytes_once)
def test_a_version_goes_with_the_count_of_what_it_shared(patch):
    patch.set(Slot, "_share_anew", lambda *arguments: None)
