"""Routes for whole buckets."""

import asyncio
from typing import Literal

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec.structs import asdict, replace

from crushstore.access import Caller
from crushstore.access.needs import Permit, to_delete, to_do, to_write
from crushstore.namespace import tree
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo, Schedule, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.moves.buckets import refuse_with_log
from monitors.manager.callers import OwnBucket, OwnNamespace, TheCaller, TheNamespace, manager_of, origin_of
from monitors.manager.replies import Body, Count, reply, returns
from monitors.manager.state import BUCKETS_AT_ONCE, BucketRow, describe

router = APIRouter(prefix="/api/buckets", tags=["Buckets"])


class NewBucket(Body):
    name: str


class Quota(Body):
    quota_bytes: Count | None


class Versioning(Body):
    versioning: Literal["enabled", "suspended"]


class BucketPage(msgspec.Struct):
    buckets: list[BucketRow]
    next_after: str | None


class Rights(msgspec.Struct):
    """For a page to offer only what will work. Each call is still judged when it is made."""

    write: bool = True
    delete: bool = True
    delete_versions: bool = True
    manage: bool = True  # Its settings, shares, snapshots and the emptying of its trash.


class Rules(msgspec.Struct):
    owner: str
    versioning: str
    quota_bytes: int | None
    trash_seconds: int
    schedule: dict[str, int]  # How many hourly, daily and weekly snapshots are kept.
    encryption: str | None
    log_seconds: int
    may: Rights


def _require_known(bucket: Bucket) -> None:
    """A visit shows an outsider no owner."""
    if not bucket.info.owner:
        raise refusal(Code.ACCESS_DENIED, f"Access denied: {bucket.name} is not shared with you.")


def _rights(permit: Permit, prefix: str) -> Rights:
    key, owns = f"{prefix}file", permit.caller.user == permit.bucket.info.owner
    needs = to_write(key, replace=True), to_delete(key), to_do("s3:DeleteObjectVersion", key)
    write, delete, delete_versions = map(permit.allows, needs)
    return Rights(write, delete, delete_versions, owns and permit.allows(to_do("s3:PutBucketPolicy")))


@router.get("", responses=returns(BucketPage))
async def list_buckets(namespace: OwnNamespace, after: str = "") -> Response:
    """Up to 100 buckets, with what they hold and their quotas. A user gets those that it owns or has a share in."""

    async def row(info: BucketInfo) -> BucketRow:
        # A user's list comes without settings.
        return await describe(namespace, (await namespace.bucket(info.name)).info if namespace.logged_in_as else info)

    infos = [info for info in await namespace.list_buckets() if info.name > after]
    rows = await asyncio.gather(*map(row, infos[:BUCKETS_AT_ONCE]))
    return reply(BucketPage(rows, rows[-1].name if len(infos) > len(rows) else None))


@router.post("", responses=returns(BucketRow))
async def create_bucket(namespace: OwnNamespace, body: NewBucket) -> Response:
    """Make a bucket. With the admin's token, the user `admin` owns it."""
    return reply(await describe(namespace, (await namespace.create_bucket(body.name)).info))


@router.get("/{bucket}", responses=returns(Rules))
async def get_bucket(request: Request, caller: TheCaller, found: OwnBucket, prefix: str = "") -> Response:
    """A bucket's owner and settings, and what the caller may do in one of its folders."""
    may = Rights()
    if isinstance(caller, User):
        _require_known(found)
        found = await (await manager_of(request).namespace()).bucket(found.name)
        may = _rights(Permit(Caller(origin_of(request), caller), found), prefix)
    settings = found.info.settings
    kept = settings.versioning, settings.quota_bytes, settings.trash_seconds, asdict(settings.schedule or Schedule())
    return reply(Rules(found.info.owner, *kept, settings.encryption, settings.log_seconds, may))


@router.get("/{bucket}/usage", responses=returns(BucketRow))
async def get_usage(namespace: OwnNamespace, found: OwnBucket) -> Response:
    """What a bucket, its trash and its snapshots hold."""
    _require_known(found)
    return reply(await describe(namespace, found.info))


@router.delete("/{bucket}", responses=returns(None))
async def remove_bucket(namespace: OwnNamespace, found: OwnBucket, with_files: bool = False) -> Response:
    """Remove a bucket, which must be empty unless `with_files`. Those go to the trash, with all their versions."""
    if with_files:
        # Otherwise the files would go, and only then the bucket be refused.
        if namespace.logged_in_as not in (None, found.info.owner):
            raise refusal(Code.ACCESS_DENIED, f"Access denied: only its owner removes {found.name} with its files.")
        if namespace.logged_in_as:
            refuse_with_log(found.info)
        if await found.snapshots.list():
            raise refusal(Code.BUCKET_NOT_EMPTY, f"{found.name} has snapshots. Remove them first")
        await tree.remove_tree(found, "", versions=found.info.settings.versioning != "off")
    await found.remove()
    return reply(None)


@router.put("/{bucket}/quota", responses=returns(BucketRow))
async def set_quota(namespace: TheNamespace, bucket: str, body: Quota) -> Response:
    """Limit what a bucket may hold. Null lifts the limit."""
    found = await namespace.bucket(bucket, fresh=True)
    await found.configure(lambda settings: replace(settings, quota_bytes=body.quota_bytes))
    return reply(await describe(namespace, found.info))


@router.put("/{bucket}/versioning", responses=returns(None))
async def set_versioning(found: OwnBucket, body: Versioning) -> Response:
    """Keep every version of each file, or suspend that."""
    await found.configure(lambda settings: replace(settings, versioning=body.versioning))
    return reply(None)
