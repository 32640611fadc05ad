"""Who is calling. Hadoop trades a user's key for a token, by OAuth 2's client credentials. Others send the key."""

import base64
import hmac
import re
import time
from urllib.parse import parse_qsl

from crushstore.namespace.model.bucket_records import User
from crushstore.namespace.users import Users
from gateway.http import Request, Response
from gateway.webhdfs.replies import DENIED, RemoteError, as_json

LIFETIME_SECONDS = 3600
MAX_FORM_BYTES = 4096

_TOKEN = re.compile(r"1\.([\w-]+)\.(\d{1,12})\.[0-9a-f]{64}", re.ASCII)


def token_for(user: User, expires: int) -> str:
    """Signed with the user's secret, so any gateway can check it, and a change of keys ends it."""
    claim = f"1.{user.access_key}.{expires}"
    return f"{claim}.{hmac.digest(user.secret_key.encode(), f'webhdfs {claim}'.encode(), 'sha256').hex()}"


async def _holder(users: Users, access_key: str, secret_key: str) -> User | None:
    user = await users.by_access_key(access_key)
    return user if user and hmac.compare_digest(user.secret_key.encode(), secret_key.encode()) else None


async def grant(users: Users, request: Request) -> Response:
    body = b""
    while len(body) <= MAX_FORM_BYTES and (piece := await request.read()):
        body += piece
    form = dict(parse_qsl(body.decode("latin-1"))) if len(body) <= MAX_FORM_BYTES else {}
    if request.method != "POST" or form.get("grant_type") != "client_credentials":
        return as_json({"error": "unsupported_grant_type"}, 400)
    user = await _holder(users, form.get("client_id", ""), form.get("client_secret", ""))
    if user is None:
        return as_json({"error": "invalid_client", "error_description": "the access key or secret key is wrong"}, 400)
    token = token_for(user, int(time.time()) + LIFETIME_SECONDS)
    response = as_json({"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME_SECONDS})
    response.headers["Cache-Control"] = "no-store"
    return response


async def authenticate(users: Users, request: Request) -> User | None:
    """None for a request with no credentials. Hadoop's `user.name` proves nothing, and is never read."""
    if "authorization" not in request.headers:
        return None
    scheme, _, credentials = request.headers["authorization"].partition(" ")
    user = None
    if scheme.lower() == "bearer" and (token := _TOKEN.fullmatch(credentials)):
        user = await users.by_access_key(token[1])
        if user and not (
            hmac.compare_digest(token_for(user, int(token[2])), credentials) and time.time() < int(token[2])
        ):
            user = None
    elif scheme.lower() == "basic":
        try:
            access_key, _, secret_key = base64.b64decode(credentials).decode().partition(":")
        except ValueError:
            access_key = secret_key = ""
        user = await _holder(users, access_key, secret_key)
    if user is None:
        raise RemoteError(DENIED, "the key or the token is wrong, or has expired")
    return user
