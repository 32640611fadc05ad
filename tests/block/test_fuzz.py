"""Seeded NBD talk, whole and damaged and cut anywhere, with no socket."""

import asyncio
import random
import struct
from types import SimpleNamespace

from crushstore.block import Images
from gateway.nbd.handshake import Handshake, Step, Terms
from gateway.nbd.transmission import Transmission
from tests.block import serving as nbd
from tests.block.memory import MemoryClient
from tests.block.serving import string
from tests.fuzzing import ROUNDS, flip, pieces

SIZE = 1 << 16
OPTIONS = [
    (nbd.LIST, b""),
    (nbd.STRUCTURED, b""),
    (nbd.INFO, string(b"a") + b"\0\2\0\1\0\3"),
    (nbd.LIST_CONTEXTS, string(b"") + bytes(4)),
    (nbd.SET_CONTEXTS, string(b"") + b"\0\0\0\1" + string(b"base:allocation")),
    (nbd.STARTTLS, b""),
    (99, b"IHAVEOPT"),
]


def on_a_disk(check):
    async def run():
        images = Images(MemoryClient())
        await images.create("a", SIZE)
        async with images.open("a", "a test") as disk:
            await check(disk, random.Random(check.__name__))

    asyncio.run(run())


def test_a_handshake_goes_the_same_way_however_it_is_cut():
    def shake(disk, stream):
        handshake, said, step = Handshake(disk, tls=False), b"", Step.READ
        while stream and step is Step.READ:
            replies, step = handshake.feed(stream.pop(0))
            said += replies
        return said, step, handshake.terms

    async def check(disk, chance):
        for _ in range(2000 * ROUNDS):
            options = [*chance.choices(OPTIONS, k=3), (nbd.GO, string(b"") + b"\0\0")]
            talk = b"\0\0\0\3" + b"".join(b"IHAVEOPT" + kind.to_bytes(4) + string(data) for kind, data in options)
            assert shake(disk, pieces(chance, talk))[1] is Step.TRANSMIT
            talk = flip(chance, talk)
            assert shake(disk, pieces(chance, talk)) == shake(disk, [talk]), talk

    on_a_disk(check)


def expected(stream, image):
    """Apply the whole requests to `image` as the specification says, and return their cookies."""
    cookies = []
    while len(stream) >= 28:
        magic, flags, command, cookie, offset, length = struct.unpack_from(">IHHQQI", stream)
        end = 28 + length * (command == nbd.WRITE)
        if magic != 0x25609513 or command == nbd.DISCONNECT or (end > len(stream) and length <= 32 * nbd.MIB):
            break
        data, stream = stream[28:end], stream[end:]
        cookies.append(cookie)
        allowed = {nbd.WRITE: nbd.FUA, nbd.TRIM: nbd.FUA, nbd.WRITE_ZEROES: nbd.FUA | nbd.NO_HOLE | nbd.FAST_ZERO}
        slow = flags & nbd.NO_HOLE and flags & nbd.FAST_ZERO
        if command in allowed and not flags & ~allowed[command] and not slow and offset + length <= SIZE:
            image[offset : offset + length] = data or bytes(length)
    return cookies


def test_each_whole_request_is_answered_once_and_only_valid_ones_change_the_image(caplog):
    async def check(disk, chance):
        image = bytearray(SIZE)
        for _ in range(500 * ROUNDS):
            # Requests may end in any order, so only the last may change anything.
            stream = struct.pack(">IHHQQI", 0x25609513, 0, nbd.FLUSH, 1, 0, 0)
            command, length = chance.choice([nbd.READ, nbd.WRITE, nbd.WRITE_ZEROES, nbd.TRIM]), chance.randrange(40)
            last = struct.pack(">IHHQQI", 0x25609513, 0, command, 2, chance.randrange(SIZE), length)
            last += chance.randbytes(length * (command == nbd.WRITE))
            stream += flip(chance, last) if chance.random() < 0.8 else last
            sent = []
            transport = SimpleNamespace(writelines=sent.extend, is_closing=bool, close=bool)
            talk = Transmission(disk, Terms(SIZE, structured=True), transport, bool)
            talk.admit()
            for piece in pieces(chance, stream):
                talk.data_received(piece)
            await asyncio.sleep(0)
            while talk._flying_bytes:
                await asyncio.sleep(0)
            await asyncio.sleep(0)
            replies, answered = b"".join(sent), []
            while replies:
                answered.append(int.from_bytes(replies[8:16]))
                replies = replies[16 if replies[:4] == b"gDf\x98" else 20 + int.from_bytes(replies[16:20]) :]
            assert sorted(answered) == sorted(expected(stream, image)), stream
            assert await disk.read(0, SIZE) == image, stream

    on_a_disk(check)
    assert not [record for record in caplog.records if record.exc_info]
