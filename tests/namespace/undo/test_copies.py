"""Copies share chunks, and each chunk goes with its last user."""

import asyncio

import pytest
from msgspec.structs import replace

from crushstore.errors import UnavailableError
from crushstore.namespace.calls.chunks import DeleteChunk, WriteChunk
from crushstore.namespace.calls.claims import AddClaim, DropClaim, PutCopy
from crushstore.namespace.data.copies import Claims
from crushstore.namespace.model.codes import Code
from crushstore.placement.features import Feature
from crushstore.placement.hashing import object_hash, pg_of
from osd.methods.dispatch import METHODS
from osd.methods.shard.chores import collection
from tests.guards import noticed_by
from tests.namespace.rig import contents, play, refusal_of
from tests.namespace.scenarios import BIG, stall


async def a_copy_outlives_its_original(rig, bucket):
    other = await rig.namespace().create_bucket("other")
    etag = (await bucket.put("a", BIG)).etag
    chunks = set(rig.named("chunk/"))
    assert (await other.copy_from(await bucket.open("a"), "b")).etag == etag
    await bucket.copy_from(await other.open("b"), "c")
    assert set(rig.named("chunk/")) == chunks
    for holder, key in ((bucket, "a"), (other, "b")):
        await holder.delete(key)
        await rig.audit()
        assert await bucket.get("c") == BIG
    await bucket.delete("c")
    await rig.audit()
    assert not rig.named("chunk/")


@noticed_by(play, a_copy_outlives_its_original)
def test_a_chunk_goes_with_its_first_claim(patch):
    patch.method(DropClaim)(lambda real, chunk, call: METHODS["DeleteChunk"][2](chunk, DeleteChunk()))


async def a_copy_of_what_is_gone_fails(rig, bucket):
    await bucket.put("a", BIG)
    reader = await bucket.open("a")
    reader.close()
    await bucket.delete("a")
    await rig.audit()
    assert await refusal_of(bucket.copy_from(reader, "b")) == Code.MISSING_CHUNK
    await rig.audit()


@noticed_by(play, a_copy_of_what_is_gone_fails)
def test_a_missing_chunk_takes_a_claim(patch):
    patch.method(AddClaim)(lambda real, chunk, call: None)


async def a_file_may_name_a_chunk_twice(rig, bucket):
    await bucket.put("a", BIG)
    file = await bucket.open_file("a")
    await file.write([(offset, b"pages") for offset in range(1000, 4000, 300)])
    await file.copy_range(await bucket.open("a"), 0, len(BIG), 4000)
    file.close()
    await bucket.copy_from(await bucket.open("a"), "b")
    await bucket.delete("a")
    file = await bucket.open_file("b")
    await file.truncate(4000)
    await file.flush()
    file.close()
    await rig.audit()
    assert (await bucket.get("b")).startswith(BIG)


@noticed_by(play, a_file_may_name_a_chunk_twice)
def test_a_copy_has_one_claim_for_all_its_runs(patch):
    patch.around(Claims, "_renamed")(lambda real, claims, runs: real(claims, [replace(run, claim=b"") for run in runs]))


async def what_lands_late_is_collected(rig, bucket, call_type):
    await bucket.put("a", BIG)
    reader = await bucket.open("a")
    reached, resume = stall(bucket.client, call_type)
    work = asyncio.create_task(bucket.put("b", BIG) if call_type is WriteChunk else bucket.copy_from(reader, "b"))
    await reached.wait()
    await asyncio.sleep(60)
    bucket.client.die()
    resume.set()
    with pytest.raises(UnavailableError):
        await work
    await asyncio.sleep(200)
    await (await rig.bucket()).delete("a")
    await rig.audit()
    assert not rig.named("chunk/")


@noticed_by(play, what_lands_late_is_collected, WriteChunk)
def test_a_late_chunk_stays(patch):
    patch.set(collection, "keep_for_late_chunks", lambda *arguments: None)


@noticed_by(play, what_lands_late_is_collected, AddClaim)
def test_a_late_claim_stays(patch):
    patch.set(collection, "keep_for_late_chunks", lambda *arguments: None)


def test_a_copy_whose_claims_were_collected_claims_again():
    async def scenario(rig, bucket):
        await bucket.put("a", BIG)
        _, resume = stall(bucket.client, PutCopy)
        copy = asyncio.create_task(bucket.copy_from(await bucket.open("a"), "b"))
        await asyncio.sleep(60)
        resume.set()
        await copy
        await bucket.delete("a")
        await rig.audit()
        assert await contents(bucket) == {"b": BIG}

    play(scenario)


def test_a_chunk_that_cannot_be_reached_holds_up_no_other():
    async def scenario(rig, bucket):
        for _ in range(12):
            await bucket.put("k", BIG[:60])
        await bucket.delete("k")
        silent = pg_of(object_hash(min(rig.named("chunk/"))), 4)

        async def before(name, call):
            if isinstance(call, DropClaim) and pg_of(object_hash(name), 4) == silent:
                await asyncio.sleep(1000)

        rig.chore_client.before = before
        await asyncio.sleep(60)
        assert {pg_of(object_hash(name), 4) for name in rig.named("chunk/")} == {silent}
        rig.chore_client.before = None
        await rig.audit()

    play(scenario)


def test_parts_and_renames_with_versions_write_no_chunk_and_keep_holes():
    async def scenario(rig, bucket):
        await bucket.put("a", BIG)
        file = await bucket.open_file("a")
        await file.write([(5000, BIG)])
        await file.flush()
        file.close()
        data, chunks = await bucket.get("a"), set(rig.named("chunk/"))
        await bucket.configure(lambda settings: replace(settings, versioning="enabled"))
        await bucket.rename("a", "b")
        reader, upload = await bucket.open("b"), await bucket.uploads.create("c")
        spans = ((100, 5200), (5100, len(data)))
        parts = [await bucket.uploads.copy_part(reader, "c", upload.id, n + 1, *span) for n, span in enumerate(spans)]
        await bucket.uploads.complete("c", upload.id, [(part.number, part.etag) for part in parts], min_part_bytes=0)
        assert reader.data_ranges() == [(0, 512), (5000, 5512)] and set(rig.named("chunk/")) == chunks
        reader.close()
        for version in (await bucket.list_versions()).versions:
            if version.key != "c":
                await bucket.delete(version.key, version.head.version)
        await rig.audit()
        assert await contents(bucket) == {"c": data[100:5200] + data[5100:]}

    play(scenario)


def test_a_cluster_that_is_not_upgraded_copies_bytes_and_has_no_trash():
    async def scenario(rig, bucket):
        await bucket.trash.keep(100)
        rig.features = tuple(set(rig.features) - {Feature.UNDO})
        await bucket.put("a", BIG)
        await bucket.copy_from(await bucket.open("a"), "b")
        assert len(rig.named("chunk/")) == 16
        await bucket.delete("a")
        assert not (await bucket.usage()).trash_records
        assert await refusal_of(bucket.snapshots.create("s")) == "NotUpgraded"

    play(scenario)
