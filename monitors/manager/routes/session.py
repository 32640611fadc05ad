"""Routes for signing in."""

import msgspec
from fastapi import APIRouter, Request, Response

from crushstore.namespace.model.bucket_records import User
from monitors.manager.callers import Caller, TheCaller, issue_pass, manager_of
from monitors.manager.replies import reply, returns
from monitors.manager.tokens import LIFETIME_SECONDS

router = APIRouter(prefix="/api", tags=["Session"])


class SignIn(msgspec.Struct):
    token: str
    expires_seconds: int
    user: str | None  # Null for the admin's token.
    makes_buckets: bool


def _makes_buckets(caller: Caller) -> bool:
    if not isinstance(caller, User):
        return True
    return caller.makes_buckets and not (caller.limits and (caller.limits.path or caller.limits.read_only))


@router.post("/session", responses=returns(SignIn))
async def sign_in(request: Request, caller: TheCaller) -> Response:
    """Get a token for 12 hours, for a sign-in link's code as the bearer token or a user's key as Basic credentials."""
    token, user = issue_pass(manager_of(request), "session", caller), caller.name if isinstance(caller, User) else None
    return reply(SignIn(token, LIFETIME_SECONDS["session"], user, _makes_buckets(caller)))
