"""Starts this host's runner when there are mirrors or notifications, and no other host serves them."""

import asyncio
from contextlib import suppress

from crushstore.admin.consumers import CONSUMERS, IsRunnerWanted
from crushstore.errors import CrushstoreError
from crushstore.placement.features import Feature
from deploy.supervisor.core import Supervisor
from deploy.supervisor.programs import RUNNER

_POLL_SECONDS = 0.5


async def start_when_wanted(supervisor: Supervisor, in_touch: asyncio.Event) -> None:
    await in_touch.wait()
    client = supervisor.client
    while True:
        with suppress(CrushstoreError):
            is_idle = supervisor.children[RUNNER].describe().state == "idle"
            may_ask = is_idle and Feature.FEED in client.map.features
            if may_ask and await client.call(CONSUMERS, IsRunnerWanted(client.environment.host)):
                supervisor.children[RUNNER].demand()
        await asyncio.sleep(_POLL_SECONDS)
