"""Work that is cut short, refused or larger than one call still ends whole."""

import asyncio
import contextlib

import msgspec
import pytest
from msgspec.structs import replace

from crushstore.errors import DAMAGED, FULL, MethodError, UnavailableError
from crushstore.namespace.calls.moves import DecideMove, FinishMove, MoveId
from crushstore.namespace.model.bucket_records import BucketSettings, LifecycleRule
from crushstore.namespace.model.records import Details
from crushstore.namespace.routing.tuning import Tuning
from crushstore.tasks import ignore, uncancelled
from osd.methods.shard.chores import tending
from tests.namespace.rig import contents, play, refusal_of
from tests.namespace.scenarios import fill


def lose_the_answer_to_a_commit(rig, bucket, error, finished_on=()):
    """The decision is recorded, and a helper gets as far as these shards, but the mover hears `error`."""

    async def before(name, call):
        if isinstance(call, DecideMove) and call.verdict.commit:
            rig.execute(name, DecideMove, msgspec.msgpack.encode(call))
            for shard in finished_on:
                rig.execute(
                    shard, FinishMove, msgspec.msgpack.encode(FinishMove(MoveId(name, call.number), call.verdict, 9))
                )
            raise error

    bucket.client.before = before


@pytest.mark.parametrize("error", [UnavailableError, asyncio.CancelledError])
def test_a_rename_that_was_decided_unheard_keeps_its_file(error):
    async def scenario(rig, bucket):
        target = next(
            key for name in "bcdefgh" if bucket.shard_of((key := f"{name}/a").encode()) != bucket.shard_of(b"a")
        )
        await bucket.put(target, b"")
        await bucket.put("a", b"only copy")
        lose_the_answer_to_a_commit(rig, bucket, error, [bucket.shard_of(b"a")])
        with pytest.raises(error):
            await bucket.rename("a", target)
        await rig.audit()
        assert await contents(await rig.bucket()) == {target: b"only copy"}

    play(scenario)


def test_settings_that_were_decided_unheard_reach_the_shards():
    async def scenario(rig, bucket):
        lose_the_answer_to_a_commit(rig, bucket, asyncio.CancelledError)
        with pytest.raises(asyncio.CancelledError):
            await bucket.configure(lambda settings: replace(settings, versioning="enabled"))
        await rig.audit()
        assert (await (await rig.bucket()).put("k", b"data")).version != "null"

    play(scenario)


def test_a_shard_that_cannot_split_for_want_of_room_still_collects_garbage():
    async def scenario(rig, bucket):
        async def full(name, call):
            if call.effect == "write":
                raise MethodError(FULL)

        await fill(bucket, {f"k{n}": bytes(100) for n in range(40)})
        rig.chore_client.before = full
        rig.configure(shard_split_bytes=1)
        await fill(bucket, dict.fromkeys(await contents(bucket), b""))
        await asyncio.sleep(100)
        assert not rig.named("chunk/")

    play(scenario)


async def heavy_bucket(rig, settings):
    """One shard, whose heads together are more than one call may write."""
    bucket = await rig.namespace(Tuning(shards=1)).create_bucket("heavy", settings=settings)
    for n in range(20):
        await bucket.put(f"a/{n}", b"data", Details(metadata={"note": "x" * 1_900_000}))
    return bucket


@pytest.mark.parametrize("versioning", ["off", "enabled"])
def test_a_folder_of_heavy_heads_is_renamed(versioning):
    async def scenario(rig, _):
        tending.TUNING = Tuning()
        bucket = await heavy_bucket(rig, BucketSettings(versioning))
        await bucket.rename("a/", "b/")
        assert await contents(bucket) == {f"b/{n}": b"data" for n in range(20)}

    play(scenario)


def test_heavy_heads_expire():
    async def scenario(rig, _):
        tending.TUNING = Tuning()
        bucket = await heavy_bucket(rig, BucketSettings("enabled"))
        await bucket.configure(lambda settings: replace(settings, lifecycle=(LifecycleRule("all", expire_at_ns=1),)))
        await asyncio.sleep(15)
        assert not await contents(bucket)

    play(scenario)


def test_a_file_whose_page_was_discarded_as_lost_can_be_deleted():
    async def scenario(rig, bucket):
        file = bucket.new_file("k", Details())
        await file.write([(offset, b"data") for offset in range(100, 1000, 100)])
        head = await file.flush()
        stored = rig.objects[bucket.shard_of(b"k")]
        stored.set(next(key for key in stored.keys if key.startswith(b"b" + head.pages[0].body.to_bytes(8))), None)
        assert await refusal_of(bucket.get("k")) == DAMAGED
        await bucket.delete("k")
        await bucket.remove()

    play(scenario)


@pytest.mark.parametrize("versioning", ["off", "enabled"])
def test_work_that_is_cancelled_at_any_moment_is_whole_and_leaks_nothing(versioning):
    async def scenario(rig, bucket):
        random, send = rig.random, bucket.client.call

        def call(*arguments, **options):
            """As on a real client, a call that was sent goes on although its caller has gone."""
            ignore(sent := send(*arguments, **options))
            return asyncio.ensure_future(uncancelled(sent))

        async def edit(key):
            with contextlib.closing(await bucket.open_file(key)) as file:
                await file.write([(random.randrange(200), bytes(100))])
                await file.flush()

        def work():
            one, other = (f"{random.choice('xy')}/{random.choice('ab')}" for _ in range(2))
            return random.choice(
                [
                    lambda: bucket.put(one, bytes(random.choice((10, 300)))),
                    lambda: bucket.rename(one, other),
                    lambda: bucket.link(one, other),
                    lambda: bucket.delete(one),
                    lambda: edit(one),
                    lambda: bucket.rename(*random.sample(["p/", "q/"], 2)),
                    lambda: bucket.configure(lambda settings: settings),
                ]
            )()

        kept = {f"{n}": bytes([n]) * 30 * n for n in range(6)}
        await fill(bucket, {f"p/{key}": data for key, data in kept.items()})
        bucket.client.call = call
        for _ in range(200):
            with contextlib.suppress(MethodError, TimeoutError):
                await asyncio.wait_for(work(), random.uniform(0, random.choice((0.01, 0.03, 0.2))))
        await rig.audit()
        found = {key: data for key, data in (await contents(bucket)).items() if key[0] in "pq"}
        assert found in [{f"{folder}/{key}": data for key, data in kept.items()} for folder in "pq"]

    play(scenario, settings=BucketSettings(versioning))
