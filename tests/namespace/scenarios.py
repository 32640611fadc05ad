"""Safety scenarios. Each passes as the product is, and `test_guards.py` shows that it fails without its guard."""

import asyncio
import contextlib
import dataclasses

from msgspec.structs import replace

from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.namespace.calls.chunks import RenewHolds, WriteChunk
from crushstore.namespace.calls.editing import FlushFile
from crushstore.namespace.calls.files import PutFile
from crushstore.namespace.calls.listing import ListShard
from crushstore.namespace.calls.moves import DecideMove, EndMove, ExportRecords, RenewMove, StageParcels, WatchShard
from crushstore.namespace.calls.usage import BeginCount, EndCount
from crushstore.namespace.model.bucket_records import BucketSettings, LifecycleRule
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import IF_ABSENT, Change, Details, Lock, Retention
from crushstore.placement.features import Feature
from osd.methods.shard.chores.collection import ForgetGarbage
from osd.methods.shard.chores.strays import DropStrays
from tests.namespace.rig import TINY, contents, refusal_of

KEYS_MOVE = dataclasses.replace(TINY, large_folder_keys=10_000)
BIG = bytes(range(256)) * 2
FILES = {f"old/{n}": BIG[n : n + 15 * n] for n in range(12)}
APART = "d/b"  # In another shard than the top folder, so a rename from there is a move.
RENAMED = {key.replace("old", "new"): data for key, data in FILES.items()}


async def fill(bucket, files):
    await asyncio.gather(*(bucket.put(key, data) for key, data in files.items()))


def stall(client, call_type, when=lambda name, call: True):
    """Hold up the client's calls of one type, and its renewals from then on. Returns (reached, resume)."""
    reached, resume = asyncio.Event(), asyncio.Event()

    async def before(name, call):
        if isinstance(call, call_type) and when(name, call):
            reached.set()
            await resume.wait()
        elif reached.is_set() and isinstance(call, RenewMove | RenewHolds):
            await resume.wait()

    client.before = before
    return reached, resume


async def a_slow_upload_is_not_collected(rig, bucket):
    async with bucket.writer("k") as writer:
        for index in range(4):
            await writer.write(BIG[128 * index : 128 * index + 128])
            await asyncio.sleep(20)
        await writer.commit()
    assert await bucket.get("k") == BIG
    await rig.audit()


async def a_collected_upload_cannot_commit(rig, bucket):
    await bucket.put("k", b"old")
    _, resume = stall(bucket.client, PutFile)
    put = asyncio.create_task(refusal_of(bucket.put("k", BIG)))
    await asyncio.sleep(60)
    resume.set()
    assert await put == Code.UPLOAD_EXPIRED
    assert await bucket.get("k") == b"old"
    await rig.audit()


async def a_woken_writer_leaks_nothing(rig, bucket):
    writer = bucket.writer("k")
    await writer.write(BIG[:100])
    bucket.session.holds.close()
    await asyncio.sleep(60)
    bucket.session.in_background = lambda tidying: tidying.close()  # It dies before it can tidy up.
    await refusal_of(writer.write(BIG))
    await rig.audit()


async def a_rename_whose_copy_was_collected_leaks_nothing(rig, bucket):
    rig.features = tuple(set(rig.features) - {Feature.UNDO})  # Without claims, it copies bytes.
    await bucket.configure(lambda settings: replace(settings, versioning="enabled"))
    await bucket.put("old", BIG[:50])

    async def before(name, call):
        if isinstance(call, WriteChunk):
            bucket.session.holds.close()
            await asyncio.sleep(60)

    bucket.client.before = before
    assert await refusal_of(bucket.rename("old", "new")) == Code.UPLOAD_EXPIRED
    await rig.audit()
    assert await contents(await rig.bucket()) == {"old": BIG[:50]}


async def a_claimed_upload_cannot_commit(rig, bucket):
    _, resume_put = stall(bucket.client, PutFile)
    claimed, resume_chore = stall(rig.chore_client, ForgetGarbage)
    put = asyncio.create_task(refusal_of(bucket.put("k", BIG)))
    await claimed.wait()
    resume_put.set()
    assert await put == Code.UPLOAD_EXPIRED
    resume_chore.set()
    await rig.audit()


async def a_commit_with_no_answer_keeps_its_chunks(rig, bucket):
    send = bucket.client.call

    async def lose_answer(name, call):
        await send(name, call)
        raise UnavailableError("no answer")

    bucket.client.call = lambda name, call, **_: (lose_answer if isinstance(call, PutFile) else send)(name, call)
    with contextlib.suppress(UnavailableError):
        await bucket.put("k", BIG)
    await rig.audit()
    assert await bucket.get("k") == BIG


async def a_reader_outlasts_a_rename_a_delete_and_new_terms(rig, bucket):
    await bucket.put("k", BIG)
    reader = await (await rig.bucket()).open("k")
    await bucket.rename("k", "l")
    await bucket.delete("l")
    for _ in range(40):
        await asyncio.sleep(rig.random.uniform(10, 13))
        for stored in rig.named_with_memory("holds/"):
            stored.start_term()
    assert await reader.read() == BIG
    reader.close()
    await rig.audit()


async def a_short_read_needs_no_hold(rig, bucket):
    await bucket.put("k", BIG)
    await asyncio.sleep(30)
    other = await rig.bucket()
    reader = await other.open("k")
    other.session.holds.close()
    await bucket.delete("k")
    await asyncio.sleep(7)
    assert await reader.read() == BIG


async def a_missing_chunk_is_an_error(rig, bucket):
    await bucket.put("k", BIG)
    next(iter(rig.named("chunk/").values())).set(b"1", b"short")
    assert await refusal_of(bucket.get("k")) == Code.MISSING_CHUNK


async def versions_share_chunks(rig, bucket):
    await bucket.configure(lambda settings: replace(settings, versioning="enabled"))
    versions = [(await bucket.put("k", BIG)).version]
    file = await bucket.open_file("k")
    for offset in (100, 300):
        await file.write([(offset, b"changed")])
        versions.append((await file.flush()).version)
    wanted = await bucket.get("k", versions[1])
    file.close()
    await bucket.delete("k", versions[2])
    await bucket.delete("k", versions[0])
    await rig.audit()
    assert await bucket.get("k") == wanted


async def one_of_many_creators_wins(rig, bucket):
    clients = [await rig.bucket() for _ in range(8)]
    puts = (refusal_of(other.put("k", BIG[: 30 * n], condition=IF_ABSENT)) for n, other in enumerate(clients))
    codes = await asyncio.gather(*puts)
    assert codes.count(None) == 1 and await bucket.get("k") == BIG[: 30 * codes.index(None)]
    await rig.audit()


async def old_settings_are_refused(rig, bucket):
    await (await rig.bucket()).configure(lambda settings: replace(settings, documents={"policy": b"deny"}))

    def guard(info):
        raise PermissionError(info.settings.documents["policy"])

    bucket.guard = guard
    for _ in range(2):
        with contextlib.suppress(PermissionError):
            await bucket.put("k", b"data")
    assert await contents(await rig.bucket()) == {}


async def _locked_bucket(bucket):
    await bucket.configure(lambda _: BucketSettings("enabled", object_lock=True))


async def retention_holds(rig, bucket):
    await _locked_bucket(bucket)
    until_ns = rig.time_ns() + 100 * 10**9
    version = (await bucket.put("k", b"x", Details(retention=Retention("COMPLIANCE", until_ns)))).version
    assert await refusal_of(bucket.delete("k", version, bypass_governance=True)) == Code.RETAINED
    for weaker in ("none", Retention("COMPLIANCE", until_ns - 1), Retention("GOVERNANCE", until_ns)):
        change = Change(retention=weaker, bypass_governance=True)
        assert await refusal_of(bucket.update("k", change)) == Code.RETAINED
    await asyncio.sleep(101)
    await bucket.update("k", Change(legal_hold=True))
    assert await refusal_of(bucket.delete("k", version)) == Code.RETAINED
    await bucket.update("k", Change(legal_hold=False))
    assert (await bucket.delete("k", version)).existed


async def lifecycle_spares_what_is_retained(rig, bucket):
    await _locked_bucket(bucket)
    held = (await bucket.put("k", b"held", Details(legal_hold=True))).version
    await bucket.put("k", b"free")
    rules = (LifecycleRule(expire_days=1, noncurrent_days=1),)
    await bucket.configure(lambda settings: replace(settings, lifecycle=rules, day_seconds=10))
    await asyncio.sleep(100)
    versions = (await bucket.list_versions()).versions
    assert [version.head.version for version in versions if not version.head.delete_marker] == [held]


async def a_write_during_a_rename_is_kept(rig, bucket):
    await bucket.put("a", b"first")
    mover = await rig.bucket()
    reached, resume = stall(mover.client, DecideMove, lambda _, call: call.verdict.commit)
    rename = asyncio.create_task(mover.rename("a", APART))
    await reached.wait()
    put = asyncio.create_task(bucket.put("a", b"second"))
    await asyncio.sleep(1)
    resume.set()
    await asyncio.gather(rename, put)
    assert await contents(bucket) == {"a": b"second", APART: b"first"}


async def a_stalled_move_cannot_commit_late(rig, bucket):
    await bucket.put("a", b"first")
    mover = await rig.bucket()
    deciding, decide = stall(mover.client, DecideMove, lambda _, call: call.verdict.commit)
    finishing, finish = stall(rig.chore_client, EndMove)
    rename = asyncio.create_task(mover.rename("a", APART))
    await deciding.wait()
    await finishing.wait()
    decide.set()
    await rename
    finish.set()
    assert await contents(bucket) == {APART: b"first"}


async def a_late_step_does_nothing(rig, bucket):
    await bucket.put("a", b"first", Details(metadata={"too large for a verdict": "x" * 200}))
    mover = await rig.bucket()
    reached, resume = stall(mover.client, StageParcels)
    rename = asyncio.create_task(mover.rename("a", APART))
    await reached.wait()
    await bucket.put("a", b"second")
    mover.client.die()
    resume.set()
    await asyncio.gather(rename, return_exceptions=True)
    await rig.audit()
    assert await contents(bucket) == {"a": b"second"}


async def a_listing_sees_a_folder_move_whole(rig, bucket):
    await fill(bucket, FILES)
    lister, bucket = await rig.bucket(), await rig.bucket(KEYS_MOVE)
    reached, resume = stall(lister.client, ListShard, lambda name, _: name == bucket.shard_of(b"old/0"))
    listing = asyncio.create_task(lister.list())
    await reached.wait()
    await asyncio.sleep(1)
    await bucket.rename("old/", "new/")
    resume.set()
    assert {key for key, _ in (await listing).files} in (set(FILES), set(RENAMED))


async def an_exchange_keeps_both_folders(rig, bucket):
    await fill(bucket, FILES | dict.fromkeys(RENAMED, b"other") | {f"new/more{n}": b"" for n in range(40)})
    before = await contents(bucket)
    await (await rig.bucket(KEYS_MOVE)).rename("old/", "new/", exchange=True)
    swapped = {("new" if key[:3] == "old" else "old") + key[3:]: data for key, data in before.items()}
    assert await contents(bucket) == swapped
    await rig.audit()


async def a_bucket_with_only_old_versions_stays(rig, bucket):
    await bucket.configure(lambda settings: replace(settings, versioning="enabled"))
    await bucket.put("k", b"x")
    await bucket.delete("k")
    assert await refusal_of(bucket.remove()) == Code.BUCKET_NOT_EMPTY


async def one_bucket_gets_a_name(rig, bucket):
    codes = await asyncio.gather(*(refusal_of(rig.namespace().create_bucket("twin")) for _ in range(4)))
    assert sorted(codes, key=bool) == [None, *[Code.BUCKET_EXISTS] * 3]
    await rig.audit()
    assert len(rig.named("/shard/")) == 2 * len(bucket.info.shards)


async def writes_during_splits_are_kept(rig, bucket, new_terms=False):
    rig.configure(shard_split_bytes=4000)
    wanted = {}

    async def work(other, prefix):
        for step in range(250):
            key = f"{prefix}{rig.random.randrange(40)}"
            if step % 5:
                wanted[key] = rig.random.randbytes(rig.random.choice([10, 100]))
                await other.put(key, wanted[key])
            else:
                wanted.pop(key, None)
                await other.delete(key)
            await asyncio.sleep(0.02)
            if new_terms and rig.random.random() < 0.01:
                rig.new_term()

    await asyncio.gather(*[work(await rig.bucket(), prefix) for prefix in "abc"])
    await rig.audit()
    assert await contents(bucket) == wanted
    assert len(bucket.info.shards) > 4


async def a_split_ends_with_its_term(rig, bucket):
    files = {f"k{n}": b"old" for n in range(60)}
    await fill(bucket, files)
    reached, resume = stall(rig.chore_client, ExportRecords, lambda _, call: call.start is None)
    rig.configure(shard_split_bytes=3000)
    rig.wake_chores()
    await reached.wait()
    await asyncio.sleep(0.5)
    await fill(bucket, files := dict.fromkeys(files, b"new"))
    watches = [(name, stored.watch()) for name, stored in rig.named("/shard/").items() if stored.watch()]
    rig.new_term()
    for name, watch in watches:
        await bucket.client.call(name, WatchShard(watch.move, watch.low))  # A late duplicate.
    resume.set()
    await rig.audit()
    assert await contents(bucket) == files


async def a_split_shard_leaves_its_old_reservations_alone(rig, bucket):
    await fill(bucket, {f"k{n}": b"" for n in range(60)})
    writers = [bucket.writer(f"w{n}") for n in range(20)]
    for writer in writers:
        await writer.write(BIG)

    def keep_strays(name, call, **_):
        return send(name, replace(call, stamp=-1) if isinstance(call, DropStrays) else call)

    send, rig.chore_client.call = rig.chore_client.call, keep_strays
    rig.configure(shard_split_bytes=3000)
    await asyncio.sleep(20)
    for writer in writers:
        await writer.commit()
    for _ in range(2):  # Some garbage, so that the collectors run.
        await fill(bucket, {f"k{n}": BIG for n in range(60)})
    await asyncio.sleep(60)
    for index in range(20):
        assert await bucket.get(f"w{index}") == BIG


async def a_flush_onto_a_replaced_file_harms_nothing(rig, bucket):
    await bucket.put("k", BIG)
    file = await bucket.open_file("k")
    await file.write([(0, b"mine"), (200, b"mine")])
    await bucket.put("k", b"theirs")
    assert await refusal_of(file.flush()) == Code.STALE
    assert await bucket.get("k") == b"theirs" and await file.read(198, 8) == BIG[198:200] + b"mine" + BIG[204:206]
    file.close()
    await rig.audit()


async def a_flush_after_its_lock_expired_harms_nothing(rig, bucket):
    await bucket.put("k", b"0")
    frozen = await rig.bucket()
    mine, theirs = await frozen.open_file("k"), await bucket.open_file("k")
    assert await mine.lock(Lock(1, True)) is None
    await mine.write([(0, b"1")])
    await asyncio.sleep(100)
    assert await theirs.lock(Lock(1, True)) is not None
    _, resume = stall(frozen.client, RenewHolds)
    await asyncio.sleep(30)
    assert await theirs.lock(Lock(1, True)) is None
    await theirs.write([(0, b"2")])
    await theirs.unlock(Lock(1, True))
    resume.set()
    assert await refusal_of(mine.flush()) == Code.STALE
    await mine.unlock(Lock(1, True))
    await mine.flush()
    assert await bucket.get("k") == b"2"


async def a_compaction_yields_to_a_flush(rig, bucket):
    await bucket.put("k", BIG)
    compactor = await rig.bucket()
    reached, resume = stall(compactor.client, FlushFile, lambda _, call: call.compacts)
    mine, theirs = await compactor.open_file("k"), await bucket.open_file("k")
    await mine.write([(offset, b"m") for offset in range(128, 192, 8)])
    flush = asyncio.create_task(mine.flush())
    await reached.wait()
    await theirs.write([(130, b"theirs")])
    await theirs.flush()
    resume.set()
    await flush
    await mine.flush()
    assert (await bucket.get("k"))[130:136] == b"theirs"


async def a_failed_write_fails_the_flush(rig, bucket):
    await bucket.put("k", b"old")
    file = await bucket.open_file("k")

    async def refuse_chunks(name, call):
        if isinstance(call, WriteChunk):
            raise UnavailableError("no answer")

    bucket.client.before = refuse_chunks
    with contextlib.suppress(CrushstoreError):
        await file.write([(0, BIG)])
    bucket.client.before = None
    assert isinstance((await asyncio.gather(file.flush(), return_exceptions=True))[0], UnavailableError)
    assert await file.read(0, 1000) == await bucket.get("k") == b"old"


async def ciphertext_is_only_for_those_who_ask(rig, bucket):
    await bucket.put("k", b"secret", Details(encrypted=True))
    for read in (bucket.get, bucket.open, bucket.open_file):
        assert await refusal_of(read("k")) == Code.ENCRYPTED
    assert (await bucket.open("k", allow_encrypted=True)).data == b"secret"


async def a_quota_is_exact_for_many_clients(rig, bucket):
    await bucket.configure(lambda settings: replace(settings, quota_bytes=1000))
    writers = [await rig.bucket() for _ in range(10)]
    codes = await asyncio.gather(*(refusal_of(writers[n % 10].put(f"{n}/k", bytes(25))) for n in range(100)))
    assert (codes.count(None), codes.count(Code.QUOTA_EXCEEDED)) == (40, 60)


async def a_stalled_count_hands_out_no_room(rig, bucket):
    await bucket.configure(lambda settings: replace(settings, quota_bytes=30))
    first, second = bucket.table.names[:2]
    key = next(f"{n}/k" for n in range(99) if bucket.shard_of(b"%d/k" % n) == second)
    other_key = next(f"{n}/k" for n in range(99) if bucket.shard_of(b"%d/k" % n) != second)

    async def overtaken_at(call_type, shard):
        """Once a client has got that far, another takes all the room."""
        slow = await rig.bucket()
        reached, resume = stall(slow.client, call_type, lambda name, _: name == shard)
        put = asyncio.create_task(refusal_of(slow.put(key, bytes(30))))
        await reached.wait()
        await bucket.put(other_key, bytes(30))
        resume.set()
        assert await put == Code.QUOTA_EXCEEDED
        await bucket.delete(other_key)
        rig.new_term()

    await overtaken_at(EndCount, first)
    await overtaken_at(EndCount, second)
    # Its mark on this shard is the latest, but what it read of the others is old.
    await overtaken_at(BeginCount, second)


async def a_rename_that_copies_keeps_to_the_quota(rig, bucket):
    await bucket.configure(lambda settings: replace(settings, versioning="enabled", quota_bytes=150))
    await fill(bucket, {f"old/{n}": bytes(25) for n in range(4)})
    assert await refusal_of(bucket.rename("old/", "new/")) == Code.QUOTA_EXCEEDED


async def a_quota_is_exact_for_one_client(rig, bucket):
    await bucket.configure(lambda settings: replace(settings, quota_bytes=1000))
    codes = await asyncio.gather(*(refusal_of(bucket.put(f"{n}/k", bytes(25))) for n in range(100)))
    assert (codes.count(None), codes.count(Code.QUOTA_EXCEEDED)) == (40, 60)
    assert await refusal_of(bucket.put("big", BIG)) == Code.QUOTA_EXCEEDED
    for key in list(await contents(bucket))[:21]:
        await bucket.delete(key)
    rig.new_term()
    await bucket.put("big", BIG)
    await rig.audit()
