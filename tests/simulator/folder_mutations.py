"""Ways to break the guards of hints, exchanges of prefixes, local splits and conversions."""

from msgspec.structs import replace

from crushstore.namespace.calls.folders import AddMovesHints, DropHint, RedeemTicket, RenameFile, StageCarried
from crushstore.namespace.model import places
from crushstore.namespace.moves import prefixes
from crushstore.namespace.routing import hints
from osd.methods.shard.folders import conversion
from osd.methods.shard.memory.hints import Hints
from osd.methods.shard.moves import fences
from osd.methods.shard.slot import Slot
from osd.methods.shard.state import load_shard
from tests.simulator import namespace_mutations
from tests.simulator.mutations import mutations

MUTATIONS, on_folders = mutations("folders")

_WRONG = "linearizability durability refused listing usage"
_SPLITS = {"shard_split_bytes": 700}


def plan(*actions, large_folder_keys=1, shards=4, **changes):
    drawn = namespace_mutations.plan(*actions, **changes)
    return drawn | {"options": drawn["options"] | {"large_folder_keys": large_folder_keys, "shards": shards}}


_CHURN = plan("put", "delete", "browse", faults=("congestion",), think_seconds=0.01)


@on_folders(_WRONG, **_CHURN)
def a_first_key_needs_no_hint(patch):
    patch.set(Slot, "require_hinted", lambda slot: None)


@on_folders(_WRONG, **_CHURN)
def a_hint_is_shown_unchecked(patch):
    async def none_is_stale(*arguments):
        return set()

    patch.set(hints, "stale_among", none_is_stale)


@on_folders(_WRONG, **_CHURN)
def a_folder_stays_open_when_its_hint_goes(patch):
    patch.set(Hints, "close", lambda *arguments: None)


@on_folders(_WRONG, **_CHURN)
def a_void_ticket_is_redeemed(patch):
    @patch.method(RedeemTicket)
    def _(redeem, stored, call):
        if shard := load_shard(stored):
            shard.hints.tickets[call.ticket.folder] = call.ticket.name
        return redeem(stored, call)


@on_folders(_WRONG, **_CHURN)
def a_hint_goes_although_it_was_asked_for(patch):
    @patch.method(DropHint)
    def _(drop, stored, call):
        load_shard(stored).hints.doubts[call.key] = call.mark
        return drop(stored, call)


@on_folders(_WRONG, **plan("put", "delete", "rename", "browse"))
def a_move_ignores_its_targets_folder(patch):
    patch.around(fences, "_check_fence")(lambda check, shard, fence: check(shard, replace(fence, targets=[])))


@on_folders(_WRONG, **plan("put", "rename_folder", "browse", "move_pack", "browse_pack", large_folder_keys=100))
def a_folder_move_leaves_no_hints(patch):
    patch.method(AddMovesHints)(lambda *arguments: None)


@on_folders(_WRONG, **plan("put", "delete", "exchange", "look_up", shards=1, think_seconds=0.01))
def open_folders_outlast_an_exchange(patch):
    patch.set(Hints, "forget_paths", lambda hints: None)


@on_folders(_WRONG, **plan("put", "exchange", "move_pack", "browse_pack", think_seconds=0.01))
def two_exchanges_may_run_at_once(patch):
    patch.around(fences, "_conflict")(lambda conflict, one, other: conflict(replace(one, exchange=None), other))


@on_folders(_WRONG, **plan("put", "exchange", "move_pack", "browse_pack"))
def a_folder_with_files_is_pruned(patch):
    async def seems_empty(route, folder):
        return False

    patch.set(prefixes, "_has_entries", seems_empty)
    patch.around(fences, "_check_fence")(lambda check, shard, fence: check(shard, replace(fence, needs_empty=False)))


@on_folders(_WRONG, **plan("put", "rename", "get", shards=2, think_seconds=0.005, faults=("congestion",)))
def a_rename_in_one_shard_ignores_a_fence_on_its_target(patch):
    @patch.method(RenameFile)
    def _(rename, stored, call):
        shard = load_shard(stored)
        real, shard.fences = shard.fences, [fence for fence in shard.fences if call.target not in fence.keys]
        try:
            return rename(stored, call)
        finally:
            shard.fences = real


@on_folders(_WRONG, **plan("put", "list", settings=_SPLITS, storm_seconds=4))
def a_stamp_says_nothing_of_a_split(patch):
    patch.set(places, "stamp_of", lambda info, low: info.generation)


@on_folders(_WRONG, **plan("put", "browse", "convert"))
def a_conversion_leaves_no_hints(patch):
    patch.method(AddMovesHints)(lambda *arguments: None)


@on_folders(_WRONG, **plan("put", "convert", versioning="enabled", think_seconds=0.2, shards=8))
def a_conversion_restarts_the_numbering(patch):
    @patch.method(StageCarried)
    def _(stage, stored, call):
        return stage(stored, replace(call, batch=[replace(carried, sequence=0) for carried in call.batch]))


@on_folders(_WRONG, **plan("put", "get", "convert", settings=_SPLITS, storm_seconds=6, think_seconds=0.3))
def a_conversion_runs_over_a_split(patch):
    patch.set(conversion, "require_settled", lambda shard: None)
