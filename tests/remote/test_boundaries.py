"""Every ask, sent with a key that lacks the right: it is refused, tells nothing, and changes nothing."""

import asyncio
import random
from contextlib import asynccontextmanager
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from crushstore.access import sharing
from crushstore.errors import MethodError
from crushstore.namespace.model.bucket_records import BucketSettings, Schedule
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Change, Details, Lock
from crushstore.namespace.moves import renames
from crushstore.remote import asks
from crushstore.visits import Visitors, handles, listings, names, open_files, views, visit
from crushstore.visits.local import LocalChannel, visit_as
from crushstore.visits.visit import HANDLERS
from tests.guards import noticed_by
from tests.namespace.rig import play

ORIGIN = SimpleNamespace(headers={}, address="192.0.2.1", secure=True)
SECRET = b"the secret bytes" * 13_000  # Too large to come along with its head.
DATA = memoryview(b"x")


@asynccontextmanager
async def member(rig, bucket, **shares):
    """Ana may write team1/, and read notes/. Next door are team10/ and the bucket's top."""
    namespace = rig.namespace()
    ana = await namespace.users.add("ana", makes_buckets=False)
    for folder, write in ({"team1": True, "notes": False} | shares).items():
        await sharing.share(namespace, bucket, folder, "ana", write=write)
    for key in "team10/secret", "team1", "notes/read", "team1/mine":
        await bucket.put(key, SECRET if key != "team1/mine" else b"mine")
    visitors = Visitors(namespace)
    channel = LocalChannel(visitors.admit(ORIGIN, ana))
    welcome = await channel.ask(asks.Greet(0, "python", None))
    async with await visit_as(visitors, ORIGIN, ana, "mount") as remote:
        hers = await remote.bucket(bucket.name)
        yield SimpleNamespace(ask=channel.ask, first=welcome.ticket.first, bucket=hers, namespace=namespace, user=ana)
    channel.close()


async def refused(work, *codes):
    with pytest.raises(MethodError) as caught:
        result = await work
        if refusal := getattr(result, "refusal", None):
            raise MethodError(*refusal)
    assert caught.value.code in (codes or (Code.ACCESS_DENIED,)), caught.value
    return str(caught.value)


def _changes(ana, key, head):
    def on_file(details=None, file_id=head.file_id):
        opening = asks.Opening("bkt", file_id, ana.first, (), details, None, False)
        return 0, random.getrandbits(40), opening, key, "kept"

    mine = asks.Source(1, "bkt", "team1/mine", None, ana.mine.file_id, ana.mine.etag)
    return [
        asks.Put(0, "bkt", key, None, None, DATA),
        asks.BeginWrite(0, "bkt", key, 2, None, 0, None),
        asks.BeginWrite(0, "bkt", key, 2, None, 0, ("upload", 1)),
        asks.Copy(0, "bkt", key, mine, None, None),
        asks.Update(0, "bkt", key, Change(mode=0o777), None, None),
        asks.Update(0, "bkt", key, Change(tags={"a": "b"}), None, None),
        asks.Update(0, "bkt", key, Change(), None, None),
        asks.Delete(0, "bkt", key, None, None, False),
        asks.Delete(0, "bkt", key, "null", None, False),
        asks.RemoveFolder(0, "bkt", key.rpartition("/")[0] + "/"),
        *(asks.Rename(0, "bkt", *pair, True, swap) for pair in _both(key) for swap in (False, True)),
        *(asks.Link(0, "bkt", *pair) for pair in _both(key)),
        asks.Rename(0, "bkt", key.rpartition("/")[0] + "/", "team1/taken/", True, False),
        asks.CreateUpload(0, "bkt", key, None),
        asks.ListParts(0, "bkt", key, "upload", 0, 1),
        asks.CompleteUpload(0, "bkt", key, "upload", [], None),
        asks.AbortUpload(0, "bkt", key, "upload"),
        asks.CopyPart(0, "bkt", key, mine, ("upload", 1), 0, 1),
        asks.CopyRange(*on_file(), [], mine, 0, 1, 0),
        asks.RestoreTrash(0, "bkt", key, 5, None, None, None, None, True),
        asks.RestoreTrash(0, "bkt", "team1/", 5, None, None, key.rpartition("/")[0], None, True),
        asks.RestoreSnapshot(0, "bkt", key, 5, "then"),
        asks.RestoreTime(0, "bkt", key, 5, 0),
        asks.Apply(*on_file(), [asks.FileEdit(0, DATA)]),
        asks.Flush(*on_file(), [asks.FileEdit(0)], None),
        asks.Flush(*on_file(), [], Change(mode=0o777)),
        asks.Flush(*on_file(Details(), ana.first + 1), [], None),
        asks.CheckRoom(*on_file(), [], 1),
        asks.UseLock(*on_file(), [], Lock(1, True), "lock"),
        asks.GiveName(*on_file(Details(), ana.first + 2)[:3], "team1/new", "orphan", [], key, Details(), None),
    ]


def _both(key):
    return (key, "team1/mine"), ("team1/mine", key)


def _reads(ana, key, head):
    def on_file(body=None):
        opening = asks.Opening("bkt", head.file_id, ana.first, (), None, body, True)
        return 0, random.getrandbits(40), opening, key, "kept", []

    source, prefix = asks.Source(3, "bkt", key, None, head.file_id, head.etag), key[:6]
    return [
        asks.GetHead(0, "bkt", key, None),
        asks.LookUp(0, "bkt", key, True),
        asks.Open(0, "bkt", key, None, 4),
        asks.Read(0, source, 0, 9),
        asks.Copy(0, "bkt", "team1/stolen", source, None, None),
        asks.CopyPart(0, "bkt", "team1/stolen", source, ("upload", 1), 0, 1),
        asks.GetHead(0, "bkt@then", key, None),
        asks.Open(0, "bkt_then", key, None, 4),
        asks.RestoreTrash(0, "bkt", key, 5, None, None, "team1/stolen", None, True),
        asks.ListTrash(0, "bkt", key, None),
        asks.DiffSnapshots(0, "bkt", key, "then", None),
        asks.ReadLog(0, "bkt", key, None, b""),
        asks.HasKeysUnder(0, "bkt", prefix),
        *(kind(0, "bkt", prefix, "", "", 9) for kind in (asks.List, asks.ListBriefly)),
        asks.ListFolder(0, "bkt", "team10/", "", "", 9),
        *(kind(0, "bkt", prefix, "", "", 9, None) for kind in (asks.ListVersions, asks.ListUploads)),
        asks.Refresh(*on_file()),
        asks.Refresh(*on_file(b"")),
        asks.DataRanges(*on_file(), 0, None),
        asks.UseLock(*on_file(), Lock(1, False), "test"),
    ]


def _on_buckets(old):
    return [
        asks.CreateBucket(0, "another", BucketSettings()),
        asks.Configure(0, "bkt", old, replace(old, versioning="enabled")),
        asks.Configure(0, "bkt", old, replace(old, documents={"policy": b"{}"})),
        asks.RemoveBucket(0, "bkt"),
        asks.GetUsage(0, "bkt"),
        asks.Root(0, "bkt", Change(mode=0o777)),
        asks.KindOf(0, "admin"),
        asks.RestoreBucket(0, "removed"),
        asks.EmptyTrash(0, "bkt", "team1/"),
        asks.KeepTrash(0, "bkt", 0),
        asks.KeepLog(0, "bkt", 10**6),
        asks.CreateSnapshot(0, "bkt", "hers"),
        asks.RemoveSnapshot(0, "bkt", "then"),
        asks.ScheduleSnapshots(0, "bkt", Schedule(1)),
    ]


async def everything_is_refused(rig, bucket):
    async with member(rig, bucket) as ana:
        ana.mine, secret = await bucket.head("team1/mine"), await bucket.head("team10/secret")
        await bucket.snapshots.create("then")
        await bucket.log.keep(1000)
        before = [row async for row in bucket.walk()]
        sent = [
            *_changes(ana, "team10/secret", secret),
            *_changes(ana, "notes/read", await bucket.head("notes/read")),
            *_on_buckets(ana.bucket.info.settings),
        ]
        for ask in sent:
            await refused(ana.ask(ask))
        for there, missing in zip(
            *(_reads(ana, key, secret) for key in ("team10/secret", "team10/absent")), strict=True
        ):
            told = await refused(ana.ask(there))
            assert told.replace("secret", "absent") == await refused(ana.ask(missing))
            sent.append(there)
        assert [row async for row in bucket.walk()] == before
        # These name no key: they use a handle of this connection's, or say only what the caller may know.
        harmless = {asks.Greet, asks.Beat, asks.ListBuckets, asks.GetBucket, asks.GetSpace, asks.ListRemovedBuckets}
        by_handle = {asks.Write, asks.CommitFile, asks.CommitPart, asks.ReadFile, asks.GetProgress}
        assert set(map(type, sent)) == set(HANDLERS) - harmless - by_handle
        for ask in asks.Write(0, 2, DATA), asks.CommitFile(0, 2, None, None), asks.ReadFile(0, 2, "team1/mine", 0, 1):
            await refused(ana.ask(ask), Code.STALE)


def test_every_ask_is_refused_next_door():
    play(everything_is_refused)


@noticed_by(play, everything_is_refused)
def test_without_judging_reads(patch):
    patch.set(views, "to_get", lambda *_: lambda *_: None)


@noticed_by(play, everything_is_refused)
def test_without_hiding_what_is_missing(patch):
    patch.set(names, "_may_know", lambda *_: True)


@noticed_by(play, everything_is_refused)
def test_without_judging_edits(patch):
    patch.set(open_files._Opened, "to_write", lambda _: lambda *_: None)


async def only_the_way_shows(rig, bucket):
    async with member(rig, bucket, **{"deep/er/still": False}) as ana:
        await bucket.put("deep/other", b"")
        hers = ana.bucket
        assert (await hers.list(delimiter="/")).prefixes == ["deep/", "notes/", "team1/"]
        assert (await hers.list_folder("deep/")).entries == [("deep/er/", None)]
        # The file team1 lies beside her folder, not in it.
        assert await hers.look_up("team1", with_bytes=True) == (None, None, True)
        await refused(hers.get("team1"), Code.NO_SUCH_KEY)
        await hers.put("team1/../team10/secret", b"only a key")
        assert await bucket.get("team10/secret") == SECRET
        await refused(hers.get("team1/../team1"), Code.NO_SUCH_KEY)

        await bucket.update("notes/read", Change(attributes={"acl": msgspec.msgpack.encode([]), "other": b"kept"}))
        stored, head = await bucket.head("notes/read"), await hers.head("notes/read")
        assert stored.runs[0].blob not in msgspec.msgpack.encode(head) and not head.details.attributes
        assert hers.info.shards == () and not hers.info.settings.documents
        await refused(hers.put("team1/open", b"", Details(attributes={"acl": b""})), Code.NOT_SUPPORTED)
        await refused(hers.put("team1/held", b"", Details(legal_hold=True)))
        await hers.put("team1/forged", b"", Details("admin"))
        assert (await bucket.head("team1/forged")).details.owner == "ana"


def test_a_member_sees_the_way_to_her_folders_and_no_more():
    play(only_the_way_shows)


async def the_past_shows_only_her_folders(rig, bucket):
    await bucket.trash.keep(1000)
    await bucket.log.keep(1000)
    async with member(rig, bucket) as ana:
        hers = ana.bucket
        await bucket.snapshots.create("then")
        await bucket.rename("team1/mine", "team10/taken")
        await bucket.put("team1/gone", b"1")
        for key in "team10/secret", "team1", "team1/gone":
            await bucket.delete(key)
        assert [row.key for row in await hers.trash.list()] == ["team1/gone"]
        assert [row.key for row in await hers.snapshots.diff("then")] == ["team1/mine"]
        rows = [row async for row in hers.log.rows()]
        assert {name for row in rows for name in (row.key, row.source, row.target, row.address)} == {
            *("", "notes/read", "team1/mine", "team1/gone")
        }
        await hers.trash.restore("team1")
        await hers.snapshots.restore("then", "team1/mine")
        assert [key async for key, _ in bucket.walk()] == ["notes/read", "team1/gone", "team1/mine", "team10/taken"]


def test_the_trash_snapshots_and_log_show_only_her_folders():
    play(the_past_shows_only_her_folders)


@noticed_by(play, the_past_shows_only_her_folders)
def test_without_narrowing_the_past(patch):
    patch.set(listings, "listable_under", lambda *_: ("",))


async def ids_reach_nothing(rig, bucket):
    async with member(rig, bucket, team2=True) as ana:
        linked = await bucket.link("team10/secret", "team10/again")
        for name in "kept", "unlinked":
            opening = asks.Opening("bkt", linked.file_id, ana.first, (), None, b"", False)
            edit = [asks.FileEdit(0, DATA)]
            await refused(ana.ask(asks.Flush(0, len(name), opening, "team1/mine", name, edit, None)), Code.STALE)
        for file_id, session in (linked.file_id, ana.first), (ana.first, linked.file_id):
            opening = asks.Opening("bkt", file_id, session, (), Details(), b"", False)
            await refused(ana.ask(asks.Flush(0, 9, opening, "team1/new", "kept", [], None)), Code.STALE)

        # A name that the client only claims for a file that it may read gives no right to write.
        await bucket.link("notes/read", "notes/again")
        file = await ana.bucket.open_file("notes/read")
        await file.refresh()
        file.renamed("team1/mine")
        await file.write([(0, b"x")])
        await refused(file.flush())

        # Nor does an id of her own, used twice, lead to the file that another has linked.
        for handle, key in (10, "team1/first"), (11, "team1/twin"):
            opening = asks.Opening("bkt", ana.first + 5, ana.first, (), Details(), b"", False)
            await ana.ask(asks.Flush(0, handle, opening, key, "kept", [], None))
        await bucket.link("team1/first", "team10/kept")
        await bucket.delete("team1/first")
        await refused(ana.bucket.link("team1/twin", "team1/joined"), Code.NOT_SUPPORTED)
        await ana.ask(asks.Flush(0, 11, None, "team1/twin", "unlinked", [asks.FileEdit(0, DATA)], None))
        assert (await bucket.get("team10/kept"), await bucket.get("team10/secret")) == (b"", SECRET)

        # A link between two shares would outlast the end of one.
        await refused(ana.bucket.link("team1/mine", "team2/link"))
        await ana.bucket.link("team1/mine", "team1/sub/link")
        await refused(ana.bucket.rename("team1/sub/link", "team2/link"))
        await refused(ana.bucket.rename("team1/sub/", "team2/sub/"))


def test_no_id_or_link_crosses_the_boundary():
    play(ids_reach_nothing)


@noticed_by(play, ids_reach_nothing)
def test_without_tickets(patch):
    patch.set(visit.Visit, "own_id", lambda _, number: number)


@noticed_by(play, ids_reach_nothing)
def test_without_keeping_links_on_one_side(patch):
    patch.set(names, "_are_on_one_side", lambda *_: True)


@noticed_by(play, ids_reach_nothing)
def test_without_checking_a_new_name(patch):
    @patch.around(open_files._Opened, "follow")
    async def _(follow, opened, visit, key, name):
        opened.key = key
        await follow(opened, visit, key, name)


@noticed_by(play, ids_reach_nothing)
def test_without_refusing_a_twin(patch):
    patch.set(renames, "_refuse_twin", lambda *_: None)


async def revoking_stops_what_is_open(rig, bucket):
    async with member(rig, bucket) as ana:
        reader, file = await ana.bucket.open("notes/read"), await ana.bucket.open_file("notes/read")
        assert await reader.read(0, 3) == await file.read(0, 3) == SECRET[:3]
        await sharing.revoke(bucket, "notes", "ana")
        await asyncio.sleep(1)
        await refused(reader.read(0, 3))
        await refused(file.read(0, 3))
        await ana.namespace.users.rotate("ana")
        await asyncio.sleep(1)
        await refused(ana.bucket.get("team1/mine"))


def test_revoking_stops_what_is_open():
    play(revoking_stops_what_is_open)


@noticed_by(play, revoking_stops_what_is_open)
def test_without_asking_again(patch):
    patch.set(visit, "TRUST_SECONDS", 60)


def test_open_files_and_connections_are_bounded(monkeypatch):
    monkeypatch.setattr(handles, "MAX_HANDLES", 3)
    monkeypatch.setattr(visit, "MAX_CONNECTIONS", 2)

    async def scenario(rig, bucket):
        async with member(rig, bucket) as ana:
            readers = [await ana.bucket.open("notes/read") for _ in range(3)]
            assert "3 files open" in await refused(ana.bucket.open("notes/read"), Code.TOO_MANY_OPEN)
            readers.pop().close()
            await asyncio.sleep(0.1)
            await ana.bucket.open("notes/read")
            visitors = Visitors(ana.namespace)
            first, _ = (visitors.admit(ORIGIN, ana.user) for _ in range(2))
            with pytest.raises(MethodError, match="2 connections"):
                visitors.admit(ORIGIN, ana.user)
            first.close()
            visitors.admit(ORIGIN, ana.user)

    play(scenario)
