"""Runs the background work of objects in the PGs that this OSD serves."""

import asyncio
import logging
from collections import Counter
from dataclasses import dataclass, field

from crushstore.client import Client
from crushstore.errors import CrushstoreError
from osd.methods.dispatch import CHORES
from osd.replication.core import Core
from osd.replication.leader import Leader
from osd.store.address import name_and_key, pg_holding

_LOOK_SECONDS = 1.0
_RETRY_SECONDS = 2.0
_MOST_RUNNING = 8

log = logging.getLogger(__name__)


@dataclass
class _Chore:
    leader: Leader
    due: float = 0.0
    occasion: tuple[bytes, int] | None = None  # A chore is due at once when this changes.
    gauges: dict[str, float] = field(default_factory=dict)
    task: asyncio.Task[None] | None = None


class Chores:
    def __init__(self, client: Client, core: Core) -> None:
        self._client = client
        self._core = core
        self._chores: dict[bytes, _Chore] = {}
        self._turns = asyncio.Semaphore(_MOST_RUNNING)

    def gauges(self) -> dict[str, float]:
        totals: Counter[str] = Counter()
        for chore in self._chores.values():
            totals.update(chore.gauges)
        return dict(totals)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                self._look()
        finally:
            for chore in self._chores.values():
                if chore.task:
                    chore.task.cancel()

    def _look(self) -> None:
        context = self._core.context
        kinds, now = context.records.chores, context.monotonic()
        for address, chore in list(self._chores.items()):
            if chore.leader.ended and chore.task:
                chore.task.cancel()
            if chore.leader.ended or (address not in kinds and not chore.task):
                del self._chores[address]
        for address, kind in kinds.items():
            leader = self._core.leaders.get(pg_holding(address, context.map.pg_bits))
            if leader is not None and leader.serving:
                chore = self._chores.get(address) or self._chores.setdefault(address, _Chore(leader))
                occasion = kind, context.map.trash_seconds
                if chore.task is None and (chore.due <= now or chore.occasion != occasion):
                    chore.occasion = occasion
                    chore.task = asyncio.create_task(self._do(chore, kind, name_and_key(address)[0]))

    async def _do(self, chore: _Chore, kind: bytes, name: str) -> None:
        again_seconds = _RETRY_SECONDS
        try:
            while True:
                async with self._turns:
                    report = await CHORES[kind](self._client, name)
                chore.gauges = report.gauges
                if report.again_seconds > 0:
                    again_seconds = report.again_seconds
                    break
        except CrushstoreError as error:
            log.info("the chore of %s will be tried again: %s", name, error)
        except Exception:
            log.exception("the chore of %s failed", name)
        chore.task, chore.due = None, self._core.context.monotonic() + again_seconds
