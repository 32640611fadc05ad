"""A shard's part in keeping hints. `crushstore/namespace/routing/hints.py` says why no live folder lacks one."""

from crushstore.namespace.calls.files import LookUp
from crushstore.namespace.calls.folders import (
    AddHint,
    AddMovesHints,
    DeleteFolder,
    DoubtHint,
    DropHint,
    LookUpName,
    ProbeFolders,
    Probes,
    RedeemTicket,
    TakeSuspects,
)
from crushstore.namespace.model.paths import BENEATH, PAST, folder_of
from crushstore.namespace.model.records import Deleted, Found, Head
from osd.methods.shard.files import delete_file, look_up
from osd.methods.shard.kinds import HEAD, HINT
from osd.methods.shard.slot import Slot, enter
from osd.methods.shard.state import Shard, narrow_read, overlaps, shard_method


def _first_beneath(shard: Shard, kind: bytes, folder: bytes) -> bytes | None:
    start, limit = kind + folder + BENEATH, 1
    while rows := shard.scan(start, kind + folder + PAST, limit):
        for record, _ in rows:
            if shard.holds(record):
                return record[1:]
        start, limit = rows[-1][0] + b"\0", 256
    return None


@narrow_read
@shard_method
def look_up_name(shard: Shard, call: LookUpName) -> tuple[Found | None, Head | None, bool]:
    file, folder = look_up(shard, LookUp(call.generation, call.key, call.with_bytes))
    if file or folder:
        return file, folder, False
    return None, None, shard.stored.size(shard.as_stored(HINT + call.key + b"/")) is not None


@shard_method
def add_hint(shard: Shard, call: AddHint) -> None:
    slot = enter(shard, call)
    slot.require_hinted()
    slot.keep_hint()


@shard_method
def redeem_ticket(shard: Shard, call: RedeemTicket) -> None:
    folder = call.ticket.folder
    if shard.hints.tickets.get(folder) == call.ticket.name:
        del shard.hints.tickets[folder]
        shard.hints.open.mark(shard.stored, folder)


@shard_method
def add_moves_hints(shard: Shard, call: AddMovesHints) -> None:
    shard.fence_of(call.move)
    for folder in call.folders:
        shard.hints.doubts.pop(folder, None)
        if shard.stored.size(record := shard.as_stored(HINT + folder)) is None:
            shard.put(record, b"")


@shard_method
def doubt_hint(shard: Shard, call: DoubtHint) -> str:
    return shard.hints.doubts.mark(shard.stored, enter(shard, call).path)


@shard_method
def probe_folders(shard: Shard, call: ProbeFolders) -> Probes:
    shard.admit(call.generation, lambda fence: any(overlaps(fence, folder) for folder in call.folders))
    found: list[bool | bytes] = []
    for folder in call.folders:
        if call.closes:
            shard.hints.close(folder)
        found.append(bool(_first_beneath(shard, HEAD, folder)) or _first_beneath(shard, HINT, folder) or False)
    return Probes(found, shard.state.folder_moves)


def _drop(slot: Slot) -> None:
    slot.shard.delete(HINT + slot.key)
    slot.shard.hints.suspects.pop(slot.path, None)
    slot.shard.suspect(folder_of(slot.path))


@shard_method
def drop_hint(shard: Shard, call: DropHint) -> bool:
    slot = enter(shard, call)
    if shard.hints.doubts.get(slot.path) != call.mark:
        return False
    if shard.stored.size(HINT + slot.key) is not None:
        _drop(slot)
    return True


@shard_method
def delete_folder(shard: Shard, call: DeleteFolder) -> Deleted:
    slot = enter(shard, call)
    slot.require(None)
    is_unwanted = shard.hints.doubts.get(slot.path) == call.mark
    deleted = delete_file(shard, call)
    if is_unwanted:
        _drop(slot)
    return deleted


@shard_method
def take_suspects(shard: Shard, call: TakeSuspects) -> list[bytes]:
    suspects, empty = shard.hints.suspects, list[bytes]()
    while suspects and len(empty) < call.limit:
        if not _first_beneath(shard, HEAD, folder := suspects.popitem()[0]):
            empty.append(folder)
    return empty
