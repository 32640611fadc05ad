import asyncio

import pytest
from msgspec.structs import replace

from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketSettings, DefaultRetention
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Change
from tests.namespace.rig import TINY, contents, refusal_of
from tests.namespace.scenarios import BIG, FILES, fill
from tests.namespace.undo.test_trash import edit, play

KEYS = ["a", "b", "d/", "d/a", "d/b", "d/e/a", "d-", "e/a", "e/b"]


async def view(rig, name):
    return await rig.namespace().bucket(f"bkt@{name}")


async def top_names(bucket):
    names, after = [], ""
    while after is not None:
        page = await bucket.list(delimiter="/", after=after, limit=2)
        names, after = names + page.prefixes + [key for key, _ in page.files], page.next_after
    return sorted(names)


async def change_at_random(rig, bucket):
    random = rig.random
    one, other = random.sample([key for key in KEYS if key != "d/"], 2)
    data = random.randbytes(random.choice((5, 30, 300)))

    async def copy():
        await bucket.copy_from(await bucket.open(one), other)

    async def prune():
        for version in (await bucket.list_versions(one)).versions[:2]:
            await bucket.delete(version.key, version.head.version)

    changes = (
        *[lambda: bucket.put(one, data), lambda: edit(bucket, one, random.randrange(200), data)] * 3,
        lambda: bucket.put("d/", b""),
        lambda: bucket.delete(random.choice(KEYS)),
        lambda: bucket.rename(one, other),
        lambda: bucket.rename(*random.sample(("d/", "e/", "f/", "f/g/"), 2)),
        lambda: bucket.link(one, other),
        lambda: bucket.update(one, Change(tags={"t": data[:2].hex()})),
        lambda: asyncio.sleep(20),
        copy,
        prune,
    )
    await refusal_of(random.choice(changes)())


@pytest.mark.parametrize("seed", range(6))
def test_snapshots_read_diff_and_restore_as_the_bucket_was(seed):
    async def scenario(rig, bucket):
        rig.configure(shard_split_bytes=(4000, 1 << 30)[seed % 2])
        taken = {}
        for step in range(240):
            await change_at_random(rig, bucket)
            if step % 15 == 14:
                await bucket.snapshots.create(f"s{step}")
                taken[f"s{step}"] = await contents(bucket), await top_names(bucket)
            if step % 40 == 39:
                await bucket.snapshots.remove(name := rig.random.choice(sorted(taken)))
                del taken[name]
        await bucket.trash.empty()
        await asyncio.sleep(100)
        for name, (files, names) in taken.items():
            snapshot, other = await view(rig, name), rig.random.choice(sorted(taken))
            assert (await contents(snapshot), await top_names(snapshot)) == (files, names)
            assert await snapshot.has_keys_under("e/") == any(key.startswith("e/") for key in files)
            changes = {change.key: change.change for change in await bucket.snapshots.diff(name, other)}
            theirs = taken[other][0]
            assert {key for key in changes if changes[key] == "added"} == theirs.keys() - files.keys()
            assert {key for key in changes if changes[key] == "removed"} == files.keys() - theirs.keys()
            assert all(key in changes for key in files if files[key] != theirs.get(key))
        for name in rig.random.sample(sorted(taken), 3):
            await bucket.snapshots.restore(name)
            assert await contents(bucket) == taken[name][0] and not await bucket.snapshots.diff(name)
        for name in taken:
            await bucket.snapshots.remove(name)
        await rig.audit()

    play(scenario, seed=seed, settings=BucketSettings(("off", "off", "enabled")[seed % 3]))


def test_a_snapshot_costs_nothing_until_something_changes_and_then_only_what_it_sees():
    async def scenario(rig, bucket):
        await fill(bucket, {f"k{n}": b"small" for n in range(300)} | {"big": BIG})
        rig.work.clear()
        await bucket.snapshots.create("s")
        assert rig.work["writes"] < 50 and not (await bucket.usage()).snapshot_bytes
        for _ in range(10):
            await edit(bucket, "big", 64, bytes(64))
        await asyncio.sleep(60)
        assert len(rig.named("chunk/")) == 9 and (await bucket.usage()).snapshot_bytes == 64
        rig.work.clear()
        assert [change.key for change in await bucket.snapshots.diff("s")] == ["big"] and rig.work["reads"] < 50
        await bucket.delete("big")
        assert (await bucket.trash.empty()).held_files == 1

    play(scenario)


def test_nobody_can_change_one_and_bad_names_are_refused():
    async def scenario(rig, bucket):
        await fill(bucket, {"a": BIG})
        await bucket.snapshots.create("s")
        snapshot = await rig.namespace().bucket("bkt_s")
        changes = (
            snapshot.put("b", b"b"),
            snapshot.put("b", BIG),
            snapshot.delete("a"),
            snapshot.rename("a", "b"),
            snapshot.link("a", "b"),
            snapshot.update("a", Change(tags={})),
            snapshot.uploads.create("b"),
            snapshot.configure(lambda settings: replace(settings, quota_bytes=1)),
            snapshot.remove(),
            snapshot.snapshots.remove("s"),
            snapshot.trash.empty(),
            edit(snapshot, "a", 0, b"x"),
            (await rig.namespace().bucket("bkt", actor=Actor("bob", "s3", ""))).snapshots.remove("s"),
        )
        assert {await refusal_of(change) for change in changes} == {Code.READ_ONLY}
        assert await refusal_of(bucket.snapshots.create("s")) == Code.EXISTS
        assert {await refusal_of(bucket.snapshots.create(name)) for name in ("", "a/b", "..", "é")} == {
            "InvalidArgument"
        }
        assert await refusal_of(view(rig, "t")) == Code.NO_SUCH_SNAPSHOT
        assert await refusal_of(bucket.snapshots.restore("s", "typo")) == Code.NO_SUCH_KEY
        await bucket.delete("a")
        assert await refusal_of(bucket.remove()) == Code.BUCKET_NOT_EMPTY
        assert await contents(snapshot) == {"a": BIG}

    play(scenario)


def test_an_open_file_outlasts_its_snapshot_and_a_handle_never_passes_to_another():
    async def scenario(rig, bucket):
        await bucket.put("a", BIG)
        await bucket.snapshots.create("s")
        await bucket.put("a", b"new")
        namespace = rig.namespace()
        snapshot = await namespace.bucket("bkt@s")
        reader, unused = await snapshot.open("a"), await namespace.bucket("bkt@s")
        await bucket.snapshots.remove("s")
        await bucket.snapshots.create("s")
        await asyncio.sleep(200)
        assert await reader.read() == BIG and await unused.get("a") == b"new"
        assert await refusal_of(snapshot.get("a")) == Code.NO_SUCH_SNAPSHOT

    play(scenario, settings=BucketSettings(trash_seconds=0))


def test_a_restore_keeps_to_its_path_to_the_quota_and_to_object_lock():
    async def scenario(rig, bucket):
        await fill(bucket, FILES)
        await bucket.snapshots.create("s")
        locked = [(await bucket.put(key, b"new")).version for key in ("old/11", "old/new", "other")]
        used = (await bucket.usage()).bytes
        await bucket.configure(lambda settings: replace(settings, quota_bytes=used + 1))
        assert await refusal_of(bucket.snapshots.restore("s")) == Code.QUOTA_EXCEEDED
        assert await bucket.get("old/new") == b"new"
        await bucket.configure(lambda settings: replace(settings, quota_bytes=None))
        await bucket.snapshots.restore("s", "old")
        assert await contents(bucket) == FILES | {"other": b"new"}
        assert await bucket.get("old/11", locked[0]) == await bucket.get("old/new", locked[1]) == b"new"

    play(scenario, settings=BucketSettings("enabled", True, DefaultRetention("COMPLIANCE", 1)))


def test_a_large_folder_that_was_renamed_is_seen_where_it_was():
    async def scenario(rig, bucket):
        files = {f"old/{n}": b"%d" % n for n in range(3 * TINY.batch_records + 20)}
        await fill(bucket, files)
        await bucket.snapshots.create("s")
        await bucket.rename("old/", "new/")
        await bucket.put("new/1", b"changed")
        assert bucket.info.prefixes and await contents(await view(rig, "s")) == files
        assert len(await bucket.snapshots.diff("s")) == 2 * len(files)
        assert [row.key for row in await bucket.trash.list()] == ["new/1"]
        await bucket.snapshots.restore("s")
        assert await contents(bucket) == files

    play(scenario)


def test_a_schedule_takes_them_and_keeps_that_many():
    async def scenario(rig, bucket):
        await bucket.snapshots.create("mine")
        await bucket.snapshots.schedule(hourly=3, daily=2)
        await asyncio.sleep(3 * 480)
        snapshots = await bucket.snapshots.list()
        assert sorted(each.period for each in snapshots) == ["", "daily", "daily", "hourly", "hourly", "hourly"]
        hourly = [each.created_ns // (20 * 10**9) for each in snapshots if each.period == "hourly"]
        assert hourly == list(range(hourly[0], hourly[0] + 3))
        await bucket.snapshots.schedule()
        await asyncio.sleep(500)
        assert await bucket.snapshots.list() == snapshots

    play(scenario, settings=BucketSettings(day_seconds=480))
