"""Keeps this host in good standing: its certificate fresh, and its lists of hosts and monitors as the map has them."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from crushstore.admin.calls import AdmitHost, ListEtcdMembers
from crushstore.errors import CrushstoreError
from crushstore.host.config import Config
from crushstore.host.durable import sync_folder, write_durably
from crushstore.host.folder import Folder
from crushstore.host.key_file import KeyFile
from crushstore.host.supervisor import Reload, Restart
from crushstore.placement.cluster_map import ClusterMap
from crushstore.wire import tls
from crushstore.wire.hosts import join_endpoint, split_endpoint
from deploy.setup import ports
from deploy.supervisor.core import Supervisor
from deploy.trust import certificates, enrolment
from monitors.etcd import member

CHECK_SECONDS = 5  # The clock may be set, or the machine's addresses change.
RETRY_SECONDS = 60
RETIRE_POLL_SECONDS = 0.5
ADMITTED = f"tls/{tls.ADMITTED}"

log = logging.getLogger(__name__)


def admitted(folder: Folder) -> dict[str, str]:
    return folder.load(ADMITTED, tls.Admitted).keys


async def ensure_certificate(folder: Folder, config: Config) -> bool:
    """Returns whether it is a new one. The first host makes the authority."""
    if not certificates.needs_renewal(folder, config):
        return False
    certificates.ensure_authority(folder, config.cluster)
    if not (folder.path / ADMITTED).exists():
        folder.save(ADMITTED, tls.Admitted({config.host: certificates.own_key_id(folder)}))
    if certificates.can_issue(folder):
        certificates.renew_here(folder, config)
        return True
    application = enrolment.Application(config.host, certificates.signing_request(folder, config))
    reasons = []
    for monitor in config.monitors:
        address, port = split_endpoint(monitor.endpoint)
        endpoint = join_endpoint(address, port - ports.MONITOR_OFFSET + ports.JOIN_OFFSET)
        try:
            admission = await enrolment.apply(endpoint, admitted(folder).get(monitor.host, ""), application)
        except CrushstoreError as error:
            reasons.append(str(error))
            continue
        write_durably(folder.tls / tls.CERTIFICATE, admission.certificate)
        return True
    raise CrushstoreError(f"this host's certificate could not be renewed: {reasons[0]}")


class Membership:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._folder = supervisor.folder
        self._client = supervisor.client
        self._registrar = enrolment.Registrar(self._folder, self._client)
        self._monitor_removed = asyncio.Event()

    async def run(self, settled: asyncio.Event) -> None:
        config = self._folder.config()
        async with AsyncExitStack() as stack:
            if config.address:
                await self._enter_the_map(config)
                self._follow(self._client.map)
                self._client.on_map = lambda layout: self._follow(layout.map)
                stack.callback(asyncio.create_task(self._retire_monitor()).cancel)
                if certificates.can_issue(self._folder):
                    stack.callback((await self._registrar.listen(config)).close)
            settled.set()
            while True:
                await asyncio.sleep(await self._renew(config))

    async def _enter_the_map(self, config: Config) -> None:
        """The first host admits itself when the cluster opens. Every other is admitted by a token."""
        while not self._client.map.hosts:
            try:
                await self._client.ask_monitor(AdmitHost(config.host, certificates.own_key_id(self._folder)))
            except CrushstoreError as error:
                log.warning("this host is not in the map yet: %s", error)
            await asyncio.sleep(0.05)

    def _follow(self, cluster_map: ClusterMap) -> None:
        try:
            self._store_lists(cluster_map)
        except OSError as error:
            log.error("the lists of hosts and monitors could not be saved: %s", error)

    def _store_lists(self, cluster_map: ClusterMap) -> None:
        stored = self._folder.load(ADMITTED, tls.Admitted)
        # A first map may be an old one from an OSD's disk, which must not let a removed host back in.
        if cluster_map.epoch < stored.epoch:
            return
        if cluster_map.hosts != stored.keys:
            self._folder.save(ADMITTED, tls.Admitted(cluster_map.hosts, cluster_map.epoch))
        if member.was_removed(self._folder, cluster_map):
            self._monitor_removed.set()
        config = self._folder.config()
        # This host's own entry says whether it runs a monitor, and where, so the map never overrides it.
        own = [config.local_monitor] if config.local_monitor else []
        monitors = (*own, *(monitor for monitor in cluster_map.monitors if monitor.host != config.host))
        if monitors and monitors != config.monitors:
            self._folder.save_config(replace(config, monitors=monitors))

    async def _retire_monitor(self) -> None:
        """Stop a removed monitor, once etcd no longer needs its vote, and give up the cluster's keys."""
        await self._monitor_removed.wait()
        url = member.load(self._folder).own.url
        while self._client.map.etcd:
            with suppress(CrushstoreError):
                if url not in await self._client.ask_monitor(ListEtcdMembers()):
                    break
            await asyncio.sleep(RETIRE_POLL_SECONDS)
        self._folder.save_config(replace(self._folder.config(), monitors=self._client.map.monitors))
        await self._supervisor.obey(Reload())
        (self._folder.tls / tls.AUTHORITY_KEY).unlink(missing_ok=True)
        sync_folder(self._folder.tls)
        KeyFile(self._folder).forget()
        member.forget(self._folder)
        log.info("this host's monitor was removed")

    async def _renew(self, config: Config) -> float:
        """Returns how long to wait before looking again."""
        try:
            if await ensure_certificate(self._folder, self._folder.config()):
                log.info("this host's certificate was renewed")
                self._registrar.load_certificate()
                for name, child in list(self._supervisor.children.items()):
                    if config.serves_own_certificate and child.program.descriptors:
                        await self._supervisor.obey(Restart(name))
                return RETRY_SECONDS  # If the issuer's clock is wrong, the new one is no better.
        except (CrushstoreError, OSError) as error:
            log.warning("%s", error)
            return RETRY_SECONDS
        return CHECK_SECONDS
