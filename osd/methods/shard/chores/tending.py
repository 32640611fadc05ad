"""A shard's background work: stale fences, garbage, lifecycle rules and splitting."""

import itertools

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.calls.chunks import DeleteChunk
from crushstore.namespace.calls.editing import DropLink
from crushstore.namespace.model.codes import Code, Signal
from crushstore.namespace.model.garbage import Entry
from crushstore.namespace.model.names import shared_key
from crushstore.namespace.model.objects import chunk_name
from crushstore.namespace.moves.buckets import split_shard
from crushstore.namespace.routing.holds import are_held
from crushstore.namespace.routing.patience import settle
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Session
from crushstore.namespace.routing.tuning import Tuning
from crushstore.tasks import gather_all
from osd.methods.dispatch import ChoreReport, chore
from osd.methods.shard.chores.collection import ClaimGarbage, ForgetGarbage, ListGarbage
from osd.methods.shard.chores.lifecycle import SweepShard
from osd.methods.shard.chores.strays import DropStrays
from osd.methods.shard.chores.survey import Survey, SurveyShard
from osd.methods.shard.state import CHORE

TUNING = Tuning()
_PARALLEL_DELETES = 32


@chore(CHORE)
async def tend_shard(client: Client, shard: str) -> ChoreReport:
    session = Session(client, TUNING)
    limit = TUNING.batch_records
    try:
        survey = await client.call(shard, SurveyShard())
    except MethodError as error:
        if error.code != Signal.NO_SHARD:
            raise
        return ChoreReport(60)
    route = Route(session, session.adopt(survey.info))
    for move in survey.fences:
        await settle(client, move, shard, limit)
    start = b"" if survey.strays else None
    while start is not None:
        start = await client.call(shard, DropStrays(survey.info.generation, start, limit))
    start = b"" if survey.sweep else None
    while start is not None:
        start = await client.call(shard, SweepShard(start, limit))
    # This comes first, since a full cluster refuses a split until garbage has gone.
    if survey.usage.garbage_entries:
        await _collect(route, shard, survey)
    if survey.split and not survey.strays:
        await split_shard(route, survey.low)
        return ChoreReport(0.1, _gauges(survey))
    return ChoreReport(survey.again_seconds, _gauges(survey))


def _gauges(survey: Survey) -> dict[str, float]:
    return {"garbage_entries": survey.usage.garbage_entries, "garbage_bytes": survey.usage.garbage_bytes}


async def _collect(route: Route, shard: str, survey: Survey) -> None:
    client = route.client
    start: bytes | None = b""
    while start is not None:
        page = await client.call(shard, ListGarbage(start, survey.due_sequence, TUNING.batch_records))
        start = page.rest
        done = [(record, entry) for record, entry in page.entries if entry.link]
        if survey.serving:
            await gather_all(_drop_link(route, entry) for _, entry in done)
        done += await _delete_chunks(client, shard, [item for item in page.entries if not item[1].link])
        if done:
            await client.call(shard, ForgetGarbage([(record, entry.sequence) for record, entry in done]))
            survey.usage.garbage_entries -= len(done)
            survey.usage.garbage_bytes -= sum(entry.usage.garbage_bytes for _, entry in done)


async def _drop_link(route: Route, entry: Entry) -> None:
    try:
        await route.call(DropLink(0, shared_key(entry.held), entry.link))
    except MethodError as error:
        if error.code != Code.NO_SUCH_BUCKET:
            raise


async def _delete_chunks(client: Client, shard: str, due: list[tuple[bytes, Entry]]) -> list[tuple[bytes, Entry]]:
    seconds = max(1, client.map.settings.garbage_delay_seconds)
    held = await are_held(client, [(entry.held, entry.revision) for _, entry in due], seconds)
    free = [item for item, is_held in zip(due, held, strict=True) if not is_held]
    if not free:
        return []
    claimed = await client.call(shard, ClaimGarbage([(record, entry.sequence) for record, entry in free]))
    doomed = list(itertools.compress(free, claimed))
    ranges = (chunks for _, entry in doomed for chunks in entry.chunks)
    names = (chunk_name(chunks.blob, index) for chunks in ranges for index in range(chunks.first, chunks.end))
    while batch := list(itertools.islice(names, _PARALLEL_DELETES)):
        await gather_all(client.call(name, DeleteChunk()) for name in batch)
    return doomed
