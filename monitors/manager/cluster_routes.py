"""Routes for the cluster as a whole: its state, its settings, its OSDs, its users and its images."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Path, Response
from pydantic import BaseModel, ConfigDict, Field

from crushstore.admin.calls import DrainOsd, SetSetting
from crushstore.admin.hosts import HostReport
from crushstore.admin.status import Status
from crushstore.block import Images
from crushstore.host.curl_key import save_curl_key
from crushstore.namespace.model.bucket_records import User
from crushstore.namespace.model.records import ADMIN
from crushstore.placement.cluster_map import Settings
from monitors.manager.history import Point
from monitors.manager.replies import reply, returns
from monitors.manager.state import TheManager, TheNamespace
from monitors.manager.tokens import LIFETIME_SECONDS

router = APIRouter(prefix="/api", tags=["Cluster"])

Count = Annotated[int, Field(ge=0, lt=1 << 62)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, str_max_length=1024)


class NewValue(Body):
    value: bool | Count


class Draining(Body):
    drained: bool


class NewUser(Body):
    name: str
    email: str = ""


class SignIn(msgspec.Struct):
    token: str
    expires_seconds: int


class Epoch(msgspec.Struct):
    epoch: int


class UserRow(msgspec.Struct, omit_defaults=True):
    name: str
    email: str
    access_key: str
    secret_key: str = ""  # Only when it is new.


class ImageRow(msgspec.Struct):
    name: str
    size: int
    created: float
    parent: str
    complete: bool
    holders: list[str]


class ImageUsage(msgspec.Struct):
    used_bytes: int
    inherited_bytes: int


@router.post("/session", responses=returns(SignIn))
async def sign_in(manager: TheManager) -> Response:
    """Trade the code in a sign-in link, sent as the bearer token, for a token that lasts 12 hours."""
    return reply(SignIn(manager.tokens.issue("session"), LIFETIME_SECONDS["session"]))


@router.get("/status", responses=returns(Status))
async def get_status(manager: TheManager) -> Response:
    """Health, problems, capacity, PGs, OSDs, monitors and settings, as `crushstore status --json` prints them."""
    return reply(await manager.status())


@router.get("/hosts", responses=returns(list[HostReport]))
async def list_hosts(manager: TheManager) -> Response:
    """Each host's daemons, with their restarts, and its gateways' counters."""
    return reply(await manager.hosts())


@router.get("/history", responses=returns(list[Point]))
async def get_history(manager: TheManager, after: float = 0) -> Response:
    """Throughput and latency, every 2 seconds for up to 15 minutes. `after` is a Unix time."""
    return reply([point for point in manager.history.points if point.time > after])


@router.put("/settings/{name}", responses=returns(Settings))
async def set_setting(namespace: TheNamespace, name: str, body: NewValue) -> Response:
    """Change a setting, as `crushstore config set` does."""
    await namespace.client.ask_monitor(SetSetting(name, body.value))
    return reply(namespace.client.map.settings)


@router.put("/osds/{osd}/drained", responses=returns(Epoch))
async def drain_osd(namespace: TheNamespace, osd: Annotated[int, Path(ge=0, lt=1 << 31)], body: Draining) -> Response:
    """Start moving an OSD's data off it, or take it back in. Refused if too few OSDs would remain."""
    return reply(Epoch(await namespace.client.ask_monitor(DrainOsd(osd, body.drained))))


def _with_secret(user: User) -> Response:
    return reply(UserRow(user.name, user.email, user.access_key, user.secret_key))


@router.get("/users", responses=returns(list[UserRow]))
async def list_users(namespace: TheNamespace) -> Response:
    """The S3 users, without their secret keys."""
    return reply([UserRow(user.name, user.email, user.access_key) for user in await namespace.users.list()])


@router.post("/users", responses=returns(UserRow))
async def add_user(namespace: TheNamespace, body: NewUser) -> Response:
    """Add an S3 user, and return its keys."""
    return _with_secret(await namespace.users.add(body.name, body.email))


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


@router.get("/images", responses=returns(list[ImageRow]))
async def list_images(namespace: TheNamespace) -> Response:
    """Every block image, each followed by its snapshots."""
    volumes = await Images(namespace.client).volumes()
    volumes.sort(key=lambda volume: (volume.image, volume.is_snapshot, volume.created_ns))
    return reply(
        [
            ImageRow(one.name, one.size, one.created_ns / 1e9, one.parent, one.complete, list(map(str, one.holders)))
            for one in volumes
        ]
    )


@router.get("/images/usage", responses=returns(ImageUsage))
async def measure_image(namespace: TheNamespace, name: str) -> Response:
    """What an image and its snapshots store, before copies. This reads the key of each of their records."""
    (usage,) = await Images(namespace.client).usage(name)
    return reply(ImageUsage(usage.used_bytes, usage.inherited_bytes))
