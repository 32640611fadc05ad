from types import SimpleNamespace
from unittest import mock

import pytest

from osd.methods.dispatch import NARROW_READS
from osd.replication.narrow_read import NarrowRead
from osd.replication.requests import Requests
from tests.simulator.namespace_mutations import plan
from tests.simulator.simulation import simulate

NO_RECORDS = SimpleNamespace(row=lambda address: None, rows=lambda *span: [], items=lambda *span: [])


@pytest.mark.parametrize(
    ("changed", "look", "met"),
    [
        (b"own/ha", lambda read: read.get(b"ha"), True),
        (b"own/ha", lambda read: read.read(b"ha", 0, 1), True),
        (b"own/ha", lambda read: read.size(b"ha"), True),
        (b"own/ha", lambda read: read.scan(b"ha", b"hb", 1), True),
        (b"own/ha", lambda read: read.sizes(b"h", b"i", 1), True),
        (b"own/f1", lambda read: read.get(b"ha"), True),
        (b"own/hab", lambda read: read.get(b"ha"), False),
        (b"own/hb", lambda read: read.scan(b"ha", b"hb", 1), False),
        (b"its/ha", lambda read: read.get(b"ha"), False),
    ],
)
def test_a_read_meets_what_it_looks_at_or_remembers_and_nothing_else(changed, look, met):
    read = NarrowRead(SimpleNamespace(records=NO_RECORDS), None, "own", b"own/", 1)
    read.watch([changed], (b"s", b"f"))
    look(read)
    assert read.met_unsettled == met


@pytest.mark.parametrize("leased", [True, False])
def test_a_read_passes_the_writes_of_other_files_only_under_a_lease(leased):
    serve, passed = Requests._serve, []

    def serve_and_look(requests, leader, connection, request, prefix):
        behind, held = leader.unsettled_addresses(), len(leader.unanswered())
        until = leader._leased_until
        with mock.patch.object(leader, "_leased_until", lambda now: until(now) * (leased or not behind)):
            serve(requests, leader, connection, request, prefix)
        if behind and request.method in NARROW_READS:
            passed.append(len(leader.unanswered()) == held)

    with mock.patch.object(Requests, "_serve", serve_and_look):
        simulate(0, "files", **plan("put", "get", think_seconds=0.01, sync_seconds=0.02))
    assert passed
    assert any(passed) == leased
