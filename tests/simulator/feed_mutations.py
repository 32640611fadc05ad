"""Ways to break the guards of the feed and of its consumers."""

from crushstore.feed import delivery
from crushstore.mirror.state import State
from crushstore.mirror.syncing import Syncer
from crushstore.namespace.model.bucket_records import BucketSettings
from osd.methods.shard.feed import trimming
from tests.simulator.mutations import mutations
from tests.simulator.namespace_mutations import plan

MUTATIONS, mutation = mutations("feeds")


def _plan(*actions, **options):
    made = plan(*actions)
    made["options"] |= {"notifies": False, "flaky": 0, "large_folder_keys": 1} | options
    return made


@mutation("events", **_plan("put", "delete", notifies=True, flaky=0.3))
def entries_go_before_they_are_read(patch):
    patch.set(trimming, "_is_wanted", lambda *arguments: False)


@mutation("mirror", **_plan("put", "delete", flaky=0.05) | {"storm_seconds": 4})
def a_request_without_an_answer_is_taken_not_to_have_landed(patch):
    patch.set(State, "doubt", lambda *arguments, **named: None)


@mutation("mirror", **_plan("put", "move_pack"))
def a_folder_that_moves_whole_is_not_walked(patch):
    @patch.around(Syncer, "apply")
    async def _(apply, syncer, entries):
        await apply(syncer, [entry for entry in entries if not entry.whole])


@mutation("events", **_plan("put", "move_pack", notifies=True))
def a_folder_moves_whole_past_a_webhook(patch):
    patch.set(BucketSettings, "notifies", False)


@mutation("events", **_plan("put", "delete", notifies=True, flaky=0.2))
def a_refused_event_is_not_sent_again(patch):
    async def give_up(*arguments):
        pass

    patch.set(delivery._Courier, "_insist", give_up)
