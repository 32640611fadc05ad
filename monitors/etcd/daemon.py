"""A monitor on etcd. Besides its usual work, it makes etcd's members, and whom its own trusts, follow the map."""

import asyncio
import contextlib
import logging
from functools import partial

from msgspec.structs import replace

from crushstore.admin.calls import NO_QUORUM, ListEtcdMembers
from crushstore.environment import Environment
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.host import supervisor
from crushstore.host.durable import sync_folder
from crushstore.host.folder import Folder
from crushstore.placement.cluster_map import Address
from monitors.core import Monitor
from monitors.etcd import member
from monitors.etcd.store import POLL_SECONDS, Etcd, EtcdStore
from monitors.store import MAP_FILE, create_map_file, read_map_file

# Members restart one after another, so that the rest keep a quorum.
RESTART_GAP_SECONDS = 2.0
_START_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


async def start_monitor(folder: Folder, env: Environment, address: Address) -> Monitor:
    files = member.Files(folder)
    etcd = Etcd(member.client_url(folder.config()), files.certificate, files.key)
    store = EtcdStore(etcd)
    if (folder.monitor / MAP_FILE).exists():
        await _move_map(folder, store, address)
    while not member.load(folder).joined_epoch:
        await asyncio.sleep(_START_POLL_SECONDS)
    monitor = Monitor(env, store, address)
    keeper = _Keeper(folder, env, etcd, store, monitor)
    monitor.answer(ListEtcdMembers, keeper.list_members)
    await monitor.start(read_map_file(files.root))
    monitor.spawn(keeper.run())
    return monitor


async def _move_map(folder: Folder, store: EtcdStore, address: Address) -> None:
    """A crash at any step is harmless: nothing changes either copy until the embedded one is gone."""
    record, embedded = member.load(folder), read_map_file(folder.monitor)
    first = replace(embedded, epoch=embedded.epoch + 1, monitors=(address,), etcd={address.host: record.own})
    while True:
        try:
            await store.create(first)
            stored = await store.read()
            break
        except UnavailableError:
            await asyncio.sleep(_START_POLL_SECONDS)
    create_map_file(member.Files(folder).root, stored)
    member.save(folder, replace(record, joined_epoch=stored.epoch))
    (folder.monitor / MAP_FILE).unlink()
    sync_folder(folder.monitor)


class _Keeper:
    def __init__(self, folder: Folder, env: Environment, etcd: Etcd, store: EtcdStore, monitor: Monitor) -> None:
        self._folder = folder
        self._files = member.Files(folder)
        self._env = env
        self._etcd = etcd
        self._store = store
        self._monitor = monitor
        self._copied_epoch = 0

    async def _members(self) -> dict[str, tuple[str, bool]]:
        """Each member's id and whether it votes, by URL."""
        listed = (await self._etcd.call("cluster/member/list"))["members"]
        return {each["peerURLs"][0]: (each["ID"], not each.get("isLearner")) for each in listed}

    async def list_members(self, call: ListEtcdMembers) -> dict[str, bool]:
        try:
            await self._store.read()
            return {url: votes for url, (_, votes) in (await self._members()).items()}
        except UnavailableError as error:
            raise MethodError(NO_QUORUM, str(error)) from error

    async def run(self) -> None:
        while True:
            await self._copy_map()
            members = None
            with contextlib.suppress(UnavailableError):
                members = await self._members()
            if await self._trust(members) and members is not None:
                try:
                    await self._match_map(members)
                except UnavailableError as error:
                    log.debug("etcd's members stay as they are for now: %s", error)
            await asyncio.sleep(POLL_SECONDS)

    async def _copy_map(self) -> None:
        """With this copy, a monitor that starts without a quorum can still give out a map."""
        if self._monitor.map.epoch > self._copied_epoch:
            self._copied_epoch = self._monitor.map.epoch
            await self._env.offload(partial(create_map_file, self._files.root, self._monitor.map))

    async def _trust(self, members: dict[str, tuple[str, bool]] | None) -> bool:
        """Return whether the running etcd trusts just whom it should."""
        record, wanted = member.load(self._folder), self._monitor.map.etcd
        if record.own not in wanted.values():
            return True
        # A leaving member's vote may be needed to remove it, so it is trusted until that is done.
        leaving = {url: pem for url, pem in record.trusted.items() if members is None or url in members}
        trusted = leaving | {each.url: each.certificate for each in wanted.values()}
        if trusted != record.trusted:
            record = replace(record, trusted=trusted)
            await self._env.offload(partial(member.save, self._folder, record))
        if not self._files.loaded.exists() or self._files.loaded.read_bytes() == member.bundle(record):
            return True
        await asyncio.sleep(RESTART_GAP_SECONDS * list(wanted.values()).index(record.own))
        log.info("restarting etcd, to trust %s", ", ".join(trusted))
        try:
            await supervisor.restart(self._folder, "etcd")
        except CrushstoreError as error:
            log.warning("etcd could not be restarted: %s", error)
        for _ in range(100):
            if self._files.loaded.read_bytes() == member.bundle(record):
                break
            await asyncio.sleep(_START_POLL_SECONDS)
        return False

    async def _match_map(self, members: dict[str, tuple[str, bool]]) -> None:
        if members.keys() == {each.url for each in self._monitor.map.etcd.values()} and all(
            votes for _, votes in members.values()
        ):
            return
        # Read after the list, so that a member which has just been added is not taken for one to remove.
        wanted = [each.url for each in (await self._store.read()).etcd.values()]
        for url, (member_id, votes) in members.items():
            if url not in wanted:
                await self._etcd.call("cluster/member/remove", ID=member_id)
                log.info("removed the etcd member %s", url)
            elif not votes:
                await self._etcd.call("cluster/member/promote", ID=member_id)
                log.info("the etcd member %s now votes", url)
        for url in wanted:
            if url not in members and url in member.load(self._folder).trusted:
                # A learner does not count toward the quorum, so one that never starts costs nothing.
                await self._etcd.call("cluster/member/add", peerURLs=[url], isLearner=True)
                log.info("added the etcd member %s", url)
