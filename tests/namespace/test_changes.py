"""Every change to a head comes through one function, which knows what it is and whose."""

from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.records import Change
from osd.methods.shard.slot import Slot
from tests.namespace.rig import play

BOB = Actor("bob", "s3", "192.0.2.7")


def test_each_change_has_its_action_and_its_actor(monkeypatch):
    seen, change = [], Slot.change

    def watched(slot, old, new, **options):
        seen.append((slot.cause.action, slot.key, old is not None, new is not None))
        assert slot.cause.actor == BOB
        change(slot, old, new, **options)

    monkeypatch.setattr(Slot, "change", watched)

    async def scenario(rig, _):
        bucket = await rig.namespace().bucket("bkt", actor=BOB)
        await bucket.put("a", b"one")
        await bucket.put("a", bytes(200))
        await bucket.update("a", Change(tags={"x": "y"}))
        await bucket.rename("a", "b")
        await bucket.delete("b")

    play(scenario)
    assert seen[:3] == [("put", b"a", False, True), ("put", b"a", True, True), ("update", b"a", True, True)]
    assert sorted(seen[3:5]) == [("rename", b"a", True, False), ("rename", b"b", False, True)]
    assert seen[5:] == [("delete", b"b", True, False)]


def test_a_delete_marker_belongs_to_whoever_deleted():
    async def scenario(rig, bucket):
        await bucket.put("a", b"one")
        await (await rig.namespace().bucket("bkt", actor=BOB)).delete("a")
        assert [version.head.details.owner for version in (await bucket.list_versions()).versions] == ["bob", "admin"]

    play(scenario, settings=BucketSettings(versioning="enabled"))
