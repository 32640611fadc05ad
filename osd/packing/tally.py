"""Finding the chunks of a PG, and the primary's count of them by group. It is made anew in each term."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from crushstore.packing.schemes import seed_of
from crushstore.packing.stubs import Stub
from crushstore.wire.osd_reports import ChunkCounts, PackingReport
from osd.methods.stubs import RAW, STUB, decode_stub
from osd.packing.targets import Group, Targets
from osd.replication.leader import Leader
from osd.store.address import name_and_key, past_object
from osd.store.records import DamagedError, Mark

_PAGE_RECORDS = 128
_CHUNKS = "chunk/"


class Chunk(NamedTuple):
    name: str
    size: int
    stub: Stub | None
    group: Group


def packed_chunk(name: str, stub: Stub, pg_bits: int) -> Chunk:
    group = Group("coded", seed_of(name, pg_bits), stub.data, stub.osds)
    if not stub.fragments:
        group = Group("lost" if stub.lost else "copies", group.seed)
    return Chunk(name, stub.size, stub, group)


def scan(leader: Leader, start: bytes, cold: Mark) -> tuple[list[Chunk | str], bytes]:
    """Return one page of the chunks worth packing, and where to go on. One whose stub is damaged here is only named."""
    context = leader.context
    records, bits, limit = context.records, context.map.pg_bits, min(context.tuning.page_records, _PAGE_RECORDS)
    found: list[Chunk | str] = []
    rows = records.rows(start, leader.end, limit)
    name = ""
    for row in rows:
        name, key = name_and_key(row[0])
        if not name.startswith(_CHUNKS):
            continue
        if key == STUB:
            try:
                found.append(packed_chunk(name, decode_stub(records.value(row)), bits))
            except DamagedError:
                found.append(name)
        elif key == RAW and row[1] >= context.tuning.least_packed_bytes and not records.row(row[0][:-1] + STUB):
            group = Group("raw" if cold.is_after(row) else "fresh", seed_of(name, bits))
            found.append(Chunk(name, row[1], None, group))
    if len(rows) < limit:
        return found, leader.end
    return found, rows[-1][0] + b"\0" if name.startswith(_CHUNKS) else past_object(name)


@dataclass(slots=True)
class _Sum:
    chunks: int = 0
    data_bytes: int = 0
    packed_bytes: int = 0


@dataclass
class Tally:
    """Only the packer makes or moves fragments, so this is behind only in what clients wrote or deleted."""

    groups: dict[Group, _Sum] = field(default_factory=dict)

    def add(self, chunk: Chunk, sign: int = 1) -> None:
        total = self.groups.setdefault(chunk.group, _Sum())
        total.chunks += sign
        total.data_bytes += sign * chunk.size
        total.packed_bytes += sign * (chunk.stub.packed_bytes if chunk.stub else chunk.size)
        if total.chunks <= 0:
            del self.groups[chunk.group]


class Led:
    """What the packer keeps for a PG that it leads, for one term."""

    def __init__(self, leader: Leader) -> None:
        self.leader = leader
        self.tally: Tally | None = None
        self.counted_at: tuple[int, Mark] | None = None  # The log's index, and what was cold.
        self.turn = asyncio.Lock()  # Held to count, and to change a stub.
        self.cursor = leader.start
        self.urgency: int | None = None  # Of the chunks that this pass over the PG looks for.
        self.progressed = False
        self.failures = 0  # Passes in a row that got nothing done.
        self.resting: dict[int, float] = {}  # By urgency, until when.
        self.checked_boots: dict[int, int] = {}  # Each OSD that was seen to have its fragments, and in which boot.
        # Chunks to check again. "suspect" is not looked at yet, "flawed" is not mended yet, "lost" cannot be.
        self.doubts: dict[str, str] = {}

    def unchecked(self, targets: Targets) -> dict[int, int]:
        holders = sorted({osd for group in (self.tally.groups if self.tally else ()) for osd in group.osds})
        return {osd.id: osd.boot for osd in targets.live(holders) if self.checked_boots.get(osd.id) != osd.boot}


def summarise(pgs: list[Led], targets: Targets) -> PackingReport:
    counts: Counter[str] = Counter()
    report = PackingReport()
    fragments: Counter[int] = Counter()
    schemes: Counter[str] = Counter()
    stranded: set[int] = set()
    least = None
    for led in pgs:
        if led.tally is None:
            continue
        report.counted.append(led.leader.pg)
        report.unchecked_pgs += bool(led.unchecked(targets))
        doubts = Counter(led.doubts.values())
        counts.update(flawed=doubts["flawed"], damaged=doubts["lost"])
        for group, total in led.tally.groups.items():
            verdict = targets.verdict(group)
            if verdict.state != "settled":
                counts[verdict.state] += total.chunks
                counts["blocked"] += total.chunks * (verdict.target is None)
            if verdict.tolerance is not None:
                least = verdict.tolerance.least(least or verdict.tolerance)
                fragments.update(dict.fromkeys(group.osds, total.chunks))
                schemes[str(group.scheme)] += total.chunks
            if verdict.state == "unreadable":
                stranded.update(group.osds)
            if group.form == "lost":
                counts["given_up"] += total.chunks
            elif group.form in ("fresh", "raw"):
                report.unpacked_bytes += total.data_bytes
            else:
                counts["packed"] += total.chunks
                report.data_bytes += total.data_bytes
                report.compressed_bytes += total.packed_bytes
                times = len(group.osds) / group.data if group.data else targets.map.settings.copies
                report.stored_bytes += round(total.packed_bytes * times)
    report.chunks, report.survives = ChunkCounts(**counts), least
    report.fragments, report.schemes, report.stranded = dict(fragments), dict(schemes), sorted(stranded)
    return report
