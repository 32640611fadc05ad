"""Routes for the cluster as a whole: its state, its settings, its OSDs and its packing."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Path, Response

from crushstore.admin.calls import DrainOsd, SetSetting
from crushstore.admin.hosts import HostReport
from crushstore.admin.packing import pack_cluster
from crushstore.admin.status import Packing, Status
from crushstore.placement.cluster_map import Settings
from monitors.manager.callers import TheManager, TheNamespace
from monitors.manager.history import Point
from monitors.manager.replies import Body, Count, reply, returns

router = APIRouter(prefix="/api", tags=["Cluster"])


class NewValue(Body):
    value: bool | Count | str


class Draining(Body):
    drained: bool


class Epoch(msgspec.Struct):
    epoch: int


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


@router.post("/pack", responses=returns(Packing))
async def pack(manager: TheManager, namespace: TheNamespace) -> Response:
    """Compress and code everything now, and answer when the space is free."""
    await pack_cluster(namespace.client, lambda left: None)
    return reply((await manager.status()).packing)
