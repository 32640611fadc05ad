"""Routes for users, their groups and their further keys."""

import msgspec
from fastapi import APIRouter, Response
from msgspec.structs import replace

from crushstore.access import sharing
from crushstore.host.curl_key import save_curl_key
from crushstore.namespace.model.bucket_records import KeyLimits, User
from crushstore.namespace.model.records import ADMIN
from monitors.manager.callers import TheManager, TheNamespace
from monitors.manager.replies import Body, Duration, reply, returns

router = APIRouter(prefix="/api", tags=["Users, groups and keys"])


class NewUser(Body):
    name: str
    email: str = ""
    no_buckets: bool = False


class NewKey(Body):
    user: str
    path: str | None = None
    read_only: bool = False
    expires_seconds: Duration | None = None


class Members(Body):
    users: list[str]


class UserRow(msgspec.Struct, omit_defaults=True):
    name: str
    email: str
    access_key: str
    secret_key: str = ""  # Only when it is new.
    no_buckets: bool = False
    # These are a further key's.
    path: str = ""
    read_only: bool = False
    expires: float | None = None


class GroupRow(msgspec.Struct):
    name: str
    users: list[str]


def _row(user: User) -> UserRow:
    limits = user.limits or KeyLimits()
    expires = limits.expires_ns and limits.expires_ns / 1e9
    return UserRow(
        user.name, user.email, user.access_key, "", not user.makes_buckets, limits.path, limits.read_only, expires
    )


def _with_secret(user: User) -> Response:
    return reply(replace(_row(user), secret_key=user.secret_key))


@router.get("/users", responses=returns(list[UserRow]))
async def list_users(namespace: TheNamespace) -> Response:
    """The S3 users, without their secret keys."""
    return reply([_row(user) for user in await namespace.users.list()])


@router.post("/users", responses=returns(UserRow))
async def add_user(namespace: TheNamespace, body: NewUser) -> Response:
    """Add an S3 user, and return its keys."""
    return _with_secret(await namespace.users.add(body.name, body.email, makes_buckets=not body.no_buckets))


@router.post("/users/{name}/rotate", responses=returns(UserRow))
async def rotate_user(manager: TheManager, namespace: TheNamespace, name: str) -> Response:
    """Give a user new keys, and return them."""
    user = await namespace.users.rotate(name)
    if name == ADMIN:
        save_curl_key(manager.folder, user.access_key, user.secret_key)
    return _with_secret(user)


@router.delete("/users/{name}", responses=returns(None))
async def remove_user(namespace: TheNamespace, name: str) -> Response:
    """Remove a user who owns no bucket."""
    await namespace.users.remove(name)
    return reply(None)


@router.get("/groups", responses=returns(list[GroupRow]))
async def list_groups(namespace: TheNamespace) -> Response:
    """The groups and their members."""
    return reply([GroupRow(*group) for group in (await namespace.users.groups()).items()])


@router.post("/groups/{name}", responses=returns(None))
async def join_group(namespace: TheNamespace, name: str, body: Members) -> Response:
    """Add users to a group, which is made if it is new."""
    await namespace.users.join_group(name, body.users)
    return reply(None)


@router.delete("/groups/{name}/users/{user}", responses=returns(None))
async def leave_group(namespace: TheNamespace, name: str, user: str) -> Response:
    """Take a user out of a group."""
    await namespace.users.leave_group(name, [user])
    return reply(None)


@router.delete("/groups/{name}", responses=returns(None))
async def remove_group(namespace: TheNamespace, name: str) -> Response:
    """Remove a group, and end its shares."""
    await sharing.remove_group(namespace, name)
    return reply(None)


@router.get("/keys", responses=returns(list[UserRow]))
async def list_keys(namespace: TheNamespace) -> Response:
    """The further keys, without their secrets."""
    return reply([_row(key) for key in await namespace.users.keys()])


@router.post("/keys", responses=returns(UserRow))
async def add_key(namespace: TheNamespace, body: NewKey) -> Response:
    """Give a user a further key that can do less, and return it."""
    return _with_secret(
        await namespace.users.add_key(
            body.user, path=body.path, read_only=body.read_only, expires_seconds=body.expires_seconds
        )
    )


@router.delete("/keys/{access_key}", responses=returns(None))
async def remove_key(namespace: TheNamespace, access_key: str) -> Response:
    """Remove a further key, which ends its sessions too."""
    await namespace.users.remove_key(access_key)
    return reply(None)
