"""The NBD server, byte by byte."""

import asyncio
import random
import socket
import stat
import struct
import tempfile
import threading
from errno import EINVAL, ENOSPC, ENOTSUP, EOVERFLOW, EPERM
from pathlib import Path

import pytest
import uvloop

from crushstore.block import Images, calls
from gateway.nbd.server import Server
from tests.block import serving as nbd
from tests.block.memory import MemoryClient
from tests.block.model import same
from tests.block.serving import MIB, RawClient, new_image, serving, string

SIZE = 128 * MIB


@pytest.fixture(scope="module")
def server(cluster):
    name = new_image(cluster, "128M")
    with serving(cluster, name) as process:
        process.name = name
        yield process
        assert process.poll() is None


@pytest.fixture(params=[True, False], ids=["structured", "simple"])
def client(server, request):
    with RawClient(server.socket).go(request.param) as connected:
        connected.structured = request.param
        assert connected.ask(nbd.TRIM, 0, SIZE)[0] == 0
        yield connected


def test_only_the_owner_can_open_the_socket(server):
    assert stat.S_IMODE(server.socket.stat().st_mode) == 0o600


def test_bad_options_are_refused_and_the_talk_goes_on(server):
    with RawClient(server.socket) as client:
        for option, data, refusal in [
            (99, b"anything", nbd.UNSUPPORTED),
            (nbd.STARTTLS, b"", nbd.POLICY),
            (nbd.LIST, b"x", nbd.INVALID),
            (nbd.STRUCTURED, b"x", nbd.INVALID),
            (nbd.GO, b"", nbd.INVALID),
            (nbd.GO, b"\xff\xff\xff\xffname\0\0", nbd.INVALID),
            (nbd.GO, string(b"") + b"\0\2\0\1", nbd.INVALID),
            (nbd.GO, string(b"\xffother") + b"\0\0", nbd.UNKNOWN),
            (nbd.INFO, bytes(MIB), nbd.TOO_BIG),
            (nbd.SET_CONTEXTS, string(b"") + b"\0\0\0\1" + string(b"base:allocation"), nbd.INVALID),
            (nbd.LIST_CONTEXTS, string(b"") + b"\xff\xff\xff\xff", nbd.INVALID),
        ]:
            assert client.option(option, data) == (refusal, []), option
        name = server.name.encode()
        assert client.option(nbd.LIST) == (nbd.ACK, [string(name)])
        assert client.option(nbd.LIST_CONTEXTS, string(name) + bytes(4)) == (nbd.ACK, [b"\0\0\0\0base:allocation"])
        _, (_, sizes) = client.option(nbd.INFO, string(name) + b"\0\2\0\3\0\x63")
        assert struct.unpack(">HIII", sizes) == (3, 1, 4096, 32 * MIB)
        assert client.go().size == SIZE


@pytest.mark.parametrize(("flags", "padding"), [(3, 0), (1, 124), (0, 124)])
def test_the_old_way_in(server, flags, padding):
    with RawClient(server.socket, flags) as client:
        client.send_option(nbd.EXPORT_NAME, server.name.encode())
        assert int.from_bytes(client.receive(10 + padding)[:8]) == SIZE
        assert len(client.read(0, 512)) == 512


def test_what_cannot_be_answered_ends_only_that_connection(server):
    with RawClient(server.socket, flags=7) as client:
        assert client.is_closed()
    with RawClient(server.socket) as client:
        client.send_option(nbd.EXPORT_NAME, b"other")
        assert client.is_closed()
    with RawClient(server.socket) as client:
        assert client.option(nbd.ABORT)[0] == nbd.ACK and client.is_closed()
    for connect in (lambda: RawClient(server.socket), lambda: RawClient(server.socket).go()):
        with connect() as client:
            client.socket.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert client.is_closed()
    with RawClient(server.socket).go() as client:
        client.write(0, b"before")
        client.socket.sendall(client.pack(nbd.WRITE, 0, data=b"a write that is cut short")[:-1])
    with RawClient(server.socket).go() as client:
        assert client.read(0, 6) == b"before"


def test_bad_requests_get_the_specified_errors(client):
    for error, *request in [
        (ENOSPC, nbd.WRITE, SIZE - 1, 0, b"ab"),
        (ENOSPC, nbd.WRITE, 2**64 - 1, 0, b"ab"),
        (ENOSPC, nbd.WRITE_ZEROES, SIZE, 1),
        (EINVAL, nbd.READ, SIZE - 1, 2),
        (EINVAL, nbd.TRIM, SIZE, 1),
        (EINVAL, nbd.BLOCK_STATUS, SIZE, 1),
        (EINVAL, nbd.BLOCK_STATUS, 0, 0),
        (EINVAL, 77, 0, 512),
        (EINVAL, nbd.READ, 0, 512, b"", nbd.NO_HOLE),
        (EINVAL, nbd.WRITE, 0, 0, b"ab", 1 << 15),
        (EINVAL, nbd.WRITE, 0, 0, b"x" * (32 * MIB + 1)),
        (EOVERFLOW if client.structured else EINVAL, nbd.READ, 0, 32 * MIB + 1),
        (0 if client.structured else EINVAL, nbd.READ, 0, 512, b"", nbd.DF),
        (0 if client.structured else EINVAL, nbd.BLOCK_STATUS, 0, 512),
        (ENOTSUP, nbd.WRITE_ZEROES, 0, 512, b"", nbd.NO_HOLE | nbd.FAST_ZERO),
        *((0, command, 0, 0) for command in (nbd.READ, nbd.WRITE, nbd.TRIM, nbd.WRITE_ZEROES, nbd.FLUSH)),
    ]:
        assert client.ask(*request)[0] == error, request[:3]
    assert client.read(0, 2) == client.read(SIZE - 2, 2) == b"\0\0"


def test_unaligned_and_largest_requests(client):
    data = bytearray(random.Random(1).randbytes(32 * MIB))
    client.write(12345, bytes(data))
    assert client.ask(nbd.WRITE_ZEROES, 12345 + 7, 2 * MIB + 1, flags=nbd.FUA | nbd.FAST_ZERO)[0] == 0
    data[7 : 2 * MIB + 8] = bytes(2 * MIB + 1)
    assert same(client.read(12345, len(data)), data)


def test_requests_that_arrive_a_byte_at_a_time(client):
    for byte in client.pack(nbd.WRITE, 5, data=b"slow"):
        client.socket.sendall(bytes([byte]))
    assert client.reply()[1] == 0 and client.read(4, 6) == b"\0slow\0"


def test_overlapping_writes_to_one_sector_all_land(client):
    client.socket.sendall(b"".join(client.pack(nbd.WRITE, at, data=bytes([at + 1])) for at in range(200)))
    assert {client.reply()[1] for _ in range(200)} == {0}
    assert client.read(0, 200) == bytes(range(1, 201))


def test_more_requests_than_the_window_holds(client):
    requests = b"".join(client.pack(nbd.READ, 0, 64 << 10) for _ in range(2000))
    sender = threading.Thread(target=client.socket.sendall, args=[requests])
    sender.start()
    assert len({client.reply()[0] for _ in range(2000)}) == 2000
    sender.join()


def test_block_status_follows_writes_from_another_connection(server):
    with RawClient(server.socket).go() as one, RawClient(server.socket).go() as other:
        one.ask(nbd.TRIM, 0, SIZE)
        assert one.status(0, SIZE) == [(SIZE, 3)]
        other.write(MIB - 4096, b"x" * 8192)
        assert other.ask(nbd.WRITE_ZEROES, 4 * MIB, 4096, flags=nbd.NO_HOLE)[0] == 0
        assert one.ask(nbd.FLUSH)[0] == 0
        assert one.status(0, 5 * MIB) == [(MIB - 4096, 3), (8192, 0), (3 * MIB - 4096, 3), (4096, 0), (MIB - 4096, 3)]
        assert one.status(MIB - 4096, 512, nbd.REQ_ONE) == [(512, 0)]
        assert one.read(MIB - 1, 2) == b"xx"


def test_a_disconnect_waits_for_earlier_requests(client):
    client.socket.sendall(client.pack(nbd.WRITE, 0, data=b"last") + client.pack(nbd.DISCONNECT))
    assert client.reply()[1] == 0 and client.is_closed()


def test_a_snapshot_is_read_only(cluster, server):
    with RawClient(server.socket).go() as writer:
        writer.write(0, b"old")
        cluster.run("image", "snapshot", snapshot := f"{server.name}@read-only")
        writer.write(0, b"new")
    with serving(cluster, snapshot) as one, serving(cluster, snapshot), RawClient(one.socket).go() as reader:
        assert reader.flags & 2
        for request in [(nbd.WRITE, 0, 0, b"x"), (nbd.TRIM, 0, 512), (nbd.WRITE_ZEROES, 0, 512)]:
            assert reader.ask(*request)[0] == EPERM
        assert reader.read(0, 3) == b"old"
        assert "is in use by the server" in cluster.fails("image", "remove", snapshot)


def test_a_lost_connections_write_cannot_overtake_the_next_connections():
    async def check(path):
        store = MemoryClient()
        await Images(store).create("a", MIB)
        async with Images(store).open("a", "a test") as disk:
            listener = await asyncio.get_running_loop().create_unix_server(Server(disk, None).accept, path)
            store.delays = lambda call: isinstance(call, calls.WriteSegment) and call.data == b"old"

            def reconnect():
                with RawClient(path).go() as lost:
                    lost.send(nbd.WRITE, 0, data=b"old")
                    lost.socket.shutdown(socket.SHUT_WR)
                    assert lost.is_closed()
                with RawClient(path).go() as client:
                    client.write(0, b"new")

            writing = asyncio.ensure_future(asyncio.to_thread(reconnect))
            while not store.delayed:
                await asyncio.sleep(0.01)
            await asyncio.wait([writing], timeout=0.3)
            store.deliver()
            await writing
            assert await disk.read(0, 3) == b"new"
            listener.close()

    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(check(str(Path(folder) / "nbd")))
