"""Seeded damage and cuts for the parsers of outside bytes. CRUSHSTORE_FUZZ_ROUNDS makes a run that much longer."""

import os
from itertools import pairwise

ROUNDS = int(os.environ.get("CRUSHSTORE_FUZZ_ROUNDS", "1"))
ODD = [b"", b"-1", b"0", b"9" * 25, b"9" * 5000, b"\xff", "é²".encode(), b"%", b"%00", b"%ff", b"*", b"${", b"null"]
ODD += [b"[" * 2000, b"1e999", b",", b"=", b'"', b"/", b"\\ud800", b"0001-01-01T00:00:00+23:59", b"&#0;", b" "]


def damage(chance, data):
    for _ in range(chance.randint(1, 2)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 1, 3, 10])
        data = data[:start] + chance.choice([*ODD, chance.randbytes(1), data[start:end] * 3]) + data[end:]
    return data


def pieces(chance, data):
    cuts = sorted({0, len(data), *(chance.randrange(len(data) + 1) for _ in range(chance.randrange(12)))})
    return [data[start:end] for start, end in pairwise(cuts)]


def flip(chance, data):
    """For binary formats, whose fields have fixed places."""
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        data[chance.randrange(len(data))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
    return bytes(data)
