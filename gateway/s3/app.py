"""The path of every S3 request: parse, route, authenticate, run, and turn a refusal into S3's XML."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from crushstore.access import AccessDeniedError
from crushstore.errors import CrushstoreError
from crushstore.host.config import LOGIN_PATH
from crushstore.namespace.model.bucket_records import User
from crushstore.namespace.model.records import ADMIN
from gateway.http import Request, Response
from gateway.s3.authentication import authenticate
from gateway.s3.body.payload import settle_signature
from gateway.s3.documents import DECLARATION, branch, leaves
from gateway.s3.errors import S3Error, as_s3_error
from gateway.s3.operations import cors
from gateway.s3.operations.table import route
from gateway.s3.request import S3Request, Service
from gateway.s3.unsupported import refuse_unsupported_headers

HEALTH_PATH = "/-/health"  # No bucket can have this name.
HEALTH_SECONDS = 2
MAX_MESSAGE_CHARACTERS = 1000
log = logging.getLogger(__name__)


class S3:
    def __init__(self, service: Service, logins: Callable[[Request, User], Awaitable[Response]]) -> None:
        self._service = service
        self._logins = logins
        self._ids = count(random.SystemRandom().getrandbits(62) | 1 << 62)

    async def answer(self, http: Request) -> Response:
        request_id, request = f"{next(self._ids):X}", None
        try:
            request = S3Request(self._service, http)
            if request.bucket_name == "-" and request.path == HEALTH_PATH:
                return await self._health(http)
            if request.bucket_name == "-" and request.path == LOGIN_PATH:
                return await self._upgrade(request)
            operation = route(request)
            http.operation = operation.name
            if operation.signed:
                await authenticate(request, operation.streams)
            if not request.plain:
                refuse_unsupported_headers(request.headers)
            if request.signature and request.signature.pending and not operation.streams:
                await settle_signature(request, False)
            response = await operation.handler(request)
        except CrushstoreError as error:
            response = _error_response(await _safe_to_tell(request, error), http, request_id)
        if request and not request.plain and "origin" in request.headers and http.method != "OPTIONS":
            with suppress(CrushstoreError):
                response.headers |= await cors.response_headers(request)
        response.headers["x-amz-request-id"] = request_id
        return response

    async def _upgrade(self, request: S3Request) -> Response:
        """Only a signature in a header counts: a link that was presigned for one path must not open them all."""
        request.http.operation = "Login"
        await authenticate(request, False)
        signature = request.signature
        if not (request.identity and signature) or signature.in_query or signature.pending or request.query:
            raise AccessDeniedError("Access denied: a login needs Signature Version 4 in a header.")
        return await self._logins(request.http, request.identity)

    async def _health(self, http: Request) -> Response:
        """Healthy means that this gateway can look up a key, without which it can serve nobody."""
        http.operation = "Health"
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                await self._service.namespace.users.by_name(ADMIN)
        except TimeoutError, CrushstoreError:
            return Response(503, {"Content-Type": "text/plain"}, b"the cluster does not answer\n")
        return Response(200, {"Content-Type": "text/plain"}, b"ok\n")


async def _safe_to_tell(request: S3Request | None, error: CrushstoreError) -> S3Error:
    """A caller whose signature is not checked yet must learn nothing of what the user could see."""
    if request and request.signature and request.signature.pending and not request.body_started:
        try:
            await settle_signature(request, True)
        except CrushstoreError as earlier:
            error = earlier
    return as_s3_error(error)


def _error_response(error: S3Error, http: Request, request_id: str) -> Response:
    if error.status >= 500 and error.code not in ("NotImplemented", "SlowDown"):
        log.warning("%s %s: %s: %r", http.operation, request_id, error.code, str(error))
    message, resource = str(error), http.target.partition("?")[0]
    fields = leaves(
        Code=error.code,
        Message="".join(c if c.isprintable() else " " for c in message[:MAX_MESSAGE_CHARACTERS]),
        Resource=resource[:MAX_MESSAGE_CHARACTERS],
        RequestId=request_id,
    )
    body = (DECLARATION + branch("Error", fields)).encode()
    return Response(error.status, {"Content-Type": "application/xml"} | error.headers, body)
