"""The pure parts, which need no mount."""

import random

import pytest

from crushstore.namespace.editing.extents import Extents
from fuse_mount.names import alias_of, may_be_alias, name_of, part_of


@pytest.mark.parametrize("seed", range(20))
def test_extents_hold_the_last_write_of_each_byte(seed):
    rng, extents, model = random.Random(seed), Extents(), {}
    for _ in range(60):
        offset, data = rng.randrange(300), rng.randbytes(rng.choice([1, 2, 10, 50]))
        extents.write(offset, data)
        model.update(enumerate(data, offset))
        start, end = sorted(rng.sample(range(360), 2))
        found = {at: byte for offset, piece in extents.copy(start, end) for at, byte in enumerate(piece, offset)}
        assert found == {at: byte for at, byte in model.items() if start <= at < end}
        assert (extents.size_bytes, extents.end) == (len(model), max(model) + 1)
        assert len(extents) == sum(at - 1 not in model for at in model)


def test_every_name_has_a_key_of_its_own():
    rng = random.Random(0)
    pieces = [b"a", b"\xc3", b"\xa9", b"\xee", b"\xbf", b"\xff", "\uefc3".encode(), "\uefa9".encode(), b"\xed\xb2\x80"]
    for _ in range(5000):
        name = b"".join(rng.choices(pieces, k=rng.randint(1, 5)))
        assert name_of(part_of(name).encode().decode()) == name


@pytest.mark.parametrize("part", ["", ".", "..", "x" * 256, "é" * 128, "\uefc3\uefa9"])
def test_a_part_with_no_name_has_an_alias_that_fits(part):
    assert name_of(part) is None
    assert may_be_alias(alias := alias_of(part + "/"))
    assert len(alias) <= 255
    assert alias != alias_of(part)
