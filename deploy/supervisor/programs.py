"""Which daemons a host runs, and the command line of each."""

import os
import sys

from crushstore.host.config import Config
from crushstore.host.folder import Folder
from deploy.setup.ports import WORKER_OFFSET, Ports, endpoint
from deploy.supervisor.child import Program
from monitors.etcd import member

CORES_FOR_EACH_GATEWAY = 3
MOST_GATEWAYS = 16
RUNNER = "runner"

# Front ends go first so that they can finish their requests, and the monitor before the OSDs so that it does not
# record their leaving as failures.
STOP_ORDER = ("worker", RUNNER, "manager", "gateway", "monitor", "etcd", "osd")


def _python(folder: Folder, module: str, *arguments: object) -> tuple[str, ...]:
    return sys.executable, "-P", "-m", module, "--dir", str(folder.path), *map(str, arguments)


def gateway_count() -> int:
    return max(1, min(MOST_GATEWAYS, len(os.sched_getaffinity(0)) // CORES_FOR_EACH_GATEWAY))


def programs(folder: Folder, config: Config, ports: Ports | None) -> dict[str, Program]:
    wanted = {}
    if config.local_monitor and member.uses_etcd(folder):
        wanted["etcd"] = Program(_python(folder, "monitors.etcd"))
        wanted["monitor"] = Program(_python(folder, "monitors", "--etcd"))
    elif config.local_monitor:
        wanted["monitor"] = Program(_python(folder, "monitors"))
    for osd in config.osds:
        if not osd.stopped:
            wanted[f"osd.{osd.id}"] = Program(_python(folder, "osd", "--id", osd.id, "--data", folder.data_path(osd)))
    wanted[RUNNER] = Program(_python(folder, "deploy.runner"), on_demand=True, beats=True)
    if config.worker:
        agent = _python(folder, "crushstore.mapreduce.workers.agent", "--endpoint", endpoint(config, WORKER_OFFSET))
        wanted["worker"] = Program(agent)
    if ports:
        files = "--cert", folder.path / config.certificate, "--key", folder.path / config.private_key
        https = files if config.certificate else ()
        dashboard = ports.dashboard.fileno()
        manager = _python(folder, "monitors.manager", "--fd", dashboard, *https)
        wanted["manager"] = Program(manager, (dashboard,), on_demand=True)
        options = [*https, *(f"--domain={domain}" for domain in config.domains)]
        s3, webhdfs = ports.s3.fileno(), ports.webhdfs.fileno()
        for worker in range(gateway_count()):
            command = _python(folder, "gateway", "--s3-fd", s3, "--webhdfs-fd", webhdfs, "--worker", worker, *options)
            wanted[f"gateway.{worker}"] = Program(command, (s3, webhdfs), signals_ready=True)
    return wanted
