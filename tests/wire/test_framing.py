import contextlib
import random

import msgspec
import pytest

from crushstore.wire.framing import MAX_FRAME_BYTES, FrameError, FrameReader, encode_frame
from crushstore.wire.messages import Append, Failure, Ping, Question, Reply, Request, Synced
from crushstore.wire.replication import Align, History, LogEntry, Outcome, Record
from tests.fuzzing import ROUNDS, pieces

ENTRY = LogEntry(3, 4, [b"address"], Outcome(1, 2, 2, False, b"\xc0"))
MESSAGES = [
    Request(1, 2, 2, 1, 7, "näme", "Method", msgspec.Raw(msgspec.msgpack.encode([b"x" * 300]))),
    Failure(2, "Code", "message"),
    Ping(),
    Append(1, 2, 3, ENTRY, [memoryview(b"value")]),
    Question(1, 2, 3, 4, Align(History((1, 2), [ENTRY], {}), [Record(b"a", None)], True)),
]
STREAM = b"".join(part for count in range(1, 6) for part in encode_frame(MESSAGES[:count]))


@pytest.mark.parametrize("most", [1, 3, 50, 5000])
def test_messages_survive_any_cutting_of_the_stream(most):
    rng, reader, got, offset = random.Random(most), FrameReader(), [], 0
    while offset < len(STREAM):
        got += reader.feed(STREAM[offset : (offset := offset + rng.randint(1, most))])
    assert got == [message for count in range(1, 6) for message in MESSAGES[:count]]


LARGE = random.Random(0).randbytes(200_000)


@pytest.mark.parametrize(
    "last",
    [
        Request(1, 2, 2, 1, 7, "name", "Method", msgspec.Raw(msgspec.msgpack.encode([LARGE, 5]))),
        Reply(1, msgspec.Raw(msgspec.msgpack.encode(LARGE))),
        Reply(1, memoryview(LARGE)),
        Append(1, 2, 3, ENTRY, [None, memoryview(b"small"), memoryview(LARGE)]),
    ],
)
def test_large_data_is_not_copied_and_the_bytes_are_the_same(last):
    _, *body = encode_frame([*MESSAGES, last])
    assert len(body[0]) < 2000
    assert b"".join(body) == msgspec.msgpack.encode([*MESSAGES, last])


def test_a_frame_that_has_begun_is_read_in_place_and_keeps_nothing_of_the_callers_buffer():
    sent = [Append(1, 2, 3, ENTRY, [memoryview(b"small")]), Append(1, 2, 3, ENTRY, [memoryview(LARGE)])]
    stream, reader = b"".join(part for message in sent for part in encode_frame([message])), FrameReader()
    scratch = bytearray(stream[:1000])
    got = reader.feed(memoryview(scratch))
    scratch[:] = bytes(1000)
    reader.room[:] = stream[1000:]
    assert got + reader.filled(5) + reader.filled(len(stream) - 1005) == sent
    assert reader.room is None


def test_damaged_streams_give_messages_or_a_frame_error_however_they_are_cut():
    def read(pieces):
        reader = FrameReader()
        with contextlib.suppress(FrameError):
            return msgspec.msgpack.encode([message for piece in pieces for message in reader.feed(piece)])

    rng, refused = random.Random(0), 0
    for _ in range(3000 * ROUNDS):
        data = bytearray(STREAM)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        whole = read([bytes(data)])
        assert read(pieces(rng, bytes(data))) == whole
        refused += whole is None
    assert 600 * ROUNDS < refused < 3000 * ROUNDS


def test_an_oversized_frame_is_refused_from_its_first_bytes():
    with pytest.raises(FrameError, match="over the limit"):
        FrameReader().feed(MAX_FRAME_BYTES.to_bytes(4))


def test_deep_nesting_is_refused():
    body = msgspec.msgpack.encode([[2, 1, None]])[:-1] + b"\x91" * 200_000 + b"\xc0"
    with pytest.raises(FrameError):
        FrameReader().feed(len(body).to_bytes(4) + body)


def test_a_message_may_gain_fields():
    body = msgspec.msgpack.encode([[10, 1, 2, 3, "from a later release"]])
    assert FrameReader().feed(len(body).to_bytes(4) + body) == [Synced(1, 2, 3)]
