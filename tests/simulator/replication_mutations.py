"""Ways to break each invariant of replication. The number in a name is the invariant's, in docs/safety.md."""

from msgspec.structs import replace

from crushstore.placement.layout import Layout
from monitors.epochs import changes, committer, transition
from osd.daemon import Daemon
from osd.replication import core, recovery, scrub
from osd.replication.copies import Copies, Copy
from osd.replication.core import Core
from osd.replication.follower import Follower
from osd.replication.leader import NO_LEASE_NEEDED, Leader
from osd.replication.leases import Leases
from osd.replication.narrow_read import NarrowRead
from osd.replication.requests import Requests
from osd.replication.upkeep import Upkeep
from osd.store.files import Files
from tests.simulator.disk import SimulatedDisk
from tests.simulator.mutations import mutations

MUTATIONS, mutation = mutations("records")

_WRONG = "linearizability durability copies"
_ROOMY = {"osds": 5, "settings": {"copies": 3, "min_copies": 2, "heal_after_seconds": 0}}
_BUSY = {"storm_seconds": 2, "think_seconds": 0.02, "fault_seconds": 0.2}
_ONE_FAULT = {"storm_seconds": 0.2, "fault_seconds": 5, "think_seconds": 0.01, "osds": 3, "monitors": 1, "pg_bits": 2}
_WRITES_RACE_THE_MAP = {"pg_bits": 2, "monitors": 1, "clients": 3, "latency_seconds": 0.001, "sync_seconds": 0.01}


def _overlook_lost_links(patch):
    """A primary that sees a link break stops running requests. A guard matters most where it sees nothing."""
    patch.set(Leader, "_cut_off", lambda leader: None)


@mutation(_WRONG, faults=("crash", "stall"))
def i1_reply_before_the_replicas_sync(patch):
    @patch.around(Leader, "write")
    def _(write, leader, *arguments):
        write(leader, *arguments)
        for link in leader.links.values():
            link.synced = leader.copy.index


@mutation(_WRONG, faults=("blackout",))
def i1_commits_are_not_synced(patch):
    patch.set(Daemon, "_sync", lambda daemon: None)


@mutation(_WRONG, faults=("blackout",))
def i1_the_folder_of_a_new_file_is_not_synced(patch):
    @patch.around(Files, "write")
    def _(write, files, offload):
        patch.set(SimulatedDisk, "sync_names", lambda disk, numbers: None)
        return write(files, offload)


@mutation(_WRONG, faults=("power_cut", "slow_disk"), **_BUSY)
def i1_a_read_does_not_wait_for_what_it_saw(patch):
    @patch.around(Leader, "reply")
    def _(reply, leader, connection, request, message, size, read_at):
        if read_at == NO_LEASE_NEEDED:
            reply(leader, connection, request, message, size, read_at)
        else:
            connection.send(message)


@mutation(_WRONG, faults=("power_cut", "slow_disk"), **_BUSY)
def i1_a_narrow_read_never_waits(patch):
    @patch.around(NarrowRead, "watch")
    def _(watch, read, unsettled, remembered):
        watch(read, [], remembered)


@mutation("linearizability", faults=("reset", "crash"), traps=("Append", "Synced"))
def i2_outcomes_are_not_kept(patch):
    patch.set(Copy, "_remember", lambda copy, outcome: None)


@mutation("linearizability", faults=("split",), sync_seconds=0.015, **_BUSY)
def i2_a_split_forgets_outcomes(patch):
    @patch.around(Copies, "split")
    def _(split, copies, bits):
        for copy in copies.by_pg.values():
            copy.history.sessions.clear()
        split(copies, bits)


@mutation("linearizability", faults=("blackout",), traps=("Synced",), **_BUSY)
def i2_a_restart_forgets_outcomes(patch):
    @patch.around(Copies, "__init__")
    def _(load, copies, *arguments):
        load(copies, *arguments)
        for copy in copies.by_pg.values():
            copy.history.sessions.clear()


@mutation("linearizability", faults=("long_outage",), traps=("Append",), **_ONE_FAULT)
def i2_outcomes_expire_while_their_requests_wait(patch):
    # As if the clients stayed connected after they gave up: a closed connection's requests do not run again.
    patch.set(Requests, "closed", lambda requests, connection: None)
    patch.set(Requests, "waiting_clients", lambda requests: set())


@mutation(_WRONG, faults=("reweight",), **_ROOMY)
def i3_a_map_change_does_not_pin(patch):
    @patch.around(committer, "advance")
    def _(advance, *arguments):
        layout = advance(*arguments)
        return Layout(replace(layout.map, pinned={}), layout) if layout.map.pinned else layout


@mutation("map", faults=("crash",))
def i3_members_change_within_a_term(patch):
    @patch.around(committer, "advance")
    def _(advance, old, proposal, *rest):
        layout = advance(old, proposal, *rest)
        return Layout(replace(layout.map, terms=old.map.terms), layout) if proposal.asked else layout


@mutation(
    _WRONG, faults=("firewall", "crash", "stall"), traps=("ChangeMembers",), sync_seconds=0.015, **_ROOMY, **_BUSY
)
def i3_a_request_for_members_outlives_its_term(patch):
    _overlook_lost_links(patch)

    @patch.around(changes, "change_members")
    def _(change_members, layout, call):
        renewed = [(pg, layout.map.terms[pg], members) for pg, _, members in call.changes]
        return change_members(layout, replace(call, changes=renewed))


@mutation(_WRONG, faults=("usurp",), pg_bits=0, **_ROOMY, **_BUSY)
def i3_an_osd_follows_an_older_term(patch):
    patch.set(Core, "_is_current", lambda core, probe, follower: core.booted)


@mutation(_WRONG, faults=("crash", "firewall"), traps=("Append",), tuning={"log_records": 200}, **_BUSY)
def i4_only_the_primarys_log_is_consulted(patch):
    @patch.around(Follower, "_probed")
    def _(probed, follower, probe):
        return replace(probed(follower, probe), addresses=[])


@mutation(_WRONG, faults=("crash",), **_BUSY)
def i4_deletes_are_not_passed_on(patch):
    @patch.around(Follower, "_apply")
    def _(apply, follower, record):
        if record.value is not None or record.lost:
            apply(follower, record)


@mutation(_WRONG, faults=("restored_disk",), **_ROOMY)
def i4_a_restarted_primary_trusts_its_disk(patch):
    patch.set(core, "is_behind", lambda leader: iter(()))


@mutation("stuck", faults=("restored_disk", "reweight"), **_ROOMY)
def i4_a_restored_member_overlooks_its_new_pgs(patch):
    @patch.around(Core, "_found_copies")
    def _(found_copies, core, first_map, just_booted):
        found_copies(core, first_map, False)


@mutation(_WRONG, faults=("crash", "reweight"), **_ROOMY)
def i5_a_newcomer_is_added_before_it_is_filled(patch):
    patch.set(recovery, "_fill", lambda leader, link: iter(()))


@mutation(_WRONG, faults=("reweight", "monitor_restart", "slow_disk"), **_ROOMY, **_BUSY, **_WRITES_RACE_THE_MAP)
def i5_a_proposed_newcomer_is_not_waited_for(patch):
    @patch.around(Leader, "write")
    def _(write, leader, *arguments):
        write(leader, *arguments)
        for link in leader.links.values():
            if link.osd not in leader.members:
                link.synced = leader.copy.index


@mutation("map", faults=("crash",), osds=3, settings={"copies": 3, "min_copies": 2})
def i6_members_shrink_below_the_minimum(patch):
    @patch.around(transition, "choose_members")
    def _(choose_members, cluster_map, *rest):
        return choose_members(replace(cluster_map, settings=replace(cluster_map.settings, min_copies=1)), *rest)


_FAILOVERS = {"faults": ("usurp",), "clients": 3, "pg_bits": 0, "latency_seconds": 0.0002, "sync_seconds": 0.0005}
_FAILOVERS |= {**_ROOMY, **_BUSY, "fault_seconds": 0.7}


@mutation("linearizability", **_FAILOVERS)
def i7_reads_need_no_lease(patch):
    _overlook_lost_links(patch)
    patch.set(Leases, "held_until", lambda leases, osds, now: now + 1)


@mutation("linearizability", **_FAILOVERS)
def i7_leases_are_not_waited_out(patch):
    _overlook_lost_links(patch)
    patch.set(Leases, "promised_until", lambda leases, old_primary: 0.0)


@mutation(_WRONG, faults=("swapped_disk",))
def i8_any_disk_stands_in(patch):
    @patch.around(changes, "boot")
    def _(boot, layout, call):
        return boot(layout, replace(call, disk=layout.map.osds[call.osd].disk))

    @patch.around(Daemon, "_adopt")
    def _(adopt, daemon, layout):
        daemon._identity = replace(daemon._identity, disk=layout.map.osds[daemon._identity.osd].disk)
        adopt(daemon, layout)


@mutation(f"{_WRONG} stuck", faults=("reweight", "crash"), **_ROOMY)
def i9_a_target_deletes_its_copy(patch):
    patch.set(Upkeep, "_is_stray", lambda upkeep, pg: upkeep._context.osd not in upkeep._context.layout.members(pg))


_CHURN = {"faults": ("drain", "reweight", "slow_disk", "power_cut"), "tuning": {"page_records": 1, "log_records": 200}}


@mutation(f"{_WRONG} stuck", **_CHURN, **_ROOMY)
def i9_a_copy_is_deleted_without_being_marked(patch):
    @patch.around(Upkeep, "_purge")
    def _(purge, upkeep):
        context = upkeep._context
        marked = {pg: copy for pg, copy in context.copies.by_pg.items() if copy.void}
        purge(upkeep)
        for copy in marked.values():
            copy.void, copy.whole = False, True


@mutation(f"{_WRONG} stuck crash", **_CHURN | {"faults": ("reweight", "drain")}, **_ROOMY, **_BUSY, sync_seconds=0.03)
def i9_a_refill_starts_while_the_copy_is_being_deleted(patch):
    @patch.around(Core, "_question")
    def _(question, core, *arguments):
        voided = [copy for copy in core.context.copies.by_pg.values() if copy.void]
        for copy in voided:
            copy.void = False
        question(core, *arguments)
        for copy in voided:
            copy.void = True


@mutation(
    "durability", faults=("rot", "crash"), osds=3, settings={"copies": 2, "min_copies": 2, "heal_after_seconds": 0}
)
def damage_spreads_through_recovery(patch):
    patch.set(scrub, "_spare_better_copies", lambda *arguments: iter(()))
