"""What one OSD's clock, drive or dead peer must not do to the rest."""

import asyncio
import errno
import fcntl
import os
import time
from random import Random

import pytest

from crushstore.block import Images
from crushstore.environment import Environment
from crushstore.errors import MethodError
from crushstore.placement.hashing import name_at, pg_range
from crushstore.wire.osd_reports import ScrubPg
from osd.store.disk import FILES_NAME, FolderDisk
from tests.simulator import audit
from tests.simulator.cluster import Cluster
from tests.simulator.plan import draw_plan
from tests.simulator.scheduler import World
from tests.simulator.simulation import _changed
from tests.simulator.workloads.records import SimRead, SimWrite


def play(story, **changes):
    """Run `story(cluster, client)` on a quiet simulated cluster."""
    world = World("story", None)
    settings = {"copies": 3, "min_copies": 2, "scrub_interval_seconds": 1 << 20}
    plan = _changed(draw_plan(world.random, "abcdefgh"), {"monitors": 1, "settings": settings} | changes)

    async def direct():
        cluster = Cluster(world, plan)
        cluster.start()
        await audit.settle(cluster)
        return await cluster.with_client(lambda client: story(cluster, client))

    return world.run(direct())


def name_in(cluster, pg):
    return name_at(pg_range(pg, cluster.map.pg_bits)[0], "object")


def test_the_clock_of_leases_counts_a_suspension(monkeypatch):
    monkeypatch.setattr(time, "clock_gettime", {time.CLOCK_MONOTONIC: 5.0, time.CLOCK_BOOTTIME: 3605.0}.get)
    assert Environment(None, "host").monotonic() == 3605


def test_a_drive_with_16_kib_sectors_is_written_and_read(tmp_path, monkeypatch):
    def on_large_sectors(real):
        def call(descriptor, buffers, offset):
            direct = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT
            if direct and any(size % 16384 for size in (offset, *map(len, buffers))):
                raise OSError(errno.EINVAL, "not whole sectors")
            return real(descriptor, buffers, offset)

        return call

    for name in ("pwritev", "preadv"):
        monkeypatch.setattr(os, name, on_large_sectors(getattr(os, name)))
    (tmp_path / FILES_NAME).mkdir()
    value = Random(1).randbytes(1 << 20)
    FolderDisk(tmp_path).write_file(1, [value, b"sums"], cold=True)
    assert FolderDisk(tmp_path).read_file(1, [(0, len(value)), (len(value), 4)]) == [value, b"sums"]


def test_a_scrub_blames_only_the_bad_drive():
    async def story(cluster, client):
        for pg in cluster.layout.pgs:
            await client.call(name_in(cluster, pg), SimWrite([(b"a", b"value")]))
        assert {cluster.layout.members(pg)[0] for pg in cluster.layout.pgs} == {0, 1, 2}
        execute = cluster.osds[0].disk.connection.execute
        execute("UPDATE records SET body = x'00' WHERE body = ?", (b"value",))
        await audit.scrub_everything(cluster, client)
        await asyncio.sleep(1)
        return [daemon.core.context.counters["damaged_records"] for daemon in cluster.daemons]

    assert play(story, osds=3, hosts=3, pg_bits=4) == [16, 0, 0]


def test_a_record_of_an_image_that_a_scrub_discards_gives_errors():
    async def story(cluster, client):
        images = Images(client)
        await images.create("a", 4096)
        for data in (b"old" * 512, b"new" * 512):
            async with images.open("a", "a test") as disk:
                await disk.write(0, data)
            await images.snapshot(f"a@{data[:3].decode()}")
        for machine in cluster.osds.values():
            machine.disk.connection.execute("UPDATE records SET body = x'00' WHERE body = ?", (data,))
        assert (await client.call(name_in(cluster, 0), ScrubPg(discard_lost=True))).lost
        await audit.scrub_everything(cluster, client)
        async with images.open("a", "a test") as disk:
            with pytest.raises(MethodError, match="lost"):
                await disk.read(0, 1)
        return (await images.usage())[0].lost

    lost = play(story, osds=3, pg_bits=0, tuning={"dense_bytes": 2000, "file_bytes": 2000})
    assert lost == {"a": [(0, 1536)], "a@old": [], "a@new": [(0, 1536)]}


def test_writes_that_wait_for_a_dead_member_do_not_hold_up_other_pgs():
    async def story(cluster, client):
        members = {pg: cluster.layout.members(pg) for pg in cluster.layout.pgs}
        stuck, healthy, dead = next(
            (one, other, osd)
            for one in members
            for other in members
            for osd in members[one]
            if members[one][0] == members[other][0] and osd not in members[other]
        )
        for machine in (cluster.monitors[0], cluster.osds[dead]):
            machine.kill()
        write = SimWrite([(b"a", bytes(1000))])
        waiting = [client.call(name_in(cluster, stuck), write) for _ in range(100)]
        await asyncio.sleep(1)
        for call in (write, SimRead(b"a")) * 5:
            await client.call(name_in(cluster, healthy), call, seconds=0.5)
        assert not any(future.done() for future in waiting)
        cluster.monitors[0].start()
        return sorted(count for count, _ in await asyncio.gather(*waiting))

    tuning = {"held_bytes": 10_000, "queued_bytes": 20_000}
    assert play(story, osds=5, hosts=5, pg_bits=4, tuning=tuning) == list(range(1, 101))
