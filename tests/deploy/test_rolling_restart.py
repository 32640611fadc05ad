from tests.deploy.register_load import RegisterLoad


def test_every_daemon_restarts_under_load_and_no_request_fails(new_cluster):
    cluster = new_cluster()
    before = cluster.daemons()
    with RegisterLoad([cluster], cluster.new_bucket()) as load:
        load.goes_on()
        cluster.run("restart")
        load.goes_on()
    assert load.failures == []
    assert all(daemon.pid not in (None, before[name].pid) for name, daemon in cluster.daemons().items())

    cluster.run("osd", "stop", 0)
    survivor = cluster.pid("osd.1")
    assert "nothing was restarted" in cluster.fails("restart", "osd.1", "--timeout", 1)
    assert cluster.pid("osd.1") == survivor
