"""What images lose with PGs that have no copy left, and mending them afterwards."""

from collections.abc import Callable

from crushstore.block import calls
from crushstore.block.catalog import Catalog
from crushstore.block.records import SEGMENT_BYTES, stripe_names
from crushstore.client import Client
from crushstore.placement.hashing import object_hash, pg_of
from crushstore.tasks import gather_all


async def images_at_risk(client: Client, is_lost: Callable[[str], bool]) -> list[str]:
    """The images and snapshots that have bytes, written or not, in an object that is lost."""
    return sorted(
        volume.name
        for volume in await Catalog(client).volumes()
        if any(map(is_lost, stripe_names(volume.family)[: -(-volume.size // SEGMENT_BYTES)]))
    )


async def mend_images(client: Client) -> None:
    """Rebuild the catalog and its backups, and let images grow into bytes that are not lost. Safe to repeat."""
    catalog = Catalog(client)
    if not catalog.upgraded:
        return
    sizes = {backup.family: 0 for backup in await catalog.backups()}
    for volume in await catalog.volumes():
        sizes[volume.family] = max(volume.size, sizes.get(volume.family, 0))
    for family, size in sizes.items():
        await catalog.back_up(family)
        reborn = [at for at in stripe_names(family) if pg_of(object_hash(at), client.map.pg_bits) in client.map.reborn]
        await gather_all(client.call(stripe, calls.BoundStripeLoss(size)) for stripe in reborn if size)
