"""The manager's life under the supervisor, and what it says when the cluster is in trouble."""

import datetime
import os
import signal
import ssl

import httpx
import pytest

from deploy.trust import certificates
from tests.cluster import eventually, is_alive
from tests.monitors.manager.rig import client, total


def test_it_starts_when_asked_for_and_leaves_when_idle(new_cluster, monkeypatch):
    monkeypatch.setenv("CRUSHSTORE_MANAGER_IDLE_SECONDS", "1")
    cluster = new_cluster("--osds", 1)
    with client(cluster) as api:
        assert "manager" not in cluster.daemons()
        for _ in range(2):
            (host,) = api.get("/api/hosts").json()
            (manager,) = [each["daemon"] for each in host["processes"] if each["daemon"]["name"] == "manager"]
            assert manager["restarts"] == 0
            eventually(lambda pid=manager["pid"]: not is_alive(pid) and "manager" not in cluster.daemons())
    cluster.down()
    assert "not running" in cluster.fails("dashboard")


@pytest.fixture(scope="module")
def secure(new_module_cluster):
    return new_module_cluster("--osds", 1, "--listen", "0.0.0.0")


def test_off_loopback_it_speaks_only_https(secure):
    assert secure.run("dashboard").stdout.startswith("https://")
    with client(secure) as api:
        assert api.put("/api/settings/heal_after_seconds", json={"value": 77}).json()["heal_after_seconds"] == 77
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{secure.port + 1}/", trust_env=False, timeout=60)


def test_it_and_the_gateway_take_up_a_renewed_certificate(secure, monkeypatch):
    def shown():
        return {ssl.get_server_certificate(("127.0.0.1", secure.port + offset)) for offset in (0, 1)}

    file = secure.folder.tls / "host.pem"
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "LIFETIME", datetime.timedelta(days=10))
        certificates.renew_here(secure.folder, secure.folder.config())
    ending = file.read_text()
    secure.run("restart", *(name for name in secure.daemons() if name.startswith(("manager", "gateway"))))
    assert shown() == {ending}
    # A supervisor looks at the certificate when it starts, and every hour.
    secure.run("restart", "supervisor")
    eventually(lambda: file.read_text() != ending)
    eventually(lambda: shown() == {file.read_text()})
    with client(secure) as api:
        assert api.get("/api/status").status_code == 200


def test_rotating_ends_tokens_and_sessions_at_once(secure):
    with client(secure) as api, client(secure, "metrics") as scraper:
        session = {"Authorization": f"Bearer {api.post('/api/session').json()['token']}"}
        secure.run("dashboard", "--rotate")
        answers = api.get("/api/status"), api.get("/api/status", headers=session), scraper.get("/metrics")
        assert [answer.status_code for answer in answers] == [401] * 3
    with client(secure) as api:
        assert api.get("/api/status").status_code == 200


def test_it_comes_back_from_a_crash_and_answers_without_a_monitor(secure):
    with client(secure) as api:
        api.get("/api/status")
        monitor, manager = secure.pid("monitor"), secure.pid("manager")
        os.kill(monitor, signal.SIGSTOP)
        try:
            os.kill(manager, signal.SIGKILL)
            eventually(lambda: not is_alive(manager))
            scrape = api.get("/metrics").text
            assert total(scrape, "monitors_reachable") == 0 and total(scrape, "health") is None
            assert total(scrape, "daemon_restarts_total", daemon="manager") == 1
            refused = api.get("/api/status")
            assert refused.status_code == 503 and "no monitor" in refused.json()["message"]
        finally:
            os.kill(monitor, signal.SIGCONT)
        eventually(lambda: total(api.get("/metrics").text, "problems", code="one_drive") == 1)
