"""Ways to break the gate that keeps older programs from newer forms."""

from msgspec.structs import replace

from crushstore.placement.features import KNOWN_FEATURES
from monitors.epochs import changes
from monitors.epochs.upgrade import Upgrade
from osd.replication.requests import Requests
from tests.simulator.mutations import mutations

MUTATIONS, mutation = mutations("upgrade")


@mutation("gate", faults=("stall",), monitors=1)
def features_wait_for_nobody(patch):
    patch.set(Upgrade, "awaited", lambda *_: iter(()))
    patch.set(Upgrade, "settled", True)


@mutation("gate", faults=("stall",), monitors=1)
def an_osd_serves_an_old_client(patch):
    @patch.around(Requests, "receive")
    def _(receive, requests, connection, request):
        requests.features[connection] = len(KNOWN_FEATURES)
        receive(requests, connection, request)


@mutation("gate", faults=("crash",), monitors=1, storm_seconds=16)
def an_old_osd_boots(patch):
    @patch.around(changes, "boot")
    def _(boot, layout, call):
        return boot(layout, replace(call, features=len(KNOWN_FEATURES)))
