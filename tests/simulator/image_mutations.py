"""Ways to break the guards of block images."""

from crushstore.block import holds
from crushstore.block.calls import KeepFamilyBackup, ReleaseVolume
from crushstore.block.catalog import Catalog
from crushstore.block.disk import Disk
from osd.methods.images import entries, folding, loss
from tests.simulator.mutations import mutations

MUTATIONS, mutation = mutations("images")

_QUIET = {"monitors": 1, "clients": 3, "think_seconds": 0.03, "latency_seconds": 0.001, "sync_seconds": 0.001}
_QUIET |= {"osds": 5, "settings": {"copies": 2, "min_copies": 2}, "storm_seconds": 4, "faults": ("clock_step",)}
_LOSSES = _QUIET | {"faults": ("accepted_loss",), "fault_seconds": 2}


@mutation("durability", **_QUIET)
def a_takeover_bars_nobody(patch):
    async def evict(client, volume, holder):
        await Catalog(client).call(ReleaseVolume(volume.name, holder.token))

    patch.set(holds, "_evict", evict)


@mutation("durability", **_QUIET)
def a_holder_goes_on_writing_to_its_snapshot(patch):
    patch.set(Disk, "_adopt", lambda disk, volume: None)


@mutation("durability", **_QUIET)
def a_sweep_overlooks_what_a_view_inherits(patch):
    patch.set(folding.Sweep, "_newest", lambda sweep, layers, tip: tip if tip in layers else 0)


@mutation("durability", **_LOSSES)
def a_lost_stripe_reads_as_zeros(patch):
    patch.set(loss, "loss_of", lambda stripe: None)


@mutation("durability", **_LOSSES)
def a_lost_catalog_is_not_rebuilt(patch):
    patch.set(entries, "is_whole", lambda stored: True)


@mutation("durability", **_LOSSES)
def only_the_first_header_of_a_family_is_backed_up(patch):
    @patch.method(KeepFamilyBackup)
    def _(keep, keeper, call):
        return call.backup.stamp > (0, 0) or keep(keeper, call)
