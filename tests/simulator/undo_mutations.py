"""Ways to break the guards of shared chunks, the trash and snapshots."""

from crushstore.namespace.calls.chunks import DeleteChunk
from crushstore.namespace.calls.claims import DropClaim
from crushstore.namespace.undo.trash import MAX_KEEP_SECONDS
from osd.methods.chunks import delete_chunk
from osd.methods.shard import garbage
from osd.methods.shard.past import Past
from osd.methods.shard.undo import snapshots, trash
from tests.simulator.mutations import mutations
from tests.simulator.namespace_mutations import plan

MUTATIONS, mutation = mutations("undo")


def _plan(*actions, trash_seconds=0, **changes):
    made = plan(*actions, **changes)
    made["options"]["trash_seconds"] = trash_seconds
    return made


@mutation("durability refused", **_plan("copy", "delete", "put"))
def a_chunk_goes_with_its_first_claim(patch):
    @patch.method(DropClaim)
    def _(drop, chunk, call):
        delete_chunk(chunk, DeleteChunk())


@mutation("leak", **_plan("copy", "delete", "put"))
def a_copys_claim_is_never_dropped(patch):
    @patch.method(DropClaim)
    def _(drop, chunk, call):
        return None if call.claim else drop(chunk, call)


@mutation("snapshot", **_plan("put", "edit", "snapshot", "read_snapshot"))
def a_head_is_not_preserved(patch):
    patch.set(snapshots, "before_change", lambda *arguments: None)


@mutation("snapshot", **_plan("put", "rename", "snapshot", "read_snapshot"))
def a_snapshot_sees_what_was_born_later(patch):
    patch.set(Past, "_sees", lambda past, value: value or b"")


@mutation("durability", **_plan("put", "delete", "snapshot"))
def garbage_does_not_wait_for_a_snapshot(patch):
    @patch.around(garbage, "queue")
    def _(queue, shard, suffix, entry, last_snapshot, **named):
        queue(shard, suffix, entry, 0, **named)


@mutation("snapshot durability", **_plan("put", "snapshot", "snapshot", "remove_snapshot"))
def a_removed_snapshot_leaves_nothing_to_the_one_before(patch):
    @patch.around(snapshots, "_refile_key")
    def _(refile, shard, record, number):
        kept, shard.snapshots = shard.snapshots, ()
        try:
            refile(shard, record, number)
        finally:
            shard.snapshots = kept


@mutation("leak usage", **_plan("put", "snapshot", "remove_snapshot"))
def a_removed_snapshot_keeps_its_records(patch):
    patch.set(snapshots, "orphans", lambda shard: None)


@mutation("durability refused", **_plan("put", "delete", trash_seconds=MAX_KEEP_SECONDS))
def the_trash_does_not_put_garbage_off(patch):
    @patch.around(trash, "add")
    def _(add, shard, suffix, path, cause, head, entries):
        add(shard, suffix, path, cause, head, [])
        for entry in entries:
            garbage.queue(shard, suffix, entry, shard.latest_snapshot)
