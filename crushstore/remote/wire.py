"""One connection to a gateway: the signed upgrade, then frames that each hold one ask or one answer."""

import asyncio
import functools
import html
import re
import ssl
import typing
from collections.abc import Callable
from typing import Any, Protocol, cast

import msgspec

from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.host.config import LOGIN_PATH
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Record
from crushstore.remote import asks
from crushstore.remote.asks import Ask
from crushstore.remote.credentials import Login, endpoint_of
from crushstore.remote.frames import Framed
from crushstore.wire.framing import MAX_FRAME_BYTES
from crushstore.wire.signing import signed_headers

_CONNECT_SECONDS = 10
_MAX_HEAD_BYTES = 16 << 10


class LostError(UnavailableError):
    """The connection ended before the answer came."""

    def __init__(self, how: typing.Literal["unheard", "ended", "silent"]) -> None:
        super().__init__("the connection to the gateway was lost. A write may or may not have taken effect")
        # "unheard": the ask was never begun. "ended": it is over, done or not. "silent": it may still be running.
        self.how = how


class Channel(Protocol):
    """A way to one gateway. Handles mean nothing on the next."""

    @property
    def is_open(self) -> bool: ...

    def ask[Result](self, ask: Ask[Result]) -> asyncio.Future[Result]: ...

    def release(self, handle: int) -> None: ...

    def close(self) -> None: ...


class _Answer(Record):
    number: int
    code: str = ""
    message: str = ""
    result: msgspec.Raw = msgspec.Raw(b"\xc0")


def error_of(code: str, message: str) -> CrushstoreError:
    return UnavailableError(message) if code == asks.UNAVAILABLE else MethodError(code, message)


@functools.cache
def decoder_of(kind: type) -> Callable[[Any], Any]:
    bases = (base for ancestor in kind.__mro__ for base in vars(ancestor).get("__orig_bases__", ()))
    base = next(filter(typing.get_args, bases))
    result = typing.get_args(base)[0]
    return msgspec.msgpack.Decoder(asks.FileState[result] if issubclass(kind, asks.FileAsk) else result).decode  # type: ignore[valid-type]


class Wire(Framed[_Answer]):
    def __init__(self, on_lost: Callable[[], None]) -> None:
        super().__init__(msgspec.msgpack.Decoder(_Answer).decode, MAX_FRAME_BYTES)
        self._on_lost = on_lost
        self._waiting: dict[int, tuple[asyncio.Future[Any], Callable[[Any], Any]]] = {}
        self._number = 0
        self._closed: list[int] = []
        self.is_open = True

    def ask[Result](self, ask: Ask[Result]) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self.loop.create_future()
        if not self.is_open:
            future.set_exception(LostError("unheard"))
            return future
        ask.number = self._number = self._number + 1
        frame = self.encode(ask)
        if len(frame) > asks.MAX_ASK_BYTES:
            raise MethodError("TooLarge", f"a call of {len(frame)} bytes is over the limit of {asks.MAX_ASK_BYTES}")
        if self._closed:
            self._send_beat()
        self._waiting[ask.number] = future, decoder_of(cast(type, type(ask)))
        self.send(frame)
        return future

    def release(self, handle: int) -> None:
        """It rides with the next ask or beat. Any thread may call this."""
        self._closed.append(handle)

    def _send_beat(self) -> None:
        closed = [self._closed.pop() for _ in range(len(self._closed))]
        self.send(self.encode(asks.Beat(0, closed)))

    def beat(self, silent_beats: int) -> None:
        if silent_beats >= asks.SILENT_BEATS:
            self._end("silent")
        else:
            self._send_beat()

    def received(self, answer: _Answer) -> None:
        if answer.number == asks.GOODBYE:
            self._end("silent" if answer.code else "unheard")
        elif (waiting := self._waiting.pop(answer.number, None)) and not waiting[0].done():
            future, decode = waiting
            try:
                if answer.code:
                    future.set_exception(error_of(answer.code, answer.message))
                else:
                    future.set_result(decode(answer.result))
            except msgspec.DecodeError as error:
                future.set_exception(CrushstoreError(f"the gateway's answer is malformed: {error}"))

    def lost(self) -> None:
        self._end("ended")

    def close(self) -> None:
        self._end("silent")

    def _end(self, how: typing.Literal["unheard", "ended", "silent"]) -> None:
        if self.is_open:
            self.is_open = False
            self.transport.abort()
            for future, _ in self._waiting.values():
                if not future.done():
                    future.set_exception(LostError(how))
            self._waiting.clear()
            self._on_lost()


class _Handshake(asyncio.Protocol):
    """Reads the HTTP answer. The gateway sends no frame until it has had one."""

    def __init__(self) -> None:
        self.answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._data = b""

    def data_received(self, data: bytes) -> None:
        self._data += data
        upgraded = self._data.startswith(b"HTTP/1.1 101 ") and self._data.endswith(b"\r\n\r\n")
        if upgraded or b"</Error>" in self._data or len(self._data) > _MAX_HEAD_BYTES:
            self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.answer.done():
            self.answer.set_result(self._data)


def _refusal(login: Login, answer: bytes) -> Exception:
    text = answer.decode(errors="replace")
    status = text[9:12]
    found = re.search(r"<Message>([^<]*)</Message>", text)
    message = html.unescape(found[1]) if found else ""
    if not answer or status in ("500", "502", "503", "504"):
        return ConnectionError(message or "it closed the connection. Does it expect https://?")
    if status == "403":
        return MethodError(Code.ACCESS_DENIED, f"{login.url} refuses the key {login.access_key}. {message}")
    if status in ("426", "429"):
        return CrushstoreError(f"{login.url} refuses the connection. {message}")
    return CrushstoreError(f"{login.url} does not answer as the S3 port of crushstore 0.2 or later does")


async def open_wire(login: Login, on_lost: Callable[[], None]) -> Wire:
    """An `OSError` is worth another try."""
    endpoint = endpoint_of(login.url, insecure=login.insecure)
    tls = ssl.create_default_context(cadata=login.authority or None) if endpoint.secure else None
    headers = {"host": endpoint.netloc, asks.PROTOCOL_HEADER: asks.PROTOCOL}
    headers = signed_headers("GET", LOGIN_PATH, headers, login.access_key, login.secret_key)
    headers |= {"connection": "upgrade", "upgrade": asks.PROTOCOL}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(_CONNECT_SECONDS):
        try:
            transport, handshake = await loop.create_connection(_Handshake, endpoint.host, endpoint.port, ssl=tls)
        except ssl.SSLCertVerificationError as error:
            raise CrushstoreError(
                f"the certificate of {login.url} is not trusted: {error.verify_message}.\n"
                "If it is the cluster's own, get tls/ca.pem from the cluster's folder, and log in with --ca FILE."
            ) from None
        try:
            transport.write(f"GET {LOGIN_PATH} HTTP/1.1\r\n{lines}\r\n".encode())
            if not (answer := await handshake.answer).startswith(b"HTTP/1.1 101 "):
                raise _refusal(login, answer)
            if transport.is_closing():
                raise ConnectionResetError("it closed the connection")
        except BaseException:
            transport.abort()
            raise
    wire = Wire(on_lost)
    wire.take_over(transport)
    return wire
