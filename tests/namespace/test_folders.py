"""What placing by folder promises: how many calls things take, and that splits and conversions lose nothing."""

import asyncio
import dataclasses
import itertools
import random
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest

from crushstore.errors import NOT_UPGRADED
from crushstore.namespace.calls.folders import ReleaseBlob
from crushstore.namespace.model.bucket_records import BucketSettings, LifecycleRule
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.names import KEY_BYTES
from crushstore.namespace.model.paths import PAST, Paths
from crushstore.namespace.routing.tuning import Tuning
from crushstore.placement.hashing import object_hash, pg_of
from osd.methods.shard import state
from osd.methods.shard.chores import survey
from osd.methods.shard.memory import load, watch
from tests.guards import noticed_by
from tests.namespace.rig import TINY, contents, play, refusal_of
from tests.namespace.scenarios import BIG, FILES, RENAMED, fill
from tests.namespace.test_behaviour import die_at


def played(scenario):
    return lambda: play(scenario)


async def calls_of(bucket, work):
    calls = []

    async def note(name, call):
        calls.append(type(call).__name__)

    bucket.client.before = note
    await work
    bucket.client.before = None
    return calls


def hints_in(rig):
    return sorted(
        key[1:].decode() for stored in rig.named("/shard/").values() for key in stored.keys if key[:1] == b"d"
    )


@pytest.mark.parametrize("seed", range(5))
def test_any_exchanges_leave_paths_one_to_one_and_in_order(seed):
    rng = random.Random(seed)
    names = [b"a/", b"a-/", b"b/", b"/"]
    folders = [b"".join(parts) for depth in (1, 2, 3) for parts in itertools.product(names, repeat=depth)]
    model = {key: key for folder in folders for key in (folder + b"x", folder + b"x/")}
    paths, done = Paths(()), []
    while len(done) < 12:
        one, other = rng.sample(folders[: rng.choice((4, 20, 84))], 2)
        if one.startswith(other) or other.startswith(one):
            continue
        done.append((one, other))
        paths = Paths(paths.exchanged(one, other))
        swaps = ((one, other), (other, one))
        model = {next((b + k[len(a) :] for a, b in swaps if k.startswith(a)), k): v for k, v in model.items()}
        assert all(paths.stored(path) == key and paths.seen(key) == path for path, key in model.items())
        keys, spans = sorted(model.values()), paths.spans(b"", PAST)
        assert [seen + k[skip:] for low, high, seen, skip in spans for k in keys if low <= k < high] == sorted(model)
    for pair in reversed(done):
        paths = Paths(paths.exchanged(*pair))
    assert paths.prefixes == ()


@played
async def test_an_ordinary_folder_takes_one_call(rig, bucket):
    await fill(bucket, {"top/": b"", "top/file": b"x", "top/sub/": b"", "top/sub/deep": b""})
    assert await calls_of(bucket, bucket.look_up("top/missing")) == ["LookUpName"]
    assert await calls_of(bucket, bucket.list_folder("top/")) == ["ListShard"]
    assert await calls_of(bucket, bucket.rename("top/file", "top/moved")) == ["RenameFile"]
    entries = (await bucket.list_folder("top/")).entries
    assert [(key, head.size) for key, head in entries] == [("top/moved", 1), ("top/sub/", 0)]


@played
async def test_hints_come_with_a_first_key_and_go_with_the_last(rig, bucket):
    await fill(bucket, {"a/b/c/1": b"", "a/b/d/1": b""})
    assert hints_in(rig) == ["a/", "a/b/", "a/b/c/", "a/b/d/"]
    await bucket.delete("a/b/c/1")
    await asyncio.sleep(10)
    assert hints_in(rig) == ["a/", "a/b/", "a/b/d/"]
    await bucket.delete("a/b/d/1")
    rig.new_term()  # The shard forgets to tidy up, so the next listing does.
    assert (await bucket.list(delimiter="/")).prefixes == []
    await asyncio.sleep(10)
    assert hints_in(rig) == []


@played
async def test_the_deepest_key_is_found_and_forgotten(rig, bucket):
    rig.latency_seconds = 0
    await bucket.put(key := "/" * 1200 + "x", b"deep")
    assert (await bucket.list(delimiter="/")).prefixes == ["/"]
    await bucket.delete(key)
    assert not await bucket.has_keys_under("/")


@played
async def test_a_folders_rename_costs_the_same_at_any_size(rig, _):
    rig.latency_seconds, costs = 0, []
    for name, count in (("small", 50), ("large", 2000)):
        bucket = await rig.namespace(Tuning(shards=4)).create_bucket(name)
        await fill(bucket, {f"old/{n % 2}/{n}": b"" for n in range(2 * count)})
        rig.work.clear()
        await bucket.rename("old/", "new/")
        costs.append(dict(rig.work))
        assert len([key async for key, _ in bucket.walk("new/")]) == 2 * count
        await bucket.rename("new/", "old/")
        await bucket.refresh()
        assert bucket.info.prefixes == ()
    assert costs[0]["writes"] == costs[1]["writes"] and costs[1]["reads"] < 1.2 * costs[0]["reads"]


@played
async def test_errors_and_rules_use_the_new_name(rig, bucket):
    await fill(bucket, FILES)
    upload = await bucket.uploads.create("old/part")
    await bucket.rename("old/", "new/")
    with pytest.raises(Exception, match="bkt/new/none does not exist"):
        await bucket.get("new/none")
    assert [each.key for each in (await bucket.uploads.list()).uploads] == ["new/part"]
    assert (await bucket.uploads.get("new/part", upload.id)).key == "new/part"
    await bucket.put("old/again", b"")
    expiring = BucketSettings(lifecycle=(LifecycleRule(prefix="old/", expire_days=1),), day_seconds=4, trash_seconds=0)
    await bucket.configure(lambda _: expiring)
    await asyncio.sleep(30)
    assert await contents(bucket) == RENAMED


@played
async def test_a_rename_gives_no_key_a_name_that_is_too_long(rig, bucket):
    await fill(bucket, FILES | {"old/".ljust(KEY_BYTES, "x"): b""})
    assert await refusal_of(bucket.rename("old/", "longer/")) == Code.KEY_TOO_LONG


async def a_write_outlasts_its_folders_rename(rig, bucket):
    await fill(bucket, FILES)
    async with bucket.writer("old/late") as writer:
        await writer.write(BIG)
        await (await rig.bucket()).rename("old/", "new/")
        await writer.commit()
    await rig.audit()
    assert await contents(bucket) == RENAMED | {"old/late": BIG}


@noticed_by(play, a_write_outlasts_its_folders_rename)
def test_the_old_reservation_is_left_to_be_collected(patch):
    patch.method(ReleaseBlob)(lambda *arguments: None)


def test_the_table_forgets_folders_that_were_emptied(monkeypatch):
    async def scenario(rig, bucket):
        for name in "abcd":
            await fill(bucket, {f"{name}/{n}": b"x" for n in range(4)})
            await bucket.rename(f"{name}/", f"{name}2/")
            await asyncio.gather(*(bucket.delete(f"{name}2/{n}") for n in range(4 * (name != "b"))))
        await asyncio.sleep(20)
        await bucket.refresh()
        assert bucket.info.prefixes == ((b"b/", b"b2/"), (b"b2/", b"b/"))
        assert sorted(await contents(bucket)) == [f"b2/{n}" for n in range(4)]

    monkeypatch.setattr(survey, "PRUNE_PREFIXES", 8)
    play(scenario)


def test_a_huge_folder_spreads_over_every_pg_and_disturbs_no_other_shard(monkeypatch):
    async def scenario(rig, _):
        rig.osds = dict.fromkeys(range(12), SimpleNamespace(inside=True))
        bucket = await rig.namespace(Tuning(shards=4)).create_bucket("huge")
        await asyncio.sleep(5)
        homes = bucket.shard_of(b"folder/x"), bucket.shard_of(b"folder/")
        others = {name: dict(rig.objects[name].values) for name in bucket.table.names if name not in homes}
        await fill(bucket, {f"folder/{n}": bytes(200) for n in range(1600)})
        await asyncio.sleep(120)
        await bucket.refresh()
        files = Counter(pg_of(object_hash(bucket.shard_of(b"folder/%d" % n)), 4) for n in range(1600))
        assert len(files) >= 14 and max(files.values()) < 2.5 * 100
        assert bucket.info.generation == 1
        assert others and all(rig.objects[name].values == values for name, values in others.items())
        assert len((await bucket.list_folder("folder/", limit=2000)).entries) == 1600

    monkeypatch.setattr(state, "SPREAD_BYTES", 30_000)
    play(scenario)


async def a_split_keeps_up_with_a_flood(rig, _):
    bucket = await rig.namespace(Tuning(shards=1)).create_bucket("flood")
    rig.configure(shard_split_bytes=50_000)
    numbers = itertools.count()

    async def write():
        while len(bucket.info.shards) == 1:
            number = next(numbers)
            assert number < 3000
            await bucket.put(f"folder/{number}", bytes(2000))
            await asyncio.sleep(0.05)

    with mock.patch.object(watch, "LEAD_BYTES", 10_000):
        await asyncio.gather(*(write() for _ in range(32)))


def test_a_split_keeps_up_with_a_flood():
    play(a_split_keeps_up_with_a_flood)


@noticed_by(play, a_split_keeps_up_with_a_flood)
def test_writers_outrun_a_split(patch):
    patch.set(watch.Watch, "keep_pace", lambda *arguments: None)


def test_a_folder_that_is_busy_with_reads_is_split(monkeypatch):
    async def scenario(rig, bucket):
        await fill(bucket, {f"hot/{n}": b"" for n in range(100)})
        for n in range(300):
            await bucket.head(f"hot/{n % 100}")
            await asyncio.sleep(0.1)
        assert len((await rig.bucket()).info.shards) == TINY.shards
        await asyncio.gather(*(bucket.head(f"hot/{n % 100}") for n in range(600)))
        await asyncio.sleep(20)
        await bucket.refresh()
        assert len(bucket.table.shards_of_folder(b"hot/")) == 2

    for name, value in {"SAMPLE_CALLS": 2, "SAMPLES": 64, "LEAST_FILES": 50}.items():
        monkeypatch.setattr(load, name, value)
    play(scenario)


@pytest.mark.parametrize("versioning", ["off", "enabled"])
def test_a_conversion_that_dies_at_any_step_goes_on_later(versioning):
    files = {"top": b"1", "a/": b"", "a/b/big": BIG, "a/b/small": b"2", "c//d": b"3"}
    deaths = []

    async def scenario(rig, bucket, step):
        await bucket.remove()
        rig.features, features = (), rig.features
        tuning = dataclasses.replace(TINY, shards=2, batch_records=1)
        bucket = await rig.namespace(tuning).create_bucket("bkt", settings=BucketSettings(versioning, trash_seconds=0))
        await fill(bucket, files | {"top": b"older"})
        await bucket.put("top", files["top"])
        assert await refusal_of(bucket.convert()) == NOT_UPGRADED
        rig.features, versions = features, (await bucket.list_versions()).versions
        converter = await rig.bucket(tuning)
        deaths.append(die_at(converter.client, step))
        await asyncio.gather(converter.convert(), return_exceptions=True)
        for _ in range(2):
            assert await contents(bucket) == files
            assert (await bucket.list(delimiter="/")).prefixes == ["a/", "c/"]
            assert [v.head.version for v in (await bucket.list_versions()).versions] == [
                v.head.version for v in versions
            ]
            await bucket.convert()
        assert await calls_of(bucket, bucket.look_up("missing")) == ["LookUpName"]
        await rig.audit()

    for step in itertools.count(0, 3):
        play(scenario, step)
        if not deaths[-1]:
            break
    assert step > 20
