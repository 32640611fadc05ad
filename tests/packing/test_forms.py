import itertools
import random
from pathlib import Path

import msgspec
import pytest

from crushstore.errors import MethodError
from crushstore.packing import codec, frames
from crushstore.packing.schemes import Scheme
from crushstore.packing.stubs import Fragment, Stub

TEXT = Path(random.__file__).read_bytes()


def test_stored_forms_stay_as_they_are():
    """Fragments and stubs on users' drives were made like this, whatever a later library does."""
    assert [bytes(each).hex() for each in codec.encode(Scheme(3, 2), b"golden fragments")] == [
        "676f6c64656e",
        "20667261676d",
        "656e74730000",
        "a378691a9e69",
        "162a1738e72e",
    ]
    stub = Stub(16, 8, (7, 8), 2, (Fragment(1, 2, 3),))
    assert msgspec.msgpack.encode(stub).hex() == "97100892070802919301020301c2"


@pytest.mark.parametrize("scheme", [Scheme(2, 1), Scheme(5, 2), Scheme(4, 3)])
def test_any_range_comes_back_from_any_k_fragments(scheme):
    chance = random.Random(0)
    fragments = codec.encode(scheme, data := chance.randbytes(10_007))
    assert b"".join(fragments[: scheme.data]).rstrip(b"\0") == data
    for kept in itertools.combinations(range(scheme.width), scheme.data):
        start = chance.randrange(len(fragments[0]))
        end = chance.randint(start + 1, len(fragments[0]))
        rebuilt = codec.rebuild(scheme, {index: fragments[index][start:end] for index in kept}, range(scheme.width))
        assert rebuilt == {index: fragment[start:end] for index, fragment in enumerate(fragments)}


def test_a_range_needs_only_its_own_frames():
    chance = random.Random(0)
    data = TEXT + chance.randbytes(30_000) + bytes(20_001)
    stub, packed = frames.compress(data, 4096)
    assert len(packed) == stub.packed_bytes < 0.7 * len(data) and 4096 in stub.frames
    for start in [0, 4096, len(data) - 1, *chance.sample(range(len(data)), 200)]:
        end = min(len(data), start + chance.choice((1, 4096, 9000, len(data))))
        first, past = frames.packed_range(stub, start, end)
        assert past - first < end - start + 2 * 4096
        assert frames.expand(stub, packed[first:past], start, end) == data[start:end]


def test_what_does_not_compress_is_kept_as_it_is():
    data = random.Random(0).randbytes(100_000)
    assert frames.compress(data, 4096) == (Stub(len(data)), data)
    assert frames.deflate(data) is None and frames.deflate(frames.deflate(bytes(100_000))) is None


def test_a_broken_frame_is_an_error():
    stub, packed = frames.compress(TEXT, 4096)
    with pytest.raises(MethodError, match="damaged"):
        frames.expand(stub, b"\0" + packed[1:], 0, 10)
