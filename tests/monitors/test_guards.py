"""Each guard is taken out of the product in turn, and the test that covers it must then fail."""

from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.errors import MethodError
from crushstore.placement.layout import Layout
from deploy.commands import recover
from monitors import detector
from monitors.epochs import changes, committer, host_changes, transition
from tests.guards import noticed_by
from tests.monitors import test_monitor, test_recover, test_transition


def histories():
    for seed in range(12):
        test_transition.run_history(seed)


def _no_term_for(patch, cause):
    """A PG whose members stay keeps its term when `cause(old, new, proposal, pg)` holds."""

    @patch.around(transition, "advance")
    def _(advance, old, proposal, *rest):
        new = advance(old, proposal, *rest)
        if new is old or new.map.pg_bits != old.map.pg_bits:
            return new
        kept = {pg for pg in new.pgs if new.members(pg) == old.members(pg) and cause(old, new, proposal, pg)}
        terms = [(old if pg in kept else new).map.terms[pg] for pg in new.pgs]
        return Layout(replace(new.map, terms=terms), new)


@noticed_by(histories)
def test_a_restart_starts_no_term(patch):
    _no_term_for(
        patch, lambda old, new, _, pg: any(old.map.osds[o].boot != new.map.osds[o].boot for o in old.members(pg))
    )


@noticed_by(histories)
def test_a_new_wanted_list_starts_no_term(patch):
    _no_term_for(patch, lambda old, new, _, pg: old.wanted(pg) != new.wanted(pg))


@noticed_by(histories)
def test_a_request_starts_no_term(patch):
    _no_term_for(patch, lambda old, new, proposal, pg: pg in proposal.asked)


@noticed_by(histories)
def test_changed_lists_are_not_pinned(patch):
    @patch.around(transition, "advance")
    def _(advance, old, *rest):
        new = advance(old, *rest)
        return Layout(replace(new.map, pinned={}), new) if new.map.pinned else new


@noticed_by(histories)
def test_members_shrink_too_far(patch):
    @patch.around(transition, "choose_members")
    def _(choose, cluster_map, *rest):
        return choose(replace(cluster_map, settings=replace(cluster_map.settings, min_copies=1)), *rest)


@noticed_by(histories)
def test_extras_go_before_all_are_filled(patch):
    @patch.around(transition, "choose_members")
    def _(choose, cluster_map, members, wanted, *rest):
        chosen = choose(cluster_map, members, wanted, *rest)
        filled = tuple(osd for osd in chosen if osd in wanted and cluster_map.osds[osd].up)
        return filled if len(filled) >= cluster_map.settings.min_copies else chosen


@noticed_by(test_transition.test_a_request_outside_its_term_is_void)
def test_a_late_request_counts(patch):
    @patch.around(changes, "change_members")
    def _(change, layout, call):
        return change(layout, replace(call, changes=[(pg, layout.map.terms[pg], to) for pg, _, to in call.changes]))


@noticed_by(test_monitor.test_another_disk_cannot_stand_in)
def test_any_disk_boots(patch):
    @patch.around(changes, "boot")
    def _(boot, layout, call):
        osd = layout.map.osds.get(call.osd)
        return boot(layout, replace(call, disk=osd.disk) if osd else call)


@noticed_by(test_transition.test_a_monitor_behind_an_osd_refuses_it)
def test_a_stale_monitor_accepts(patch):
    patch.around(changes, "boot")(lambda boot, layout, call: boot(layout, replace(call, epoch=0)))


@noticed_by(test_transition.test_a_drained_osd_stays_a_member_until_its_successor_is_filled)
def test_a_member_can_be_removed(patch):
    @patch.around(changes, "remove_osd")
    def _(remove, layout, call):
        try:
            return remove(layout, call)
        except MethodError as error:
            if error.code != calls.IN_USE:
                raise
        osds = {number: osd for number, osd in layout.map.osds.items() if number != call.osd}
        return transition.Proposal(replace(layout.map, osds=osds))


@noticed_by(test_monitor.test_accepting_a_loss)
def test_a_live_pg_is_reborn(patch):
    patch.around(changes, "_lost_pgs")(lambda lost, layout, call: sorted({*lost(layout, call), *call.pgs}))


@noticed_by(test_transition.test_only_a_host_whose_token_allowed_it_adds_a_monitor_and_only_once)
def test_any_host_adds_a_monitor(patch):
    @patch.around(host_changes, "add_monitor")
    def _(add, layout, call):
        return add(Layout(replace(layout.map, invited=(call.address.host,)), layout), call)


@noticed_by(test_recover.test_the_latest_map_wins_so_a_stale_copy_is_no_member)
def test_recovery_takes_the_first_map(patch):
    @patch.around(recover, "latest_map")
    def _(latest, surveys, accept_missing):
        return latest([replace(survey, map=surveys[0].map) for survey in surveys], accept_missing)


@noticed_by(test_recover.test_disks_that_could_hide_a_write_must_be_read_or_given_up)
def test_recovery_reads_too_few_disks(patch):
    patch.around(recover, "latest_map")(lambda latest, surveys, accept_missing: latest(surveys, True))


class _AlwaysSwaps:
    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def swap(self, *arguments):
        await self._store.swap(*arguments)
        return True


@noticed_by(test_monitor.test_monitors_that_race_lose_no_change)
def test_a_lost_swap_is_not_tried_again(patch):
    patch.around(committer.Committer, "__init__")(
        lambda make, self, store, *rest: make(self, _AlwaysSwaps(store), *rest)
    )


@noticed_by(test_monitor.test_a_pause_of_the_monitor_blames_nobody)
def test_own_pauses_are_silence(patch):
    patch.set(detector.AwakeClock, "__call__", lambda clock: clock._monotonic())


@noticed_by(test_monitor.test_a_monitor_that_hears_nobody_blames_nobody)
def test_hearing_nobody_blames_everybody(patch):
    patch.set(detector.Detector, "tick", lambda detector: None)
