"""The log of changes to users, groups and keys. It lies in their registry, so each entry commits with its change."""

import msgspec

from crushstore.namespace.calls.users import ReadUserLog
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.feed import Deed, Entry
from crushstore.placement.features import Feature
from osd.methods.dispatch import StoredObject, method

KEPT_ENTRIES = 100_000
_ENTRY, _PAST = b"l", b"m"  # Followed by its sequence: its time, unless a clock went back.
_COUNT = b"n"
_PAGE = 500


def note(users: StoredObject, actor: Actor | None, action: Deed, detail: str) -> None:
    if Feature.FEED not in users.features:
        return
    last = max((int.from_bytes(record[1:]) for record, _ in users.sizes(_ENTRY, _PAST, 1, reverse=True)), default=0)
    entry = Entry(users.time_ns, action, "", actor, sequence=max(users.time_ns, last + 1), detail=detail)
    users.put(_ENTRY + entry.sequence.to_bytes(8), msgspec.msgpack.encode(entry))
    if (count := int.from_bytes(users.get(_COUNT) or b"")) < KEPT_ENTRIES:
        users.put(_COUNT, (count + 1).to_bytes(4))
    else:
        users.delete(users.sizes(_ENTRY, _PAST, 1)[0][0])


@method
def read_user_log(users: StoredObject, call: ReadUserLog) -> list[Entry]:
    rows = users.scan(_ENTRY + max(call.after + 1, call.since_ns).to_bytes(8), _PAST, _PAGE)
    return [msgspec.msgpack.decode(value, type=Entry) for _, value in rows]
