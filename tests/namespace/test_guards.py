"""Each safety scenario passes, and fails once the guard that it is about is taken out of the product."""

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.calls.chunks import AreHeld, ReadChunk
from crushstore.namespace.calls.editing import FlushFile
from crushstore.namespace.calls.files import GetHead
from crushstore.namespace.calls.moves import DecideMove, ExportRecords, FinishMove
from crushstore.namespace.calls.usage import BeginCount, EndCount
from crushstore.namespace.data.blobs import Blob
from crushstore.namespace.data.writer import Stream
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.moves import renames
from crushstore.namespace.routing import merging
from crushstore.namespace.routing.holds import Holds
from crushstore.namespace.routing.route import Route
from osd.methods import catalogs
from osd.methods.shard import garbage, rules
from osd.methods.shard.chores import lifecycle
from osd.methods.shard.chores.collection import ClaimGarbage, ListGarbage
from osd.methods.shard.files import get_head
from osd.methods.shard.kinds import VERSION
from osd.methods.shard.slot import Slot
from osd.methods.shard.state import Shard, load_shard
from tests.guards import noticed_by
from tests.namespace import scenarios as s
from tests.namespace.rig import play


def _nothing(*arguments, **named):
    pass


def _without_legal_hold(real, slot, head, *rest):
    return real(slot, replace(head, details=replace(head.details, legal_hold=None)), *rest)


def _current(stored, call):
    return get_head(load_shard(stored), GetHead(call.generation, call.key))


@noticed_by(play, s.a_slow_upload_is_not_collected)
def test_holds_are_not_renewed(patch):
    patch.set(Holds, "_renew", _nothing)


@noticed_by(play, s.a_collected_upload_cannot_commit)
def test_a_commit_needs_no_reservation(patch):
    patch.set(garbage, "consume", _nothing)


@noticed_by(play, s.a_woken_writer_leaks_nothing)
def test_an_old_reservation_is_not_confirmed(patch):
    @patch.around(Blob, "_reserve")
    def _(reserve, blob):
        blob._reserved_at = float("inf")
        return reserve(blob)


@noticed_by(play, s.a_rename_whose_copy_was_collected_leaks_nothing)
def test_a_copy_is_handed_over_before_it_is_staged(patch):
    @patch.around(Stream, "finish")
    async def _(finish, stream, *rest):
        finished = await finish(stream, *rest)
        stream.blob.hand_over()
        return finished


@noticed_by(play, s.a_claimed_upload_cannot_commit)
def test_a_claim_leaves_the_reservation(patch):
    patch.method(ClaimGarbage)(lambda _, stored, call: [True] * len(call.entries))


@noticed_by(play, s.a_commit_with_no_answer_keeps_its_chunks)
def test_no_answer_is_taken_for_a_refusal(patch):
    patch.set(Blob, "committing", lambda blob, commit: commit)


@noticed_by(play, s.a_reader_outlasts_a_rename_a_delete_and_new_terms)
def test_a_new_term_does_not_wait_for_holders(patch):
    patch.method(AreHeld)(lambda real, holds, call: real(holds, replace(call, seconds=0)))


@noticed_by(play, s.a_short_read_needs_no_hold)
def test_garbage_is_due_at_once(patch):
    patch.method(ListGarbage)(lambda real, stored, call: real(stored, replace(call, due_sequence=1 << 62)))


@noticed_by(play, s.a_missing_chunk_is_an_error)
def test_a_short_chunk_reads_as_zeros(patch):
    @patch.method(ReadChunk)
    def _(read, chunk, call):
        try:
            return read(chunk, call)
        except MethodError:
            return bytes(call.length)


@noticed_by(play, s.versions_share_chunks)
def test_a_newer_version_keeps_no_chunk(patch):
    patch.set(Slot, "newer", lambda *arguments: [])


@noticed_by(play, s.versions_share_chunks)
def test_an_older_version_keeps_no_chunk(patch):
    patch.around(Slot, "older")(lambda older, slot, than=None: None if than else older(slot))


@noticed_by(play, s.one_of_many_creators_wins)
def test_a_creator_may_replace(patch):
    @patch.around(rules, "check_condition")
    def _(check, slot, head, condition):
        check(slot, head, replace(condition, absent=False))


@noticed_by(play, s.old_settings_are_refused)
def test_a_shard_admits_any_generation(patch):
    patch.around(Shard, "admit")(lambda admit, shard, _, *rest: admit(shard, shard.stamp, *rest))


@noticed_by(play, s.old_settings_are_refused)
def test_a_refused_handle_takes_the_new_settings(patch):
    @patch.around(Route, "_use")
    def _(use, route, table):
        try:
            use(route, table)
        finally:
            route.table = table


@noticed_by(play, s.retention_holds)
def test_a_legal_hold_stops_no_delete(patch):
    patch.around(rules, "check_removable")(_without_legal_hold)


@noticed_by(play, s.retention_holds)
def test_compliance_can_be_bypassed(patch):
    patch.around(rules, "is_retained")(lambda real, slot, details, bypass: not bypass and real(slot, details, bypass))


@noticed_by(play, s.retention_holds)
def test_retention_can_be_shortened(patch):
    @patch.around(rules, "changed_details")
    def _(changed, slot, details, change):
        return changed(slot, replace(details, retention=None) if change.retention else details, change)


@noticed_by(play, s.lifecycle_spares_what_is_retained)
def test_a_legal_hold_stops_no_lifecycle_rule(patch):
    patch.around(lifecycle, "_is_version_due")(_without_legal_hold)


@noticed_by(play, s.a_write_during_a_rename_is_kept)
def test_a_fence_stops_no_write(patch):
    @patch.around(Shard, "admit")
    def _(admit, shard, generation, blocks=None):
        admit(shard, generation)


@noticed_by(play, s.a_stalled_move_cannot_commit_late)
def test_a_late_commit_overrules_an_abort(patch):
    patch.method(DecideMove)(lambda decide, home, call: decide(home, call) or call.verdict.commit)


@noticed_by(play, s.a_late_step_does_nothing)
def test_a_step_needs_no_fence(patch):
    patch.set(Shard, "fence_of", _nothing)


@noticed_by(play, s.a_listing_sees_a_folder_move_whole)
def test_a_listing_ignores_folder_moves(patch):
    @patch.around(merging, "_merge")
    async def _(merge, *arguments):
        rows, seen = await merge(*arguments)
        return rows, {shard: {0} for shard in seen}


@noticed_by(play, s.an_exchange_keeps_both_folders)
def test_sources_are_vacated_at_every_step(patch):
    @patch.method(FinishMove)
    def _(finish, stored, call):
        for fence in load_shard(stored).fences:
            fence.vacated = False
        return finish(stored, call)


@noticed_by(play, s.a_bucket_with_only_old_versions_stays)
def test_old_versions_do_not_fill_a_bucket(patch):
    patch.around(Shard, "records")(lambda real, shard, kind, *rest: () if kind == VERSION else real(shard, kind, *rest))


@noticed_by(play, s.one_bucket_gets_a_name)
def test_a_taken_name_aborts_no_creation(patch):
    patch.around(catalogs, "register")(lambda register, *arguments: register(*arguments) or True)


@noticed_by(play, s.writes_during_splits_are_kept)
def test_a_split_misses_changes_made_while_it_copies(patch):
    patch.set(Shard, "_note", _nothing)


@noticed_by(play, s.a_split_ends_with_its_term)
def test_any_watch_will_do(patch):
    @patch.method(ExportRecords)
    def _(export, stored, call):
        watch = load_shard(stored).watch
        return export(stored, replace(call, watch=watch.name) if watch else call)


@noticed_by(play, s.a_split_shard_leaves_its_old_reservations_alone)
def test_a_shard_owns_its_strays(patch):
    patch.set(Shard, "owns", lambda shard, record: True)


@noticed_by(play, s.a_flush_onto_a_replaced_file_harms_nothing)
def test_a_flush_goes_to_any_file_of_that_name(patch):
    @patch.method(FlushFile)
    def _(flush, stored, call):
        return flush(stored, replace(call, file_id=_current(stored, call).file_id))


@noticed_by(play, s.a_flush_after_its_lock_expired_harms_nothing)
def test_a_flush_outlives_its_lock(patch):
    patch.method(FlushFile)(lambda flush, stored, call: flush(stored, replace(call, session=0)))


@noticed_by(play, s.a_compaction_yields_to_a_flush)
def test_a_compaction_goes_onto_any_bytes(patch):
    @patch.method(FlushFile)
    def _(flush, stored, call):
        return flush(stored, replace(call, compacts=call.compacts and _current(stored, call).etag))


@noticed_by(play, s.a_failed_write_fails_the_flush)
def test_a_failed_write_is_forgotten(patch):
    @patch.around(OpenFile, "flush")
    def _(flush, file, *rest):
        file._draft.failure = None
        return flush(file, *rest)


@noticed_by(play, s.ciphertext_is_only_for_those_who_ask)
def test_anyone_gets_ciphertext(patch):
    patch.set(Bucket, "refuse_encrypted", _nothing)


@noticed_by(play, s.a_quota_is_exact_for_one_client)
def test_each_shard_has_the_whole_quota(patch):
    @patch.around(Shard, "require_room")
    def _(require_room, shard, added):
        shard.ceiling = shard.settings.quota_bytes
        require_room(shard, added)


@noticed_by(play, s.a_quota_is_exact_for_many_clients)
def test_a_shard_has_room_while_it_is_counted(patch):
    @patch.method(BeginCount)
    def _(begin, stored, call):
        if count := begin(stored, call):
            load_shard(stored).ceiling = 1000
        return count


@noticed_by(play, s.a_stalled_count_hands_out_no_room)
def test_any_mark_will_do(patch):
    patch.method(EndCount)(lambda end, stored, call: end(stored, replace(call, mark=load_shard(stored).mark)))


@noticed_by(play, s.a_stalled_count_hands_out_no_room)
def test_an_overtaken_count_goes_on(patch):
    patch.method(EndCount)(lambda end, stored, call: end(stored, call) or True)


@noticed_by(play, s.a_rename_that_copies_keeps_to_the_quota)
def test_each_copy_is_counted_alone(patch):
    @patch.around(renames._Names, "_copy")
    def _(copy, names, *rest):
        names._copied_bytes = 0
        return copy(names, *rest)
