"""Calling the catalog, keeping its backups, and rebuilding it from them when its PG was lost.

No stripe is changed on the strength of a header until the backups have that header. So a rebuilt catalog never names
a layer that has been freed, and never lacks one that has been written.
"""

from crushstore.block import calls
from crushstore.block.records import CATALOG, CATALOG_BACKUPS, CATALOG_LOST, FamilyBackup, Volume
from crushstore.client import Client
from crushstore.errors import MethodError, UnavailableError
from crushstore.placement.features import Feature
from crushstore.placement.hashing import object_hash, pg_of
from crushstore.tasks import gather_all
from crushstore.wire.call import Call


class Catalog:
    def __init__(self, client: Client) -> None:
        self._client = client

    @property
    def upgraded(self) -> bool:
        return Feature.IMAGE_LOSS in self._client.map.features

    async def call[Result](self, call: Call[Result]) -> Result:
        while True:
            try:
                return await self._client.call(CATALOG, call)
            except MethodError as error:
                if error.code != CATALOG_LOST:
                    raise
                loss_epoch = int.from_bytes(error.detail)
            for backup in (*await self.backups(loss_epoch), None):
                await self._client.call(CATALOG, calls.RestoreFamily(loss_epoch, backup))

    async def volumes(self) -> list[Volume]:
        """As they are stored."""
        found: list[Volume] = []
        call = calls.ListVolumes()
        while page := await self.call(call):
            found += page
            call = calls.ListVolumes(page[-1].family, page[-1].name)
        return found

    @property
    def last_loss(self) -> int:
        cluster_map = self._client.map
        return cluster_map.reborn.get(pg_of(object_hash(CATALOG), cluster_map.pg_bits), 0)

    async def back_up(self, family: int, last_loss: int | None = None) -> None:
        """To vouch for an answer of the catalog, give `last_loss` as it was before the question."""
        while self.upgraded:
            keep = calls.KeepFamilyBackup(await self.call(calls.MakeFamilyBackup(family)))
            if last_loss is not None and keep.backup.stamp[0] > last_loss:
                raise UnavailableError("the catalog of images was rebuilt just now, perhaps without this change")
            if all(await gather_all(self._client.call(keeper, keep) for keeper in CATALOG_BACKUPS)):
                return

    async def backups(self, loss_epoch: int = 0) -> list[FamilyBackup]:
        """The newest of each family, newest first, so that it keeps its names in a rebuilt catalog."""
        found = []
        for keeper in CATALOG_BACKUPS:
            family = -1
            while backup := await self._client.call(keeper, calls.NextFamilyBackup(family, loss_epoch)):
                found.append(backup)
                family = backup.family
        newest = {backup.family: backup for backup in sorted(found, key=lambda backup: backup.stamp)}
        return sorted(newest.values(), key=lambda backup: backup.stamp, reverse=True)
