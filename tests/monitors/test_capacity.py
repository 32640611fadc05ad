"""What the status says of space and of drained OSDs."""

from types import SimpleNamespace

from crushstore.admin.calls import DrainOsd
from crushstore.placement.cluster_map import Settings
from crushstore.wire.osd_reports import Beacon
from monitors.capacity import capacity_of
from monitors.census import Census
from monitors.epochs import changes
from monitors.health import build_status
from tests.monitors.rig import filled, make_osd, running, step

GIB = 1 << 30


def beacons(*rooms):
    return {
        osd: Beacon(osd, 1, 1, GIB, room + GIB, 2 * room, "ok", [], 0, {}, {}, features=1, room_bytes=room)
        for osd, room in enumerate(rooms)
    }


def test_three_copies_on_three_drives_fit_only_as_far_as_the_smallest():
    layout = running([make_osd(0, weight=10), make_osd(1, weight=1000), make_osd(2, weight=4000)])
    capacity = capacity_of(Census(layout, {0, 1, 2}, {}), beacons(10 * GIB, 1000 * GIB, 4000 * GIB))
    assert capacity.room_bytes == 10 * GIB


def test_osds_on_one_drive_share_its_room():
    layout = running([make_osd(osd, host="one", drive="sda") for osd in range(3)])
    capacity = capacity_of(Census(layout, {0, 1, 2}, {}), beacons(*[30 * GIB] * 3))
    assert (capacity.room_bytes, capacity.free_bytes) == (10 * GIB, 31 * GIB)


def test_used_does_not_fall_when_an_osd_stops():
    layout, reports = running(4), beacons(*[GIB] * 4)
    before, after = (capacity_of(Census(layout, alive, {}), reports) for alive in ({0, 1, 2, 3}, {0, 1, 2}))
    assert (before.used_bytes, before.down_bytes, after.used_bytes, after.down_bytes) == (4 * GIB, 0, 4 * GIB, GIB)


def advice(layout):
    detector = SimpleNamespace(silent_seconds=lambda osd: 0, is_current=lambda osd, boot: True)
    return {problem.code: problem.action for problem in build_status(layout, {}, detector, [], "").problems}


def test_a_drained_osd_can_be_taken_back():
    layout = step(running(4), changes.drain_osd, DrainOsd(2, True), {})
    assert "crushstore osd drain 2 --cancel" in advice(layout)["osd_draining"]
    assert "crushstore osd drain 2 --cancel" in advice(filled(layout))["osd_drained"]


def test_one_copy_is_pointed_out():
    assert "config set copies 3" in advice(running(3, Settings(copies=1, min_copies=1)))["one_copy"]
