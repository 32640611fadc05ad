"""A record's place in the store: its object's hash, then the name, then the key. A PG is one range of addresses."""

from crushstore.placement.hashing import HASH_BITS, object_hash, pg_of, pg_range

# An object that has a record with this key gets its chore run. No scan returns it.
CHORE_KEY = b"\xff"

_HASH_BYTES = HASH_BITS // 8
_PAST_ALL = b"\xff" * (_HASH_BYTES + 1)  # No name starts with 0xff, which UTF-8 never uses.
# Fragments lie past every PG.
FRAGMENTS, PAST_FRAGMENTS = _PAST_ALL + b"1", _PAST_ALL + b"2"


def object_prefix(name: str) -> bytes:
    if "\0" in name:
        raise ValueError("an object's name has a NUL")
    return b"%b%b\0" % (object_hash(name).to_bytes(_HASH_BYTES), name.encode())


def past_object(name: str) -> bytes:
    return object_prefix(name)[:-1] + b"\1"


def hash_of(address: bytes) -> int:
    return int.from_bytes(address[:_HASH_BYTES])


def pg_holding(address: bytes, pg_bits: int) -> int:
    return pg_of(hash_of(address), pg_bits)


def name_and_key(address: bytes) -> tuple[str, bytes]:
    name, _, key = address[_HASH_BYTES:].partition(b"\0")
    return name.decode(), key


def pg_addresses(pg: int, pg_bits: int) -> tuple[bytes, bytes]:
    first, past = pg_range(pg, pg_bits)
    return first.to_bytes(_HASH_BYTES), _PAST_ALL if past >> HASH_BITS else past.to_bytes(_HASH_BYTES)


def fragment_address(chunk: str, attempt: int) -> bytes:
    return b"%b%b%016x" % (FRAGMENTS, object_prefix(chunk), attempt)


def chunk_and_attempt(address: bytes) -> tuple[str, int]:
    chunk, attempt = name_and_key(address.removeprefix(FRAGMENTS))
    return chunk, int(attempt, 16)
