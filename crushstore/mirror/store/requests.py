"""Requests to one bucket of an S3 store, sent again for as long as that is worth it."""

import asyncio
from collections.abc import Mapping
from random import Random
from typing import NamedTuple, Protocol
from urllib.parse import quote
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from crushstore.errors import UnavailableError
from crushstore.mirror.store.protocol import Headers, RefusedError
from crushstore.mirror.target import Target
from crushstore.wire.signing import canonical_query

ATTEMPTS = 5
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 20.0
# As AWS's own clients have them, with the two conflicts that its manual says to send again.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "Throttling", "OperationAborted", "ConditionalRequestConflict")
_DAMAGED_ON_THE_WAY = ("BadDigest", "IncompleteBody")


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def xml(self) -> Element:
        """An empty element if the body is something else, such as a proxy's page."""
        try:
            return ElementTree.fromstring(self.body.lstrip())
        except ElementTree.ParseError, ValueError:
            return Element("")


def text_in(element: Element, name: str) -> str:
    return element.findtext(f"{{*}}{name}", "")


class NoAnswerError(Exception):
    def __init__(self, message: str, *, was_sent: bool) -> None:
        super().__init__(message)
        self.was_sent = was_sent


class Transport(Protocol):
    async def exchange(self, method: str, path: str, query: str, headers: Headers, body: bytes) -> Answer:
        """Raises `NoAnswerError`."""

    async def aclose(self) -> None: ...


class Requests:
    def __init__(self, target: Target, transport: Transport, random: Random) -> None:
        self.target = target
        self.unanswered = 0
        self._transport = transport
        self._random = random

    async def send(
        self,
        method: str,
        key: str = "",
        query: Mapping[str, str] | None = None,
        headers: Headers | None = None,
        body: bytes = b"",
        *,
        result: str = "",
        attempts: int = ATTEMPTS,
    ) -> Answer:
        """`result` is the element that the answer must be, since a long operation fails with the status 200."""
        path = quote(f"/{self.target.bucket}/{key}" if key else f"/{self.target.bucket}")
        parameters, why = canonical_query(query.items()) if query else "", ""
        for attempt in range(attempts):
            if attempt:
                longest = min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(self._random.random() * longest)
            try:
                answer = await self._transport.exchange(method, path, parameters, headers or {}, body)
            except NoAnswerError as error:
                why, may_land = str(error), error.was_sent
            else:
                if answer.status < 300 and (not result or answer.xml().tag.rpartition("}")[2] == result):
                    return answer
                why, may_land = self._explain(answer, key), True
            self.unanswered += may_land and method not in ("GET", "HEAD")
        raise UnavailableError(f"{self.target.name} does not answer: {why}")

    def _explain(self, answer: Answer, key: str) -> str:
        """Raise if another attempt would fare no better."""
        status, error = answer.status, answer.xml()
        code = text_in(error, "Code")
        why = ": ".join(filter(None, (code or f"HTTP {status}", text_in(error, "Message")[:300])))
        if status < 300 or status in _PASSING_STATUSES or code in _PASSING_CODES + _DAMAGED_ON_THE_WAY:
            return why
        region = answer.headers.get("x-amz-bucket-region") or text_in(error, "Region")
        if region and region != self.target.region and status in (301, 307, 400):
            why += f". The bucket is in {region[:50]}: give that region's address, and --region"
        raise RefusedError(f"{self.target.name} refuses{f' {key!r}' * bool(key)}: {why}", status, code)
