"""Making another copy equal to the primary's: by the logs where they reach, else range by range."""

from collections import deque

from crushstore.wire.replication import Align, Compare, Differs, Patch, Probe, Probed, Record
from osd.replication.jobs import Job, LinkLostError, ask, give_way
from osd.replication.leader import Leader, Link
from osd.replication.listing import digest, list_range
from osd.replication.scrub import repair
from osd.store.address import hash_of
from osd.store.records import DamagedError

_RETRY_SECONDS = 0.1


def feed(leader: Leader, link: Link) -> Job[None]:
    """Keep trying for a required copy. A newcomer that fails is dropped, and gets its turn again later."""
    while True:
        leader.open(link)
        try:
            yield from _bring_up(leader, link)
            return
        except LinkLostError:
            leader.open(link)  # Stops the stream, and for a newcomer the wait.
        yield _RETRY_SECONDS
        if not link.required:
            del leader.links[link.osd]
            return


def is_behind(leader: Leader) -> Job[bool]:
    """Whether a live member's log goes further. A disk that was put back from a copy cannot tell by itself."""
    for link in [link for link in leader.links.values() if leader.context.map.osds[link.osd].up]:
        while True:
            leader.open(link)
            try:
                probed: Probed = yield from ask(link, Probe(leader.copy.spans()))
                break
            except LinkLostError:
                yield _RETRY_SECONDS
        if probed.last > leader.copy.position(leader.copy.index) and not probed.given_way:
            return True
    return False


def _bring_up(leader: Leader, link: Link) -> Job[None]:
    context, copy = leader.context, leader.copy
    probed: Probed = yield from ask(link, Probe(copy.spans()))
    records = yield from _differences(leader, link, probed)
    index = copy.index
    same = records is not None and probed.common == copy.position(index) and probed.last == probed.common
    link.streaming = True
    leader.links_changed()
    yield from ask(link, Align(None if same else copy.history, records or [], whole=records is not None))
    if records is None:
        leader.link_synced(link.osd, link.id, index)
        yield from _fill(leader, link)
        index = copy.index
        yield from ask(link, Patch([], last=True))
    link.whole, link.filled = True, 1.0
    if link.osd not in leader.members:
        link.required = True
        leader.proposal = (*(leader.proposal or leader.members), link.osd)
        context.news = True
    leader.link_synced(link.osd, link.id, index)
    leader.advance()


def _differences(leader: Leader, link: Link, probed: Probed) -> Job[list[Record] | None]:
    """Return every record that either log names since they parted, or None if one commit cannot take them."""
    tuning = leader.context.tuning
    most_bytes = max(4 * tuning.held_bytes, 64 << 20) if link.required else 2 * tuning.patch_bytes
    while probed.common is not None and (ours := leader.copy.addresses_after(probed.common[1])) is not None:
        addresses = deque(sorted({at for at in (*ours, *probed.addresses) if leader.start <= at < leader.end}))
        try:
            records = _take(leader, addresses, most_bytes)
        except DamagedError as error:
            yield from repair(leader, error.address, may_compare=link.osd not in leader.members)
        else:
            return None if addresses else records
    return None


def _take(leader: Leader, addresses: deque[bytes], most_bytes: int) -> list[Record]:
    """Read records as they are now, from the front of `addresses`. Damage is raised before anything is taken."""
    store = leader.context.records
    records: list[Record] = []
    taken_bytes = 0
    for address in addresses:
        if taken_bytes >= most_bytes:
            break
        row = store.row(address)
        if row is None:
            records.append(Record(address, None))
        elif leader.lost.get(address) == row[2]:
            records.append(Record(address, None, (row[1], row[2])))
        else:
            records.append(Record(address, memoryview(store.value(row))))
            taken_bytes += row[1]
    for _ in records:
        addresses.popleft()
    return records


def _fill(leader: Leader, link: Link) -> Job[None]:
    """The newcomer takes live writes meanwhile, so a range that was equal once stays equal."""
    context = leader.context
    start = leader.start
    while start < leader.end:
        began = context.monotonic()
        ours, end = list_range(context, start, leader.end, verify=False)
        answer = yield from ask(link, Compare(start, end, digest(ours), verify=False))
        todo: deque[bytes] = deque()
        if isinstance(answer, Differs):
            theirs, end = answer.checksums, answer.end
            todo += [at for at, checksum in ours.items() if at < end and theirs.get(at) != checksum]
            todo += [at for at in theirs if at not in ours]
        while todo:
            if not link.required and not context.may_fill(link.osd):
                raise LinkLostError
            try:
                records = _take(leader, todo, context.tuning.patch_bytes)
            except DamagedError as error:
                yield from repair(leader, error.address, may_compare=link.osd not in leader.members)
                continue
            yield from ask(link, Patch(records, last=False))
            yield from give_way(context, began, len(records))
            began = context.monotonic()
        yield from give_way(context, began)
        start = end
        link.filled = (hash_of(start) - hash_of(leader.start)) / (hash_of(leader.end) - hash_of(leader.start))
