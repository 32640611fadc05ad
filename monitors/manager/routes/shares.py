"""Routes that let others reach a bucket's files."""

import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from crushstore.access import readers, sharing
from crushstore.namespace.model.bucket_records import User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.wire.signing import MAX_EXPIRES_SECONDS, presign_url
from monitors.manager.callers import OwnBucket, OwnNamespace, TheCaller, acting_as, manager_of
from monitors.manager.replies import Body, reply, returns

router = APIRouter(prefix="/api/buckets/{bucket}", tags=["Sharing"])


class NewShare(Body):
    name: str
    prefix: str = ""
    write: bool = False


class Presigned(msgspec.Struct):
    url: str
    expires: float
    signer: str  # The link ends with this user's key.


@router.get("/shares", responses=returns(list[readers.Access]))
async def list_shares(namespace: OwnNamespace, found: OwnBucket, with_files: bool = False) -> Response:
    """Who can read or write, public access included. `with_files` checks each file's own ACL too."""
    if namespace.logged_in_as not in (None, found.info.owner):
        raise refusal(Code.ACCESS_DENIED, f"Access denied: only its owner sees who can reach {found.name}.")
    return reply(readers.by_settings(found.info) + (await readers.by_files(found) if with_files else []))


@router.put("/shares", responses=returns(None))
async def share(namespace: OwnNamespace, found: OwnBucket, body: NewShare) -> Response:
    """Let a user or a group read the bucket or a folder, or write it too."""
    await sharing.share(namespace, found, body.prefix, body.name, write=body.write)
    return reply(None)


@router.delete("/shares", responses=returns(None))
async def revoke(found: OwnBucket, name: str, prefix: str = "") -> Response:
    """End the shares that a user or a group has of a folder, and of those in it."""
    await sharing.revoke(found, prefix, name)
    return reply(None)


@router.post("/presign", responses=returns(Presigned))
async def presign(
    request: Request,
    caller: TheCaller,
    found: OwnBucket,
    key: str,
    expires_seconds: Annotated[int, Query(ge=1, le=MAX_EXPIRES_SECONDS)] = 3600,
) -> Response:
    """A link to the S3 gateway with which anyone can download one file. The admin's is signed as the bucket's owner."""
    manager, owner = manager_of(request), found.info.owner
    users = (await manager.namespace()).users
    signer = caller if isinstance(caller, User) else await users.by_name(owner) or await users.admin()
    async with acting_as(request, signer) as namespace:
        await (await namespace.bucket(found.name)).open(key)  # A link that would be refused is not given out.
    keys, name, expires = (
        (signer.access_key, signer.secret_key),
        found.name.replace("@", "_"),
        time.time() + expires_seconds,
    )
    if signer.limits and signer.limits.expires_ns:
        expires = min(expires, signer.limits.expires_ns / 1e9)
    url = presign_url(manager.config.s3_url, name, key, *keys, expires_seconds=expires_seconds)
    return reply(Presigned(url, expires, signer.name))
