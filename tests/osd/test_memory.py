from unittest import mock

from osd.methods.shard.state import Shard
from osd.replication.requests import Requests
from tests.simulator.simulation import simulate


def test_an_idle_shard_does_not_keep_the_data_of_its_last_call():
    """A value that is put points into the frame that it came in, and would keep all of that alive."""
    serve, kept = Requests._serve, []

    def serve_and_look(requests, leader, connection, request, prefix):
        serve(requests, leader, connection, request, prefix)
        if shard := leader.memory.get(request.name, {}).get(Shard):
            kept.append(len(shard.stored.changes))

    with mock.patch.object(Requests, "_serve", serve_and_look):
        simulate(0, "files", faults=("crash",))
    assert kept and not any(kept)
