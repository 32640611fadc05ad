"""Reads a multipart/form-data body: small fields, then one file, which is streamed."""

from collections.abc import Awaitable, Callable
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value

from gateway.s3.errors import S3Error

MAX_FIELD_BYTES = 20 << 10  # All that comes before the file.


def _malformed(why: str) -> S3Error:
    return S3Error("MalformedPOSTRequest", f"The body is not well-formed multipart/form-data: {why}.")


def _parameter(headers: Message, header: str, name: str) -> str:
    try:
        return collapse_rfc2231_value(headers.get_param(name, "", header))
    except ValueError, TypeError:
        raise _malformed(f"{header} cannot be read") from None


class FormReader:
    def __init__(self, content_type: str, read: Callable[[], Awaitable[bytes]]) -> None:
        headers = Message()
        headers["content-type"] = content_type[:1024]
        boundary = _parameter(headers, "content-type", "boundary")
        if headers.get_content_type() != "multipart/form-data" or not boundary:
            raise S3Error("PreconditionFailed", "A POST to a bucket must be multipart/form-data.")
        self._delimiter = b"\r\n--" + boundary.encode("latin-1", "replace")
        self._read = read
        self._buffer = b"\r\n"
        self._room = MAX_FIELD_BYTES
        self._ended = False

    async def _fill(self) -> None:
        piece = await self._read()
        if not piece:
            raise _malformed("it ends before its last boundary")
        self._buffer += piece

    async def _until(self, marker: bytes) -> str:
        while (end := self._buffer.find(marker)) < 0 and len(self._buffer) <= self._room:
            await self._fill()
        self._room -= end + len(marker)
        if end < 0 or self._room < 0:
            limit = f"The fields before the file may take {MAX_FIELD_BYTES} bytes."
            raise S3Error("MaxPostPreDataLengthExceededError", limit)
        found, self._buffer = self._buffer[:end], self._buffer[end + len(marker) :]
        try:
            return found.decode()
        except UnicodeError:
            raise _malformed("a field is not UTF-8") from None

    async def fields(self) -> tuple[dict[str, str], str]:
        """The fields by their names in lower case, and the file's name. `read` then gives the file."""
        fields: dict[str, str] = {}
        await self._until(self._delimiter)
        while True:
            while len(self._buffer) < 2:
                await self._fill()
            if self._buffer.startswith(b"--"):
                raise S3Error("InvalidArgument", "The form needs a field named file, after all the others.")
            headers = HeaderParser().parsestr((await self._until(b"\r\n\r\n")).lstrip())
            name = _parameter(headers, "content-disposition", "name").lower()
            if name == "file":
                filename = _parameter(headers, "content-disposition", "filename")
                return fields, filename.replace("\\", "/").rpartition("/")[2]
            if not name or name in fields:
                raise _malformed("each field needs a name of its own")
            fields[name] = await self._until(self._delimiter)

    async def read(self) -> bytes:
        while not self._ended:
            end = self._buffer.find(self._delimiter)
            self._ended = end >= 0
            if not self._ended:
                end = len(self._buffer) - len(self._delimiter) + 1
            if end > 0:
                piece, self._buffer = self._buffer[:end], self._buffer[end:]
                return piece
            if not self._ended:
                await self._fill()
        # What follows the file is ignored, as on AWS. A little of it is read, to keep the connection usable.
        while self._room > 0 and (piece := await self._read()):
            self._room -= len(piece)
        return b""
