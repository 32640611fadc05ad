"""An OSD's dealings with the monitors: booting, beacons, failures, and asking for new members."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import msgspec

from crushstore.client import Client
from crushstore.client.broadcast import Broadcast
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.placement.cluster_map import Osd
from crushstore.wire.call import Call
from crushstore.wire.osd_reports import BEACON_SECONDS, SILENCE_SECONDS, Beacon, Boot, ChangeMembers, ReportFailure
from osd.replication.core import Core

_FATAL_CODES = ("WrongDisk", "UnknownOsd", "StaleMonitor")
_GATHER_SECONDS = 0.01
_ASK_SECONDS = 2.0


class Reporter:
    def __init__(self, client: Client, core: Core, boot: Boot, beacon: Callable[[], Beacon]) -> None:
        self.wake = asyncio.Event()
        self._client = client
        self._core = core
        self._boot = boot
        self._beacon = beacon
        # Every monitor gets the beacons, since any one may be asked for status or have to judge a failure.
        self._monitors = Broadcast(client, SILENCE_SECONDS)
        self._asking: dict[object, asyncio.Future[Any]] = {}
        self._refusal: CrushstoreError | None = None

    async def run(self) -> None:
        context = self._core.context
        try:
            while self._refusal is None:
                context.news = False
                self.wake.clear()
                if not self._core.booted:
                    self._ask(Boot, msgspec.structs.replace(self._boot, epoch=context.epoch))
                if context.epoch:
                    self._monitors.send(self._beacon())
                    self._ask_for_members()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(BEACON_SECONDS if self._core.booted else BEACON_SECONDS / 5):
                        await self.wake.wait()
                    await asyncio.sleep(_GATHER_SECONDS)
            raise self._refusal
        finally:
            self._monitors.close()

    def _ask(self, topic: object, call: Call[Any]) -> None:
        """Ask unless the same is being asked already. Whatever still matters is asked again later."""

        def answered(future: asyncio.Future[Any]) -> None:
            del self._asking[topic]
            error = future.exception()
            if isinstance(error, MethodError) and error.code in _FATAL_CODES and isinstance(call, Boot):
                self._refusal = error
                self.wake.set()
            elif error is None and topic is ChangeMembers:
                self.wake.set()
            elif error is not None and not isinstance(error, MethodError | UnavailableError):
                raise error

        if topic not in self._asking:
            self._asking[topic] = self._client.ask_monitor(call, seconds=_ASK_SECONDS)
            self._asking[topic].add_done_callback(answered)

    def report_failure(self, osd: Osd, refused: bool) -> None:
        if osd.up and self._core.booted:
            self._ask((osd.id, refused), ReportFailure(self._boot.osd, self._boot.boot, osd.id, osd.boot, refused))

    def _ask_for_members(self) -> None:
        changes = [(pg, leader.term, leader.proposal) for pg, leader in self._core.leaders.items() if leader.proposal]
        if changes:
            self._ask(ChangeMembers, ChangeMembers(changes, self._core.context.map.pg_bits))
