"""A monitor's part in encryption: it keeps the master key, hands it to the cluster's hosts, and changes the keyring."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from crushstore.encryption.calls import AddKeyName, GetMasterKey, KeepMasterKey, SetKeyring, held_by, held_here
from crushstore.encryption.keyring import MAX_KEYS, master_id
from crushstore.environment import Environment
from crushstore.errors import CrushstoreError
from crushstore.placement.cluster_map import ClusterMap
from crushstore.placement.features import Feature, require_feature
from crushstore.placement.keys import Keyring, MasterKey
from crushstore.placement.layout import Layout
from monitors.epochs.changes import refuse
from monitors.epochs.transition import Proposal

_CHECK_SECONDS = 1.0

log = logging.getLogger(__name__)


def set_keyring(layout: Layout, call: SetKeyring) -> Proposal:
    require_feature(layout.map.features, Feature.ENCRYPTION, "encryption")
    old = layout.map.keyring
    if old and old.master == call.keyring.master:
        return Proposal(layout.map)
    # The loser of a race would put another secret where stored bytes already name the winner's.
    if call.replaces != (old.master if old else b""):
        raise refuse("someone else has just changed the cluster's keys. See: crushstore encryption status")
    return Proposal(replace(layout.map, keyring=replace(call.keyring, names=(old or call.keyring).names)))


def add_key_name(layout: Layout, call: AddKeyName) -> Proposal:
    keyring = layout.map.keyring
    if keyring is None:
        raise refuse("encryption is not enabled")
    if call.name in keyring.names:
        return Proposal(layout.map)
    if len(keyring.names) >= MAX_KEYS:
        raise refuse(f"a cluster has at most {MAX_KEYS - 1} named keys")
    return Proposal(replace(layout.map, keyring=replace(keyring, names=(*keyring.names, call.name))))


def still_needed(master: MasterKey, keyring: Keyring) -> bool:
    """A later one belongs to a rotation that is under way."""
    return master.generation > len(keyring.secrets) or master_id(master) == keyring.master


class Keeper:
    def __init__(self, environment: Environment, current_map: Callable[[], ClusterMap]) -> None:
        self._environment = environment
        self._store = environment.master_keys
        self._map = current_map
        self.lacks_key = False

    def get(self, call: GetMasterKey) -> MasterKey | None:
        return held_here(self._environment, call.id)

    def keep(self, call: KeepMasterKey) -> None:
        try:
            if call.master not in (held := self._store.load()):
                self._store.save([*held, call.master])
        except CrushstoreError as error:
            raise refuse(f"on {self._environment.host}, {error}") from error

    async def follow(self) -> None:
        """Fetch the map's master key if it is missing here, and let go of those that it has replaced."""
        while True:
            if keyring := self._map().keyring:
                try:
                    await self._catch_up(keyring)
                except CrushstoreError as error:
                    if not self.lacks_key:
                        log.error("%s", error)
                self.lacks_key = held_here(self._environment, keyring.master) is None
            await asyncio.sleep(_CHECK_SECONDS)

    async def _catch_up(self, keyring: Keyring) -> None:
        if not held_here(self._environment, keyring.master):
            others = [monitor for monitor in self._map().monitors if monitor.host != self._environment.host]
            if not (master := await held_by(self._environment, others, keyring.master)):
                return
            self.keep(KeepMasterKey(master))
        held = self._store.load()
        if held != (needed := [master for master in held if still_needed(master, keyring)]):
            self._store.save(needed)
