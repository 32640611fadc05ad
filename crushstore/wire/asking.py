"""One call to one daemon, on a connection of its own."""

import asyncio

import msgspec

from crushstore.placement.cluster_map import Address
from crushstore.wire.messages import Message, Request
from crushstore.wire.network import Connection, Network


class _Answer:
    def __init__(self) -> None:
        self.message: asyncio.Future[Message | None] = asyncio.get_running_loop().create_future()

    def received(self, connection: Connection, messages: list[Message]) -> None:
        if not self.message.done():
            self.message.set_result(messages[0])

    def closed(self, connection: Connection) -> None:
        if not self.message.done():
            self.message.set_result(None)


async def ask_once(network: Network, address: Address, method: str, call: object, seconds: float) -> Message | None:
    """None if the connection was refused or closed. Raises `TimeoutError`."""
    answer = _Answer()
    connection = network.connect(address, answer)
    try:
        connection.send(Request(0, 0, 0, 0, 0, "", method, msgspec.Raw(msgspec.msgpack.encode(call))))
        return await asyncio.wait_for(answer.message, seconds)
    finally:
        connection.close()
