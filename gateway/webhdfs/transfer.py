"""OPEN, CREATE and APPEND."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing

from crushstore.access.needs import to_carry_over, to_list, to_read, to_write
from crushstore.errors import MethodError
from crushstore.namespace import tree
from crushstore.namespace.appending import Append
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import IF_ABSENT
from gateway.http import Response
from gateway.http.messages import Piece
from gateway.http.transfers import EARNEST_BYTES, SMALL_BYTES
from gateway.webhdfs import folders
from gateway.webhdfs.call import Call
from gateway.webhdfs.replies import EXISTS, INVALID, PAST_THE_END, UNSUPPORTED, RemoteError, as_json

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

    def __enter__(self) -> _Patience:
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


def _ask_for_data(call: Call) -> Response:
    """The first request of an upload is sent back here with `data=true`, and the second has the bytes."""
    location = _own_url(call)
    return as_json({"Location": location}) if call.flag("noredirect") else Response(307, {"Location": location})


async def existing[Opened](call: Call, open_key: Callable[[str], Awaitable[Opened]]) -> Opened:
    try:
        if call.key:
            return await open_key(call.key)
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            await call.require(to_read(call.key, None))
            raise
    await call.require(to_list(call.key.rpartition("/")[0]))
    raise call.not_found()


async def open_file(call: Call) -> Response:
    start, length = call.number("offset") or 0, call.number("length")
    reader = await existing(call, call.bucket.open)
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


async def _pieces(call: Call, reader: Reader, start: int, end: int) -> AsyncGenerator[Piece]:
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
    overwrite = call.flag("overwrite")
    await call.require(to_write(call.key, replace=overwrite))
    if "append" in call.parameters.get("createflag", "").lower():
        raise RemoteError(INVALID, "CREATE does not append. Use op=APPEND.")
    await tree.refuse_beneath_file(call.bucket, call.key)
    if await tree.is_folder(call.bucket, call.key):
        raise RemoteError(EXISTS, f"{call.path} already exists as a folder")
    if not call.flag("data"):
        if not overwrite and await tree.head_or_none(call.bucket, call.key):
            raise RemoteError(EXISTS, f"{call.path} already exists")
        return _ask_for_data(call)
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
    await folders.note_change(call, call.key)
    return Response(201)


async def append(call: Call) -> Response:
    """The lock that an append takes stands for HDFS's lease."""
    file, request = await existing(call, call.bucket.open_file), call.request
    async with Append(call.bucket, call.key, file) as adding:
        await call.require(to_carry_over(call.key, call.key, file.head, replace=True))
        if len(file.head.links) > 1:
            raise RemoteError(UNSUPPORTED, f"{call.path} has hard links, and an append would change them too")
        if not call.flag("data"):
            return _ask_for_data(call)
        await adding.lock()
        with _Patience(call) as patience:
            await request.connection.receive(EARNEST_BYTES)
            async with call.transfers.turn(request.connection, request.received_bytes if request.complete else None):
                while piece := await request.read():
                    await adding.write(piece)
                    patience.moved()
                await adding.commit()
    return Response(200)
