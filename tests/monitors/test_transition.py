"""The rules that the OSDs' protocol relies on, by example and over random histories."""

import random

import pytest
from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.errors import MethodError
from crushstore.placement.cluster_map import Address, EtcdMember, Settings
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import ChangeMembers
from monitors.epochs import changes, host_changes
from tests.monitors.rig import ask, boot_call, filled, make_osd, running, step

PG = 9


def down(layout, *osds):
    return step(layout, changes.mark_down, {osd: layout.map.osds[osd].boot for osd in osds})


def boot(layout, osd, boot_id=2):
    return step(layout, changes.boot, boot_call(layout.map.osds[osd], boot_id))


def drain(layout, osd):
    return step(layout, changes.drain_osd, calls.DrainOsd(osd), {})


def setting(layout, name, value):
    return step(layout, changes.set_setting, calls.SetSetting(name, value))


def test_a_down_member_is_dropped_and_returns_only_by_asking():
    layout = running(3)
    a, b, c = layout.members(PG)
    layout = boot(down(layout, a), a)
    assert (layout.members(PG), layout.targets(PG)) == ((b, c), (a,))
    layout = ask(layout, PG, (b, c, a))
    assert layout.members(PG) == (a, b, c) and PG not in layout.map.pinned


def test_a_lone_survivor_swaps_a_newcomer_for_a_dead_member():
    layout = running(5)
    a, b, c = layout.members(PG)
    layout = down(down(layout, a), b)
    assert layout.members(PG) == (c, b)
    layout = step(layout, changes.mark_out, {a: 1})
    newcomer = layout.targets(PG)[0]
    assert ask(layout, PG, (c, newcomer)).members(PG) == (c, newcomer)


def test_a_restart_keeps_membership_and_starts_a_term():
    before = running(5)
    after = boot(before, 4)
    assert not after.map.pinned
    assert [term == after.map.epoch for term in after.map.terms] == [4 in before.members(pg) for pg in before.pgs]
    assert boot(after, 4) is after


def test_a_request_outside_its_term_is_void():
    layout = boot(down(running(3), 2), 2)
    stale = ChangeMembers([(PG, layout.map.terms[PG] - 1, (0, 1, 2))], 6)
    assert step(layout, changes.change_members, stale) is layout
    other_split = ChangeMembers([(PG, layout.map.terms[PG], (0, 1, 2))], 7)
    assert step(layout, changes.change_members, other_split) is layout


def test_a_primary_that_distrusts_its_copy_is_dropped_or_goes_last():
    layout = running(3)
    _, b, c = layout.members(PG)
    layout = ask(layout, PG, (b, c))
    assert layout.members(PG) == (b, c)
    assert ask(layout, PG, (c,)).members(PG) == (c, b)


def test_a_drained_osd_stays_a_member_until_its_successor_is_filled():
    layout = running(4)
    members = layout.members(PG)
    layout = drain(layout, members[0])
    assert layout.members(PG) == members
    with pytest.raises(MethodError, match="still count on"):
        changes.remove_osd(layout, calls.RemoveOsd(members[0]))
    layout = boot(filled(layout), members[0])
    assert not layout.map.pinned and not layout.map.osds[members[0]].inside
    layout = step(layout, changes.remove_osd, calls.RemoveOsd(members[0]))
    assert step(layout, changes.remove_osd, calls.RemoveOsd(members[0])) is layout
    with pytest.raises(MethodError, match="another OSD"):
        changes.add_osd(layout, calls.AddOsd(make_osd(members[0])))


def test_too_few_osds_would_remain():
    for layout in (running(3), down(running(4), 3)):
        with pytest.raises(MethodError, match="too few"):
            drain(layout, 0)
        with pytest.raises(MethodError, match="too few"):
            changes.remove_osd(layout, calls.RemoveOsd(0, force=True))
    dead = down(running(3), 0)
    with pytest.raises(MethodError, match="too few"):
        changes.remove_osd(dead, calls.RemoveOsd(0))
    assert list(step(dead, changes.remove_osd, calls.RemoveOsd(0, force=True)).map.osds) == [1, 2]


def test_settings_that_would_stop_pgs_are_refused():
    with pytest.raises(MethodError, match="would stop 64 PGs"):
        setting(down(running(3), 0), "min_copies", 3)
    with pytest.raises(MethodError, match="above copies"):
        setting(running(4), "min_copies", 4)
    with pytest.raises(MethodError, match="need 4 OSDs"):
        setting(running(3), "copies", 4)


def test_min_copies_follows_raised_copies_once_they_exist():
    filling = setting(running(3, Settings(1, 1)), "copies", 3)
    assert step(filling, changes.raise_min_copies).map.settings.min_copies == 1
    raised = step(filled(filling), changes.raise_min_copies).map
    assert (raised.settings.min_copies, raised.next_min_copies) == (2, 0)
    for name, value in ("min_copies", 1), ("copies", 2):
        assert not changes.can_raise_min_copies(filled(setting(filling, name, value)))


def test_only_a_host_whose_token_allowed_it_adds_a_monitor_and_only_once():
    def add(layout):
        return step(layout, host_changes.add_monitor, calls.AddMonitor(Address("b", "monitor"), EtcdMember("b", "")))

    start = Layout(replace(running(3).map, monitors=(Address("a", "monitor"),), etcd={"a": EtcdMember("a", "")}))
    plain, invited = (step(start, host_changes.admit_host, calls.AdmitHost("b", "key", may)) for may in (False, True))
    assert "b" in add(invited).map.etcd
    removed = step(add(invited), host_changes.remove_monitor, calls.RemoveMonitor("b"), ["a"])
    for layout in plain, removed, step(invited, host_changes.expel_host, calls.ExpelHost("b")):
        with pytest.raises(MethodError, match="token --monitor"):
            add(layout)


def test_lowering_min_copies_lets_a_lone_survivor_serve():
    layout = setting(down(running(3), 0, 1), "min_copies", 1)
    assert {layout.members(pg) for pg in layout.pgs} == {(2,)}


def test_a_monitor_behind_an_osd_refuses_it():
    layout = running(3)
    with pytest.raises(MethodError, match="restored from a backup"):
        changes.boot(layout, replace(boot_call(layout.map.osds[0]), epoch=layout.map.epoch + 1))


def random_step(chance, layout):
    """Returns the next layout, and the OSDs that each PG may have gained."""
    cluster_map, osd = layout.map, chance.choice(list(layout.map.osds.values()))
    kind = chance.choices(range(10), (5, 6, 2, 2, 1, 1, 2, 6, 1, 1))[0]
    if kind == 7:
        asks = {}
        for pg in chance.sample(layout.pgs, len(layout.pgs) * 3 // 4):
            if cluster_map.osds[layout.members(pg)[0]].up:
                asks[pg] = layout.members(pg)[chance.random() < 0.05 :] + layout.targets(pg)[: chance.randint(0, 3)]
        call = ChangeMembers(
            [(pg, cluster_map.terms[pg], members) for pg, members in asks.items()], cluster_map.pg_bits
        )
        return step(layout, changes.change_members, call), asks
    new = make_osd(cluster_map.next_osd, f"h{chance.randrange(4)}")
    change = {
        0: (changes.mark_down, {each.id: each.boot for each in (osd, chance.choice(list(cluster_map.osds.values())))}),
        1: (changes.boot, boot_call(osd, chance.randint(1, 3))),
        2: (changes.mark_out, {osd.id: osd.boot}),
        3: (changes.add_osd, calls.AddOsd(new)),
        4: (changes.drain_osd, calls.DrainOsd(osd.id, not osd.drained), {}),
        5: (changes.remove_osd, calls.RemoveOsd(osd.id, force=True)),
        6: (changes.set_setting, calls.SetSetting(chance.choice(("copies", "min_copies")), chance.randint(1, 4))),
        8: (changes.set_weight, calls.SetWeight(osd.id, chance.choice((500, 3000)))),
        9: (changes.boot, boot_call(osd, osd.boot)),
    }[kind]
    try:
        return step(layout, *change), {}
    except MethodError:
        return layout, {}


def check_step(old, new, asks):
    split, settings = new.map.pg_bits - old.map.pg_bits, new.map.settings

    def life(layout, osds):
        return [(known.up, known.boot) if (known := layout.map.osds.get(osd)) else None for osd in osds]

    assert new is old or new.map.epoch == old.map.epoch + 1
    for pg in new.pgs:
        was, members, wanted = old.members(pg >> split), new.members(pg), new.wanted(pg)
        live = [osd for osd in members if new.map.osds[osd].up]
        distrusted = {was[0]} - set(asks.get(pg, was))
        assert len(set(members)) == len(members)
        assert set(members) <= {*was, *asks.get(pg, ())}, "gained a member that holds nothing"
        assert new.map.pinned.get(pg) != wanted
        if dropped := set(was) - set(members):
            assert len(live) >= settings.min_copies, "shrank below min_copies"
            if any(new.map.osds[osd].up for osd in dropped - distrusted):
                assert len(live) >= settings.copies, "dropped a live copy that was needed"
        assert len(live) == len(members) or len(live) < settings.min_copies
        changed = split or pg in asks or members != was or wanted != old.wanted(pg)
        if changed or life(old, was + wanted) != life(new, was + wanted):
            assert new.map.terms[pg] == new.map.epoch > old.map.epoch, "no new term"
        else:
            assert new.map.terms[pg] >= old.map.terms[pg]


def run_history(seed):
    chance = random.Random(seed)
    layout = running(chance.randint(3, 6), Settings())
    for _ in range(80):
        new, asks = random_step(chance, layout)
        check_step(layout, new, asks)
        layout = new
    return layout


@pytest.mark.parametrize("seed", range(12))
def test_random_histories_keep_the_rules_and_end_clean(seed):
    layout = run_history(seed)
    for osd in layout.map.osds:
        layout = boot(layout, osd, 9)
    assert not filled(layout).map.pinned
