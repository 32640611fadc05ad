"""When features turn on, and what older programs meet afterwards."""

import asyncio
import dataclasses

import pytest
from msgspec.structs import replace

from crushstore.admin.calls import GetStatus, SetWeight
from crushstore.client import Client
from crushstore.errors import CrushstoreError, MethodError
from crushstore.placement.cluster_map import decode_map, encode_map, with_features
from crushstore.placement.features import KNOWN_FEATURES
from tests.monitors.rig import in_world, running


async def old_client(world, monitors=None):
    client = Client(dataclasses.replace(world.env("lab"), features=()), monitors or world.addresses)
    await client.start()
    return client


async def awaited(world):
    status = await world.client.ask_monitor(GetStatus())
    return "".join(problem.why for problem in status.problems if problem.code == "upgrade_waits")


@in_world(monitors=3, started=False)
async def test_features_wait_for_an_absent_osd_and_monitor_and_for_an_old_client_of_another_monitor(world):
    world.store.map = with_features(world.store.map, ())
    world.client = world.new_client("operator")
    for index in 0, 1:
        await world.start_monitor(index)
        world.start_osd(index)
    await world.client.start()
    mount = await old_client(world, world.addresses[1:2])
    steps = {
        "osd.2 on h2, which is down": lambda: world.start_osd(2),
        "the monitor on m2, which is down": lambda: asyncio.ensure_future(world.start_monitor(2)),
        "image server or script on m1": mount.close,
    }
    for reason, mend in steps.items():
        await asyncio.sleep(10)
        assert not world.store.map.features and reason in await awaited(world)
        mend()
    await asyncio.sleep(5)
    assert world.store.map.features == KNOWN_FEATURES and not await awaited(world)


@in_world()
async def test_an_old_client_is_refused_and_the_map_that_it_passes_on_is_not_believed(world):
    old = await old_client(world)
    with pytest.raises(MethodError, match="Upgrade crushstore"):
        await old.ask_monitor(GetStatus())
    behind = world.new_client("behind")
    behind.adopt(whole := world.client.map)
    await world.client.ask_monitor(SetWeight(0, 2000))
    await asyncio.sleep(1)
    behind.adopt(old.map)
    assert old.map.epoch > whole.epoch and behind.map is whole
    world.monitors[0]._committer.learn(replace(old.map, epoch=old.map.epoch + 1))
    assert world.monitors[0].map.features == KNOWN_FEATURES


def test_a_map_of_a_later_release_is_not_read():
    later = with_features(running(3).map, (*KNOWN_FEATURES, "teleport"))
    with pytest.raises(CrushstoreError, match="Upgrade crushstore"):
        decode_map(encode_map(later))
