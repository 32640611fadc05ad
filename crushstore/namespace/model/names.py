"""The names of buckets, keys and versions."""

import re

from xxhash import xxh32_intdigest

from crushstore.namespace.model.codes import Code, refusal

KEY_BYTES = 7 << 10
ROOT_ID = 1  # The file id of a bucket's top folder, whose head is kept as a shared one.

_BUCKET_NAME = re.compile(r"(?!\d+\.\d+\.\d+\.\d+\Z)(?!.*(\.\.|\.-|-\.))[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]\Z")


def key_hash(key: bytes) -> int:
    """The file `a` and the folder `a/` hash alike, so one shard can say which of them a name is."""
    return xxh32_intdigest(key.removesuffix(b"/"))


def twin_of(key: bytes) -> bytes | None:
    """`a/` for `a`, and `a` for `a/`. None for a key that is no path."""
    if not key.endswith(b"/"):
        return key + b"/"
    return None if key == b"/" or key.endswith(b"//") else key[:-1]


def check_bucket_name(name: str) -> None:
    if not _BUCKET_NAME.match(name):
        raise refusal(
            Code.INVALID_BUCKET_NAME,
            f"{name[:80]!r} cannot name a bucket: use 3 to 63 lower-case letters, digits, dots and hyphens, "
            "with a letter or digit at each end and beside each dot, and not an IP address",
        )


def check_snapshot_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise refusal(
            Code.INVALID_ARGUMENT,
            f"{name[:80]!r} cannot name a snapshot: use up to 63 letters, digits, dots, hyphens and underscores, "
            "with a letter or digit first",
        )


def split_snapshot(name: str) -> tuple[str, str | None]:
    """Split `bucket@snapshot` or, as S3 clients need it, `bucket_snapshot`. No bucket's name has either sign."""
    found = re.fullmatch(r"([^@_]*)[@_](.*)", name, re.DOTALL)
    return (found[1], found[2]) if found else (name, None)


def encode_prefix(text: str) -> bytes:
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise refusal(Code.INVALID_KEY, f"the key {text[:80]!r} is not valid Unicode") from None
    if len(data) > KEY_BYTES:
        raise refusal(Code.KEY_TOO_LONG, f"a key of {len(data)} bytes is over the limit of {KEY_BYTES}")
    if 0 in data:
        raise refusal(Code.INVALID_KEY, f"the key {text[:80]!r} has a NUL character")
    return data


def encode_key(key: str) -> bytes:
    if not key:
        raise refusal(Code.INVALID_KEY, "a key cannot be empty")
    return encode_prefix(key)


def shared_key(file_id: int) -> bytes:
    """Where a hard-linked file's shared head lives. No user's key has a NUL, so none can name it."""
    return b"\0%016x" % file_id


def split_path(path: str) -> tuple[str, str]:
    """Split `bucket/key`, with or without `s3://` or `crush://`."""
    bucket, _, key = re.sub(r"\A(s3|crush)://", "", path).partition("/")
    return bucket, key


def is_within(key: str, path: str) -> bool:
    """`a` takes in the file and the folder of that name, and `a/` only the folder."""
    return key.startswith(path) and (path[-1:] in ("", "/") or key[len(path) : len(path) + 1] in ("", "/"))


def version_id(sequence: int, file_id: int) -> str:
    return f"{sequence:016x}{file_id:016x}"


def version_sequence(version: str) -> int:
    if not re.fullmatch(r"[0-9a-f]{32}", version):
        raise refusal(Code.INVALID_ARGUMENT, f"{version[:80]!r} is not a version id")
    return int(version[:16], 16)


def version_position(key: bytes, sequence: int) -> bytes:
    """Sorts by key, then newest first."""
    return key + b"\0" + ((1 << 64) - 1 - sequence).to_bytes(8)
