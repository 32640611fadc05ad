"""A client's connection to one daemon, and the calls that wait on it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from crushstore.environment import Environment
from crushstore.placement.cluster_map import Address
from crushstore.wire.messages import Message, Ping
from crushstore.wire.network import Connection

_PING_SECONDS = 1.0
_SILENCE_SECONDS = 5.0


@dataclass(slots=True, eq=False)
class Pending:
    future: asyncio.Future[Any]
    name: str  # Empty for a call to the monitors.
    hash: int
    method: str
    arguments: msgspec.Raw
    decode: Callable[[Any], Any]
    first: int
    deadline: float
    nearest: bool
    attempts: int = 0
    osd: int = -1  # The only one that may answer, for a call to an OSD itself.


class Channel:
    def __init__(
        self,
        environment: Environment,
        address: Address,
        on_messages: Callable[[Channel, list[Message]], None],
        on_closed: Callable[[Channel], None],
    ) -> None:
        self.address = address
        # By the number of the latest attempt: an answer to an earlier one must not count.
        self.waiting: dict[int, Pending] = {}
        self.batched_bytes = 0  # Sent since the client last flushed.
        self._on_messages = on_messages
        self._on_closed = on_closed
        self._quiet_seconds = 0.0
        self.connection = environment.network.connect(address, self)
        self.connection.send(Ping(len(environment.features)))

    def received(self, connection: Connection, messages: list[Message]) -> None:
        self._quiet_seconds = 0.0
        self._on_messages(self, messages)

    def closed(self, connection: Connection) -> None:
        self._on_closed(self)

    def check(self, tick_seconds: float) -> None:
        """Drop the connection if it has gone silent. Ticks are counted, so a pause of our own is no silence."""
        self._quiet_seconds += tick_seconds
        if self._quiet_seconds > _SILENCE_SECONDS:
            self.connection.close()
            self._on_closed(self)
        elif self._quiet_seconds >= _PING_SECONDS:
            self.connection.send(Ping())
