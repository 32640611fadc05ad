"""Decodes `aws-chunked` bodies. It holds no more than a line, whatever size a chunk claims."""

import re
from collections.abc import Callable
from hashlib import sha256

from crushstore.wire.signing import EMPTY_SHA256
from gateway.s3.errors import S3Error

MAX_LINE_BYTES = 1024
MAX_TRAILERS = 8
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,16})(?:;chunk-signature=([0-9a-f]{64}))?")

# Takes the kind of link, the signature before, the digests and the claimed signature.
VerifyLink = Callable[[str, str, str, str], None]


def _broken(why: str) -> S3Error:
    return S3Error("IncompleteBody", f"The aws-chunked body is not valid: {why}.")


class ChunkDecoder:
    """Bytes come out before their chunk's signature is checked, so nothing may be committed until `finish`."""

    def __init__(self, verify: VerifyLink | None, seed_signature: str = "") -> None:
        self._verify = verify
        self._previous = seed_signature
        self._claimed = ""
        self._digest = sha256()
        self._line = b""
        self._remaining = 0
        self._on_line: Callable[[bytes], None] = self._start_chunk
        self._last_chunk_seen = False
        self._trailer_lines = 0
        self._trailers: dict[str, str] = {}

    def feed(self, data: bytes) -> bytes:
        decoded, position = [], 0
        while position < len(data):
            if self._remaining:
                piece = data[position : position + self._remaining]
                decoded.append(piece)
                if self._verify:
                    self._digest.update(piece)
                self._remaining -= len(piece)
                position += len(piece)
                continue
            end = data.find(b"\n", position, position + MAX_LINE_BYTES + 1) + 1 or position + MAX_LINE_BYTES + 1
            self._line += data[position:end]
            position = end
            if len(self._line) > MAX_LINE_BYTES:
                raise _broken("a line is too long")
            if self._line.endswith(b"\n"):
                line, self._line = self._line[:-1].removesuffix(b"\r"), b""
                self._on_line(line)
        return b"".join(decoded)

    def _start_chunk(self, line: bytes) -> None:
        found = _CHUNK_LINE.fullmatch(line)
        if not found:
            raise _broken("a chunk does not start with its size")
        self._remaining, self._claimed = int(found[1], 16), (found[2] or b"").decode()
        if self._remaining:
            self._on_line = self._end_chunk
        else:
            self._end_chunk(b"")
            self._on_line, self._last_chunk_seen = self._trailer, True

    def _end_chunk(self, line: bytes) -> None:
        if line:
            raise _broken("a chunk is longer than its size")
        if self._verify:
            self._verify("PAYLOAD", self._previous, f"{EMPTY_SHA256}\n{self._digest.hexdigest()}", self._claimed)
            self._previous, self._digest = self._claimed, sha256()
        self._on_line = self._start_chunk

    def _trailer(self, line: bytes) -> None:
        name, colon, value = line.decode("latin-1").partition(":")
        self._trailer_lines += 1
        if (line and not colon) or self._trailer_lines > MAX_TRAILERS:
            raise S3Error("MalformedTrailerError", "The trailer must be a few lines of NAME:VALUE.")
        if line:
            self._trailers[name.strip().lower()] = value.strip()

    def finish(self) -> dict[str, str]:
        """Return the trailers."""
        if not self._last_chunk_seen:
            raise _broken("it ends before its last chunk")
        self._trailer(self._line)
        claimed = self._trailers.pop("x-amz-trailer-signature", "")
        if self._verify and self._trailers:
            text = "".join(f"{name}:{value}\n" for name, value in sorted(self._trailers.items()))
            self._verify("TRAILER", self._previous, sha256(text.encode()).hexdigest(), claimed)
        return self._trailers
