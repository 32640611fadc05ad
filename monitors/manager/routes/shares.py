"""Routes that let others reach a bucket's files."""

import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from crushstore.access import readers, sharing
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.wire.signing import MAX_EXPIRES_SECONDS, presign_url
from monitors.manager.callers import OwnBucket, OwnNamespace, TheCaller, acting_as, manager_of
from monitors.manager.replies import Body, Key, reply, returns

router = APIRouter(prefix="/api", tags=["Sharing"])


class NewShare(Body):
    name: str
    prefix: Key = ""
    write: bool = False


class Presigned(msgspec.Struct):
    url: str
    expires: float
    signer: str  # The link ends with this user's key.


def _who_can_reach(namespace: Namespace, bucket: Bucket) -> list[readers.Access]:
    # A visit that may not read the policy gets settings without it, and no generation.
    if namespace.logged_in_as and not bucket.info.generation:
        raise refusal(Code.ACCESS_DENIED, f"Access denied: only its owner sees who can reach {bucket.name}.")
    return readers.by_settings(bucket.info)


@router.get("/shares", responses=returns(list[readers.Access]))
async def list_all_shares(namespace: OwnNamespace) -> Response:
    """Who can read or write each bucket. A user gets those that it owns."""
    buckets = [await namespace.bucket(info.name) for info in await namespace.list_buckets(namespace.logged_in_as)]
    return reply([row for bucket in buckets for row in _who_can_reach(namespace, bucket)])


@router.get("/buckets/{bucket}/shares", responses=returns(list[readers.Access]))
async def list_shares(namespace: OwnNamespace, found: OwnBucket, with_files: bool = False) -> Response:
    """Who can read or write, public access included. `with_files` checks each file's own ACL too."""
    return reply(_who_can_reach(namespace, found) + (await readers.by_files(found) if with_files else []))


@router.put("/buckets/{bucket}/shares", responses=returns(None))
async def share(namespace: OwnNamespace, found: OwnBucket, body: NewShare) -> Response:
    """Let a user or a group read the bucket or a folder, or write it too."""
    await sharing.share(namespace, found, body.prefix, body.name, write=body.write)
    return reply(None)


@router.delete("/buckets/{bucket}/shares", responses=returns(None))
async def revoke(found: OwnBucket, name: str, prefix: str = "") -> Response:
    """End the shares that a user or a group has of a folder, and of those in it."""
    await sharing.revoke(found, prefix, name)
    return reply(None)


@router.post("/buckets/{bucket}/presign", responses=returns(Presigned))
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
