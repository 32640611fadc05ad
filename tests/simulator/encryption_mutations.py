"""Ways to break the guards of encryption."""

from msgspec.structs import replace

from crushstore.encryption.calls import SetKeyring
from crushstore.encryption.keyring import master_id
from crushstore.namespace.data.blobs import Blob
from monitors import core, master_key
from osd.methods.shard import sealing
from tests.simulator.mutations import mutations
from tests.simulator.namespace_mutations import plan

MUTATIONS, mutation = mutations("encryption")


def _plan(chances, **changes):
    made = plan("edit", **changes)
    made["options"]["chances"] = chances
    return made


@mutation("clear", **_plan({"rotate": 0, "copy": 0.6}))
def a_shard_takes_clear_bytes_from_a_client_with_old_settings(patch):
    patch.set(sealing, "require_sealed", lambda *arguments: None)


@mutation("clear", **_plan({"rotate": 0, "copy": 0.6}))
def chunks_are_not_sealed(patch):
    @patch.around(Blob, "_sealed")
    async def _(sealed, blob, data):
        return data if not blob._details.seal else await sealed(blob, data)


@mutation("durability refused", **_plan({"encrypt": 0.5, "rotate": 0.5}))
def the_loser_of_two_rotations_changes_the_keyring_too(patch):
    def set_keyring(layout, call):
        old = layout.map.keyring
        return master_key.set_keyring(layout, replace(call, replaces=old.master if old else b""))

    patch.set_item(core._CHANGES, SetKeyring, set_keyring)


@mutation("durability", **_plan({"encrypt": 0.5, "rotate": 0.5}, storm_seconds=4, latency_seconds=0.02))
def a_monitor_drops_the_key_of_a_rotation_under_way(patch):
    patch.set(master_key, "still_needed", lambda master, keyring: master_id(master) == keyring.master)
