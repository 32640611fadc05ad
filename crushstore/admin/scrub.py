"""A scrub of the whole cluster, on demand."""

import asyncio
from collections.abc import Callable

import msgspec

from crushstore.client import Client
from crushstore.errors import UnavailableError
from crushstore.placement.hashing import name_at, pg_of, pg_range
from crushstore.wire.osd_reports import ScrubPg, ScrubResult

PGS_AT_ONCE = 4
_PG_SECONDS = 7 * 24 * 3600
_PATIENCE_SECONDS = 5


class LostRecord(msgspec.Struct):
    object: str
    key: str  # With each byte that is not text as an escape.


class ScrubReport(msgspec.Struct):
    pgs: int = 0
    records: int = 0
    damaged: int = 0
    repaired: int = 0
    lost: list[LostRecord] = []
    unavailable_pgs: list[int] = []


def _can_serve(client: Client, name: str) -> bool:
    return sum(client.map.osds[osd].up for osd in client.members(name)) >= client.map.settings.min_copies


async def _scrub_pg(client: Client, name: str, call: ScrubPg) -> ScrubResult:
    """A large PG takes hours, so the call is given up by the state of the PG and not by the clock."""
    answer = client.call(name, call, seconds=_PG_SECONDS)
    try:
        while _can_serve(client, name):
            if (await asyncio.wait([answer], timeout=_PATIENCE_SECONDS))[0]:
                return answer.result()
        raise UnavailableError("too few copies are alive")
    finally:
        answer.cancel()


async def scrub_cluster(client: Client, advanced: Callable[[int, int], None], discard_lost: bool) -> ScrubReport:
    """`advanced` is told how many PGs are done, and of how many."""
    report, bits = ScrubReport(), client.map.pg_bits
    waiting = [pg_range(pg, bits) for pg in reversed(range(1 << bits))]

    async def work() -> None:
        while waiting:
            first, end = waiting.pop()
            try:
                result = await _scrub_pg(client, name_at(first, ""), ScrubPg(discard_lost))
            except UnavailableError:
                report.unavailable_pgs.append(pg_of(first, client.map.pg_bits))
            else:
                report.pgs += 1
                report.records += result.records
                report.damaged += result.damaged
                report.repaired += result.repaired
                report.lost += [LostRecord(name, key.decode(errors="backslashreplace")) for name, key in result.lost]
            # If the PG split meanwhile, only its first part is sure to be done.
            _, done = pg_range(pg_of(first, client.map.pg_bits), client.map.pg_bits)
            if done < end:
                waiting.append((done, end))
            advanced(report.pgs + len(report.unavailable_pgs), len(client.layout.pgs))

    async with asyncio.TaskGroup() as tasks:
        for _ in range(PGS_AT_ONCE):
            tasks.create_task(work())
    return report
