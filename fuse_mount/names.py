"""Between a file name, which is any bytes, and a part of a key, which is any text."""

import errno
import re

import xxhash

from fuse_mount.kernel.errors import Refused

MAX_NAME_BYTES = 255
_ALIAS_STEM_BYTES = 200
_ALIAS = re.compile(rb".*~[0-9a-f]{16}", re.DOTALL)

# A byte that is not UTF-8 is stored as U+EF00 plus its value, which is a private-use character.
_STRAY = range(0x80, 0x100)
_TO_NAME = {0xEF00 + byte: 0xDC00 + byte for byte in _STRAY}
# A name that really holds such a character has that character's bytes stored in the same way.
_TO_KEY = {0xDC00 + byte: chr(0xEF00 + byte) for byte in _STRAY} | {
    code: "".join(chr(0xEF00 + byte) for byte in chr(code).encode()) for code in _TO_NAME
}


def part_of(name: bytes) -> str:
    if len(name) > MAX_NAME_BYTES:
        raise Refused(errno.ENAMETOOLONG)
    text = name.decode(errors="surrogateescape")
    return text if text.isascii() else text.translate(_TO_KEY)


def name_of(part: str) -> bytes | None:
    """Return None if no name leads to this part."""
    plain = part.isascii()
    name = part.encode() if plain else part.translate(_TO_NAME).encode(errors="surrogateescape")
    if len(name) > MAX_NAME_BYTES or name in (b"", b".", b"..") or not (plain or part_of(name) == part):
        return None
    return name


def alias_of(leaf: str) -> bytes:
    """The name of a file, or of a folder if `leaf` ends in a slash, that cannot have its own."""
    stem = leaf.removesuffix("/").encode()[:_ALIAS_STEM_BYTES].decode(errors="ignore")
    return f"{stem}~{xxhash.xxh3_64_hexdigest(leaf.encode())}".encode()


def may_be_alias(name: bytes) -> bool:
    return _ALIAS.fullmatch(name) is not None
