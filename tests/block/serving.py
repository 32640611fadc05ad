"""Image servers as processes, and an NBD client that can also send what no real one would."""

import itertools
import socket
import struct
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

READ, WRITE, DISCONNECT, FLUSH, TRIM, CACHE, WRITE_ZEROES, BLOCK_STATUS = range(8)
FUA, NO_HOLE, DF, REQ_ONE, FAST_ZERO = (1 << bit for bit in range(5))
EXPORT_NAME, ABORT, LIST, _, STARTTLS, INFO, GO, STRUCTURED, LIST_CONTEXTS, SET_CONTEXTS = range(1, 11)
ACK = 1
UNSUPPORTED, POLICY, INVALID, _, TLS_REQUIRED, UNKNOWN, _, _, TOO_BIG = (2**31 + code for code in range(1, 10))
MIB = 1 << 20


def tool(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def new_name():
    return f"image-{uuid.uuid4().hex[:8]}"


def new_image(cluster, size="64M"):
    cluster.run("image", "create", name := new_name(), size)
    return name


def used_bytes(cluster, name):
    return cluster.json("image", "list", name)[0]["used_bytes"]


@contextmanager
def serving(cluster, name, *options):
    """Yields the process, with `uri` and `socket` added."""
    with tempfile.TemporaryDirectory() as folder:  # Short, as a socket's path must be.
        path = Path(folder) / "nbd"
        where = () if {"--listen", "--socket"} & set(options) else ("--socket", path)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with cluster.popen("image", "serve", name, *where, *options, **pipes) as server:
            try:
                line = server.stdout.readline()
                assert line.startswith("ready"), server.stderr.read()
                server.uri, server.socket = line.split()[-1], path
                yield server
                server.terminate()
                assert "Traceback" not in server.communicate(timeout=60)[1]
            finally:
                server.kill()


def string(text):
    return struct.pack(">I", len(text)) + text


class RawClient:
    def __init__(self, address, flags=3):
        self.socket = socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX)
        self.socket.settimeout(120)
        self.socket.connect(address if isinstance(address, tuple) else str(address))
        self.cookies = itertools.count(2**63)
        self.read_lengths = {}
        assert self.receive(18) == b"NBDMAGICIHAVEOPT\0\3"
        self.socket.sendall(struct.pack(">I", flags))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def receive(self, length):
        data = bytearray()
        while len(data) < length:
            if not (part := self.socket.recv(length - len(data))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    def is_closed(self):
        try:
            return not self.socket.recv(1)
        except ConnectionResetError:
            return True

    def send_option(self, option, data=b""):
        self.socket.sendall(b"IHAVEOPT" + struct.pack(">I", option) + string(data))

    def option(self, option, data=b""):
        """Returns the last reply's type, and the data of those before it."""
        self.send_option(option, data)
        answers = []
        while True:
            magic, echoed, kind, length = struct.unpack(">QIII", self.receive(20))
            assert (magic, echoed) == (0x3E889045565A9, option)
            answer = self.receive(length)
            if kind == ACK or kind >> 31:
                return kind, answers
            answers.append(answer)

    def go(self, structured=True):
        if structured:
            assert self.option(STRUCTURED)[0] == ACK
            assert self.option(SET_CONTEXTS, string(b"") + b"\0\0\0\1" + string(b"base:allocation"))[0] == ACK
        kind, (export,) = self.option(GO, string(b"") + b"\0\0")
        assert kind == ACK
        _, self.size, self.flags = struct.unpack(">HQH", export)
        return self

    def pack(self, command, offset=0, length=0, data=b"", flags=0):
        self.cookie = next(self.cookies)
        self.read_lengths[self.cookie] = length if command == READ else 0
        return struct.pack(">IHHQQI", 0x25609513, flags, command, self.cookie, offset, length or len(data)) + data

    def send(self, *request, **options):
        self.socket.sendall(self.pack(*request, **options))
        return self.cookie

    def reply(self):
        """Returns the cookie, the error and the data."""
        magic, second, cookie = struct.unpack(">IIQ", self.receive(16))
        if magic == 0x67446698:
            return cookie, second, b"" if second else self.receive(self.read_lengths[cookie])
        assert (magic, second >> 16) == (0x668E33EF, 1)
        payload = self.receive(int.from_bytes(self.receive(4)))
        if second & 1 << 15:
            return cookie, int.from_bytes(payload[:4]), payload[6:]
        return cookie, 0, payload[8:] if second & 0xFF == 1 else payload[4:]

    def ask(self, *request, **options):
        sent = self.send(*request, **options)
        cookie, error, data = self.reply()
        assert cookie == sent
        return error, data

    def read(self, offset, length):
        error, data = self.ask(READ, offset, length)
        assert not error, data
        return data

    def write(self, offset, data):
        assert self.ask(WRITE, offset, data=data) == (0, b"")

    def status(self, offset, length, flags=0):
        error, data = self.ask(BLOCK_STATUS, offset, length, flags=flags)
        assert not error, data
        return list(struct.iter_unpack(">II", data))
