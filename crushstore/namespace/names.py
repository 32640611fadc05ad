"""The names of buckets and keys, and of the objects that hold them."""

import functools
import re
from bisect import bisect_right
from typing import TYPE_CHECKING

from xxhash import xxh32_intdigest

from crushstore.namespace.bucket_records import BucketInfo
from crushstore.namespace.codes import Code, refusal
from crushstore.namespace.records import Head
from crushstore.placement.hashing import name_at

if TYPE_CHECKING:
    import mimetypes

KEY_BYTES = 7 << 10
HASHES = 1 << 32
ROOT_ID = 1  # The file id of a bucket's top folder, whose head is kept as a shared one.
# Far apart, so that one lost PG takes at most one of them.
REGISTRY = name_at(0x1000_0000, "buckets")
BUCKET_IDS = name_at(0x9000_0000, "bucket-ids")
USERS = name_at(0x5000_0000, "users")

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


@functools.cache
def _known_types() -> mimetypes.MimeTypes:
    import mimetypes

    # A table of its own has Python's types alone, so every host gives the same answer.
    known = mimetypes.MimeTypes()
    known.add_type("text/markdown", ".md")
    known.add_type("image/webp", ".webp")
    known.add_type("application/vnd.apache.parquet", ".parquet")
    return known


_COMPRESSED = {"gzip": "application/gzip", "bzip2": "application/x-bzip2", "xz": "application/x-xz"}


@functools.lru_cache(1024)
def _type_of_extension(extension: str) -> str:
    content_type, encoding = _known_types().guess_type(f"file.{extension}")
    return (_COMPRESSED.get(encoding) if encoding else content_type) or "application/octet-stream"


def content_type_of(key: str, head: Head) -> str:
    """The type that the writer gave, else a guess from the key, which so follows a rename."""
    if head.details.content_type:
        return head.details.content_type
    _, dot, extension = key[-12:].rpartition(".")
    return _type_of_extension(extension.lower()) if dot and extension.isalnum() else "application/octet-stream"


def shard_name(bucket_id: int, low: int) -> str:
    """A shard sits as far from its bucket's offset as its first key hash is from zero, so shards spread evenly."""
    return name_at((bucket_id + low) % HASHES, f"shard/{bucket_id:016x}/{low:08x}")


def first_shards(count: int) -> tuple[int, ...]:
    return tuple(index * HASHES // count for index in range(count))


def shard_names(info: BucketInfo) -> list[str]:
    return [shard_name(info.id, low) for low in info.shards]


def shard_end(info: BucketInfo, low: int) -> int:
    """The first key hash past the shard that starts at `low`."""
    index = bisect_right(info.shards, low)
    return info.shards[index] if index < len(info.shards) else HASHES


def chunk_name(blob: bytes, index: int) -> str:
    return f"chunk/{blob.hex()}/{index}"


def holds_name(held: int) -> str:
    return f"holds/{held % 16}"


def version_id(sequence: int, file_id: int) -> str:
    return f"{sequence:016x}{file_id:016x}"


def version_sequence(version: str) -> int:
    if not re.fullmatch(r"[0-9a-f]{32}", version):
        raise refusal(Code.INVALID_ARGUMENT, f"{version[:80]!r} is not a version id")
    return int(version[:16], 16)


def version_position(key: bytes, sequence: int) -> bytes:
    """Sorts by key, then newest first."""
    return key + b"\0" + ((1 << 64) - 1 - sequence).to_bytes(8)
