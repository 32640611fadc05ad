"""The HTTP server alone, with limits small enough to reach."""

import asyncio
import socket
from contextlib import asynccontextmanager
from functools import wraps
from types import SimpleNamespace

import pytest
import uvloop

from gateway.http import Response
from gateway.http.connection import MAX_HEAD_BYTES, READ_AHEAD_BYTES
from gateway.http.limits import Limits
from gateway.http.server import Server
from gateway.http.transfers import WINDOW_BYTES, OverloadedError, Transfers

MIB = 1 << 20
GET = b"GET / HTTP/1.1\r\nHost: h\r\n\r\n"
PUT = b"PUT / HTTP/1.1\r\nHost: h\r\n"


def on_a_loop(test):
    @wraps(test)
    def run(**arguments):
        uvloop.run(asyncio.wait_for(test(**arguments), 60))

    return run


async def echo(request):
    body = b""
    while piece := await request.read():
        body += piece
    return Response(200, {"Names": " ".join(request.headers), "Target": request.target}, body)


@asynccontextmanager
async def serving(application=echo, **limits):
    server, listening, writers = Server(Limits(**limits)), socket.create_server(("127.0.0.1", 0)), []
    address = listening.getsockname()
    await server.listen(listening, application, None)

    async def connect(data=b""):
        reader, writer = await asyncio.open_connection(*address)
        writers.append(writer)
        writer.write(data)
        return reader, writer

    server.connect = connect
    yield server
    for writer in writers:
        writer.transport.abort()
    await server.close(1)


async def exchange(server, data):
    reader, writer = await server.connect(data)
    writer.write_eof()
    return await reader.read()


async def until(check):
    while not check():
        await asyncio.sleep(0.01)


@on_a_loop
async def test_pipelined_requests_are_answered_in_order_and_trailers_stay_behind():
    chunked = b"PUT /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n0\r\nSmuggled: 1\r\n\r\n"
    async with serving() as server:
        answer = await exchange(server, chunked + b"PUT /b HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\ntwo")
        assert answer.index(b"one") < answer.index(b"two") and b"smuggled" not in answer
        assert b"Target: /S%C3%A3o?a=%20" in await exchange(
            server, "GET /São?a=%20 HTTP/1.1\r\nHost: h\r\n\r\n".encode()
        )


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"nonsense\r\n\r\n", b"BadRequest"),
        (
            PUT + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            b"BadRequest",
        ),
        (PUT + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", b"BadRequest"),
        (b"CONNECT h:1 HTTP/1.1\r\nHost: h\r\n\r\n", b"BadRequest"),
        (b"GET / HTTP/1.1\r\nHost: h\r\nA: " + b"x" * MAX_HEAD_BYTES + b"\r\n\r\n", b"TooLarge"),
        (b"GET / HTTP/1.1\r\nHost: h\r\nA: " + b"x" * MIB, b"TooLarge"),
        (b"GET /" + b"x" * MIB, b"TooLarge"),
        (PUT + b"Transfer-Encoding: chunked\r\n\r\n0\r\nA: " + b"x" * MIB, b"TooLarge"),
        (b"GET / HTTP/1.1\r\n\r\n", b"one Host"),
        (b"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", b"one Host"),
    ],
    ids=range(10),
)
@on_a_loop
async def test_bad_requests_are_refused(data, code):
    async with serving() as server:
        answer = await exchange(server, data)
        assert answer.startswith(b"HTTP/1.1 400 ") and code in answer


@on_a_loop
async def test_a_health_check_in_http_1_0_needs_no_host():
    async with serving() as server:
        assert (await exchange(server, b"GET / HTTP/1.0\r\n\r\n")).startswith(b"HTTP/1.1 200 ")


@on_a_loop
async def test_a_header_cannot_hold_a_line_break():
    async def careless(request):
        return Response(200, {"A": "b\r\nSet-Cookie: c"})

    async with serving(careless) as server:
        assert b"Set-Cookie" not in await exchange(server, GET)


@pytest.mark.parametrize("start", [b"", b"GET / HTTP/1.1\r\nHost: h\r\nA: ", PUT + b"Content-Length: 99999\r\n\r\n"])
@on_a_loop
async def test_idle_and_dripping_clients_are_dropped(start):
    async with serving(patience_seconds=0.2, tick_seconds=0.02) as server:
        _, writer = await server.connect(start)
        await until(lambda: server.connections)
        while server.connections:
            if start and not writer.is_closing():
                writer.write(b"x")
            await asyncio.sleep(0.02)


@on_a_loop
async def test_a_client_that_does_not_read_costs_little_and_is_dropped():
    made, closed = [], []

    async def endless():
        try:
            while True:
                made.append(1)
                yield bytes(MIB)
        finally:
            closed.append(True)

    async def download(request):
        return Response(200, stream=endless(), length=1 << 40)

    async with serving(download, patience_seconds=0.3, tick_seconds=0.02) as server:
        await server.connect(GET)
        await until(lambda: closed)
        assert len(made) < 32


@on_a_loop
async def test_a_body_that_nobody_reads_is_not_buffered():
    requests, release = [], asyncio.Event()

    async def busy(request):
        requests.append(request)
        await release.wait()
        return Response(403)

    async with serving(busy) as server:
        reader, writer = await server.connect(PUT + b"Content-Length: 99999999\r\n\r\n" + bytes(32 * MIB))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(writer.drain(), 0.3)
        await until(lambda: requests)
        assert requests[0].buffered_bytes < READ_AHEAD_BYTES
        release.set()
        assert (await reader.read()).startswith(b"HTTP/1.1 403 ")


@on_a_loop
async def test_idle_connections_make_way_and_busy_ones_mean_slow_down():
    running, release = [], asyncio.Event()

    async def busy(request):
        running.append(request)
        await release.wait()
        return Response()

    async with serving(busy, connections=8) as server:
        for _ in range(50):
            await server.connect()
        readers = []
        while len(readers) < 8:
            readers.append((await server.connect(GET))[0])
            await until(lambda: len(running) == len(readers))
        assert b"<Code>SlowDown" in await (await server.connect())[0].read()
        release.set()
        assert [await reader.readline() for reader in readers] == [b"HTTP/1.1 200 OK\r\n"] * 8


@on_a_loop
async def test_closing_lets_a_running_request_finish():
    async with serving() as server:
        reader, writer = await server.connect(PUT + b"Content-Length: 2\r\n\r\na")
        await until(lambda: any(not connection.idle for connection in server.connections))
        closing = asyncio.create_task(server.close(30))
        await until(lambda: server.closing)
        writer.write(b"b")
        assert (await reader.read()).endswith(b"Connection: close\r\n\r\nab")
        await closing


@on_a_loop
async def test_large_uploads_take_turns_and_nothing_else_waits_for_them():
    async def window(start, end=0):
        return bytes(max(0, end - start))

    transfers, dropped = Transfers(MIB, MIB, narrow_uploads=1, stuck_seconds=0, wait_seconds=0.5), []
    client = SimpleNamespace(stalled_seconds=0, abort=lambda: dropped.append(True), receive=window)
    first, second = SimpleNamespace(chunk_bytes=MIB), SimpleNamespace(chunk_bytes=MIB)
    async with transfers.turn(client, None, first), transfers.turn(client, None, second):
        assert (first.chunk_bytes, second.chunk_bytes) == (MIB, WINDOW_BYTES)
        async with transfers.turn(client, 4096):
            sizes = [len(piece) async for piece in transfers.download(SimpleNamespace(read=window), 0, MIB)]
        assert sizes == [WINDOW_BYTES] * 4
        for client.stalled_seconds in 0, 10:
            with pytest.raises(OverloadedError):
                async with transfers.turn(client, MIB, first):
                    pass
            assert bool(dropped) == bool(client.stalled_seconds)
    async with transfers.turn(client, MIB):
        pass
