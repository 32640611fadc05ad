"""Background work: folding the segments that writes have marked, and sweeping after a view is dropped."""

import asyncio
import logging
from weakref import WeakKeyDictionary

from crushstore.block import calls
from crushstore.block.catalog import Catalog
from crushstore.block.records import SweepPlan, stripe_names
from crushstore.client import Client
from crushstore.errors import CrushstoreError
from osd.methods.dispatch import ChoreReport, chore
from osd.methods.images.entries import SWEEP_CHORE
from osd.methods.images.stripe import FOLD_CHORE

_REST_FACTOR = 2.0
_MOST_REST_SECONDS = 0.1
_SWEEPERS = 4
_AFTER_FAILURE_SECONDS = 30.0

_turns: WeakKeyDictionary[Client, asyncio.Lock] = WeakKeyDictionary()

log = logging.getLogger(__name__)


@chore(FOLD_CHORE)
async def fold(client: Client, name: str) -> ChoreReport:
    """An OSD folds one segment at a time, and rests after each, so that clients come first."""
    async with _turns.setdefault(client, asyncio.Lock()):
        began = client.environment.monotonic()
        again_seconds = await client.call(name, calls.FoldStripe())
        await asyncio.sleep(min((client.environment.monotonic() - began) * _REST_FACTOR, _MOST_REST_SECONDS))
    return ChoreReport(again_seconds)


async def _sweep_family(client: Client, plan: SweepPlan) -> bool:
    stripes = iter(stripe_names(plan.family))
    failures: list[CrushstoreError] = []

    async def sweep_stripes() -> None:
        for stripe in stripes:
            segment: int | None = 0
            try:
                while segment is not None:
                    segment = await client.call(stripe, calls.SweepStripe(plan, segment))
            except CrushstoreError as error:
                failures.append(error)

    await asyncio.gather(*(sweep_stripes() for _ in range(_SWEEPERS)))
    if failures:
        log.warning("the space of a removed image or snapshot will be freed later: %s", failures[0])
    return not failures


@chore(SWEEP_CHORE)
async def sweep(client: Client, name: str) -> ChoreReport:
    family, again_seconds = 0, 0.5
    catalog = Catalog(client)
    last_loss = catalog.last_loss
    while (plan := await catalog.call(calls.NextSweep(family))) is not None:
        await catalog.back_up(family := plan.family, last_loss)
        if await _sweep_family(client, plan):
            await catalog.call(calls.FinishSweep(family, plan.version))
            if not plan.views:
                await catalog.back_up(family)
        else:
            again_seconds = _AFTER_FAILURE_SECONDS
    return ChoreReport(again_seconds)
