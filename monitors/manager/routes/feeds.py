"""Routes for the log, mirrors and webhooks."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import Field

from crushstore.feed.notifications import WebhookRow, Webhooks
from crushstore.mirror.api import Mirror, Mirrors
from crushstore.mirror.restoring import Restored
from crushstore.mirror.target import DEFAULT_REGION, Target, split_address
from crushstore.namespace.history.log import LogRow, user_rows
from crushstore.remote.credentials import Login, check_authority, endpoint_of
from monitors.manager.callers import OwnBucket, TheNamespace
from monitors.manager.replies import Body, Seconds, reply, returns
from monitors.manager.routes.trash import Keep

router = APIRouter(prefix="/api", tags=["The log, mirrors and webhooks"])

Pem = Annotated[str, Field(max_length=12 << 10)]


class Far(Body):
    address: str
    access_key: str
    secret_key: str
    region: str = DEFAULT_REGION
    authority: Pem = ""
    insecure: bool = False

    def target(self) -> Target:
        url, bucket = split_address(self.address)
        endpoint_of(url, insecure=self.insecure)
        authority = self.authority and check_authority(self.authority, "authority")
        login = Login(url, self.access_key.strip(), self.secret_key.strip(), authority, self.insecure)
        return Target(login, bucket, self.region)


class NewMirror(Far):
    keep_deleted: bool = False
    delete_others: bool = False


class NewWebhook(Body):
    url: Annotated[str, Field(max_length=2048)]
    authority: Pem = ""


class LoggedChange(msgspec.Struct):
    time: float
    action: str
    key: str
    user: str
    via: str
    address: str
    size: int
    version: str
    source: str
    target: str
    detail: str


class LoggedPage(msgspec.Struct):
    rows: list[LoggedChange]
    bookmark: str  # For the next page, which may come later.
    more: bool


def _change(row: LogRow) -> LoggedChange:
    return LoggedChange(row.time_ns / 1e9, *msgspec.structs.astuple(row)[1:])


@router.get("/buckets/{bucket}/log", responses=returns(LoggedPage))
async def read_log(
    found: OwnBucket,
    path: str = "",
    since_seconds: Seconds | None = None,
    bookmark: Annotated[str, Query(pattern=r"^([A-Za-z0-9_=-]{4})*$")] = "",
) -> Response:
    """One page of the changes at or under a path, oldest first."""
    page = await found.log.page(path, since_seconds, urlsafe_b64decode(bookmark + "=="))
    return reply(LoggedPage([*map(_change, page.rows)], urlsafe_b64encode(page.bookmark).decode(), page.more))


@router.put("/buckets/{bucket}/log/keep", responses=returns(None))
async def keep_log(found: OwnBucket, body: Keep) -> Response:
    """Set how long the log keeps a change. 0 turns it off. Only the admin may shorten it."""
    await found.log.keep(body.seconds)
    return reply(None)


@router.get("/user-log", responses=returns(list[LoggedChange]))
async def read_user_log(namespace: TheNamespace, since_seconds: Seconds | None = None) -> Response:
    """The changes to users, groups and keys, oldest first."""
    return reply([_change(row) async for row in user_rows(namespace.client, since_seconds)])


@router.get("/mirrors", responses=returns(list[Mirror]))
async def list_mirrors(namespace: TheNamespace) -> Response:
    """Each mirror, how far it is behind, and why if it is stuck."""
    return reply(await Mirrors(namespace).list())


@router.put("/mirrors/{bucket}", responses=returns(None))
async def add_mirror(namespace: TheNamespace, bucket: str, body: NewMirror) -> Response:
    """Copy a bucket to another store, now and as it changes, or give its mirror a new key."""
    await Mirrors(namespace).add(
        bucket, body.target(), keep_deleted=body.keep_deleted, delete_others=body.delete_others
    )
    return reply(None)


@router.delete("/mirrors/{bucket}", responses=returns(None))
async def remove_mirror(namespace: TheNamespace, bucket: str) -> Response:
    """Stop mirroring a bucket. The target keeps what it has."""
    await Mirrors(namespace).remove(bucket)
    return reply(None)


@router.post("/mirrors/{bucket}/wait", responses=returns(None))
async def wait_for_mirror(namespace: TheNamespace, bucket: str, seconds: Seconds = 60) -> Response:
    """Answer once the mirror has everything that was written before now."""
    await Mirrors(namespace).wait(bucket, seconds)
    return reply(None)


@router.post("/mirrors/{bucket}/restore", responses=returns(Restored))
async def restore_mirror(namespace: TheNamespace, bucket: str, body: Far) -> Response:
    """Fill a bucket from a mirror. It replaces no file."""
    return reply(await Mirrors(namespace).restore(body.target(), bucket))


@router.get("/webhooks", responses=returns(list[WebhookRow]))
async def list_webhooks(namespace: TheNamespace) -> Response:
    """The webhooks, the buckets that name each, and how far it is behind."""
    return reply(await Webhooks(namespace).describe())


@router.put("/webhooks/{name}", responses=returns(None))
async def add_webhook(namespace: TheNamespace, name: str, body: NewWebhook) -> Response:
    """Define a webhook, or give one a new address."""
    authority = body.authority and check_authority(body.authority, "authority")
    await Webhooks(namespace).add(name, body.url, authority=authority)
    return reply(None)


@router.delete("/webhooks/{name}", responses=returns(None))
async def remove_webhook(namespace: TheNamespace, name: str) -> Response:
    """Remove a webhook, the rules that name it and the events that wait for it."""
    await Webhooks(namespace).remove(name)
    return reply(None)
