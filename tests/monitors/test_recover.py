import random

import pytest

from crushstore.errors import CrushstoreError
from crushstore.placement.cluster_map import Address, encode_map
from crushstore.placement.layout import Layout
from deploy.commands import recover
from monitors.create import restored_map
from monitors.epochs import changes
from tests.monitors.rig import running, step

OLD = running(3)
NEW = step(OLD, changes.mark_down, {0: 1})


def survey(osd, layout):
    return recover.Survey("test", {osd: f"disk{osd}"}, encode_map(layout.map))


def test_the_latest_map_wins_so_a_stale_copy_is_no_member():
    latest = recover.latest_map([survey(0, OLD), survey(1, NEW)], accept_missing=False)
    restored = Layout(restored_map(latest, Address("h", "monitor"), {}, random.Random(1)))
    assert {frozenset(restored.members(pg)) for pg in restored.pgs} == {frozenset({1, 2})}
    assert set(restored.map.terms) == {restored.map.epoch} and restored.map.epoch > 1_000_000


def test_disks_that_could_hide_a_write_must_be_read_or_given_up():
    with pytest.raises(CrushstoreError, match=r"osd\.1 on h1, osd\.2 on h2"):
        recover.latest_map([survey(0, OLD)], accept_missing=False)
    assert recover.latest_map([survey(0, OLD)], accept_missing=True) == OLD.map
