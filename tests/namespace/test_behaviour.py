"""What callers can rely on, case by case."""

import asyncio
import functools
import hashlib
import itertools
import stat

import pytest
from msgspec.structs import replace

from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.namespace.model.bucket_records import BucketSettings, DefaultRetention, LifecycleRule
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.file.content_types import content_type_of
from crushstore.namespace.model.file.locks import with_lock
from crushstore.namespace.model.objects import shard_name
from crushstore.namespace.model.records import Change, Condition, Details, Head, Lock, Posix
from crushstore.namespace.routing.tuning import Tuning
from tests.namespace import scenarios
from tests.namespace.rig import TINY, contents, play, refusal_of
from tests.namespace.scenarios import BIG, FILES, RENAMED, fill

POSIX = Posix(stat.S_IFREG | 0o644, 1, 2, 3, 4, 5)


def played(scenario):
    def test():
        play(scenario)

    return test


async def configure(bucket, **changes):
    await bucket.configure(lambda settings: replace(settings, **changes))


@played
async def test_bad_names_are_refused(rig, bucket):
    for key, code in (("", "InvalidKey"), ("a\0b", "InvalidKey"), ("\udc80", "InvalidKey"), ("é" * 4000, "KeyTooLong")):
        assert await refusal_of(bucket.put(key, b"")) == code
    for name in ("ab", "Upper", "a..b", "-ab", "1.2.3.4", "a" * 64, "abc\n", "a_b"):
        assert await refusal_of(rig.namespace().create_bucket(name)) == Code.INVALID_BUCKET_NAME
    assert await refusal_of(rig.namespace().bucket("\udc80")) == Code.NO_SUCH_BUCKET
    assert await refusal_of(bucket.put("k", b"", Details(metadata={"a": "x" * (2 << 20)}))) == "TooLarge"
    odd = dict.fromkeys(["/x", "a//b", "../k", "a", "a/", "a/b", "\r", "+ %", "\x01", "😀", "/", "x" * 7168], b"odd")
    await fill(bucket, odd)
    assert list(await contents(bucket)) == sorted(odd, key=str.encode)


@played
async def test_a_new_small_file_is_one_call_and_two_records(rig, bucket):
    await asyncio.sleep(30)
    rig.work.clear()
    written = await bucket.put("k", b"data")
    assert (rig.work["calls"], rig.work["writes"]) == (1, 2)
    assert written.etag == hashlib.md5(b"data").hexdigest()
    await fill(bucket, {f"k{n}": bytes(n % 40) for n in range(3000)})
    rig.new_term()
    usage = await bucket.usage()
    assert (usage.files, usage.bytes) == (3001, 4 + sum(n % 40 for n in range(3000)))


@played
async def test_a_page_costs_the_same_in_a_large_bucket(rig, _):
    rig.latency_seconds = 0
    costs = []
    for name, count in (("small", 30), ("large", 300)):
        bucket = await rig.namespace(Tuning()).create_bucket(name, settings=BucketSettings("enabled"))
        await fill(bucket, {f"d{folder}/{n}": b"" for folder in range(20) for n in range(count)})
        await asyncio.gather(*(bucket.delete(f"a{n}") for n in range(10 * count)))
        for delimiter, rows in (("", 200), ("/", 20)):
            rig.work.clear()
            page = await bucket.list(delimiter=delimiter, limit=200)
            assert len(page.files) + len(page.prefixes) == rows
            costs.append(rig.work["reads"])
    assert max(costs[0], costs[2]) < 6 * 200 and costs[3] < 1.5 * costs[1]


@played
async def test_a_small_write_into_a_fragmented_file_is_small(rig, _):
    bucket = await rig.bucket(replace_tuning(page_runs=64, compact_runs=100))
    file = bucket.new_file("k", Details())
    for first in range(0, 4000, 500):
        await file.write([(1000 * n, b"x") for n in range(first, first + 500)])
        await file.flush()
    await file.truncate(1 << 50)
    await file.flush()
    rig.work.clear()
    await file.write([(2_000_500, b"y")])
    await file.flush()
    assert rig.work["written_bytes"] < 5000 and rig.work["reads"] < 30
    assert await (await bucket.open("k")).read(2_000_499, 2_000_502) == b"\0y\0"


def replace_tuning(**changes):
    return Tuning(**vars(TINY) | changes)


@played
async def test_appends_are_compacted_and_an_open_writer_holds_no_old_chunks(rig, bucket):
    file = bucket.new_file("log", Details())
    for offset in range(640):
        await file.write([(offset, BIG[offset % 512 :][:1])])
        etag = (await file.flush()).etag
    await rig.audit()
    assert len(rig.named("chunk/")) <= 10 * TINY.compact_runs
    assert await bucket.get("log") == (BIG * 2)[:640] and (await bucket.head("log")).etag == etag


@played
async def test_a_flush_keeps_times_that_were_set_and_drops_checksums(rig, bucket):
    await bucket.put("k", BIG, Details(attributes={"acl": b"a", "bytes:crc": b"c"}, posix=POSIX))
    file = await bucket.open_file("k")
    await file.write([(0, b"x")])
    details = (await file.flush(Change(mtime_ns=7, mode=0o600, xattrs={b"user.a": b"1"}))).details
    assert details.attributes == {"acl": b"a"} and details.posix.ctime_ns > 5
    assert (details.posix.mtime_ns, details.posix.mode) == (7, stat.S_IFREG | 0o600)
    assert await refusal_of(file.flush(Change(xattrs={b"user.b": None}))) == Code.NO_SUCH_ATTRIBUTE
    assert await refusal_of(file.flush(Change(xattrs={b"user.a": b""}, xattrs_must="not exist"))) == Code.EXISTS


@played
async def test_pending_writes_follow_a_rename_and_a_link(rig, bucket):
    file = bucket.new_file("a", Details())
    await file.flush()
    await file.write([(0, BIG)])
    await bucket.rename("a", "b")
    file.renamed("b")
    await file.flush()
    await file.write([(512, BIG)])
    await (await rig.bucket()).link("b", "c")
    assert (await file.flush()).link_count == 2
    assert await contents(bucket) == {"b": BIG * 2, "c": BIG * 2}
    await rig.audit()


@played
async def test_an_orphan_stays_usable_and_never_comes_back(rig, bucket):
    await bucket.put("k", BIG)
    file = await bucket.open_file("k")
    await bucket.delete("k")
    file.orphan()
    await file.write([(512, BIG)])
    await file.flush()
    await asyncio.sleep(100)
    assert await file.read(0, 2000) == BIG * 2 and await contents(bucket) == {}
    file.close()
    await rig.audit()


@played
async def test_a_file_and_a_folder_cannot_be_made_under_one_name(rig, bucket):
    await fill(bucket, {"d/": b"", "f": b"x"})
    file, folder, _ = await bucket.look_up("d")
    assert file is None and folder.size == 0
    assert await refusal_of(bucket.new_file("d", Details()).flush()) == Code.EXISTS
    assert await refusal_of(bucket.put("f/", b"", condition=Condition(twin_absent=True))) == Code.PRECONDITION_FAILED
    assert await refusal_of(bucket.rename("f", "d")) == Code.IS_A_FOLDER
    assert await refusal_of(bucket.rename("d/", "f/")) == Code.NOT_A_FOLDER
    assert await refusal_of(bucket.rename("d/", "d/e/")) == Code.INVALID_ARGUMENT
    await bucket.put("d/k", b"k")
    assert await refusal_of(bucket.remove_folder("d/")) == Code.NOT_EMPTY
    await bucket.rename("d/", "f", exchange=True)
    assert await contents(bucket) == {"d": b"x", "f/": b"", "f/k": b"k"}


@played
async def test_a_put_replaces_one_name_of_a_hard_link(rig, bucket):
    etag = (await bucket.put("a", BIG)).etag
    await bucket.link("a", "b")
    assert (await bucket.link("b", "c")).link_count == 3
    await bucket.update("c", Change(tags={"t": "1"}), condition=Condition(etag=etag))
    assert await refusal_of(bucket.put("a", b"new", condition=Condition(etag="0"))) == Code.PRECONDITION_FAILED
    await bucket.put("a", b"new", condition=Condition(etag=etag))
    await bucket.delete("c")
    await rig.audit()
    head = await bucket.head("b")
    assert (head.link_count, head.details.tags) == (1, {"t": "1"})
    assert await contents(bucket) == {"a": b"new", "b": BIG}


@played
async def test_appends_under_a_lock_lose_nothing(rig, bucket):
    await bucket.put("log", b"")

    async def append(mark):
        file = await (await rig.bucket()).open_file("log")
        for _ in range(30):
            while await file.lock(Lock(1, True)):
                await asyncio.sleep(rig.random.random() / 50)
            await file.write([(file.size, mark * 5)])
            await file.unlock(Lock(1, True))

    await asyncio.gather(append(b"a"), append(b"b"), append(b"c"))
    assert sorted(await bucket.get("log")) == sorted(b"abc" * 150)


def test_locks_split_and_join():
    locks = with_lock([Lock(1, True, 0, 10), Lock(2, False, 20, 30)], Lock(1, False, 3, 5), release=False)
    assert sorted((lock.start, lock.end, lock.exclusive) for lock in locks if lock.owner == 1) == [
        (0, 3, True),
        (3, 5, False),
        (5, 10, True),
    ]
    assert with_lock(locks, Lock(1, True, 3, 5), release=False) == (Lock(2, False, 20, 30), Lock(1, True, 0, 10))
    assert with_lock(locks, Lock(1, True), release=True) == (Lock(2, False, 20, 30),)


@played
async def test_multipart_checks_its_parts(rig, bucket):
    upload, etags = await bucket.uploads.create("k"), []
    for number in (1, 2):
        async with bucket.uploads.part_writer("k", upload.id, number) as writer:
            await writer.write(BIG)
            etags.append((number, (await writer.commit()).etag))
    complete = functools.partial(bucket.uploads.complete, "k", upload.id)
    assert await refusal_of(complete(etags)) == Code.PART_TOO_SMALL
    assert await refusal_of(complete(etags[::-1])) == Code.INVALID_PART_ORDER
    assert await refusal_of(complete([(3, etags[0][1])])) == Code.INVALID_PART
    await rig.audit()
    assert (await bucket.uploads.list()).uploads == [upload]
    written = await complete(etags, min_part_bytes=1)
    assert written.etag == hashlib.md5(hashlib.md5(BIG).digest() * 2).hexdigest() + "-2"
    assert await refusal_of(complete(etags)) == Code.NO_SUCH_UPLOAD


@played
async def test_a_writer_is_used_once(rig, bucket):
    buffer = bytearray(BIG)
    async with bucket.writer("k") as writer:
        await writer.write(buffer)
        assert await writer.md5() == hashlib.md5(BIG).digest()
        buffer[:] = bytes(len(buffer))
        await writer.write(buffer)
        assert (await writer.commit()).etag == hashlib.md5(BIG + buffer).hexdigest()
        for again in (writer.commit(), writer.write(b"x")):
            with pytest.raises(CrushstoreError, match="closed"):
                await again
    await rig.audit()
    assert await bucket.get("k") == BIG + buffer


@played
async def test_lifecycle_rules_run(rig, bucket):
    await configure(bucket, versioning="enabled")
    for key in ("tmp/a", "kept", "kept", "kept", "kept"):
        await bucket.put(key, BIG)
    await bucket.put("tagged", b"", Details(tags={"temporary": "yes"}))
    await bucket.uploads.create("tmp/upload")
    rules = (
        LifecycleRule(prefix="tmp/", expire_days=2, noncurrent_days=1, abort_upload_days=2),
        LifecycleRule(tags={"temporary": "yes"}, expire_days=2),
        LifecycleRule(prefix="kept", noncurrent_days=2, keep_noncurrent=1),
    )
    await configure(bucket, lifecycle=rules, day_seconds=100)
    await asyncio.sleep(190)
    assert len((await bucket.list_versions()).versions) == 6 and (await bucket.uploads.list()).uploads
    await asyncio.sleep(700)
    left = [(version.key, version.head.delete_marker) for version in (await bucket.list_versions()).versions]
    assert left == [("kept", False), ("kept", False), ("tagged", True), ("tagged", False)]
    assert not (await bucket.uploads.list()).uploads
    await rig.audit()


@played
async def test_settings_keep_their_promises(rig, bucket):
    assert await refusal_of(configure(bucket, object_lock=True)) == Code.INVALID_BUCKET_STATE
    assert await refusal_of(bucket.put("k", b"", Details(legal_hold=True))) == Code.NO_OBJECT_LOCK
    await configure(bucket, versioning="enabled", object_lock=True, default_retention=DefaultRetention("GOVERNANCE", 1))
    for undo in ({"versioning": "off"}, {"versioning": "suspended"}, {"object_lock": False}):
        assert await refusal_of(configure(bucket, **undo)) == Code.INVALID_BUCKET_STATE
    version = (await bucket.put("k", b"")).version
    assert await refusal_of(bucket.delete("k", version)) == Code.RETAINED
    assert (await bucket.delete("k", version, bypass_governance=True)).existed


@played
async def test_a_handle_follows_its_name_to_a_new_bucket(rig, bucket):
    await (await rig.bucket()).remove()
    assert await refusal_of(bucket.put("k", b"")) == Code.NO_SUCH_BUCKET
    new = await rig.namespace().create_bucket("bkt")
    await bucket.put("k", b"x")
    assert await new.get("k") == b"x"


@played
async def test_a_lost_shard_is_an_error(rig, bucket):
    del rig.objects[shard_name(bucket.info.id, 0)]
    assert await refusal_of(bucket.list()) == Code.MISSING_SHARD


@played
async def test_one_large_key_does_not_split_its_shard(rig, bucket):
    await configure(bucket, versioning="enabled")
    rig.configure(shard_split_bytes=2000)
    for _ in range(50):
        await bucket.put("k", b"x")
    await rig.audit()
    assert len((await rig.bucket()).info.shards) == TINY.shards


@pytest.mark.parametrize("seed", range(3))
def test_splits_go_on_through_new_terms(seed):
    play(scenarios.writes_during_splits_are_kept, True, seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_rival_moves_all_finish_and_lose_nothing(seed):
    async def scenario(rig, bucket):
        await fill(bucket, {f"{folder}/{n}": BIG[: 20 * n] + folder.encode() for folder in "abc" for n in range(5)})
        before = sorted((await contents(bucket)).values())

        async def work(number):
            other = await rig.bucket()
            for step in range(15):
                one, two = rig.random.sample("abc", 2)
                await other.rename(f"{one}/", f"{two}/", exchange=True)
                await other.rename(f"{one}/{step % 5}", f"{two}/{number}", exchange=True)
                await other.configure(lambda old: replace(old, day_seconds=old.day_seconds + 1))
                assert len((await other.list()).files) == 15

        await asyncio.gather(*map(work, range(4)))
        await rig.audit()
        assert sorted((await contents(bucket)).values()) == before
        assert bucket.info.settings.day_seconds == 86400 + 60

    play(scenario, seed=seed)


MOVES = {
    "file": (
        lambda b: b.rename("old/9", "x/8"),
        {k: v for k, v in FILES.items() if k != "old/9"} | {"x/8": FILES["old/9"]},
    ),
    "folder": (lambda b: b.rename("old/", "new/"), RENAMED),
    "link": (lambda b: b.link("old/9", "link"), FILES | {"link": FILES["old/9"]}),
    "settings": (lambda b: configure(b, day_seconds=5), FILES),
}


def die_at(client, step):
    """Let the client send `step` calls and no more. Returns a list that is not empty once it has died."""
    calls, died = itertools.count(), []

    async def before(name, call):
        if next(calls) >= step:
            died.append(call)
            raise UnavailableError("dead")

    client.before = before
    return died


@pytest.mark.parametrize(
    ("move", "versioning"), [*((move, "off") for move in MOVES), ("file", "enabled"), ("folder", "suspended")]
)
def test_a_crash_at_any_step_leaves_the_old_or_the_new(move, versioning):
    act, after = MOVES[move]
    outcomes = []

    async def scenario(rig, bucket, step):
        await fill(bucket, FILES)
        mover = await rig.bucket()
        died = die_at(mover.client, step)
        await asyncio.gather(act(mover), return_exceptions=True)
        if step % 2:
            await rig.audit()  # Nobody meets its fences.
        found = await contents(bucket)
        assert found == after or (died and found == FILES)
        assert bucket.info == (await rig.bucket()).info
        await rig.audit()
        outcomes.append(bool(died))

    for step in itertools.count():
        play(scenario, step, settings=BucketSettings(versioning))
        if not outcomes[-1]:
            break
    assert step > 5


@pytest.mark.parametrize("removing", [False, True])
def test_a_crash_at_any_step_leaves_a_whole_bucket_or_none(removing):
    async def scenario(rig, bucket, step):
        if not removing:
            await bucket.remove()
        namespace = rig.namespace()
        work = (await namespace.bucket("bkt")).remove() if removing else namespace.create_bucket("bkt")
        die_at(namespace.client, step)
        await asyncio.gather(work, return_exceptions=True)
        exists = bool(await rig.namespace().list_buckets())
        assert await refusal_of(fill(bucket, FILES) if exists else bucket.put("k", b"")) == (
            None if exists else Code.NO_SUCH_BUCKET
        )
        await rig.audit()
        assert len(rig.named("/shard/")) == TINY.shards * exists

    for step in range(18):
        play(scenario, step)


@played
async def test_users(rig, _):
    namespace = rig.namespace()
    users, elsewhere = namespace.users, rig.namespace().users
    assert len(set(await asyncio.gather(users.admin(), elsewhere.admin()))) == 1
    ann = await users.add("ann", "Ann@example.com")
    assert await elsewhere.by_email("ann@EXAMPLE.com") == await elsewhere.by_access_key(ann.access_key) == ann
    assert await refusal_of(users.add("bob", "ann@example.com")) == Code.USER_EXISTS
    assert await refusal_of(users.add("a b")) == Code.INVALID_ARGUMENT
    rotated = await users.rotate("ann")
    await asyncio.sleep(2.1)
    assert await elsewhere.by_access_key(ann.access_key) is None and rotated.secret_key not in repr(rotated)
    owned = await namespace.create_bucket("anns", owner="ann")
    assert await refusal_of(users.remove("ann")) == Code.NOT_EMPTY
    await owned.remove()
    await users.remove("ann")
    assert [user.name for user in await users.list()] == ["admin"]


def test_content_types_are_guessed_from_the_key():
    head = Head(2, 0, "", Details())
    guesses = [content_type_of(key, head) for key in ("a/b.HTML", "x.tar.gz", "a.b/c", "noext")]
    assert guesses == ["text/html", "application/gzip", "application/octet-stream", "application/octet-stream"]
    assert content_type_of("a.html", Head(2, 0, "", Details(content_type="x/y"))) == "x/y"
