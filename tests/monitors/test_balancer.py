import random
from collections import Counter

import pytest

from benchmarks.placement import add_one, fullest
from crushstore.admin import calls
from monitors.epochs import changes, host_changes
from monitors.epochs.balancer import shares, spread
from tests.monitors.rig import filled, make_osd, running, step


def assert_spread_as_crush_would(layout):
    leaves = layout.crush.leaves
    assert all(spread(leaves, layout.wanted(pg)) == spread(leaves, layout.drawn(pg)) for pg in layout.pgs)


@pytest.mark.parametrize("hosts", (1, 5, 100))
def test_growth_moves_a_fair_share_and_stays_even_through_splits(hosts):
    layout = running([make_osd(osd, f"h{osd % hosts}") for osd in range(3)])
    for osd in range(3, 30):
        layout, moved, _ = add_one(layout, make_osd(osd, f"h{osd % hosts}"))
        assert moved <= 1.15
        assert fullest(layout, layout.wanted) <= 1.05
        assert not layout.map.pinned
        assert_spread_as_crush_would(layout)
    assert len(layout.pgs) == 512


def test_a_lost_osd_is_rebuilt_on_many_and_little_else_moves():
    layout = running([make_osd(osd, f"h{osd % 6}") for osd in range(20)])
    for osd in range(20, 30):
        layout, _, _ = add_one(layout, make_osd(osd, f"h{osd % 6}"))
    lost = sum(7 in layout.members(pg) for pg in layout.pgs)
    layout = step(step(layout, changes.mark_down, {7: 1}), changes.mark_out, {7: 1})
    targets = Counter(osd for pg in layout.pgs for osd in layout.targets(pg))
    assert len(targets) > 15
    assert lost <= targets.total() <= 1.6 * lost
    assert fullest(layout, layout.wanted) * 29 / 30 <= 1.05


def test_new_hosts_spread_every_pg_as_widely_as_it_can_go():
    layout = running([make_osd(osd, "a") for osd in range(7)])
    for osd, host in ((7, "b"), (8, "c")):
        layout, _, _ = add_one(layout, make_osd(osd, host))
        assert all(osd in layout.members(pg) for pg in layout.pgs)
    assert all(len({layout.map.osds[osd].host for osd in layout.members(pg)}) == 3 for pg in layout.pgs)
    held = Counter(osd for pg in layout.pgs for osd in layout.members(pg))
    assert shares(layout)[0] == pytest.approx(128 / 7)
    assert max(held[osd] for osd in range(7)) == 19


def test_naming_racks_spreads_every_pg_over_them():
    layout = running([make_osd(osd, f"h{osd % 6}") for osd in range(12)])
    for host in range(6):
        layout = filled(step(layout, host_changes.set_rack, calls.SetRack(f"h{host}", f"r{host % 3}")))
    assert all(len({layout.map.osds[osd].rack for osd in layout.members(pg)}) == 3 for pg in layout.pgs)


def test_weights_are_followed():
    chance = random.Random(3)
    layout = running([make_osd(osd, f"h{osd % 8}", rack=f"r{osd % 4}") for osd in range(32)])
    for osd in chance.sample(range(32), 6):
        layout = filled(step(layout, changes.set_weight, calls.SetWeight(osd, 1800)))
        assert fullest(layout, layout.wanted) <= 1.05
        assert_spread_as_crush_would(layout)
