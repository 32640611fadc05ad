"""Ways to break the namespace's main guards."""

from crushstore.errors import MethodError
from crushstore.namespace.calls.editing import DropLink
from crushstore.namespace.calls.moves import DecideMove, IsShardEmpty, ResolveMove, Verdict
from crushstore.namespace.moves import protocol as moves
from crushstore.namespace.routing import merging, patience
from crushstore.namespace.routing.holds import Holds
from osd.methods.shard import edits as open_files
from osd.methods.shard import garbage, rules
from osd.methods.shard.moves import fences
from osd.methods.shard.slot import Slot
from osd.methods.shard.state import Shard
from tests.simulator.mutations import mutations

MUTATIONS, on_files = mutations("files")
EDITS, on_edits = mutations("edits")

_WRONG = "linearizability durability refused listing usage"
_QUIET = {"osds": 3, "monitors": 1, "pg_bits": 1, "clients": 3, "last_blackout": False}
_SETTINGS = {"copies": 2, "min_copies": 2, "garbage_delay_seconds": 1, "shard_split_bytes": 1 << 30}


def plan(*actions, faults=("clock_step",), settings=None, dawdling=0.0, cancelling=0.0, versioning="off", **changes):
    options = {
        "actions": actions,
        "dawdling": dawdling,
        "cancelling": cancelling,
        "versioning": versioning,
        "shards": 3,
    }
    quick = {"storm_seconds": 2, "think_seconds": 0.05, "latency_seconds": 0.004, "sync_seconds": 0.004}
    return _QUIET | quick | {"faults": faults, "settings": _SETTINGS | (settings or {}), "options": options} | changes


@on_files("linearizability", **plan("put", "get"))
def conditions_are_not_checked(patch):
    patch.set(rules, "check_condition", lambda *arguments: None)


@on_files(_WRONG, **plan("put", "rename", "get"))
def fences_stop_nobody(patch):
    @patch.around(Shard, "admit")
    def _(admit, shard, generation, blocks=None):
        admit(shard, generation, lambda fence: fence.whole)


@on_files(_WRONG, **plan("put", "rename", "exchange"))
def two_moves_may_fence_one_key(patch):
    patch.set(fences, "_conflict", lambda one, other: False)


_SPLITS = {"shard_split_bytes": 700}


@on_files(_WRONG, **plan("put", "get", settings=_SPLITS, storm_seconds=4))
def an_old_table_of_shards_is_accepted(patch):
    @patch.around(Shard, "admit")
    def _(admit, shard, generation, *rest):
        admit(shard, shard.stamp, *rest)


@on_files(_WRONG, **plan("put", "delete", settings=_SPLITS, storm_seconds=4, think_seconds=0.01))
def a_split_misses_changes_made_while_it_copies(patch):
    patch.set(Shard, "_note", lambda *arguments: None)


_CRASHING_MOVERS = {"faults": ("client_crash",), "traps": ("FinishMove",), "fault_seconds": 0.3}


@on_files(_WRONG, **plan("put", "rename", "move_pack", **_CRASHING_MOVERS))
def a_helper_aborts_a_decided_move(patch):
    @patch.method(ResolveMove)
    def _(resolve, home, call):
        verdict = resolve(home, call)
        return verdict and Verdict(False, verdict.shards)


_PAUSED_MOVERS = {"faults": ("client_pause",), "traps": ("FenceShard",), "storm_seconds": 3, "fault_seconds": 0.5}


@on_files(_WRONG, **plan("configure", **_PAUSED_MOVERS, think_seconds=0.2))
def a_late_commit_overrules_an_abort(patch):
    @patch.method(DecideMove)
    def _(decide, home, call):
        decide(home, call)
        return call.verdict.commit


@on_files(f"{_WRONG} leak", **plan("configure", cancelling=1, clients=1, think_seconds=0.1))
def a_cancelled_move_undoes_its_recorded_commit(patch):
    @patch.around(moves.Move, "_decide")
    async def _(decide, move, verdict):
        if verdict.commit:
            return await decide(move, verdict)
        commits = await move._client.call(move.id.home, DecideMove(move.id.number, verdict))
        await patience.finish(move._client, move.id, verdict, 100)
        return commits


@on_files("listing", **plan("move_pack", "list_pack", faults=("congestion",), think_seconds=0.01))
def a_listing_ignores_folder_moves(patch):
    @patch.around(merging, "_merge")
    async def _(merge, *arguments):
        rows, seen = await merge(*arguments)
        return rows, {shard: {0} for shard in seen}


@on_files("linearizability", **plan("spare_bucket"))
def a_bucket_goes_with_files_in_it(patch):
    patch.method(IsShardEmpty)(lambda real, shard, call: True)


@on_files("refused", **plan("put", "get", dawdling=0.3, settings={"garbage_delay_seconds": 2}, storm_seconds=8))
def holds_are_not_renewed(patch):
    patch.set(Holds, "_renew", lambda holds: None)


_SLEEPERS = {"faults": ("client_pause",), "traps": ("WriteChunk",), "storm_seconds": 6, "fault_seconds": 0.5}


@on_files("durability", **plan("upload", "put", **_SLEEPERS, think_seconds=1))
def a_commit_needs_no_reservation(patch):
    @patch.around(garbage, "consume")
    def _(consume, *arguments):
        try:
            consume(*arguments)
        except MethodError:
            return


@on_files("durability usage refused", **plan("put"))
def a_commit_leaves_its_reservation_queued(patch):
    patch.set(garbage, "consume", lambda *arguments: None)


@on_files("leak", **plan("put"))
def an_overwrite_queues_no_garbage(patch):
    patch.set(Slot, "release_runs", lambda *arguments: None)


@on_files("leak", **plan("put", "rename", faults=("client_crash",), traps=("BeginMove",), storm_seconds=1))
def a_move_is_never_settled(patch):
    patch.method(ResolveMove)(lambda real, home, call: None)


@on_files("usage leak", **plan("put", "link", "delete"))
def a_lost_name_is_still_counted(patch):
    patch.method(DropLink)(lambda real, shard, call: None)


@on_edits("linearizability", **plan("count"))
def locks_do_not_conflict(patch):
    patch.set(open_files, "blocking_lock", lambda locks, wanted: None)


@on_edits("linearizability", **plan("count", **_SLEEPERS | {"traps": ("LockFile", "GetFile"), "storm_seconds": 8}))
def a_flush_outlives_its_lock(patch):
    patch.set(open_files, "_require_locks", lambda *arguments: None)


@on_edits("durability refused", **plan("edit", "prune", versioning="enabled"))
def a_version_takes_shared_chunks_with_it(patch):
    patch.set(Slot, "_runs_near", lambda *arguments: [])


MUTATIONS += EDITS
