"""Routes for whole buckets."""

import asyncio
from typing import Literal

import msgspec
from fastapi import APIRouter, Response
from msgspec.structs import replace

from crushstore.namespace import tree
from crushstore.namespace.model.bucket_records import BucketInfo, Schedule
from crushstore.namespace.model.codes import Code, refusal
from monitors.manager.callers import OwnBucket, OwnNamespace, TheNamespace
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


class Rules(msgspec.Struct):
    owner: str
    versioning: str
    quota_bytes: int | None
    trash_seconds: int
    schedule: Schedule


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
async def get_bucket(found: OwnBucket) -> Response:
    """A bucket's owner and settings."""
    info, settings = found.info, found.info.settings
    if not info.owner:
        raise refusal(Code.ACCESS_DENIED, f"Access denied: {info.name} is not shared with you.")
    schedule = settings.schedule or Schedule()
    return reply(Rules(info.owner, settings.versioning, settings.quota_bytes, settings.trash_seconds, schedule))


@router.delete("/{bucket}", responses=returns(None))
async def remove_bucket(namespace: OwnNamespace, found: OwnBucket, with_files: bool = False) -> Response:
    """Remove a bucket, which must be empty unless `with_files`. Those go to the trash, with all their versions."""
    if with_files:
        # Otherwise the files would go, and only then the bucket be refused.
        if namespace.logged_in_as not in (None, found.info.owner):
            raise refusal(Code.ACCESS_DENIED, f"Access denied: only its owner removes {found.name} with its files.")
        if await found.snapshots.list():
            raise refusal(Code.BUCKET_NOT_EMPTY, f"{found.name} has snapshots. Remove them first")
        await tree.remove_tree(found, "", versions=found.info.settings.versioning != "off")
    await found.remove()
    return reply(None)


@router.put("/{bucket}/quota", responses=returns(BucketRow))
async def set_quota(namespace: TheNamespace, found: OwnBucket, body: Quota) -> Response:
    """Limit what a bucket may hold. Null lifts the limit."""
    await found.configure(lambda settings: replace(settings, quota_bytes=body.quota_bytes))
    return reply(await describe(namespace, found.info))


@router.put("/{bucket}/versioning", responses=returns(None))
async def set_versioning(found: OwnBucket, body: Versioning) -> Response:
    """Keep every version of each file, or suspend that."""
    await found.configure(lambda settings: replace(settings, versioning=body.versioning))
    return reply(None)
