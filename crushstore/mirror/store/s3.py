"""A bucket of any S3 store, within the limits that AWS documents."""

import asyncio
import contextlib
from base64 import b64encode
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from hashlib import md5
from urllib.parse import quote, unquote_plus
from xml.sax.saxutils import escape

from crushstore.environment import Environment
from crushstore.errors import CrushstoreError
from crushstore.mirror.store.protocol import Headers, Listed, ReadRange, RefusedError, Store, Stored
from crushstore.mirror.store.requests import ATTEMPTS, Answer, Requests, Transport, text_in
from crushstore.mirror.target import DEFAULT_REGION, Target
from crushstore.tasks import for_each, ignore
from crushstore.wire.signing import BUCKET_ID_HEADER

PART_BYTES = 8 << 20
MAX_PARTS = 10_000
MAX_PART_BYTES = 5 << 30
COPY_BYTES = 1 << 30  # One request may copy 5 GiB, but not every store does that before the connection times out.
FIRST_READ_BYTES = 1 << 20
_SMALL_BYTES = 256 << 10
_BUFFERS = 8  # Of up to a part each, for all files together.
_PART_ATTEMPTS = 10  # Giving up on a part loses those before it.
_READS_AHEAD = 2
_FIRST_KEY = {"list-type": "2", "encoding-type": "url", "max-keys": "1"}


def part_bytes(size: int, least: int) -> int:
    each = max(least, -(-size // MAX_PARTS))
    if each > MAX_PART_BYTES:
        raise RefusedError(f"S3 takes at most {MAX_PARTS:,} parts of 5 GiB", 400, "EntityTooLarge")
    return each


def _stored(key: str, answer: Answer) -> Stored:
    headers = {name.lower(): value for name, value in answer.headers.items()}
    size = headers.get("content-range", "").rpartition("/")[2] or headers.get("content-length") or len(answer.body)
    return Stored(key, int(size), headers.get("etag", "").strip('"'), headers)


def _is_missing(error: RefusedError) -> bool:
    return error.status == 404 and error.code != "NoSuchBucket"


class S3Store:
    def __init__(self, requests: Requests, environment: Environment) -> None:
        self._offload = environment.offload
        self.name = requests.target.name
        self._requests = requests
        self._send = requests.send
        self._buffers = asyncio.Semaphore(_BUFFERS)

    @property
    def unanswered(self) -> int:
        return self._requests.unanswered

    async def find(self) -> int | None:
        try:
            # Unlike a HEAD, a listing says why it is refused.
            await self.is_empty()
        except RefusedError as error:
            if error.code != "NoSuchBucket":
                raise
            return None
        number = (await self._send("HEAD")).headers.get(BUCKET_ID_HEADER, "")
        return int(number) if number.isdecimal() else 0

    async def create(self) -> None:
        region, body = self._requests.target.region, ""
        if region != DEFAULT_REGION:
            where = f"<LocationConstraint>{escape(region)}</LocationConstraint>"
            body = f"<CreateBucketConfiguration>{where}</CreateBucketConfiguration>"
        await self._send("PUT", body=body.encode())

    async def tags(self) -> dict[str, str]:
        try:
            answer = await self._send("GET", query={"tagging": ""})
        except RefusedError as error:
            if error.code != "NoSuchTagSet":
                raise
            return {}
        return {text_in(tag, "Key"): text_in(tag, "Value") for tag in answer.xml().iterfind("{*}TagSet/{*}Tag")}

    async def set_tags(self, tags: dict[str, str]) -> None:
        rows = "".join(
            f"<Tag><Key>{escape(key)}</Key><Value>{escape(text)}</Value></Tag>" for key, text in tags.items()
        )
        body = f"<Tagging><TagSet>{rows}</TagSet></Tagging>".encode()
        await self._send("PUT", "", {"tagging": ""}, {"content-md5": b64encode(md5(body).digest()).decode()}, body)

    async def head(self, key: str) -> Stored | None:
        try:
            return _stored(key, await self._send("HEAD", key))
        except RefusedError as error:
            if not _is_missing(error):
                raise
            return None

    async def get(self, key: str) -> tuple[Stored, bytes] | None:
        try:
            answer = await self._send("GET", key, headers={"range": f"bytes=0-{FIRST_READ_BYTES - 1}"})
        except RefusedError as error:
            if error.status == 416:  # An empty object has no range.
                answer = await self._send("GET", key)
            elif _is_missing(error):
                return None
            else:
                raise
        return _stored(key, answer), answer.body

    async def _range(self, stored: Stored, start: int) -> bytes:
        end = min(start + PART_BYTES, stored.size)
        headers = {"range": f"bytes={start}-{end - 1}", "if-match": f'"{stored.etag}"'}
        answer = await self._send("GET", stored.key, headers=headers, attempts=_PART_ATTEMPTS)
        if len(answer.body) != end - start or _stored(stored.key, answer).etag != stored.etag:
            raise RefusedError(f"{self.name} gave other bytes of {stored.key!r} than were asked for", 412, "")
        return answer.body

    async def rest(self, stored: Stored, start: int) -> AsyncGenerator[bytes]:
        if start >= stored.size:
            return
        ahead: deque[asyncio.Future[bytes]] = deque()
        async with self._buffers:
            try:
                for offset in range(start, stored.size, PART_BYTES):
                    ahead.append(asyncio.ensure_future(self._range(stored, offset)))
                    ignore(ahead[-1])
                    if len(ahead) >= _READS_AHEAD:
                        yield await ahead.popleft()
                while ahead:
                    yield await ahead.popleft()
            finally:
                for piece in ahead:
                    piece.cancel()

    async def _upload(
        self, key: str, query: dict[str, str], headers: Headers, start: int, end: int, read: ReadRange
    ) -> str:
        """The store checks the digest, which the signature covers."""
        is_small = end - start <= _SMALL_BYTES
        async with contextlib.nullcontext() if is_small else self._buffers:
            data = await read(start, end)
            digest = md5(data) if is_small else await self._offload(lambda: md5(data))
            headers = headers | {"content-md5": b64encode(digest.digest()).decode()}
            answer = await self._send("PUT", key, query, headers, data, attempts=_PART_ATTEMPTS if query else ATTEMPTS)
        return answer.headers.get("etag", "")

    async def _in_parts(
        self,
        key: str,
        headers: Headers,
        size: int,
        least: int,
        send: Callable[[dict[str, str], int, int], Awaitable[str]],
    ) -> None:
        each, etags = part_bytes(size, least), {}
        begun = await self._send("POST", key, {"uploads": ""}, headers, result="InitiateMultipartUploadResult")
        upload = {"uploadId": text_in(begun.xml(), "UploadId")}

        async def send_part(start: int) -> None:
            number = start // each + 1
            etags[number] = await send(upload | {"partNumber": str(number)}, start, min(start + each, size))

        try:
            await for_each(range(0, size, each), send_part, max(1, _BUFFERS * least // each))
            parts = "".join(
                f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag></Part>"
                for number, etag in sorted(etags.items())
            )
            body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
            xml = {"content-type": "application/xml"}
            await self._send("POST", key, upload, xml, body, result="CompleteMultipartUploadResult")
        except CrushstoreError:
            with contextlib.suppress(CrushstoreError):
                await self._send("DELETE", key, upload, attempts=1)
            raise

    async def put(self, key: str, headers: Headers, size: int, read: ReadRange) -> None:
        if size <= PART_BYTES:
            await self._upload(key, {}, headers, 0, size, read)
        else:
            await self._in_parts(
                key, headers, size, PART_BYTES, lambda part, start, end: self._upload(key, part, {}, start, end, read)
            )

    async def copy(self, original: Stored, key: str, headers: Headers) -> bool:
        source = {
            "x-amz-copy-source": quote(f"/{self._requests.target.bucket}/{original.key}"),
            "x-amz-copy-source-if-match": f'"{original.etag}"',
        }

        async def copy_part(part: dict[str, str], start: int, end: int) -> str:
            span = source | {"x-amz-copy-source-range": f"bytes={start}-{end - 1}"}
            return text_in((await self._send("PUT", key, part, span, result="CopyPartResult")).xml(), "ETag")

        try:
            if original.size > COPY_BYTES:
                await self._in_parts(key, headers, original.size, COPY_BYTES, copy_part)
            else:
                replacing = {"x-amz-metadata-directive": "REPLACE", "x-amz-tagging-directive": "REPLACE"}
                await self._send("PUT", key, headers=headers | source | replacing, result="CopyObjectResult")
        except RefusedError:
            return False  # If the reason holds for an upload too, that will say so.
        return True

    async def delete(self, key: str) -> None:
        try:
            await self._send("DELETE", key)
        except RefusedError as error:
            if not _is_missing(error):
                raise

    async def walk(self, prefix: str = "", after: str = "") -> AsyncIterator[Listed]:
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix} | ({"start-after": after} if after else {})
        while True:
            page = (await self._send("GET", query=query, result="ListBucketResult")).xml()
            for row in page.iterfind("{*}Contents"):
                key = unquote_plus(text_in(row, "Key")) if text_in(page, "EncodingType") else text_in(row, "Key")
                if key <= after:
                    raise CrushstoreError(f"{self.name} does not list its keys in order, which a mirror needs")
                after = key
                yield Listed(key, int(text_in(row, "Size")), text_in(row, "ETag").strip('"'))
            if text_in(page, "IsTruncated") != "true":
                return
            query["continuation-token"] = text_in(page, "NextContinuationToken")

    async def is_empty(self) -> bool:
        page = await self._send("GET", query=_FIRST_KEY, result="ListBucketResult")
        return page.xml().find("{*}Contents") is None

    async def abort_uploads(self) -> None:
        """One page has them all, since so few are under way at a time. They are only a cost, so a refusal passes."""
        with contextlib.suppress(RefusedError):
            page = (await self._send("GET", query={"uploads": "", "encoding-type": "url"})).xml()
            for row in page.iterfind("{*}Upload"):
                await self._send("DELETE", unquote_plus(text_in(row, "Key")), {"uploadId": text_in(row, "UploadId")})


def connect(target: Target) -> Transport:
    from crushstore.mirror.store.http import HttpTransport  # It would double the start of `mirror wait`.

    return HttpTransport(target)


@contextlib.asynccontextmanager
async def open_store(target: Target, environment: Environment) -> AsyncIterator[Store]:
    async with contextlib.aclosing(connect(target)) as transport:
        yield S3Store(Requests(target, transport, environment.random), environment)
