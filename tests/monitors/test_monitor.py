"""Whole monitors, in virtual time."""

import asyncio

from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.errors import UnavailableError
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import SILENCE_SECONDS, ChangeMembers
from monitors.detector import GRACE_SECONDS, MAX_DAMPING_SECONDS
from tests.monitors.rig import boot_call, in_world, make_osd


async def status_of(world):
    return await world.client.ask_monitor(calls.GetStatus())


def codes(status):
    return {problem.code for problem in status.problems}


def fewest_members(world):
    return min(len(members) for seen in world.store.history for members in [*seen.pinned.values(), (0, 0, 0)])


@in_world(started=False)
async def test_slow_first_start_needs_no_recovery(world):
    await world.start_monitor()
    for osd in range(3):
        world.start_osd(osd)
        await asyncio.sleep(7)
    assert fewest_members(world) == 3
    assert world.monitors[0].status().clean


@in_world()
async def test_whole_cluster_restart_needs_no_recovery(world):
    world.monitors[0].close()
    for osd in world.osds.values():
        osd.kill()
    old = dict(world.osds)
    await world.start_monitor()
    await asyncio.sleep(60)
    for osd in range(3):
        world.start_osd(osd)
        await asyncio.sleep(1)
        await world.osds[0].report(old[2], refused=True)
    await asyncio.sleep(10)
    assert fewest_members(world) == 3
    assert (await status_of(world)).health == "ok"


@in_world(started=False)
async def test_pgs_go_on_without_an_osd_that_never_starts(world):
    await world.start_monitor()
    world.start_osd(0)
    world.start_osd(1)
    await asyncio.sleep(25)
    assert world.monitors[0].status().pgs.degraded == 64


@in_world()
async def test_killed_osd_is_down_at_once_then_out_then_back_in(world):
    world.osds[1].kill()
    await asyncio.sleep(0.05)
    assert world.down == {1}
    await asyncio.sleep(290)
    status = await status_of(world)
    assert (status.health, status.osds[1].inside, status.pgs.degraded) == ("warning", True, 64)
    assert codes(status) == {"osd_down", "pgs_degraded"}
    await asyncio.sleep(11)
    assert not world.store.map.osds[1].inside
    assert not (await status_of(world)).clean
    world.start_osd(1)
    await asyncio.sleep(1)
    assert world.store.map.osds[1].inside


@in_world()
async def test_maintenance_holds_healing_off(world):
    await world.client.ask_monitor(calls.SetSetting("heal_after_seconds", 5))
    await world.client.ask_monitor(calls.SetSetting("maintenance", True))
    world.osds[1].kill()
    await asyncio.sleep(30)
    assert world.store.map.osds[1].inside
    await world.client.ask_monitor(calls.SetSetting("maintenance", False))
    await asyncio.sleep(1)
    assert not world.store.map.osds[1].inside


@in_world()
async def test_dropped_beacon_connection_alone_is_no_failure(world):
    world.osds[1].links[0].close()
    world.osds[1].links[0] = None
    await asyncio.sleep(10)
    assert not world.ever_down


@in_world()
async def test_frozen_osd_is_down_after_the_silence(world):
    world.osds[2].frozen = True
    await asyncio.sleep(SILENCE_SECONDS - 1)
    assert not world.down
    assert not (await status_of(world)).clean
    await asyncio.sleep(1.3)
    assert world.down == {2}


@in_world()
async def test_a_pause_of_the_monitor_blames_nobody(world):
    for osd in (1, 2):
        world.osds[osd].frozen = True
    await asyncio.sleep(0.03)
    world.osds[0].beacon()
    asyncio.get_running_loop().clock.now += 60
    await asyncio.sleep(1)
    for osd in (1, 2):
        world.osds[osd].frozen = False
    await asyncio.sleep(10)
    assert not world.ever_down


@in_world()
async def test_a_monitor_that_hears_nobody_blames_nobody(world):
    world.cut = {(f"h{osd}", "m0") for osd in range(3)}
    await asyncio.sleep(60)
    assert (await status_of(world)).health == "error"
    world.cut = set()
    await asyncio.sleep(10)
    assert not world.ever_down


@in_world(osds=4)
async def test_an_osd_that_reports_everybody_is_the_one_at_fault(world):
    for other in (1, 2, 3):
        await world.osds[0].report(world.osds[other])
    await asyncio.sleep(5)
    assert world.ever_down == {0}


@in_world(osds=4)
async def test_reports_from_a_dead_process_are_ignored(world):
    old = world.osds[0]
    old.kill()
    await asyncio.sleep(0.1)
    old.client = world.client
    await old.report(world.osds[1], refused=True)
    world.start_osd(0)
    await asyncio.sleep(5)
    await old.report(world.osds[1], refused=True)
    await world.osds[1].report(old, refused=True)
    epoch = world.store.map.epoch
    await asyncio.sleep(5)
    assert (world.ever_down, world.store.map.epoch) == ({0}, epoch)


async def seconds_down_after_report(world, osd):
    loop = asyncio.get_running_loop()
    await world.osds[0].report(world.osds[osd], refused=True)
    start = loop.time()
    await asyncio.sleep(0.01)
    while osd in world.down:
        await asyncio.sleep(0.1)
    return loop.time() - start


@in_world()
async def test_flapping_is_damped_unless_a_pg_needs_the_osd(world):
    waits = [await seconds_down_after_report(world, 2) for _ in range(8)]
    assert waits[0] < 1
    assert MAX_DAMPING_SECONDS - 1 < waits[-1] < MAX_DAMPING_SECONDS + 1
    world.osds[1].kill()
    assert await seconds_down_after_report(world, 2) < 1


@in_world()
async def test_a_few_restarts_in_a_row_do_not_wait(world):
    for _ in range(5):
        world.osds[2].kill()
        await asyncio.sleep(0.1)
        world.start_osd(2)
        await asyncio.sleep(0.1)
        assert not world.down


@in_world()
async def test_a_silent_caller_is_dropped_and_a_quiet_one_is_not(world):
    world.cut = {("h1", "m0")}
    callers = world.monitors[0]._connections
    before = len(callers)
    await asyncio.sleep(90)
    assert before - len(callers) == 2


@in_world()
async def test_another_disk_cannot_stand_in(world):
    osd = world.store.map.osds[1]
    assert (await world.refusal(replace(boot_call(osd), disk="other"))).code == calls.WRONG_DISK
    assert (await world.refusal(boot_call(make_osd(9)))).code == calls.UNKNOWN_OSD
    assert world.store.map.osds[1] == osd


@in_world()
async def test_fullness_reaches_the_map_and_the_status(world):
    world.osds[0].fullness = "full"
    await asyncio.sleep(1)
    status = await status_of(world)
    assert world.client.map.osds[0].fullness == "full"
    assert (status.health, codes(status), status.gauges) == ("error", {"osd_full"}, {"g": 3})


@in_world()
async def test_status_is_clean_only_on_reports_of_the_current_term(world):
    assert (await status_of(world)).clean
    layout = world.client.layout
    await world.client.ask_monitor(ChangeMembers([(5, layout.map.terms[5], layout.members(5))], 6))
    assert world.client.map.terms[5] == world.client.map.epoch > layout.map.epoch
    assert (await status_of(world)).pgs.peering == 1


@in_world()
async def test_a_primary_that_distrusts_its_copy_stays_last_until_the_pg_is_active(world):
    await world.client.ask_monitor(calls.SetSetting("min_copies", 3))
    for osd in world.osds.values():
        osd.state = "peering"
    first, *others = world.client.layout.members(5)
    await world.client.ask_monitor(ChangeMembers([(5, world.client.map.terms[5], tuple(others))], 6))
    await world.client.ask_monitor(calls.SetSetting("heal_after_seconds", 9))
    await asyncio.sleep(5)
    assert world.client.layout.members(5) == (*others, first)
    world.osds[others[0]].state = "active"
    await asyncio.sleep(2)
    assert not world.store.map.pinned


@in_world(osds=5)
async def test_accepting_a_loss(world):
    lost = world.client.layout.members(0)
    for osd in lost:
        world.osds[osd].frozen = True
    await asyncio.sleep(10)
    before = world.client.layout
    status = await status_of(world)
    down = [pg for pg, letter in enumerate(status.pg_states) if letter == "x"]
    assert status.health == "error" and 0 in down and len(down) < 64
    assert "data would be lost" in str(await world.refusal(calls.RemoveOsd(lost[0], force=True)))
    epoch = await world.client.ask_monitor(calls.AcceptLoss(list(range(64)), 6))
    assert await world.client.ask_monitor(calls.AcceptLoss(list(range(64)), 6)) == epoch
    after = world.client.layout
    assert after.map.reborn == dict.fromkeys(down, epoch)
    for pg in after.pgs:
        if pg in down:
            assert len(after.members(pg)) == 1 and after.members(pg)[0] not in lost
        else:
            assert set(after.members(pg)) == set(before.members(pg))


@in_world(monitors=3)
async def test_monitors_that_race_lose_no_change(world):
    clients = [world.new_client("operator", [address]) for address in world.addresses]
    for client in clients:
        await client.start()
    await asyncio.gather(*(clients[number % 3].ask_monitor(calls.BarClient(number)) for number in range(30)))
    assert sorted(world.store.map.barred) == list(range(30))
    await asyncio.sleep(0.2)
    assert all(client.map == world.store.map for client in clients)


@in_world(monitors=3)
async def test_an_osd_that_one_monitor_cannot_hear_stays_up(world):
    world.cut = {("h1", "m2")}
    await asyncio.sleep(30)
    assert not world.ever_down


@in_world(monitors=3)
async def test_without_a_quorum_the_map_is_frozen(world):
    world.store.reachable = False
    frozen = world.store.map
    world.osds[0].kill()
    assert isinstance(await world.refusal(calls.BarClient(1)), UnavailableError)
    assert "no_quorum" in codes(await status_of(world))
    assert all(monitor.map == frozen for monitor in world.monitors.values())
    world.store.reachable = True
    await asyncio.sleep(GRACE_SECONDS + 1)
    assert world.ever_down == {0}
    assert 0 not in Layout(world.store.map).members(0)


@in_world(osds=12, started=False)
async def test_boots_that_wait_together_take_one_step_and_are_refused_one_by_one(world):
    await world.start_monitor()
    client = world.new_client("operator")
    await client.start()
    boots = [boot_call(osd) for osd in world.store.map.osds.values()]
    boots[5].disk = "another"
    answers = await asyncio.gather(*map(client.ask_monitor, boots), return_exceptions=True)
    assert answers.pop(5).code == "WrongDisk" and set(answers) == {2}
    assert world.down == {5}
