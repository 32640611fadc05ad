"""OPEN and CREATE."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from crushstore import tree
from crushstore.errors import MethodError
from crushstore.namespace.codes import Code
from crushstore.namespace.reader import Reader
from crushstore.namespace.records import IF_ABSENT
from gateway.http import Response
from gateway.http.messages import Piece
from gateway.http.transfers import EARNEST_BYTES, SMALL_BYTES
from gateway.webhdfs.call import Call, to_list, to_read, to_write
from gateway.webhdfs.replies import EXISTS, INVALID, PAST_THE_END, RemoteError, as_json

# A Spark task keeps its streams open while it computes, and sends or takes nothing meanwhile.
IDLE_SECONDS = 3600
RENEW_SECONDS = 2
FIRST_PIECE_BYTES = 256 << 10

_BYTES = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}


class _Patience:
    """Lets a user's stream rest for longer than the server would. Nobody without a key gets this."""

    def __init__(self, call: Call) -> None:
        self._connection = call.request.connection
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(RENEW_SECONDS, self._renew) if call.caller.user else None
        self.moved()

    def moved(self) -> None:
        self._deadline = self._loop.time() + IDLE_SECONDS

    def _renew(self) -> None:
        if self._loop.time() < self._deadline:
            self._connection.patience += self._connection.stalled_seconds
            self._timer = self._loop.call_later(RENEW_SECONDS, self._renew)

    def __enter__(self) -> "_Patience":
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()


def _own_url(call: Call) -> str:
    """The request's URL, marked as the one that carries data."""
    request = call.request
    if not re.fullmatch(r"[\w.:\[\]-]+", host := request.headers.get("host", ""), re.ASCII):
        raise RemoteError(INVALID, "the Host header is missing or malformed")
    return f"{'https' if request.secure else 'http'}://{host}{request.target}&noredirect=false&data=true"


async def open_file(call: Call) -> Response:
    start, length = call.number("offset") or 0, call.number("length")
    try:
        reader = await call.bucket.open(call.key) if call.key else None
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            await call.require(to_read(call.key, None))
            raise
        reader = None
    if reader is None:
        await call.require(to_list(call.key.rpartition("/")[0]))
        raise call.not_found()
    await call.require(to_read(call.key, reader.head))
    size = reader.head.size
    if start > size:
        raise RemoteError(PAST_THE_END, f"the offset {start} is past the end of {call.path}, which has {size} bytes")
    if call.flag("noredirect"):
        return as_json({"Location": _own_url(call)})
    end = size if length is None else min(size, start + length)
    if end - start <= SMALL_BYTES:
        return Response(200, dict(_BYTES), await reader.read(start, end))
    pieces = _pieces(call, reader, start, end)
    # A failure to get the first bytes can still be answered as an error.
    return Response(200, dict(_BYTES), await anext(pieces), pieces, end - start)


async def _pieces(call: Call, reader: Reader, start: int, end: int) -> AsyncGenerator[Piece, None]:
    """Hadoop asks for all the rest of a file, and hangs up at its next seek. So reading ahead starts small."""
    with _Patience(call) as patience:
        step = FIRST_PIECE_BYTES
        while start < end:
            async with aclosing(call.transfers.download(reader, start, min(end, start + step))) as pieces:
                async for piece in pieces:
                    yield piece
                    patience.moved()
            start, step = start + step, step * 8


async def create(call: Call) -> Response:
    """The first request is sent back here with `data=true`, and the second has the bytes."""
    await call.require(to_write(call.key))
    overwrite = call.flag("overwrite")
    if "append" in call.parameters.get("createflag", "").lower():
        raise RemoteError(INVALID, "appending is not supported")
    if await tree.is_folder(call.bucket, call.key):
        raise RemoteError(EXISTS, f"{call.path} already exists as a folder")
    if not call.flag("data"):
        if not overwrite and await tree.head_or_none(call.bucket, call.key):
            raise RemoteError(EXISTS, f"{call.path} already exists")
        location = _own_url(call)
        return as_json({"Location": location}) if call.flag("noredirect") else Response(307, {"Location": location})
    request = call.request
    async with AsyncExitStack() as stack:
        patience = stack.enter_context(_Patience(call))
        writer = await stack.enter_async_context(call.bucket.writer(call.key))
        # Hadoop never says how much it will send, and a file that turns out small needs no turn.
        await request.connection.receive(EARNEST_BYTES)
        size = request.received_bytes if request.complete else None
        await stack.enter_async_context(call.transfers.turn(request.connection, size, writer))
        while piece := await request.read():
            await writer.write(piece)
            patience.moved()
        await writer.commit(call.new_details(), condition=None if overwrite else IF_ABSENT)
    return Response(201)
