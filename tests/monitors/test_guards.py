"""Each guard is taken out of the source in turn, and the test that covers it must then fail."""

import inspect
import textwrap

import pytest

from crushstore.errors import MethodError
from deploy.commands import recover
from monitors import changes, committer, detector, host_changes, transition
from tests.monitors import test_monitor, test_recover, test_transition


def histories():
    for seed in range(12):
        test_transition.run_history(seed)


GUARDS = {
    "a member's restart starts a term": (
        transition.advance,
        "not restarted.isdisjoint(was + wanted)",
        "False",
        histories,
    ),
    "a new wanted list starts a term": (transition.advance, "wanted != old.wanted(pg)", "False", histories),
    "a request always starts a term": (transition.advance, "or asked is not None", "", histories),
    "changed lists are pinned": (transition.advance, "pinned[pg] = members", "pass", histories),
    "members never shrink too far": (transition.choose_members, "len(live) < enough", "not live", histories),
    "extras stay until all are filled": (transition.choose_members, "all(osd in live", "any(osd in live", histories),
    "a late request is void": (
        changes.change_members,
        "cluster_map.terms[pg] == term",
        "True",
        test_transition.test_a_request_outside_its_term_is_void,
    ),
    "an OSD is its disk": (
        changes.boot,
        "call.disk != osd.disk",
        "False",
        test_monitor.test_another_disk_cannot_stand_in,
    ),
    "a stale monitor refuses": (
        changes.boot,
        "call.epoch > layout.map.epoch",
        "False",
        test_transition.test_a_monitor_behind_an_osd_refuses_it,
    ),
    "a member is never removed": (
        changes.remove_osd,
        "if held:",
        "if False:",
        test_transition.test_a_drained_osd_stays_a_member_until_its_successor_is_filled,
    ),
    "only a lost PG is reborn": (
        changes._lost_pgs,
        ".intersection(down_pgs(layout))",
        "",
        test_monitor.test_accepting_a_loss,
    ),
    "a monitor needs a token that allows it": (
        host_changes.add_monitor,
        "host not in cluster_map.invited",
        "False",
        test_transition.test_only_a_host_whose_token_allowed_it_adds_a_monitor_and_only_once,
    ),
    "recovery takes the latest map": (
        recover.latest_map,
        "max(",
        "min(",
        test_recover.test_the_latest_map_wins_so_a_stale_copy_is_no_member,
    ),
    "recovery reads enough disks": (
        recover.latest_map,
        "and not accept_missing",
        "and False",
        test_recover.test_disks_that_could_hide_a_write_must_be_read_or_given_up,
    ),
    "a lost swap is tried again": (
        committer.Committer._store,
        "layout.map):",
        "layout.map) or True:",
        test_monitor.test_monitors_that_race_lose_no_change,
    ),
    "own pauses are not silence": (
        detector.AwakeClock.__call__,
        "5 * TICK_SECONDS",
        "1e9",
        test_monitor.test_a_pause_of_the_monitor_blames_nobody,
    ),
    "hearing nobody blames nobody": (
        detector.Detector.tick,
        "self.extend_grace()",
        "pass",
        test_monitor.test_a_monitor_that_hears_nobody_blames_nobody,
    ),
}


@pytest.mark.parametrize("name", GUARDS)
def test_without_its_guard_a_test_fails(name, monkeypatch):
    function, guard, without, test = GUARDS[name]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(guard) == 1
    scope = dict(function.__globals__)
    exec(source.replace(guard, without), scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)
    with pytest.raises((AssertionError, MethodError, pytest.fail.Exception)):
        test()
