"""Between a file name, which is any bytes, and a part of a key, which is any text."""

import errno
import re

import xxhash

from crushstore.namespace.model.file_names import key_of, path_of
from fuse_mount.kernel.errors import Refused

MAX_NAME_BYTES = 255
_ALIAS_STEM_BYTES = 200
_ALIAS = re.compile(rb".*~[0-9a-f]{16}", re.DOTALL)


def part_of(name: bytes) -> str:
    if len(name) > MAX_NAME_BYTES:
        raise Refused(errno.ENAMETOOLONG)
    return key_of(name)


def name_of(part: str) -> bytes | None:
    """Return None if no name leads to this part."""
    name = path_of(part)
    return None if name is None or len(name) > MAX_NAME_BYTES or name in (b"", b".", b"..") else name


def alias_of(leaf: str) -> bytes:
    """The name of a file, or of a folder if `leaf` ends in a slash, that cannot have its own."""
    stem = leaf.removesuffix("/").encode()[:_ALIAS_STEM_BYTES].decode(errors="ignore")
    return f"{stem}~{xxhash.xxh3_64_hexdigest(leaf.encode())}".encode()


def may_be_alias(name: bytes) -> bool:
    return _ALIAS.fullmatch(name) is not None
