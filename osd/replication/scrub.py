"""Finding damage, and mending it from good copies."""

import logging

from crushstore.placement.features import Feature
from crushstore.wire.messages import Suspect
from crushstore.wire.osd_reports import MOST_LOST_NAMED, ScrubResult
from crushstore.wire.replication import Compare, Differs, Fetch, Fetched
from osd.methods.dispatch import STAND_INS
from osd.replication.context import Context
from osd.replication.jobs import Job, LinkLostError, ask, give_way
from osd.replication.leader import Leader
from osd.replication.listing import DAMAGED_CHECKSUM, digest, good_value, list_range
from osd.store.address import name_and_key

_RETRY_SECONDS = 0.1
_FRAGMENTS_SECONDS = 0.01

log = logging.getLogger(__name__)


def repair(leader: Leader, address: bytes, may_compare: bool = True) -> Job[None]:
    """Mend the primary's own record, or note it in `leader.lost`. The checksum names the value, so any copy will do.

    Members can be compared only if they are aligned, so whoever is aligning one passes False.
    """
    context = leader.context
    if (row := context.records.row(address)) is None:
        return
    checksum = row[2]
    value, sound = yield from _fetch(
        leader, [osd for osd in leader.members[1:] if context.map.osds[osd].up], address, checksum
    )
    if (row := context.records.row(address)) is None or row[2] != checksum:
        return
    compares = value is None and leader.serving and may_compare
    context.counters["damaged_records"] += not compares  # A comparison does its own counting.
    if value is not None:
        context.records.write(address, value)
        context.counters["repaired_records"] += 1
        log.warning("repaired %r from another copy", name_and_key(address))
        return
    if compares:
        # The checksum itself may be what is damaged: then the other members agree on another one.
        while (yield from check(leader, address, address + b"\0", ScrubResult())) == address:
            pass
    else:
        yield from _spare_better_copies(leader, address, sound)
    if (row := context.records.row(address)) and row[2] == checksum and good_value(context, address, checksum) is None:
        _note_lost(leader, address, checksum)


def _spare_better_copies(leader: Leader, address: bytes, sound: bool) -> Job[None]:
    """Return only if no member can have a readable version, which passing the record on as lost would destroy."""
    context = leader.context

    def awaited() -> list[int]:
        return [osd for osd in leader.members if not context.map.osds[osd].up and not context.map.osds[osd].drained]

    if sound:
        log.warning("%r is damaged here, so another member must lead PG %d", name_and_key(address), leader.pg)
        context.copies.given_way.add(leader.pg)
        leader.step_down()
    elif absent := awaited():
        advice = f"Bring it back, or give the record up with: crushstore osd remove {absent[0]}"
        log.error(
            "%r is damaged here, so PG %d waits for osd.%d. %s", name_and_key(address), leader.pg, absent[0], advice
        )
    leader.stalled = True
    while sound or awaited():  # A new primary, or a member's return, ends the term and this job with it.
        yield _RETRY_SECONDS
    leader.stalled = False


def _note_lost(leader: Leader, address: bytes, checksum: int) -> None:
    log.error("no member has a good copy of %r", name_and_key(address))
    leader.lost[address] = checksum
    leader.context.news = True


def _fetch(leader: Leader, osds: list[int], address: bytes, checksum: int) -> Job[tuple[memoryview | None, bool]]:
    """Return the value if one of these has it, and whether one has something else there that is undamaged."""
    sound = False
    for osd in osds:
        while True:
            try:
                answer: Fetched = yield from ask(leader.links[osd], Fetch(address, checksum))
                break
            except LinkLostError:
                yield _RETRY_SECONDS
        if answer.value is not None:
            return answer.value, True
        sound |= answer.sound
    return None, sound


def scrub(leader: Leader, result: ScrubResult, discard_lost: bool = False) -> Job[None]:
    context = leader.context
    context.records.database.forget_cache()
    start = leader.start
    while start < leader.end:
        began = context.monotonic()
        start = yield from check(leader, start, leader.end, result, discard_lost)
        yield from give_way(context, began)
    of_fragments = ScrubResult()
    is_done = context.scrub_fragments(leader.pg, of_fragments, discard_lost)
    while not is_done():
        yield _FRAGMENTS_SECONDS
    leader.copy.scrubbed_ns = context.time_ns()
    context.copies.save(leader.pg, leader.copy)
    context.counters.update(scrubbed_records=result.records, repaired_records=result.repaired)
    result.add(of_fragments)


def check(leader: Leader, start: bytes, end: bytes, result: ScrubResult, discard_lost: bool = False) -> Job[bytes]:
    """Read one page on every member, at one position in the log, and mend what differs. Return where to go on."""
    context = leader.context
    index, listings, end = yield from _list_everywhere(leader, start, end)
    for address in sorted({at for listing in listings.values() for at in listing if at < end}):
        votes = {osd: listing.get(address) for osd, listing in listings.items()}
        good = [vote for vote in votes.values() if vote != DAMAGED_CHECKSUM]
        # The primary has no more say than a replica, or its damage would spread. In a tie, data beats no data.
        winner = max(good, key=lambda vote: (good.count(vote), vote is not None), default=None)
        wrong = len(votes) - good.count(winner)
        value = None
        if wrong and winner is not None and (value := good_value(context, address, winner)) is None:
            value, _ = yield from _fetch(
                leader, [osd for osd in leader.members[1:] if votes[osd] == winner], address, winner
            )
        if wrong and (written := leader.copy.addresses_after(index)) is None:
            return address
        result.records += 1
        result.damaged += wrong
        if wrong:
            _blame(context, address, [osd for osd, vote in votes.items() if vote != winner])
        if not wrong:
            leader.lost.pop(address, None)
        elif address in (written or ()):
            result.repaired += wrong
        elif value is not None or (good and winner is None):
            log.warning("repairing %d copies of %r", wrong, name_and_key(address))
            leader.write({address: value}, None)
            leader.lost.pop(address, None)
            result.repaired += wrong
        elif row := context.records.row(address):
            if len(result.lost) < MOST_LOST_NAMED:
                result.lost.append(name_and_key(address))
            if discard_lost and not good:
                leader.write({address: (stand_in := _stand_in(context, address))}, None)
                if stand_in:
                    leader.memory.pop(name_and_key(address)[0], None)
            else:
                _note_lost(leader, address, row[2])
    return end


def _stand_in(context: Context, address: bytes) -> bytes | None:
    if Feature.IMAGE_LOSS not in context.map.features:
        return None
    return next(filter(None, (stand_in(*name_and_key(address)) for stand_in in STAND_INS)), None)


def _blame(context: Context, address: bytes, osds: list[int]) -> None:
    """Each OSD counts its own bad copies, so that `status` names the drives to check."""
    for osd in osds:
        if osd == context.osd:
            context.counters["damaged_records"] += 1
        else:
            context.to_peer(osd, Suspect(address, yours=True))


def _list_everywhere(leader: Leader, start: bytes, end: bytes) -> Job[tuple[int, dict[int, dict[bytes, int]], bytes]]:
    links = [leader.links[osd] for osd in leader.members[1:]]
    while True:
        if all(link.whole for link in links):
            index = leader.copy.index
            ours, stop = list_range(leader.context, start, end, verify=True)
            try:
                answers = yield [(link, Compare(start, stop, digest(ours), verify=True)) for link in links]
                break
            except LinkLostError:
                pass
        yield _RETRY_SECONDS
    listings = {leader.context.osd: ours}
    for link, answer in zip(links, answers, strict=True):
        listings[link.osd] = answer.checksums if isinstance(answer, Differs) else ours
    return index, listings, min([stop, *(answer.end for answer in answers if isinstance(answer, Differs))])
