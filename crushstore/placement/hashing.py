"""From an object's name to its hash and its placement group."""

from xxhash import xxh32_intdigest

HASH_BITS = 32


def object_hash(name: str) -> int:
    """A name that starts with `@` spells out its own hash. Any other is hashed."""
    return int(name[1:9], 16) if name[0] == "@" else xxh32_intdigest(name.encode())


def name_at(hash_value: int, suffix: str) -> str:
    """Return a name that has the given hash, for objects that must be spaced evenly."""
    return f"@{hash_value:08x}/{suffix}"


def pg_of(hash_value: int, pg_bits: int) -> int:
    return hash_value >> (HASH_BITS - pg_bits)


def pg_range(pg: int, pg_bits: int) -> tuple[int, int]:
    """Return the PG's first hash, and the first one past it."""
    shift = HASH_BITS - pg_bits
    return pg << shift, (pg + 1) << shift
