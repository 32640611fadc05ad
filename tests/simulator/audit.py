"""Checks that look inside the cluster: at each new map, and at every disk once faults have stopped."""

import asyncio

from crushstore.admin import calls
from crushstore.placement.hashing import name_at, pg_range
from crushstore.wire.osd_reports import ScrubPg
from osd.store.address import CHORE_KEY, FRAGMENTS, name_and_key, pg_holding
from osd.store.records import DamagedError
from tests.simulator.cluster import insist
from tests.simulator.scheduler import Violation

PATIENCE_SECONDS = 120


async def eventually(cluster, objection, kind="stuck"):
    """Wait until `objection()` has nothing to say."""
    began = cluster.world.now
    while complaint := objection():
        if (waited := cluster.world.now - began) > PATIENCE_SECONDS:
            raise Violation(kind, f"{PATIENCE_SECONDS} s after the last fault, {complaint}")
        await asyncio.sleep(0.03 + waited / 20)


def check_new_map(before, after):
    split = after.map.pg_bits - before.map.pg_bits
    for pg in after.pgs:
        was, members = before.members(pg >> split), after.members(pg)
        if (split or members != was) and after.map.terms[pg] <= before.map.epoch:
            raise Violation("map", f"PG {pg} went from {was} to {members} in one term")
        reborn = after.map.reborn.get(pg, 0) > before.map.epoch
        if len(members) < min(len(was), after.map.settings.min_copies) and not reborn:
            raise Violation("map", f"PG {pg} shrank from {was} to {members}")


def why_unclean(cluster):
    layout, cluster_map = cluster.layout, cluster.map
    if not all(errand.done() for errand in cluster.errands):
        return "an operator's command has not finished"
    for osd in cluster_map.osds.values():
        machine = cluster.osds[osd.id]
        if not machine.running or machine.daemon is None or not machine.daemon.core.booted:
            return f"{machine.name} is not up"
        if machine.daemon.core.context.epoch != cluster_map.epoch:
            return f"{machine.name} has an old map"
    if cluster_map.pinned:
        return f"PGs are pinned: {cluster_map.pinned}"
    for pg in layout.pgs:
        leader = cluster.osds[layout.members(pg)[0]].daemon.core.leaders.get(pg)
        if leader is None or leader.report().state != "active":
            return f"PG {pg} on {layout.members(pg)} is not active"
    for osd in cluster_map.osds:
        core = cluster.osds[osd].daemon.core
        copies = core.context.copies.by_pg
        if set(copies) != {pg for pg in layout.pgs if osd in layout.members(pg)}:
            return f"osd.{osd} has copies of PGs {sorted(copies)}"
        if not all(copy.whole for copy in copies.values()):
            return f"osd.{osd} has an unfinished copy"
    return None


def why_busy(cluster):
    for osd in cluster.map.osds:
        daemon = cluster.osds[osd].daemon
        if daemon.core.dirty or daemon.core.context.held_bytes or daemon.records.files.trash():
            return f"osd.{osd} still has work in hand"
    for pg in cluster.layout.pgs:
        copies = [cluster.osds[osd].daemon.core.context.copies.by_pg[pg] for osd in cluster.layout.members(pg)]
        if len({copy.position(copy.index) for copy in copies}) > 1:
            return f"the logs of PG {pg} end in different places"
    return None


async def settle(cluster):
    await eventually(cluster, lambda: why_unclean(cluster) or why_busy(cluster))


async def scrub_everything(cluster, client):
    bits = cluster.map.pg_bits
    names = [name_at(pg_range(pg, bits)[0], "scrub") for pg in range(1 << bits)]
    for result in await asyncio.gather(*[client.call(name, ScrubPg(), seconds=PATIENCE_SECONDS) for name in names]):
        if result.lost:
            raise Violation("durability", f"scrub found no good copy of {result.lost}")


async def check_status(client):
    for _ in range(10 * PATIENCE_SECONDS):
        if (status := await insist(client, calls.GetStatus())).clean:
            return
        await asyncio.sleep(0.1)
    raise Violation("stuck", f"the cluster is clean, but status says {status.pgs}")


def read_disks(cluster):
    """Return every record by address, after checking that all copies agree and that no disk holds anything else."""
    layout = cluster.layout
    held = {osd: _read_disk(cluster.osds[osd]) for osd in cluster.map.osds}
    records = {address: value for found in held.values() for address, value in found.items() if address < FRAGMENTS}
    for address, value in records.items():
        members = layout.members(pg_holding(address, cluster.map.pg_bits))
        for osd, found in held.items():
            if osd not in members and address in found:
                raise Violation("leak", f"osd.{osd} still holds {name_and_key(address)}")
            if osd in members and found.get(address) != value:
                raise Violation("copies", f"the copies of {name_and_key(address)} on {members} differ")
    if not cluster.rotted and any(daemon.core.context.counters["damaged_records"] for daemon in cluster.daemons):
        raise Violation("copies", "a record was repaired although nothing had damaged it")
    return records


def _read_disk(machine):
    records, execute = machine.daemon.records, machine.disk.connection.execute
    rows = execute("SELECT address, size, checksum, body FROM records").fetchall()
    try:
        found = {row[0]: records.value(row) for row in rows}
    except DamagedError as error:
        raise Violation("copies", f"{machine.name} has a bad copy of {error.address}") from None
    files = {-body: size for _, size, _, body in rows if isinstance(body, int) and body < 0}
    bodies = {body for *_, body in rows if isinstance(body, int) and body > 0}
    if orphans := set(machine.disk.files) - set(files):
        raise Violation("leak", f"{machine.name} has orphan files {sorted(orphans)}")
    if bodies != {body for (body,) in execute("SELECT id FROM bodies")}:
        raise Violation("leak", f"{machine.name} has values that no record names")
    if records.files.used_bytes != sum(files.values()):
        raise Violation("leak", f"{machine.name} counts {records.files.used_bytes} bytes in files, not {files}")
    if records.chores != {
        address: value
        for address, value in found.items()
        if address < FRAGMENTS and name_and_key(address)[1] == CHORE_KEY
    }:
        raise Violation("copies", f"the chores of {machine.name} are not those that its records name")
    return found
