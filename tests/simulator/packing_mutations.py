"""Ways to break the guards of packing."""

import asyncio

from msgspec.structs import replace

from crushstore.namespace.data import chunks
from crushstore.packing.schemes import Coding, Spread
from crushstore.packing.stubs import GetStub, IsWanted, SwapStub
from monitors.packing import FragmentCensus
from osd.methods import stubs
from osd.packing.holder import Holder
from osd.packing.inspector import Inspector
from osd.packing.targets import Targets
from tests.simulator.mutations import mutations

MUTATIONS, mutation = mutations("packing")


def plan(*faults, short=(), coding="auto", heal_after_seconds=0, **changes):
    settings = {"coding": coding, "pack_after_seconds": 0, "heal_after_seconds": heal_after_seconds}
    return {
        "osds": 5,
        "hosts": 5,
        "monitors": 1,
        "pg_bits": 0,
        "storm_seconds": 2,
        "last_blackout": False,
        "faults": faults,
        "settings": settings | {"scrub_interval_seconds": 1 << 20},
        "options": {name: name in short for name in ("_ATTEMPT_SECONDS", "_DOUBT_SECONDS")},
    } | changes


@mutation("weakened", **plan("slow_disk", sync_seconds=0.015))
def fragments_are_acknowledged_before_they_are_synced(patch):
    patch.set(Holder, "durable", lambda holder: asyncio.sleep(0))


@mutation("leak", **plan("recoding", sync_seconds=0.03))
def a_swap_does_not_look_at_the_old_stub(patch):
    patch.set(stubs, "_expect", lambda chunk, stub: None)


@mutation("weakened durability", **plan("stall", traps=("SwapStub",), short=["_ATTEMPT_SECONDS"], storm_seconds=4))
def an_attempt_that_was_closed_may_commit(patch):
    @patch.around(stubs, "_check_swap")
    def _(check, chunk, call):
        check(chunk, replace(call, attempt=0))


@mutation("weakened", **plan("crash", traps=("SwapStub",), osds=6, hosts=6, latency_seconds=0.006))
def a_swap_may_commit_under_another_map(patch):
    patch.method(SwapStub)(lambda swap, chunk, call: swap(chunk, replace(call, epoch=chunk.epoch)))


@mutation("weakened", **plan("crash", osds=7, hosts=4, coding="2+2", heal_after_seconds=3))
def fragments_go_to_whatever_is_up(patch):
    patch.set(Targets, "is_safe", lambda targets, group, target: True)


@mutation("weakened", **plan("pack", osds=6, hosts=3))
def auto_counts_only_osds(patch):
    patch.set(Spread, "_fits", lambda spread, scheme: scheme.width <= len(spread.leaves))
    patch.set(Coding, "_is_as_safe_as_copies", lambda coding, scheme, seed: True)


@mutation("weakened durability", **plan("slow_disk", short=["_DOUBT_SECONDS"]))
def a_fragment_that_no_stub_names_yet_is_dropped(patch):
    patch.method(IsWanted)(lambda ask, chunk, call: "yes" if ask(chunk, call) == "yes" else "no")


@mutation("leak", **plan("crash", short=["_DOUBT_SECONDS"]))
def an_osd_that_was_down_keeps_its_orphans(patch):
    @patch.around(Holder, "_next_addresses")
    def _(next_addresses, holder):
        holder._swept_at = holder._context.monotonic()
        return next_addresses(holder)


@mutation("leak", **plan("late_fragment"))
def a_fragment_that_comes_after_its_drop_stays(patch):
    patch.set(Holder, "_doubt", lambda holder, address: None)


@mutation("leak", **plan("pack", short=["_DOUBT_SECONDS"]))
def a_deleted_chunk_leaves_its_fragments(patch):
    patch.around(stubs, "_note_loose")(lambda note, chunk, attempt, loose: attempt and note(chunk, attempt, loose))


@mutation("weakened", **plan("remove_osd", osds=6, hosts=6, sync_seconds=0.03))
def an_osd_is_removed_with_its_fragments(patch):
    patch.set(FragmentCensus, "can_spare", lambda census, osd, force: True)


@mutation("durability", **plan("restored_disk", think_seconds=0.5))
def nobody_asks_a_restarted_osd_for_its_fragments(patch):
    patch.set(Inspector, "_call_roll", lambda inspector, led, osds: asyncio.sleep(0))


@mutation("durability copies", **plan("rot"))
def scrub_passes_over_fragments(patch):
    patch.set(Inspector, "scrub", lambda inspector, led, result, discard_lost: asyncio.sleep(0))


@mutation("durability", **plan("recoding"))
def a_reader_trusts_the_stub_that_it_has(patch):
    @patch.around(chunks, "read_chunk")
    async def _(read, client, name, call):
        stale, ask = chunks._stubs.get(client, {}).get(name), client.call
        client.call = lambda *call: asyncio.sleep(0, stale) if stale and type(call[1]) is GetStub else ask(*call)
        try:
            return await read(client, name, call)
        finally:
            del client.call
