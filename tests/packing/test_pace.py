from types import SimpleNamespace

from osd.packing.pace import Pace


def test_an_idle_osd_yields_to_the_clients_of_another_and_does_not_pass_that_on():
    clock = SimpleNamespace(now=0.0)
    core = SimpleNamespace(context=SimpleNamespace(monotonic=lambda: clock.now), requests=SimpleNamespace(count=0))
    pace = Pace(core)
    assert not pace.clients_busy
    pace.note_busy_holder()
    clock.now = 1
    assert pace.clients_busy and not pace.own_clients_busy
    clock.now = 60
    assert not pace.clients_busy
    core.requests.count += 10
    assert pace.clients_busy and pace.own_clients_busy
