import asyncio
import functools

from msgspec.structs import replace

from crushstore.namespace.calls.claims import PutRestored
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketSettings, LifecycleRule
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Details, Posix
from osd.methods.shard.state import Shard
from osd.methods.shard.undo import trash
from tests.guards import noticed_by
from tests.namespace import rig as rigs
from tests.namespace.rig import contents, refusal_of
from tests.namespace.scenarios import BIG, FILES, fill, stall

BOB = Actor("bob", "s3", "192.0.2.7")
play = functools.partial(rigs.play, settings=BucketSettings())


def posix(mode):
    return Details("bob", posix=Posix(mode, 7, 8, 1, 2, 3, xattrs={b"user.a": b"b"}), tags={"x": "y"})


async def edit(bucket, key, offset, data, size=None):
    file = await bucket.open_file(key)
    if size is not None:
        await file.truncate(size)
    await file.write([(offset, data)])
    head = await file.flush()
    file.close()
    return head


def test_each_way_to_lose_a_file_is_listed_and_can_be_undone():
    async def scenario(rig, bucket):
        bobs = await rig.namespace().bucket("bkt", actor=BOB)
        for size in (10, len(BIG)):
            files = {f"{size}/{name}": BIG[:size] for name in ("deleted", "put", "renamed over", "truncated", "edited")}
            await fill(bucket, files | {"new": b"new"})
            await bobs.delete(f"{size}/deleted")
            await bobs.put(f"{size}/put", b"new")
            await bobs.rename("new", f"{size}/renamed over")
            await edit(bobs, f"{size}/truncated", 0, b"new", 0)
            await edit(bobs, f"{size}/edited", 0, b"new")
            await asyncio.sleep(100)
            rows = await bucket.trash.list(str(size))
            assert [row.action for row in rows] == ["truncate", "rename", "put", "delete"]
            assert {(row.size, row.actor) for row in rows} == {(size, BOB)}
            restored = await bucket.trash.restore(str(size))
            assert (restored.files, len(restored.in_the_way)) == (1, 3) and await bucket.get(f"{size}/put") == b"new"
            assert (await bucket.trash.restore(str(size), replace=True)).files == 3
            assert (await contents(bucket)).items() >= (files | {f"{size}/edited": b"new" + BIG[3:size]}).items()
        await rig.audit()

    play(scenario)


def test_a_tree_comes_back_with_its_details_times_folders_and_links():
    async def scenario(rig, bucket):
        await bucket.put("top/", b"", posix(0o40700))
        await bucket.put("top/in/", b"", posix(0o40750))
        await bucket.put("top/in/a", BIG, posix(0o100600))
        await bucket.put("top/in/b", b"b", posix(0o100400))
        await bucket.link("top/in/a", "top/in/a2")
        await bucket.link("top/in/b", "outside")
        before = {key: head async for key, head in bucket.walk("top")}
        for key in before:
            await bucket.delete(key)
        await asyncio.sleep(100)
        assert {row.key: row.size for row in await bucket.trash.list()} == {key: at.size for key, at in before.items()}
        await bucket.trash.restore("top/in")
        after = {key: head async for key, head in bucket.walk("top")}
        for key, head in before.items():
            assert replace(after[key].details.posix, ctime_ns=0) == replace(head.details.posix, ctime_ns=0)
            assert (after[key].modified_ns, after[key].link_count) == (head.modified_ns, head.link_count)
        assert after["top/in/a"].file_id == after["top/in/a2"].file_id and await bucket.get("top/in/a2") == BIG
        assert after["top/in/b"].file_id == (await bucket.head("outside")).file_id
        assert not await bucket.trash.list()
        await rig.audit()

    play(scenario)


def test_a_linked_file_that_is_truncated_comes_back_and_one_that_is_erased_goes():
    async def scenario(rig, bucket):
        await bucket.put("a", BIG)
        await bucket.link("a", "b")
        await edit(bucket, "b", 0, b"new", 0)
        await bucket.trash.restore("b", to="old")
        assert await bucket.get("old") == BIG
        for key in "ab":
            await bucket.delete(key)
        await bucket.trash.empty("a")
        assert [row.size for row in await bucket.trash.list()] == [3]
        await bucket.trash.empty("b")
        assert not (await bucket.usage()).trash_records

    play(scenario)


def test_an_interrupted_restore_can_be_run_again():
    async def scenario(rig, bucket):
        await fill(bucket, FILES)
        await fill(bucket, dict.fromkeys(FILES, b"ruined"))
        dying = await rig.bucket()
        reached, _ = stall(dying.client, PutRestored, lambda name, call: call.key == b"old/7")
        restore = asyncio.create_task(dying.trash.restore("old", replace=True))
        await reached.wait()
        await asyncio.sleep(1)
        restore.cancel()
        assert (await bucket.trash.restore("old", replace=True)).files == 1
        assert (await bucket.trash.restore("old", replace=True)).files == 0
        assert await contents(bucket) == FILES
        await bucket.trash.restore("old/3", replace=True)
        assert await bucket.get("old/3") == b"ruined"
        await rig.audit()

    play(scenario)


def test_since_an_id_and_another_place():
    async def scenario(rig, bucket):
        for data in (b"1", b"2", b"3"):
            await bucket.put("d/a", data)
        await asyncio.sleep(100)
        await bucket.put("d/b", b"b")
        await bucket.put("dd", b"dd")
        await asyncio.gather(bucket.delete("d/b"), bucket.delete("dd"))
        await bucket.trash.restore("d", since_seconds=50, to="e")
        await bucket.trash.restore("d/a", row_id=(await bucket.trash.list("d/a"))[1].id, to="f/")
        assert await contents(bucket) == {"d/a": b"3", "e/b": b"b", "f/a": b"1"}
        assert await refusal_of(bucket.trash.restore("nothing")) == Code.NO_SUCH_KEY

    play(scenario)


def test_the_trash_counts_towards_no_quota_and_a_restore_does():
    async def scenario(rig, bucket):
        for key in "abc":
            await bucket.put(key, BIG)
            await bucket.delete(key)
        assert await refusal_of(bucket.trash.restore()) == Code.QUOTA_EXCEEDED
        assert not await contents(bucket) and len(await bucket.trash.list()) == 3
        assert (await bucket.usage()).trash_bytes == 3 * len(BIG)

    play(scenario, settings=BucketSettings(quota_bytes=2 * len(BIG)))


def test_it_expires_and_gives_way_oldest_first():
    async def scenario(rig, bucket):
        await bucket.trash.keep(1000)
        for key in "abc":
            await bucket.put(key, BIG)
            await bucket.delete(key)
            await asyncio.sleep(300)
        await asyncio.sleep(150)
        assert [row.key for row in await bucket.trash.list()] == ["c", "b"] and len(rig.named("chunk/")) == 16
        rig.trash_seconds = 600
        await asyncio.sleep(4)
        assert [row.key for row in await bucket.trash.list()] == ["c"] and len(rig.named("chunk/")) == 8
        await bucket.trash.keep(0)
        await asyncio.sleep(30)
        assert not rig.named("chunk/")

    play(scenario)


def test_what_a_lifecycle_rule_expires_can_be_restored_and_scratch_cannot():
    async def scenario(rig, bucket):
        await fill(bucket, {"a": BIG, "scratch": BIG})
        await bucket.delete("scratch", trash=False)
        await asyncio.sleep(60)
        assert [(row.key, row.action, row.actor) for row in await bucket.trash.list()] == [("a", "expire", None)]

    play(scenario, settings=BucketSettings(lifecycle=(LifecycleRule(expire_days=1),), day_seconds=10))


def test_a_removed_bucket_comes_back_and_a_stranger_of_that_name_sees_nothing_of_it():
    async def scenario(rig, bucket):
        namespace = rig.namespace()
        await fill(bucket, FILES)
        await asyncio.gather(*map(bucket.delete, FILES))
        await bucket.remove()
        await asyncio.sleep(200)
        strangers = await namespace.create_bucket("bkt", owner="eve", settings=BucketSettings(trash_seconds=0))
        assert not await strangers.trash.list()
        await strangers.remove()
        assert len(await (await namespace.trash("bkt")).list()) == len(FILES)
        back = await namespace.restore_bucket("bkt")
        await back.trash.restore()
        assert await contents(back) == FILES and back.info.settings.quota_bytes == 10**6
        await rig.audit()
        assert len(rig.named("/shard/")) == len(back.info.shards) and not await namespace.removed_buckets()

    play(scenario, settings=BucketSettings(quota_bytes=10**6))


async def a_version_in_the_trash_keeps_what_it_shared(rig, bucket):
    await bucket.configure(lambda settings: replace(settings, versioning="enabled"))
    first = await bucket.put("k", BIG)
    second = await edit(bucket, "k", 0, b"body")
    await edit(bucket, "k", 100, b"run")
    await bucket.delete("k", second.version)
    await bucket.delete("k", first.version, trash=False)
    await bucket.delete("k", (await bucket.head("k")).version, trash=False)
    await asyncio.sleep(100)
    await bucket.trash.restore("k")
    assert await bucket.get("k") == b"body" + BIG[4:]
    await rig.audit()


@noticed_by(play, a_version_in_the_trash_keeps_what_it_shared)
def test_garbage_overtakes_the_trash(patch):
    @patch.around(trash, "add")
    def _(add, shard, suffix, path, cause, head, entries):
        if head:
            add(shard, suffix, path, cause, head, entries)
        for entry in () if head else entries:
            trash.garbage.queue(shard, suffix, entry, 0)


@noticed_by(play, a_version_in_the_trash_keeps_what_it_shared)
def test_the_trash_shares_a_body(patch):
    patch.set(Shard, "with_own_bodies", lambda shard, suffix, head, shared=None: head)


def test_the_latest_version_comes_back_whichever_went_last():
    async def scenario(rig, bucket):
        versions = [(await bucket.put("k", data)).version for data in (b"old", b"new")]
        for version in reversed(versions):
            await bucket.delete("k", version)
        await bucket.trash.restore()
        assert await contents(bucket) == {"k": b"new"}

    play(scenario, settings=BucketSettings("enabled"))


def test_a_folder_goes_back_to_a_time():
    async def scenario(rig, bucket):
        await fill(bucket, {"d/same": b"1", "d/changed": BIG, "d/deleted": b"3", "d/gone": b"4", "dd": b"5"})
        await bucket.delete("d/gone")
        then, wanted = rig.time_ns(), await contents(bucket)
        await fill(bucket, {"d/changed": b"new", "d/added": b"new", "d/gone": b"new", "dd": b"new"})
        await bucket.delete("d/deleted")
        restored = await bucket.restore_time("d", then)
        assert (restored.files, restored.deleted) == (2, 2) and await contents(bucket) == wanted | {"dd": b"new"}
        assert (await bucket.restore_time("d", then)).files == 0
        assert await refusal_of(bucket.restore_time("d", 5)) == Code.NO_SUCH_VERSION

    play(scenario, settings=BucketSettings("enabled"))
