"""Putting heads into a shard's trash, and taking them out for good.

Records go oldest first. Versions of one key may share chunks, and each chunk is the garbage of the last version to go.
So whatever a record needs is live, or belongs to that record or a later one.
"""

import itertools

from crushstore.namespace.model.actors import Cause
from crushstore.namespace.model.garbage import Entry
from crushstore.namespace.model.records import Head
from crushstore.namespace.model.trash import Trashed
from crushstore.placement.features import Feature
from osd.methods.shard import garbage
from osd.methods.shard.kinds import TRASH, trash_usage
from osd.methods.shard.state import Shard, encode

# The mount's edits in place are not among them.
DISCARDING = frozenset(("put", "truncate", "restore", "delete", "expire", "rename", "unlink"))


def is_on(shard: Shard) -> bool:
    return shard.settings.trash_seconds > 0 and Feature.UNDO in shard.stored.features


def add(shard: Shard, suffix: bytes, path: bytes, cause: Cause, head: Head | None, entries: list[Entry]) -> None:
    """Keep `head`, and put `entries` off until it goes."""
    now_ns = shard.stored.time_ns
    for head_or_none, entry in itertools.zip_longest([head], entries):
        trashed = Trashed(path, now_ns, cause.action, cause.actor, head_or_none, entry, shard.latest_snapshot)
        shard.put(TRASH + shard.next_sequence().to_bytes(8) + suffix, encode(trashed))
        shard.add_usage(trash_usage(trashed), 1)
    shard.wake_chore()


def erase(shard: Shard, record: bytes, trashed: Trashed, *, waited: bool = False) -> None:
    """With `waited`, its time in the trash counts towards the time that garbage waits."""
    suffix = record[-4:]
    shard.delete(record)
    shard.add_usage(trash_usage(trashed), -1)
    if trashed.head:
        shard.delete_bodies(suffix, trashed.head)
    if trashed.garbage:
        garbage.queue(shard, suffix, trashed.garbage, trashed.last_snapshot, waited=waited)
