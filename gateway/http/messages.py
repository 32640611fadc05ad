"""Requests and responses. Header text is Latin-1, so that it stands for the bytes on the wire."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

Piece = bytes | memoryview
UNTIL_CLOSE = -1


class ClientGoneError(Exception):
    """The rest of the body will never come: the client hung up, stalled or broke the framing."""


# It gets the transport and a way to learn that the server is closing, and returns when the connection is over.
type Successor = Callable[[asyncio.Transport, Callable[[], bool]], Awaitable[None]]


class Peer(Protocol):
    """The client's connection, as an application sees it."""

    address: str
    secure: bool
    patience: float  # Seconds that the client may still keep us waiting.

    @property
    def stalled_seconds(self) -> float: ...

    async def receive(self, least_bytes: int = 1) -> None:
        """Wait until that much of the running request's body is buffered, or all of it."""

    def promise_success(self) -> None:
        """Begin a 200 answer, or send another byte of its head, so that the client does not time out.

        The response's own status is then dropped, and its headers still follow.
        """

    def hand_over(self, successor: Successor) -> None:
        """Once the running request is answered, the connection speaks another protocol."""

    def abort(self) -> None: ...


class Request:
    __slots__ = (
        "buffered_bytes",
        "complete",
        "connection",
        "expects_continue",
        "headers",
        "keep_alive",
        "method",
        "operation",
        "pieces",
        "received_bytes",
        "target",
    )

    def __init__(self, connection: Peer, method: str, target: str, headers: dict[str, str], keep_alive: bool) -> None:
        self.connection = connection
        self.method = method
        self.target = target  # Path and query, as sent.
        self.headers = headers  # Names are in lower case. Repeated headers are joined by commas.
        self.keep_alive = keep_alive
        self.operation = "Other"  # The application names it, for the counters.
        self.expects_continue = "expect" in headers and headers["expect"].lower() == "100-continue"
        self.pieces: list[bytes] = []
        self.buffered_bytes = 0
        self.received_bytes = 0
        self.complete = False  # The whole body has arrived.

    @property
    def address(self) -> str:
        return self.connection.address

    @property
    def secure(self) -> bool:
        return self.connection.secure

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        pieces = self.pieces
        if not pieces and not self.complete:
            await self.connection.receive()
        if not pieces:
            return b""
        piece = pieces.pop(0)
        self.buffered_bytes -= len(piece)
        return piece


class Response:
    """`body`, then whatever `stream` yields. The server closes the stream, and sends no body for HEAD.

    `length` is the Content-Length when that is not the length of `body`. A stream needs it, or `UNTIL_CLOSE`,
    which ends the body by closing the connection. That suits only a format that shows when it is cut short.
    """

    __slots__ = ("body", "headers", "length", "status", "stream")

    def __init__(
        self,
        status: int = 200,
        headers: dict[str, str] | None = None,
        body: Piece = b"",
        stream: AsyncGenerator[Piece] | None = None,
        length: int | None = None,
    ) -> None:
        self.status = status
        self.headers = {} if headers is None else headers
        self.body = body
        self.stream = stream
        self.length = len(body) if length is None else length


Application = Callable[[Request], Awaitable[Response]]
