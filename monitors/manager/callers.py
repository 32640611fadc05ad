"""Who is asking, the admin or a user with a key, and what a route gets to work with for each."""

import base64
import hmac
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Literal, NamedTuple

from fastapi import Depends, Request

from crushstore.access import AccessDeniedError
from crushstore.access.decision import Origin
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import User
from crushstore.visits.local import visit_as
from monitors.manager.state import Manager
from monitors.manager.tokens import Purpose

type Caller = User | Literal["admin"]

ONLY_THE_ADMIN = "Access denied: this needs the admin's token, which no user's key stands in for."


class _Origin(NamedTuple):
    headers: Mapping[str, str]
    address: str
    secure: bool


async def _holder(manager: Manager, access_key: str) -> User | None:
    return await (await manager.namespace()).users.by_access_key(access_key, fresh=True)


async def by_key(manager: Manager, credentials: str) -> User | None:
    """`credentials` are those of HTTP's Basic scheme."""
    try:
        access_key, _, secret = base64.b64decode(credentials).partition(b":")
        user = await _holder(manager, access_key.decode())
    except ValueError:
        return None
    return user if user and hmac.compare_digest(user.secret_key.encode(), secret) else None


def _bound(user: User, subject: str) -> str:
    """With the secret among what is signed, a pass ends when its key does."""
    return f"user {user.access_key} {user.secret_key} {subject}"


def issue_pass(manager: Manager, purpose: Purpose, caller: Caller, subject: str = "") -> str:
    if isinstance(caller, User):
        return f"{caller.access_key}~{manager.tokens.issue(purpose, _bound(caller, subject))}"
    return manager.tokens.issue(purpose, subject)


async def by_pass(manager: Manager, purpose: Purpose, text: str, subject: str = "") -> Caller | None:
    access_key, is_users, signed = text.rpartition("~")
    if not is_users:
        return "admin" if manager.tokens.is_pass(purpose, signed, subject) else None
    user = await _holder(manager, access_key)
    return user if user and manager.tokens.is_pass(purpose, signed, _bound(user, subject)) else None


def manager_of(request: Request) -> Manager:
    """Whoever is asking. A route that uses this answers for what it gives away."""
    manager: Manager = request.app.state.manager
    return manager


def origin_of(request: Request) -> Origin:
    return _Origin(request.headers, request.client.host if request.client else "", request.url.scheme == "https")


@asynccontextmanager
async def acting_as(request: Request, caller: Caller) -> AsyncIterator[Namespace]:
    """A user's namespace puts every call to the policy engine that S3 uses."""
    manager = manager_of(request)
    everything = await manager.namespace()
    if not isinstance(caller, User):
        yield everything
        return
    async with await visit_as(manager.visitors, origin_of(request), caller, "dashboard") as namespace:
        yield namespace


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


TheCaller = Annotated[Caller, Depends(_caller)]


async def _manager(request: Request, caller: TheCaller) -> Manager:
    if isinstance(caller, User):
        raise AccessDeniedError(ONLY_THE_ADMIN)
    return manager_of(request)


TheManager = Annotated[Manager, Depends(_manager)]


async def _namespace(manager: TheManager) -> Namespace:
    return await manager.namespace()


async def _own_namespace(request: Request, caller: TheCaller) -> AsyncIterator[Namespace]:
    async with acting_as(request, caller) as namespace:
        yield namespace


# `TheManager` and `TheNamespace` refuse a user. These two have the caller's own rights.
TheNamespace = Annotated[Namespace, Depends(_namespace)]
OwnNamespace = Annotated[Namespace, Depends(_own_namespace)]


async def _own_bucket(namespace: OwnNamespace, bucket: str) -> Bucket:
    return await namespace.bucket(bucket, fresh=True)


OwnBucket = Annotated[Bucket, Depends(_own_bucket)]
