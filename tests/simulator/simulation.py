"""One run: set up, work under faults, let the cluster heal, and check."""

import asyncio
import contextlib
import dataclasses
import importlib
import logging
import pkgutil
from unittest import mock

import msgspec

from crushstore.admin import calls
from monitors.epochs import transition
from tests.simulator import audit, workloads
from tests.simulator.cluster import Cluster, insist
from tests.simulator.faults import FAULTS, Storm
from tests.simulator.plan import draw_plan
from tests.simulator.scheduler import Violation, World
from tests.simulator.workloads.workload import WORKLOADS

for _module in pkgutil.iter_modules(workloads.__path__):
    importlib.import_module(f"{workloads.__name__}.{_module.name}")


@dataclasses.dataclass(frozen=True)
class Outcome:
    digest: str  # Of every byte that was sent.
    seconds: float
    events: int
    epochs: int
    answers: int
    faults: tuple[str, ...]


def simulate(seed, workload="records", *, trace=None, messages=False, **changes):
    """Raise `Violation` if a check fails. `changes` replace fields of the seed's plan, or of its parts."""
    world = World(f"{workload} {seed}", trace)
    kind = WORKLOADS[workload]
    plan = _changed(kind.adapt(draw_plan(world.random, list(FAULTS)), world.random), changes)
    world.note(plan)
    with _watching_logs(world), mock.patch.object(transition, "MIN_PGS_PER_OSD", 0):
        return world.run(_direct(world, plan, kind, messages))


def _changed(plan, changes):
    for name, value in changes.items():
        if name in ("settings", "tuning"):
            part = getattr(plan, name)
            value = (dataclasses.replace if dataclasses.is_dataclass(part) else msgspec.structs.replace)(part, **value)
        plan = dataclasses.replace(plan, **{name: value})
    return plan


async def _direct(world, plan, kind, messages):
    cluster = Cluster(world, plan)
    cluster.network.traces_messages = messages
    cluster.shared.observers.append(audit.check_new_map)
    workload, storm = kind(cluster), Storm(cluster)
    cluster.start()
    await _finish(cluster, workload.set_up)
    for _ in range(plan.clients):
        cluster.add_client(workload.run)
    await storm.rage()
    workload.stopping = True
    await storm.ended()
    await audit.eventually(cluster, lambda: next((f"{c.name} hangs" for c in cluster.clients if not c.finished), None))
    if plan.last_blackout:
        for machine in cluster.osds.values():
            machine.kill(power=True)
        cluster.start()

    async def verify(client):
        await audit.eventually(cluster, lambda: not all(errand.done() for errand in cluster.errands) and "errands hang")
        if cluster.map.settings.maintenance:
            await insist(client, calls.SetSetting("maintenance", False))
        await audit.settle(cluster)
        await workload.check(client)
        await audit.check_status(client)
        await audit.eventually(cluster, workload.why_unfinished, "leak")
        if cluster.rotted:
            await audit.scrub_everything(cluster, client)
        await audit.settle(cluster)
        workload.check_records(audit.read_disks(cluster))

    await _finish(cluster, verify)
    digest = cluster.network.digest.hexdigest()
    return Outcome(digest, world.now, world.events, cluster.map.epoch, workload.answers, tuple(storm.started))


async def _finish(cluster, work):
    done, _ = await asyncio.wait([cluster.with_client(work)], timeout=5 * audit.PATIENCE_SECONDS)
    if not done:
        raise Violation("stuck", f"{work.__name__} never ended")


class _LogWatcher(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        self._world.note(f"LOG {record.getMessage()}")
        if record.exc_info and self._world.current and self._world.current.alive:
            self._world.current.crashed(record.exc_info[1])


@contextlib.contextmanager
def _watching_logs(world):
    """An exception that the product only logs is a failure too."""
    with contextlib.ExitStack() as stack:
        for name in ("osd", "monitors", "crushstore"):
            logger = logging.getLogger(name)
            stack.enter_context(mock.patch.multiple(logger, handlers=[_LogWatcher(world)], propagate=False))
        yield
