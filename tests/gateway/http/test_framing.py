"""Seeded streams of requests, cut anywhere, through a connection with no socket."""

import asyncio
import random
import re

from gateway.http import Response
from gateway.http.connection import Connection
from gateway.http.limits import Limits
from gateway.http.server import Server
from tests.fuzzing import ROUNDS, damage, pieces


class Transport:
    def __init__(self, connection):
        self.connection, self.sent, self.closed, self.reading = connection, b"", False, True

    def __getattr__(self, name):
        return lambda *arguments: 0

    def write(self, data):
        self.sent += data

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def close(self):
        self.closed = True
        self.connection.connection_lost(None)

    abort = close


async def converse(server, stream):
    """The requests that the application got whole, and the statuses that were sent."""
    seen = []

    async def application(request):
        body = b""
        while piece := await request.read():
            body += piece
        seen.append((request.method, request.target, request.headers.get("name"), body))
        return Response()

    connection = Connection(server, application)
    connection.connection_made(transport := Transport(connection))
    for piece in [*stream, None]:
        for _ in range(100):
            await asyncio.sleep(0)
            if transport.reading or transport.closed:
                break
        else:
            raise AssertionError("the connection neither reads nor closes")
        connection.eof_received() if piece is None else connection.data_received(piece)
    await asyncio.wait_for(connection._task, 60)
    return seen, [int(status) for status in re.findall(rb"HTTP/1.1 ([2-5]\d\d)", transport.sent)]


def a_request(chance, first):
    """Its bytes, and what they mean. A target may have bare UTF-8 unless it is pipelined."""
    body = chance.choice([b"", b"x", b"0\r\n\r\n", b"GET /inner HTTP/1.1\r\nHost: h\r\n\r\n", chance.randbytes(99)])
    target, meant = chance.choice([("/a", "/a"), ("/a?b=%20", "/a?b=%20"), ("/São", "/S%C3%A3o")][: 2 + first])
    name = str(chance.random())
    extra = chance.choice(["", "Expect: 100-continue\r\n", "Connection: Upgrade\r\nUpgrade: h2c\r\n"])
    head = f"PUT {target} HTTP/1.1\r\nHost: h\r\nName: {name}\r\n{extra}".encode()
    if chance.random() < 0.5:
        rest = b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    else:
        chunks = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in pieces(chance, body))
        trailer = chance.choice([b"", b"Name: a trailer\r\n"])
        rest = b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n%b\r\n" % (chunks, trailer)
    return head + rest, ("PUT", meant, name, body)


def each_round(check, caplog):
    async def run():
        server, chance = Server(Limits()), random.Random(check.__name__)
        for _ in range(500 * ROUNDS):
            requests = [a_request(chance, not index) for index in range(chance.randint(1, 3))]
            await check(server, chance, b"".join(data for data, _ in requests), [meant for _, meant in requests])
            assert not server.connections and not caplog.records

    asyncio.run(run())


def test_requests_mean_the_same_however_they_are_cut(caplog):
    async def check(server, chance, stream, meant):
        cut = pieces(chance, stream)
        assert await converse(server, cut) == (meant, [200] * len(meant)), cut

    each_round(check, caplog)


def test_a_stream_that_ends_early_gives_no_shortened_body(caplog):
    async def check(server, chance, stream, meant):
        seen, _ = await converse(server, pieces(chance, stream[: chance.randrange(len(stream))]))
        assert seen == meant[: len(seen)] and len(seen) < len(meant)

    each_round(check, caplog)


def test_a_damaged_stream_is_served_up_to_one_refusal_however_it_is_cut(caplog):
    async def check(server, chance, stream, meant):
        stream = damage(chance, stream)
        seen, statuses = await converse(server, [stream])
        assert statuses in ([200] * len(seen), [200] * len(seen) + [400]), stream
        cut = pieces(chance, stream)
        again, _ = await converse(server, cut)
        assert again[: len(seen)] == seen, cut
        assert len(again) == len(seen) or "%" in again[len(seen)][1], cut

    each_round(check, caplog)
