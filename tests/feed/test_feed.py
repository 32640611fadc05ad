"""The feed in the in-memory rig: what it says, in what order, and for how long."""

import asyncio
import random
from dataclasses import replace as tuned

import pytest
from msgspec.structs import replace

from crushstore.admin.consumers import Cursor
from crushstore.feed import consumers
from crushstore.namespace.calls.moves import FinishMove
from crushstore.namespace.history import reader
from crushstore.namespace.history.reader import Feed
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.objects import shard_end
from crushstore.namespace.model.records import Change, Details, Lock
from crushstore.namespace.moves.splits import split_at
from osd.methods.shard.chores import tending
from osd.methods.shard.state import load_shard
from tests.guards import noticed_by
from tests.namespace.rig import TINY, play

LOGGED = BucketSettings(log_seconds=10**6)


async def read_all(bucket, cursor=None):
    feed, entries, cursor = Feed(bucket), [], cursor or Cursor()
    while True:
        batch = await feed.read(cursor)
        entries, cursor = entries + batch.entries, batch.cursor
        if not batch.more:
            return entries, cursor


def records(rig, kinds):
    return [key for stored in rig.named("/shard/").values() for key in stored.keys if key[:1] in kinds]


async def split_every_shard(bucket):
    for low in bucket.info.shards:
        await split_at(bucket, low, (low + shard_end(bucket.info, low)) // 2, by_bytes=False)
        await bucket.refresh()


def test_each_kind_of_change_is_told_once():
    async def scenario(rig, bucket):
        cursor = None

        async def told(*expected):
            nonlocal cursor
            await Feed(bucket).end()
            entries, cursor = await read_all(bucket, cursor)
            assert sorted((each.action, each.key, each.other, each.gone) for each in entries) == sorted(expected)
            assert all(entry.actor.user == "admin" for entry in entries)
            return entries

        await bucket.put("a/x", b"1" * 100)
        assert (await told(("put", "a/x", "", False)))[0].size == 100
        await bucket.update("a/x", Change(tags={"k": "v"}))
        await told(("update", "a/x", "", False))
        for old, new in (("a/x", "a/y"), ("a/y", "b/y"), ("b/y", "c/y")):
            await bucket.rename(old, new)
            await told(("rename", old, new, True), ("rename", new, old, False))
        await bucket.rename("c/", "d/")
        await told(("rename", "c/y", "d/y", True), ("rename", "d/y", "c/y", False))
        await bucket.link("d/y", "e/z")
        await told(("update", "d/y", "", False), ("link", "e/z", "d/y", False))
        file = await bucket.open_file("e/z")
        await file.lock(Lock(1, True))
        await file.write([(0, b"2")])
        await file.flush()
        file.close()
        assert (await told(("write", "e/z", "", False)))[0].linked
        await bucket.update("d/y", Change(tags={}))
        assert (await told(("update", "d/y", "", False)))[0].linked
        for key in ("d/y", "e/z", "missing"):
            await bucket.delete(key)
        await told(("delete", "d/y", "", True), ("delete", "e/z", "", True))
        file = bucket.new_file("new", Details())
        await file.flush()
        file.close()
        await told(("put", "new", "", False))
        for name in ("", "1", "2", "3"):
            await bucket.put(f"big/{name}", b"")
        _, cursor = await read_all(bucket, cursor)
        await bucket.rename("big/", "large/")
        assert (await told(("rename", "large/", "big/", False)))[0].whole
        await bucket.delete("large/1")
        await told(("delete", "large/1", "", True))
        await bucket.configure(lambda old: replace(old, versioning="enabled", documents={"policy": b"{}"}))
        assert (await told(("configure", "", "", False)))[0].detail == "versioning=enabled, policy"
        deleted = await bucket.delete("new")
        entry = (await told(("delete", "new", "", True)))[0]
        assert (entry.marker, entry.version) == (True, deleted.version)

    play(scenario, settings=LOGGED)


def test_a_bucket_without_a_feed_writes_nothing_and_one_with_it_writes_one_record():
    async def scenario(rig, bucket):
        async def writes(key):
            before = rig.work["writes"]
            await bucket.put(key, b"x")
            return rig.work["writes"] - before

        await writes("a")
        plain = await writes("b")
        assert not records(rig, b"jq")
        await bucket.configure(lambda old: replace(old, log_seconds=60))
        await writes("c")
        assert await writes("d") == plain + 1
        counted = [replace(load_shard(stored).usage) for stored in rig.named("/shard/").values()]
        rig.new_term()
        assert [load_shard(stored).usage for stored in rig.named("/shard/").values()] == counted
        await asyncio.sleep(100)
        assert not records(rig, b"jq")
        await rig.audit()

    play(scenario)


async def replay_matches(rig, bucket, converts=False):
    """Whoever applies the entries in the order that they come ends with the bucket's files."""
    chance, files, cursor = random.Random(rig.random.random()), {}, Cursor()
    if converts:
        rig.features, features = (), rig.features
        bucket = await rig.namespace().create_bucket("old", settings=LOGGED)
        rig.features = features
    else:
        await bucket.configure(lambda old: LOGGED)
    feed = Feed(await rig.namespace().bucket(bucket.name))

    async def follow():
        nonlocal cursor, files
        batch = await feed.read(cursor, limit=2)
        cursor = batch.cursor
        for entry in batch.entries:
            if entry.whole:
                files = {key.replace(entry.other, entry.key): etag for key, etag in files.items()}
            elif entry.gone:
                assert files.pop(entry.key, None) == entry.etag
            elif entry.key:
                files[entry.key] = entry.etag
        return batch.more

    folders = ["f0/", "f1/", "f2/"]
    for step in range(120):
        index, keys = chance.randrange(3), [key async for key, _ in bucket.walk()]
        key, roll = folders[index] + str(chance.randrange(5)), chance.random()
        if roll < 0.6 or not keys:
            await bucket.put(key, b"%d" % step)
        elif roll < 0.7:
            await bucket.delete(key)
        elif roll < 0.8:
            await bucket.rename(chance.choice(keys), key)
        elif roll < 0.9 and any(key.startswith(folders[index]) for key in keys):
            await bucket.rename(folders[index], f"g{step}/")
            folders[index] = f"g{step}/"
        else:
            await follow()
        if step == 40:
            await (bucket.convert() if converts else split_every_shard(bucket))
        if step % 30 == 0:
            rig.new_term()
    await feed.end()
    while await follow():
        pass
    assert files == {key: head.etag async for key, head in bucket.walk()}


@pytest.mark.parametrize("converts", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_order_holds_through_renames_splits_and_a_conversion(seed, converts):
    play(replay_matches, converts, seed=seed)


@noticed_by(play, replay_matches)
def test_a_reader_that_does_not_wait_for_an_era_to_end_is_noticed(patch):
    patch.set(reader, "_ORDER", lambda entry: (0, entry.time_ns))


def test_the_end_is_past_a_rename_that_was_acknowledged_before_its_shards_finished():
    async def scenario(rig, bucket):
        await bucket.put("a/x", b"")
        source = bucket.shard_of(b"a/x")
        target = next(key for key in (f"{n}/x" for n in range(99)) if bucket.shard_of(key.encode()) != source)

        async def never_finish(name, call):
            if isinstance(call, FinishMove):
                await asyncio.Event().wait()

        await bucket.put(target, b"")
        bucket.client.before = never_finish
        await bucket.rename("a/x", target)
        other = await rig.bucket()
        mark = await Feed(other).end()
        await asyncio.sleep(20)
        assert (await read_all(other, mark))[0] == []
        assert [entry.action for entry in (await read_all(other))[0]].count("rename") == 2

    play(scenario, settings=LOGGED)


def test_backlogs_are_bounded():
    async def scenario(rig, bucket):
        tending.TUNING = tuned(TINY, fold_entries=5, backlog_entries=20)
        await consumers.add(bucket, "mirror", b"")
        await consumers.change(bucket, {"notify/x": b""}, every_change=True, ready=True)
        for step in range(300):
            await bucket.put(f"d/{step % 7}", b"%d" % step)
        await bucket.put("d/once", b"")
        for step in range(100):
            await bucket.put("d/0", b"%d" % step)
        await asyncio.sleep(30)
        entries = [entry for entry in (await read_all(bucket))[0] if entry.key]
        assert len(entries) <= 8 + 20
        assert {entry.key: entry.etag for entry in entries} == {key: head.etag async for key, head in bucket.walk()}
        assert (await consumers.of_bucket(bucket))["notify/x"].dropped == 401 - len(entries)
        for name in ("mirror", "notify/x"):
            await consumers.remove(bucket, name)
        await asyncio.sleep(30)
        assert not records(rig, b"jq")
        await rig.audit()

    play(scenario)
