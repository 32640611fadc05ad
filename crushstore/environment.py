"""What a process takes from the outside world. The simulator passes in its own.

Sleeping, timeouts and tasks come straight from asyncio: the simulator gives each process its own event loop.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random, SystemRandom
from typing import Any

from crushstore.placement.features import KNOWN_FEATURES
from crushstore.placement.keys import MasterKeysInMemory, MasterKeyStore
from crushstore.wire.network import Network


def _in_thread(work: Callable[[], Any]) -> Awaitable[Any]:
    return asyncio.get_running_loop().run_in_executor(None, work)


@dataclass(frozen=True)
class Environment:
    network: Network
    host: str
    # Unlike `time.monotonic`, it counts the time that the machine was suspended, as a lease must.
    monotonic: Callable[[], float] = field(default_factory=lambda: partial(time.clock_gettime, time.CLOCK_BOOTTIME))
    # Only for times that are shown to users or set by them. It never orders events.
    time_ns: Callable[[], int] = time.time_ns
    random: Random = field(default_factory=SystemRandom)
    offload: Callable[[Callable[[], Any]], Awaitable[Any]] = _in_thread
    # Releases only add features, so on the wire their number says which these are.
    features: tuple[str, ...] = KNOWN_FEATURES
    master_keys: MasterKeyStore = field(default_factory=MasterKeysInMemory)
