"""One client's connection: parses its requests, runs them in order and writes the answers."""

import asyncio
import logging
from collections import deque
from http import HTTPStatus
from time import monotonic
from typing import Protocol, cast
from urllib.parse import quote

import httptools

from crushstore.errors import CrushstoreError
from gateway.http.limits import Limits
from gateway.http.messages import UNTIL_CLOSE, Application, ClientGoneError, Piece, Request, Response, Successor

MAX_HEAD_BYTES = 32 << 10
MAX_HEADERS = 256
MAX_PIPELINED_REQUESTS = 32
UNASKED_BODY_BYTES = 128 << 10
READ_AHEAD_BYTES = 1 << 20
WRITE_BUFFER_BYTES = 64 << 10
COALESCE_BYTES = 16 << 10
MAX_LENGTH_DIGITS = 19
LINGER_SECONDS = 10

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_PROMISE = b"HTTP/1.1 200 OK\r\nX-Crushstore-Working: yes"
log = logging.getLogger(__name__)


class _RefusedError(Exception):
    """Stops the parser from inside a callback."""


def _refusal(status: int, code: str, message: str) -> Response:
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    return Response(status, {"Content-Type": "application/xml"}, body)


def _with_ascii_target(data: bytes) -> bytes:
    """Hadoop sends a path's UTF-8 as it is, which the parser refuses."""
    line, newline, rest = data.partition(b"\n")
    return quote(line, safe=bytes(range(128))).encode() + newline + rest


_MALFORMED = _refusal(400, "BadRequest", "The request is not valid HTTP/1.1.")
_HEAD_TOO_LARGE = _refusal(
    400,
    "RequestHeaderSectionTooLarge",
    f"The request line and headers may take {MAX_HEAD_BYTES} bytes and {MAX_HEADERS} lines.",
)
_NO_HOST = _refusal(400, "BadRequest", "An HTTP/1.1 request needs exactly one Host header.")
_OVERLOADED = _refusal(503, "SlowDown", "The gateway has too many connections. Retry later.")
_FAILED = _refusal(500, "InternalError", "The gateway failed. Its log has the cause.")


class Owner(Protocol):
    """What a connection needs of its server."""

    limits: Limits
    closing: bool
    standing_headers: str

    def admit(self, connection: Connection) -> bool: ...

    def forget(self, connection: Connection) -> None: ...

    def count(self, request: Request, status: int, sent_bytes: int, seconds: float) -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, server: Owner, application: Application) -> None:
        self._server = server
        self._application = application
        self._parser = httptools.HttpRequestParser(self)
        self._requests: deque[Request] = deque()
        self._incoming: Request | None = None  # Its head is parsed and its body is not.
        self._target = b""
        self._past_first_line = False  # Of a head that has arrived in part.
        self._headers: dict[str, str] = {}
        self._unparsed_bytes = 0
        self._waiter: asyncio.Future[None] | None = None
        self._refusal: Response | None = None  # What to answer after the requests that were parsed.
        self._ended = False  # No more requests or body bytes will come.
        self._lost = False
        self._reading = True
        self._writing = True
        self._moved_bytes = 0
        self._promised = False  # The status line is sent, and a header that is only padding is still open.
        self._successor: Successor | None = None
        self.idle = True
        # Only the bytes of a body earn more.
        self.patience: float = server.limits.patience_seconds
        self.address = ""
        self.secure = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)
        self.address = (transport.get_extra_info("peername") or ("",))[0].removeprefix("::ffff:")
        self.secure = transport.get_extra_info("sslcontext") is not None
        self._loop = asyncio.get_running_loop()
        if self._server.admit(self):
            self._task = self._loop.create_task(self._serve())
        else:
            self._ended = True
            self._send(_OVERLOADED, False, False)
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._ended = self._lost = True
        self._wake()

    def eof_received(self) -> bool:
        self._ended = True
        self._wake()
        return not self.secure  # The client may still be reading, except under TLS.

    def pause_writing(self) -> None:
        self._writing = False

    def resume_writing(self) -> None:
        self._writing = True
        self._wake()

    def data_received(self, data: bytes) -> None:
        if self._ended or self._refusal:
            return
        if self._incoming is None and not self._past_first_line and not data.partition(b"\n")[0].isascii():
            data = _with_ascii_target(data)
        self._unparsed_bytes += len(data)
        try:
            self._parser.feed_data(data)
            self._past_first_line = bool(self._target) and (self._past_first_line or b"\n" in data)
            if self._unparsed_bytes > MAX_HEAD_BYTES + 4 * MAX_HEADERS:
                self._refusal = _HEAD_TOO_LARGE
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refusal = self._refusal or _MALFORMED
        if self._incoming or len(self._requests) > 1:
            self._limit_buffers()
        self._wake()

    def on_url(self, url: bytes) -> None:
        self._target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        headers = self._headers
        text = name.decode("latin-1").lower()
        if text in headers:
            headers[text] += "," + value.decode("latin-1").rstrip(" \t")
        else:
            headers[text] = value.decode("latin-1").rstrip(" \t")

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if (
            len(headers) > MAX_HEADERS
            or (self._unparsed_bytes > MAX_HEAD_BYTES and self._head_bytes() > MAX_HEAD_BYTES)
            or len(headers.get("content-length", "")) > MAX_LENGTH_DIGITS
        ):
            self._refusal = _HEAD_TOO_LARGE
            raise _RefusedError
        if len(self._requests) >= MAX_PIPELINED_REQUESTS:
            self._requests[-1].keep_alive = False
            raise _RefusedError
        if "transfer-encoding" in headers and headers["transfer-encoding"].lower() != "chunked":
            raise _RefusedError
        if "," in headers.get("host", ",") and ("host" in headers or parser.get_http_version() != "1.0"):
            self._refusal = _NO_HOST
            raise _RefusedError
        if parser.should_upgrade():
            return
        method, target = parser.get_method().decode(), self._target.decode("latin-1")
        self._incoming = Request(self, method, target, headers, parser.should_keep_alive())
        self._requests.append(self._incoming)
        self._target, self._headers, self._unparsed_bytes = b"", {}, 0

    def on_body(self, body: bytes) -> None:
        if request := self._incoming:
            size = len(body)
            if request.pieces and size + len(request.pieces[-1]) < COALESCE_BYTES:
                request.pieces[-1] += body
            else:
                request.pieces.append(body)
            request.buffered_bytes += size
            request.received_bytes += size
            self._moved_bytes += size
            self._unparsed_bytes = 0

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.complete = True
            self._incoming = None
            # Trailers must not pass for the next request's headers.
            self._headers.clear()

    def _head_bytes(self) -> int:
        return len(self._target) + sum(len(name) + len(value) for name, value in self._headers.items())

    def _decline_upgrade(self, rest: bytes) -> None:
        """The parser skips the body of a request that offers another protocol, so parse it without the offer."""
        if self._headers.pop("upgrade", None) is None:
            self._refusal = _MALFORMED
            return
        lines = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items()).encode("latin-1")
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (self._parser.get_method(), self._target, lines)
        self._parser = httptools.HttpRequestParser(self)
        self._target, self._headers, self._unparsed_bytes = b"", {}, 0
        self.data_received(head + rest)

    def _limit_buffers(self) -> None:
        request = self._requests[0] if self._requests else None
        if request is None or not self._reading:
            return
        being_read = request.buffered_bytes < request.received_bytes
        if len(self._requests) > 1 or request.buffered_bytes > (READ_AHEAD_BYTES if being_read else UNASKED_BODY_BYTES):
            self._reading = False
            self._transport.pause_reading()

    def _wake(self) -> None:
        waiter = self._waiter
        if waiter is not None:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)

    def _wait_for_input(self) -> asyncio.Future[None]:
        if not self._reading:
            self._reading = True
            self._transport.resume_reading()
        self._waiter = waiter = self._loop.create_future()
        return waiter

    @property
    def waits_for_client(self) -> bool:
        return self._waiter is not None

    @property
    def stalled_seconds(self) -> float:
        return self._server.limits.patience_seconds - self.patience

    def tick(self, seconds: float) -> None:
        """Charge the client for keeping us waiting, and credit it for the bytes that it moved."""
        limits = self._server.limits
        unsent = 0 if self._lost else self._transport.get_write_buffer_size()
        moved, self._moved_bytes = max(0, self._moved_bytes - unsent), unsent
        self.patience = min(self.patience + moved / limits.slowest_bytes_per_second, limits.patience_seconds)
        if self.waits_for_client:
            self.patience -= seconds
            if self.patience <= 0:
                self.abort()

    def abort(self) -> None:
        self._ended = self._lost = True
        self._transport.abort()
        self._wake()

    async def receive(self, least_bytes: int = 1) -> None:
        request = self._requests[0]
        if request.expects_continue and not self._lost:
            request.expects_continue = False
            self._transport.write(_CONTINUE)
        while request.buffered_bytes < least_bytes and not request.complete:
            if self._ended or self._refusal:
                raise ClientGoneError
            await self._wait_for_input()

    def promise_success(self) -> None:
        self._write(b" " if self._promised else _PROMISE)
        self._promised = True

    def hand_over(self, successor: Successor) -> None:
        self._successor = successor

    async def _serve(self) -> None:
        requests = self._requests
        try:
            while not self._lost:
                if requests:
                    self.idle, self.patience = False, self._server.limits.patience_seconds
                    keep_alive = await self._answer(requests[0])
                    requests.popleft()
                    if self._successor:
                        return await self._successor(self._transport, lambda: self._server.closing)
                    self.patience = self._server.limits.patience_seconds
                    if not keep_alive:
                        break
                elif self._refusal:
                    self._send(self._refusal, False, False)
                    break
                elif self._ended:
                    break
                else:
                    self.idle = True
                    await self._wait_for_input()
            await self._close()
        except ClientGoneError:
            pass
        except CrushstoreError as error:
            log.warning("a response was cut short: %s", error)
        except Exception:
            log.exception("a response was cut short")
        finally:
            self._transport.abort()
            self._server.forget(self)

    async def _answer(self, request: Request) -> bool:
        started = monotonic()
        try:
            response = await self._application(request)
        except ClientGoneError:
            response = self._refusal or _MALFORMED
        except Exception:
            log.exception("%s failed", request.operation)
            response = _FAILED
        keep_alive = (
            request.keep_alive and request.complete and not self._server.closing and response.length != UNTIL_CLOSE
        )
        if request.expects_continue and not self._lost and not self._promised:
            if request.complete and response.status < 300:
                self._transport.write(_CONTINUE)
            else:
                keep_alive = False  # Clients disagree on whether the body still follows.
        headers_only, sent = request.method == "HEAD", 0
        try:
            self._send(response, headers_only, keep_alive)
            if response.stream is not None and not headers_only:
                sent, response.body = len(response.body), b""
                await self._drain()
                async for piece in response.stream:
                    self._write(piece)
                    sent += len(piece)
                    del piece
                    await self._drain()
                keep_alive = keep_alive and sent == response.length
            elif not self._writing:
                await self._drain()
        finally:
            if response.stream is not None:
                await response.stream.aclose()
            size = 0 if headers_only else max(sent, response.length)
            self._server.count(request, response.status, size, monotonic() - started)
        return keep_alive

    def _send(self, response: Response, headers_only: bool, keep_alive: bool) -> None:
        status, headers = response.status, response.headers
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        if not lines.count("\n") == lines.count("\r") == len(headers):
            raise ValueError("a response header holds a line break")
        length = (
            ""
            if status in (101, 204, 304) or response.length == UNTIL_CLOSE
            else f"Content-Length: {response.length}\r\n"
        )
        ending = "Connection: keep-alive\r\n\r\n" if keep_alive else "Connection: close\r\n\r\n"
        if status == 101:
            ending = "Connection: upgrade\r\n\r\n"
        start, self._promised = "\r\n" if self._promised else _STATUS_LINES[status], False
        head = f"{start}{self._server.standing_headers}{lines}{length}{ending}".encode("latin-1")
        body = b"" if headers_only else response.body
        if len(body) <= COALESCE_BYTES:
            self._write(head + body)
        else:
            self._write(head)
            self._write(body)

    def _write(self, data: Piece) -> None:
        if self._lost or self._transport.is_closing():
            raise ClientGoneError
        self._moved_bytes += len(data)
        self._transport.write(data)

    async def _drain(self) -> None:
        while not self._writing and not self._lost:
            self._waiter = self._loop.create_future()
            await self._waiter

    async def _close(self) -> None:
        """Closing on unread bytes resets the connection, and the client would lose the answer. So drop them first."""
        unread, self._incoming = self._incoming or self._refusal or self._requests, None
        self._requests.clear()
        if unread and not self._ended:
            self._refusal = _MALFORMED
            self.idle, self.patience = True, min(self.patience, LINGER_SECONDS)
            if self._transport.can_write_eof():
                self._transport.write_eof()
            while not self._ended:
                await self._wait_for_input()
        self._transport.close()
        while not self._lost:
            self._waiter = self._loop.create_future()
            await self._waiter
