"""What every request passes first: the check of its token, before any body is read, and the browser's rules."""

import time
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crushstore.errors import CrushstoreError
from monitors.manager.tokens import Tokens

MAX_JSON_BYTES = 16 << 10
# A download's own ticket is checked by its route.
_PUBLIC = ("/", "/openapi.json", "/download")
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

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens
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
            await (self._objection(scope) or self._app)(scope, receive, send_with_rules)
        finally:
            self._running -= 1
            self._used_at = time.monotonic()

    def _objection(self, scope: Scope) -> Response | None:
        path, headers = scope["path"], Headers(scope=scope)
        if path in _PUBLIC or path.startswith("/static/"):
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        try:
            if scheme.lower() != "bearer" or not self._admits(path, token.strip()):
                message = "the token is missing, wrong or expired. See: crushstore dashboard --json"
                return refusal(401, "Unauthorized", message)
        except CrushstoreError as error:
            return refusal(500, "BadTokenFile", str(error))
        try:
            unquote_to_bytes(scope["query_string"]).decode()
        except UnicodeDecodeError:
            # Starlette would put U+FFFD in its place, which names another file.
            return refusal(400, "BadRequest", "the query is not UTF-8")
        is_long = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_JSON_BYTES
        if is_long and not (path.startswith("/api/buckets/") and path.split("/")[4:] == ["file"]):
            return refusal(413, "TooLarge", f"this body needs a Content-Length of at most {MAX_JSON_BYTES}")
        return None

    def _admits(self, path: str, token: str) -> bool:
        tokens = self._tokens
        if path == "/api/session":
            # A session cannot buy another, or it would never end.
            return tokens.is_pass("sign-in", token) or tokens.is_token("admin", token)
        if path == "/metrics" and tokens.is_token("metrics", token):
            return True
        return tokens.is_pass("session", token) or tokens.is_token("admin", token)
