"""The network as daemons and clients see it: ordered streams of messages that may break."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from crushstore.placement.cluster_map import Address
    from crushstore.wire.messages import Message


class Connection(Protocol):
    def send(self, message: Message) -> None:
        """Queue a message. All that one turn of the event loop queues leaves as one batch. Lost if closed."""

    def flush(self) -> None:
        """Send what is queued now."""

    def backlog_bytes(self) -> int:
        """How much was flushed that the other end has not taken yet."""

    def close(self) -> None:
        """Drop the connection. Its receiver hears nothing more of it."""


class Receiver(Protocol):
    def received(self, connection: Connection, messages: list[Message]) -> None: ...

    def closed(self, connection: Connection) -> None:
        """The other end refused, reset or ended the connection."""


class Listener(Protocol):
    def close(self) -> None: ...


class Network(Protocol):
    def connect(self, address: Address, receiver: Receiver) -> Connection:
        """Return at once. Messages may be sent before the connection is up."""

    async def listen(self, address: Address, receiver: Receiver) -> Listener: ...
