"""Sends one call to every monitor, for reports that are repeated and need no answer."""

from typing import Any

import msgspec

from crushstore.client import Client
from crushstore.placement.cluster_map import Address
from crushstore.wire.call import Call
from crushstore.wire.messages import Message, Request
from crushstore.wire.network import Connection


class Broadcast:
    """A connection on which nothing has come back for `silence_seconds` is opened anew."""

    def __init__(self, client: Client, silence_seconds: float) -> None:
        self._client = client
        self._silence_seconds = silence_seconds
        self._monitors: dict[Address, Connection] = {}
        self._heard_at: dict[Connection, float] = {}

    def send(self, call: Call[Any]) -> None:
        client, now = self._client, self._client.environment.monotonic()
        arguments = msgspec.Raw(msgspec.msgpack.encode(call))
        wanted = client.map.monitors
        for address, connection in list(self._monitors.items()):
            if address not in wanted or now - self._heard_at[connection] > self._silence_seconds:
                connection.close()
                self.closed(connection)
        for address in wanted:
            if address not in self._monitors:
                self._monitors[address] = client.environment.network.connect(address, self)
                self._heard_at[self._monitors[address]] = now
            request = Request(client.id, 0, 0, 0, client.map.epoch, "", type(call).__name__, arguments)
            self._monitors[address].send(request)

    def close(self) -> None:
        for connection in self._monitors.values():
            connection.close()

    def received(self, connection: Connection, messages: list[Message]) -> None:
        self._heard_at[connection] = self._client.environment.monotonic()

    def closed(self, connection: Connection) -> None:
        del self._heard_at[connection]
        self._monitors = {address: other for address, other in self._monitors.items() if other is not connection}
