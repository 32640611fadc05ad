"""Each safety scenario passes, and fails once the guard that it is about is taken out of the product."""

import inspect
import textwrap

import pytest

from crushstore.errors import CrushstoreError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data import blobs
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.moves import renames
from crushstore.namespace.routing import holds, listing, quota, route
from osd.methods import catalogs as registries
from osd.methods import chunks, move_records
from osd.methods.shard import edits as open_files
from osd.methods.shard import fences, garbage, rules, slot, splits
from osd.methods.shard import quota as osd_quota
from osd.methods.shard import state as shard
from osd.methods.shard.chores import collection, lifecycle
from tests.namespace import scenarios as s
from tests.namespace.rig import play

GUARDS = [
    (s.a_slow_upload_is_not_collected, holds.Holds._renew, "not hold.released", "False"),
    (s.a_collected_upload_cannot_commit, garbage.consume, "dict.fromkeys(run.blob for run in runs)", "()"),
    (s.a_woken_writer_leaks_nothing, blobs.Blob._reserve, "now < self._reserved_at + ", ""),
    (
        s.a_rename_whose_copy_was_collected_leaks_nothing,
        renames._Names.stage,
        "await self.move.stage(",
        "[blob.hand_over() for blob in blobs]; await self.move.stage(",
    ),
    (s.a_claimed_upload_cannot_commit, garbage.reservation, " or not entry.reserved", ""),
    (s.a_commit_with_no_answer_keeps_its_chunks, blobs.Blob.close, " and not self._may_be_committed", ""),
    (s.a_reader_outlasts_a_rename_a_delete_and_new_terms, chunks.are_held, "now < call.seconds or ", ""),
    (s.a_short_read_needs_no_hold, collection.list_garbage, "entry.sequence <= call.due_sequence", "True"),
    (s.a_missing_chunk_is_an_error, chunks.read_chunk, " or len(data) != call.length", ""),
    (s.versions_share_chunks, slot.Slot._dropped, "self.newer(head.sequence) + ", ""),
    (s.versions_share_chunks, slot.Slot._dropped, " + ([older] if older else [])", ""),
    (s.one_of_many_creators_wins, rules.check_condition, "condition.absent or ", ""),
    (s.old_settings_are_refused, shard.Shard.admit, "generation != self.generation", "False"),
    (s.old_settings_are_refused, route.Route._use, "if self.guard:", "self.table = table\n        if self.guard:"),
    (s.retention_holds, rules.check_removable, "head.details.legal_hold", "False"),
    (s.retention_holds, rules.is_retained, 'retention.mode == "COMPLIANCE" or ', ""),
    (s.retention_holds, rules.changed_details, "if not extends and", "if False and"),
    (s.lifecycle_spares_what_is_retained, lifecycle._is_version_due, "head.details.legal_hold or ", ""),
    (s.a_write_during_a_rename_is_kept, slot.enter, "shard.fences or ", ""),
    (s.a_stalled_move_cannot_commit_late, move_records.decide_move, "record.verdict is None", "True"),
    (s.a_late_step_does_nothing, fences.stage_parcels, "shard.fence_of(call.move)", "pass"),
    (s.a_listing_sees_a_folder_move_whole, listing._page, "len(set().union(*moves.values())) == 1", "True"),
    (s.an_exchange_keeps_both_folders, fences.finish_move, " and not fence.vacated", ""),
    (s.a_bucket_with_only_old_versions_stays, fences.is_shard_empty, "(HEAD, VERSION)", "(HEAD,)"),
    (s.one_bucket_gets_a_name, registries.register, "old and old.id != info.id", "False"),
    (s.writes_during_splits_are_kept, shard.Shard._note, "watch.changed.append(record)", "pass"),
    (s.a_split_ends_with_its_term, splits.export_records, " or watch.name != call.watch", ""),
    (s.a_split_shard_leaves_its_old_reservations_alone, shard.Shard.owns, "not self.state.strays", "True"),
    (s.a_flush_onto_a_replaced_file_harms_nothing, open_files._opened, " or head.file_id != file_id", ""),
    (s.a_flush_after_its_lock_expired_harms_nothing, open_files.flush_file, "if call.session:", "if False:"),
    (s.a_compaction_yields_to_a_flush, open_files.flush_file, "call.compacts != old.etag", "False"),
    (s.a_failed_write_fails_the_flush, OpenFile._flush, "raise failure", "pass"),
    (s.ciphertext_is_only_for_those_who_ask, Bucket._refuse_encrypted, "head.details.encrypted", "False"),
    (s.a_quota_is_exact_for_one_client, shard.Shard.require_room, "self.ceiling", "self.settings.quota_bytes"),
    (s.a_quota_is_exact_for_many_clients, osd_quota.begin_count, "= -1, f", "= 1000, f"),
    (s.a_stalled_count_hands_out_no_room, osd_quota.end_count, "shard.mark != call.mark", "False"),
    (s.a_stalled_count_hands_out_no_room, quota.share_room, "ends[first]):", "ends[first]) and False:"),
    (s.a_rename_that_copies_keeps_to_the_quota, renames._Names._copy, "_copied_bytes +=", "_copied_bytes ="),
]


@pytest.mark.parametrize("scenario", dict.fromkeys(guard[0] for guard in GUARDS))
def test_with_its_guards(scenario):
    play(scenario)


@pytest.mark.parametrize(("scenario", "function", "guard", "without"), GUARDS)
def test_without_a_guard(scenario, function, guard, without, monkeypatch):
    source = textwrap.dedent(inspect.getsource(function)).removeprefix("@shard_method\n").removeprefix("@method\n")
    assert source.count(guard) == 1
    scope = dict(function.__globals__)
    exec(f"from __future__ import annotations\n{source.replace(guard, without)}", scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)
    with pytest.raises((AssertionError, CrushstoreError)):
        play(scenario)
