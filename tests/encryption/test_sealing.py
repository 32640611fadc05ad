"""Encrypted files in the library, on objects in memory."""

import contextlib

import pytest
from msgspec.structs import replace

from crushstore.encryption.segments import SEGMENT_BYTES
from crushstore.errors import DAMAGED
from crushstore.namespace.calls.chunks import WriteChunk
from crushstore.namespace.data import copies, sealing
from crushstore.namespace.editing.compaction import Compactor
from crushstore.namespace.model.records import Details, Seal
from crushstore.namespace.routing.tuning import Tuning
from osd.methods.shard import sealing as shard_sealing
from tests.guards import noticed_by
from tests.namespace.rig import play, refusal_of
from tests.namespace.test_model import agrees_with_the_model

MARK = b"in the clear"
BIG = MARK * 40


def stored(rig, part=""):
    return [value for each in rig.named(part).values() for value in each.values.values()]


def is_on_disk(rig):
    return any(MARK in value for value in stored(rig))


async def edit(bucket, key, *pieces, size=None):
    with contextlib.closing(await bucket.open_file(key)) as file:
        if size is not None:
            await file.truncate(size)
        await file.write(pieces)
        return await file.flush()


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_random_operations_agree_with_the_model(seed, versioned):
    async def scenario(rig, bucket):
        await bucket.encrypt("")
        await agrees_with_the_model(rig, bucket, 150, versioned, False)

    play(scenario, seed=seed)


@pytest.mark.parametrize("seed", range(10))
def test_edits_of_a_body_and_of_segments_agree_with_a_bytearray(seed):
    async def scenario(rig, _):
        chance, most = rig.random, (3 * SEGMENT_BYTES if seed % 2 else 150)
        bucket = await rig.bucket(Tuning(chunk_bytes=most - 40, inline_bytes=100, patch_bytes=100))
        await bucket.put("k", wanted := bytearray(chance.randbytes(chance.choice((90, 2 * most)))))
        await bucket.encrypt("")
        for _ in range(25):
            with contextlib.closing(await bucket.open_file("k")) as file:
                for _ in range(chance.randint(1, 3)):
                    at, length = (chance.randrange(1, chance.choice((50, most))) for _ in "ab")
                    match chance.randrange(5):
                        case 0:
                            await file.truncate(at)
                            wanted = wanted[:at].ljust(at, b"\0")
                        case 1:
                            await file.punch(at, length)
                            wanted[at : at + length] = bytes(len(wanted[at : at + length]))
                        case _:
                            await file.write([(at - 1, data := chance.randbytes(length))])
                            wanted = wanted.ljust(at - 1, b"\0")
                            wanted[at - 1 : at - 1 + length] = data
                await file.flush()
            reader, start = await bucket.open("k"), chance.randrange(len(wanted))
            assert await reader.read() == wanted
            assert await reader.read(start, start + SEGMENT_BYTES) == wanted[start : start + SEGMENT_BYTES]

    play(scenario, seed=seed)


async def a_default_binds_clients_that_have_not_heard_of_it(rig, bucket):
    await bucket.put("old", b"old")
    await bucket.put("source", BIG.upper())
    late = [await rig.bucket() for _ in range(6)]
    reader, file, new = await late[3].open("source"), await late[4].open_file("old"), late[5].new_file("new", Details())
    await bucket.encrypt("named")
    await late[0].put("small", MARK)
    await late[1].put("large", BIG)
    upload = await late[2].uploads.create("parts")
    async with late[2].uploads.part_writer("parts", upload.id, 1) as writer:
        await writer.write(BIG)
        await late[2].uploads.complete("parts", upload.id, [(1, (await writer.commit()).etag)])
    await late[3].copy_from(reader, "copy")
    for each in file, new:
        await each.write([(3, MARK)])
        await each.flush()
    assert not is_on_disk(rig)
    assert {key: head.details.seal async for key, head in bucket.walk()} == {
        **dict.fromkeys(("small", "large", "parts", "copy", "new"), Seal("named")),
        "old": Seal("named", partly=True),
        "source": None,
    }
    assert [await bucket.get(key) for key in ("old", "parts", "copy")] == [b"old" + MARK, BIG, BIG.upper()]
    assert (await edit(bucket, "old", (0, MARK), size=0)).details.seal == Seal("named")


@noticed_by(play, a_default_binds_clients_that_have_not_heard_of_it)
def test_a_shard_takes_clear_bytes(patch):
    patch.set(shard_sealing, "require_sealed", lambda *arguments: None)


async def a_copy_shares_chunks_only_under_the_same_key(rig, clear):
    namespace = rig.namespace()
    own, named = [await namespace.create_bucket(name, settings=clear.info.settings) for name in ("own", "named")]
    await own.encrypt("")
    await named.encrypt("named")
    await clear.put("k", BIG)
    await edit(clear, "k", (10**9, MARK))
    counts = [len(rig.named("chunk/"))]
    for source, old, target, new in (
        (clear, "k", own, "k"),
        (own, "k", own, "l"),
        (own, "l", named, "k"),
        (own, "k", clear, "l"),
    ):
        await target.copy_from(await source.open(old), new)
        counts.append(len(rig.named("chunk/")))
        reader = await target.open(new)
        assert (await reader.read(0, len(BIG)), await reader.read(10**9)) == (BIG, MARK)
        assert reader.head.details.seal == Seal("named" if target is named else "")
    assert [count // counts[0] for count in counts] == [1, 2, 2, 3, 3]
    await clear.delete("k")
    await rig.audit()
    assert not is_on_disk(rig)


@noticed_by(play, a_copy_shares_chunks_only_under_the_same_key)
def test_any_copy_shares_chunks(patch):
    patch.set(copies, "has_key", lambda *arguments: True)


async def changed_or_exchanged_chunks_are_an_error(rig, bucket):
    await bucket.put("k", BIG, Details(seal=Seal("")))
    first, second = list(rig.named("chunk/").values())[:2]
    one, other = first.values[b"1"], second.values[b"1"]
    for wrong in one[:20] + bytes([one[20] ^ 1]) + one[21:], other:
        first.set(b"1", wrong)
        assert await refusal_of(bucket.get("k")) == DAMAGED


@noticed_by(play, changed_or_exchanged_chunks_are_an_error)
def test_all_chunks_have_one_key(patch):
    patch.set(sealing, "_chunk_salt", lambda blob, index: b"")


def test_the_same_bytes_in_the_same_place_are_never_sealed_alike():
    async def scenario(rig, bucket):
        nonces = []

        async def note(name, call):
            pieces = [edit.piece.data for edit in getattr(call, "edits", ()) if edit.piece]
            nonces.extend(bytes(data[:12]) for data in ([call.data] if isinstance(call, WriteChunk) else pieces))

        await bucket.put("k", b"", Details(seal=Seal("")))
        bucket.client.before = note
        for _ in range(5):
            await edit(bucket, "k", (0, MARK), (64, MARK))
        assert len(set(nonces)) == len(nonces) >= 10

    play(scenario)


async def a_body_that_is_edited_often_stays_small(rig, bucket):
    await bucket.put("k", bytes(24), Details(seal=Seal("")))
    for step in range(50):
        head = await edit(bucket, "k", (1 + step % 20, b"x"))
    assert head.body_bytes < 400 and await bucket.get("k") == b"\0" + b"x" * 20 + bytes(3)


@noticed_by(play, a_body_that_is_edited_often_stays_small)
def test_pieces_are_never_merged(patch):
    patch.set(Compactor, "_patched_body", lambda compactor: [])


def test_the_trash_a_snapshot_and_a_rename_with_versions_give_the_bytes_back():
    async def scenario(rig, bucket):
        await bucket.encrypt("")
        await bucket.trash.keep(3600)
        files = {"small": MARK, "large": BIG}
        for key, data in files.items():
            await bucket.put(key, data)
            await edit(bucket, key, (0, data[:5]))
        await bucket.snapshots.create("then")
        then = await rig.namespace().bucket("bkt@then")
        for key, data in files.items():
            await bucket.delete(key)
            assert await then.get(key) == data
            await bucket.trash.restore(key)
            assert await bucket.get(key) == data
            await bucket.put(key, b"other")
        await bucket.snapshots.restore("then")
        await bucket.configure(lambda settings: replace(settings, versioning="enabled"))
        for key, data in files.items():
            await bucket.rename(key, f"moved/{key}")
            assert await bucket.get(f"moved/{key}") == data
        assert not is_on_disk(rig)

    play(scenario)
