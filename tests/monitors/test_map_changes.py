"""The map travels as its changes, and whoever applies them holds exactly the sender's map."""

import asyncio
import random

import msgspec
import pytest
from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.placement.cluster_map import encode_map
from crushstore.wire import map_history
from crushstore.wire.framing import FrameReader, encode_frame
from crushstore.wire.map_history import KEPT_MAPS, MapHistory
from crushstore.wire.messages import MapChanges, NewMap, Ping, WatchMap
from monitors.epochs import changes
from tests.monitors.rig import boot_call, filled, in_world, make_osd, running, step


def holding(*maps):
    history = MapHistory()
    for each in maps:
        history.add(each)
    return history


def tell(sender, receiver, since):
    """The map that arrives, after as many questions as it takes, and the kinds of message that brought it."""
    asked, kinds = [WatchMap(since)], []
    while asked:
        (news,) = FrameReader().feed(b"".join(encode_frame([sender.news(asked.pop().epoch)])))
        kinds.append(type(news))
        arrived = receiver.read(news, asked.append)
    return arrived, kinds


def epochs(seed, count):
    chance, layout = random.Random(seed), running(5)
    while count:
        osd = chance.choice(list(layout.map.osds.values()))
        change, argument = chance.choice(
            [
                (changes.mark_down, {osd.id: osd.boot}),
                (changes.mark_out, {osd.id: osd.boot}),
                (changes.boot, boot_call(osd, chance.randrange(1, 9))),
                (changes.add_osd, calls.AddOsd(make_osd(layout.map.next_osd))),
                (changes.bar_client, calls.BarClient(count)),
                (changes.set_setting, calls.SetSetting("heal_after_seconds", count)),
            ]
        )
        after = filled(layout) if chance.random() < 0.3 else step(layout, change, argument)
        if after is not layout:
            layout, count = after, count - 1
            yield layout.map


@pytest.mark.parametrize("seed", range(3))
def test_changes_give_the_senders_map_whichever_epochs_each_has_seen(seed):
    chance, sender, receiver, seen, whole = random.Random(seed), MapHistory(), MapHistory(), [0], 0
    for cluster_map in epochs(seed, 40):
        sender.add(cluster_map)
        if chance.random() < 0.6:
            arrived, kinds = tell(sender, receiver, chance.choice([seen[-1], seen[-1], cluster_map.epoch - 1]))
            assert arrived == cluster_map
            receiver.add(arrived)
            seen.append(arrived.epoch)
            whole += NewMap in kinds
    assert whole <= 3  # The first, and splits of PGs.


def test_a_failure_among_many_osds_costs_a_fraction_of_the_map():
    layout = running(100)
    news = holding(layout.map, step(layout, changes.mark_down, {7: 1}).map).news(layout.map.epoch)
    assert len(msgspec.msgpack.encode(news)) < len(encode_map(layout.map)) / 5


def test_one_that_is_too_far_behind_gets_the_whole_map():
    first = running(3).map
    sender = holding(*[replace(first, epoch=epoch) for epoch in range(1, KEPT_MAPS + 2)])
    assert [type(sender.news(since)) for since in (0, 1, 2)] == [NewMap, NewMap, MapChanges]


@pytest.mark.parametrize("guarded", [True, False])
def test_changes_are_not_applied_to_another_map_with_the_same_epoch(monkeypatch, guarded):
    if not guarded:
        monkeypatch.setattr(map_history, "_digest", lambda _: 0)
    first = running(4)
    ours, theirs = (step(first, changes.mark_down, {osd: 1}) for osd in (0, 1))
    latest = step(theirs, changes.bar_client, calls.BarClient(1)).map
    arrived, _ = tell(holding(theirs.map, latest), holding(ours.map), ours.map.epoch)
    assert (arrived == latest) == guarded


class Watcher(list):
    def received(self, connection, messages):
        self += [type(message) for message in messages if isinstance(message, NewMap | MapChanges)]


@in_world()
async def test_a_monitor_sends_changes_but_not_to_the_first_release(world):
    watchers = Watcher(), Watcher()
    for features, watcher in enumerate(watchers):
        connection = world.env("elsewhere").network.connect(world.addresses[0], watcher)
        connection.send(Ping(features))
        connection.send(WatchMap(0))
    await asyncio.sleep(1)
    await world.client.ask_monitor(calls.BarClient(5))
    await asyncio.sleep(1)
    assert watchers == ([NewMap, NewMap], [NewMap, MapChanges])
    assert world.client.map == world.store.map
