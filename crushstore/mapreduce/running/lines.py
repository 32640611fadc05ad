"""Steps pass each other blocks: bytes that hold whole lines, each with its newline."""

import codecs
from collections.abc import Iterable, Iterator

from crushstore.mapreduce.job import JobError

MAX_LINE_BYTES = 256 << 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def whole_lines(pieces: Iterable[bytes], source: str) -> Iterator[bytes]:
    unfinished: list[bytes] = []
    size = 0
    for piece in pieces:
        end = piece.rfind(b"\n") + 1
        if end:
            yield b"".join([*unfinished, piece[:end]])
            unfinished, size = [], 0
        if end < len(piece):
            unfinished.append(piece[end:])
            size += len(piece) - end
            if size > MAX_LINE_BYTES:
                raise JobError(f"{source} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    if unfinished:
        yield b"".join([*unfinished, b"\n"])


def clean_lines(pieces: Iterable[bytes], url: str, *, at_start: bool) -> Iterator[bytes]:
    """An input file's lines, with no byte order mark. As in Hadoop, a line ends with LF, CRLF or CR."""
    return whole_lines(_with_newlines(_without_mark(pieces, url) if at_start else pieces), url)


def _with_newlines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for piece in filter(None, pieces):
        text = piece.removeprefix(b"\n") if after_return else piece
        after_return = piece.endswith(b"\r")
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _without_mark(pieces: Iterable[bytes], url: str) -> Iterator[bytes]:
    rest = iter(pieces)
    first = b""
    for piece in rest:
        if len(first := first + piece) > len(codecs.BOM_UTF8):
            break
    if first.startswith(_UTF16_MARKS) and b"\0" in first[:256]:
        raise JobError(f"{url} is UTF-16, whose lines cannot be split as bytes. Save it as UTF-8.")
    yield first.removeprefix(codecs.BOM_UTF8)
    yield from rest
