"""Tells every monitor about this host's daemons, for the dashboards and metrics of other hosts."""

import asyncio
from contextlib import closing, suppress

from crushstore.admin.hosts import REPORT_SECONDS, SILENCE_SECONDS, ReportHost, local_report
from crushstore.client.broadcast import Broadcast
from crushstore.errors import CrushstoreError
from deploy.supervisor.core import Supervisor


async def keep_reporting(supervisor: Supervisor, in_touch: asyncio.Event) -> None:
    await in_touch.wait()
    host = supervisor.client.environment.host
    with closing(Broadcast(supervisor.client, SILENCE_SECONDS)) as monitors:
        while True:
            # The host may count as silent, but its daemons must not stop for want of a report.
            with suppress(OSError, CrushstoreError):
                monitors.send(ReportHost(local_report(supervisor.folder, host, supervisor.daemons())))
            await asyncio.sleep(REPORT_SECONDS)
