"""What every request passes first: the check of its token, before any body is read, and the browser's rules."""

import re
import time
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crushstore.errors import CrushstoreError, UnavailableError
from crushstore.namespace.model.bucket_records import User
from monitors.manager import callers
from monitors.manager.state import Manager

MAX_JSON_BYTES = 16 << 10
# A download's own ticket is checked by its route.
_PUBLIC = ("/", "/openapi.json", "/download")
_FOR_USERS = re.compile(r"/api/(session|buckets|removed-buckets|shares)(/.*)?")
_STREAMED = re.compile(r"/api/(buckets/[^/]*/file|images/changes)")
_HEADERS = {
    # Only our own files run, and Trusted Types with no policy makes every way from text to markup throw.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def refusal(status: int, code: str, message: str) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"code": code, "message": message}, status, challenge)


class Guard:
    """A path needs the admin's token unless it is named here, so a new route is never open by mistake."""

    def __init__(self, app: ASGIApp, manager: Manager) -> None:
        self._app = app
        self._manager = manager
        self._running = 0
        self._used_at = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._running else time.monotonic() - self._used_at

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_rules(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        self._running += 1
        try:
            await (await self._objection(scope) or self._app)(scope, receive, send_with_rules)
        finally:
            self._running -= 1
            self._used_at = time.monotonic()

    async def _objection(self, scope: Scope) -> Response | None:
        path, headers = scope["path"], Headers(scope=scope)
        if path in _PUBLIC or path.startswith("/static/"):
            return None
        try:
            caller = scope["caller"] = await self._identify(
                scope, *headers.get("authorization", "").partition(" ")[::2]
            )
        except UnavailableError as error:
            return refusal(503, "Unavailable", str(error))
        except CrushstoreError as error:
            return refusal(500, "BadTokenFile", str(error))
        if caller is None:
            return refusal(
                401, "Unauthorized", "the token is missing, wrong or expired. See: crushstore dashboard --json"
            )
        if isinstance(caller, User) and not _FOR_USERS.fullmatch(path):
            return refusal(403, "AccessDenied", callers.ONLY_THE_ADMIN)
        try:
            unquote_to_bytes(scope["query_string"]).decode()
        except UnicodeDecodeError:
            # Starlette would put U+FFFD in its place, which names another file.
            return refusal(400, "BadRequest", "the query is not UTF-8")
        is_long = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_JSON_BYTES
        if is_long and not _STREAMED.fullmatch(path):
            return refusal(413, "TooLarge", f"this body needs a Content-Length of at most {MAX_JSON_BYTES}")
        return None

    async def _identify(self, scope: Scope, scheme: str, token: str) -> callers.Caller | None:
        manager, tokens, scheme, token = self._manager, self._manager.tokens, scheme.lower(), token.strip()
        signs_in = (scope["method"], scope["path"]) == ("POST", "/api/session")
        if scheme != "bearer":
            return await callers.by_key(manager, token) if signs_in and scheme == "basic" else None
        if tokens.is_token("admin", token) or (scope["path"] == "/metrics" and tokens.is_token("metrics", token)):
            return "admin"
        # A session cannot buy another, or it would never end.
        if signs_in:
            return "admin" if tokens.is_pass("sign-in", token) else None
        return await callers.by_pass(manager, "session", token)
