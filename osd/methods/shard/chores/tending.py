"""A shard's background work: stale fences, garbage, lifecycle rules, stale hints and splitting."""

import logging

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.calls.folders import TakeSuspects
from crushstore.namespace.model.codes import Signal
from crushstore.namespace.model.places import stamp_of
from crushstore.namespace.moves.prefixes import prune_prefixes
from crushstore.namespace.moves.splits import split_shard
from crushstore.namespace.routing.hints import retire_all
from crushstore.namespace.routing.patience import settle
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Session
from crushstore.namespace.routing.tuning import Tuning
from crushstore.namespace.undo.snapshots import follow_schedule
from osd.methods.dispatch import ChoreReport, chore
from osd.methods.shard.chores.collection import Collector
from osd.methods.shard.chores.lifecycle import SweepShard
from osd.methods.shard.chores.strays import DropStrays
from osd.methods.shard.chores.survey import SurveyShard
from osd.methods.shard.chores.versions import MeasureVersions
from osd.methods.shard.feed.trimming import trim
from osd.methods.shard.kinds import GARBAGE, LATE
from osd.methods.shard.state import CHORE, RESTING_CHORE
from osd.methods.shard.undo.searches import ExpireTrash
from osd.methods.shard.undo.snapshots import RefileSnapshot

TUNING = Tuning()
_GAUGES = ("garbage_entries", "garbage_bytes", "trash_bytes", "snapshot_bytes")

log = logging.getLogger(__name__)


@chore(CHORE)
@chore(RESTING_CHORE)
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
        start = await client.call(shard, DropStrays(stamp_of(survey.info, survey.low), start, limit))
    start = b"" if survey.sweep else None
    while start is not None:
        start = await client.call(shard, SweepShard(start, limit))
    while survey.refile and not await client.call(shard, RefileSnapshot(limit)):
        pass
    usage, again_seconds = survey.usage, survey.again_seconds
    if usage.trash_records:
        while not (due_seconds := await client.call(shard, ExpireTrash(client.map.trash_seconds, limit))):
            pass
        again_seconds = min(again_seconds, due_seconds)
    # This comes before a split, which a full cluster refuses until garbage has gone.
    collector = Collector(route, shard, serving=survey.serving)
    if usage.garbage_entries:
        gone = await collector.collect(GARBAGE, survey.due_sequence)
        usage.garbage_entries -= len(gone)
        usage.garbage_bytes -= sum(entry.size for entry in gone)
    if survey.late_sequence:
        await collector.collect(LATE, survey.late_sequence)
    while survey.suspects and (folders := await client.call(shard, TakeSuspects(limit))):
        await retire_all(route, folders)
    if survey.scheduled:
        try:
            again_seconds = min(again_seconds, await follow_schedule(route))
        except MethodError as error:
            log.warning("a scheduled snapshot of %s was not taken: %s", survey.info.name, error)
    version_bytes = None if survey.measure else survey.version_bytes
    while version_bytes is None:
        version_bytes = await client.call(shard, MeasureVersions())
    if survey.trim:
        await trim(route, shard, survey.low)
    if survey.prune:
        await prune_prefixes(route)
    if survey.split and not survey.strays:
        await split_shard(route, survey.low, usage.shard_bytes, survey.busy_places)
        again_seconds = 0.1
    return ChoreReport(
        again_seconds, {name: getattr(usage, name) for name in _GAUGES} | {"version_bytes": version_bytes}
    )
