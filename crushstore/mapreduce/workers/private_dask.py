"""Dask's scheduler and worker as one job uses them: mutual TLS on every port, and no web server."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
import distributed
from distributed.deploy.spec import SpecCluster

SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.worker-ttl": "2 minutes",
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1 GiB",
}


def security(certificate: str, key: str) -> distributed.Security:
    files = {"tls_ca_file": certificate}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": certificate, f"tls_{role}_key": key}
    return distributed.Security(require_encryption=True, **files)


class _NoWebServer:
    """Dask starts one even with its dashboard off, and asks nobody for a certificate there."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class Scheduler(_NoWebServer, distributed.Scheduler):
    pass


class Worker(_NoWebServer, distributed.Worker):
    pass


@contextmanager
def quietly() -> Iterator[None]:
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with dask.config.set(SETTINGS):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def scheduler(address: str, certificate: str, key: str) -> Iterator[Any]:
    secured = security(certificate, key)
    options = {"host": address, "port": 0, "protocol": "tls", "security": secured, "dashboard": False}
    with (
        quietly(),
        SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=secured) as cluster,
        distributed.Client(cluster.scheduler_address, security=secured, set_as_default=False) as client,
    ):
        yield client
