"""Between a local path, which is any bytes, and a key, which is any text."""

# A byte that is not UTF-8 is stored as U+EF00 plus its value, which is a private-use character.
_STRAY = range(0x80, 0x100)
_TO_PATH = {0xEF00 + byte: 0xDC00 + byte for byte in _STRAY}
# A name that really holds such a character has that character's bytes stored in the same way.
_TO_KEY = {0xDC00 + byte: chr(0xEF00 + byte) for byte in _STRAY} | {
    code: "".join(chr(0xEF00 + byte) for byte in chr(code).encode()) for code in _TO_PATH
}


def key_of(path: bytes) -> str:
    text = path.decode(errors="surrogateescape")
    return text if text.isascii() else text.translate(_TO_KEY)


def path_of(key: str) -> bytes | None:
    """None if no path leads to this key."""
    if key.isascii():
        return key.encode()
    path = key.translate(_TO_PATH).encode(errors="surrogateescape")
    return path if key_of(path) == key else None
