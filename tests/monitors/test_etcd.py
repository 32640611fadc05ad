"""Several monitors on real etcd members, with hosts on loopback addresses."""

import shutil
import ssl

import httpx
import pytest

from deploy.trust import certificates
from monitors.etcd import member
from tests.cluster import eventually, needs
from tests.hosts import join, open_cluster

needs("etcd")


def voters(host):
    return {monitor["name"] for monitor in host.json("monitor", "list") if monitor["votes"]}


def peer_port_answers(host, certificate, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(member.Files(host.folder).certificate)
    if certificate:
        context.load_cert_chain(certificate, key)
    try:
        url = f"{member.peer_url(host.folder.config())}/version"
        return httpx.get(url, verify=context, trust_env=False).is_success
    except httpx.HTTPError, ssl.SSLError:
        return False


def test_use_etcd_needs_an_open_cluster_and_the_program(new_cluster):
    cluster = new_cluster("--no-gateway", "--osds", 1)
    assert "--host" in cluster.fails("monitor", "use-etcd")
    assert "only monitor" in cluster.fails("monitor", "remove", cluster.folder.config().host)
    cluster.down()
    cluster.up("--host", "127.0.0.1")
    assert "apt install etcd-server" in cluster.fails("monitor", "use-etcd", env=cluster.base_env | {"PATH": ""})
    assert cluster.json("monitor", "list")[0]["store"] == "embedded"


@pytest.mark.timeout(600)
def test_a_quorum_outlives_any_monitor_and_a_dead_one_is_replaced(new_cluster, tmp_path):
    a = open_cluster(new_cluster, "--no-gateway", "--osds", 1)
    first = a.folder.config().host
    a.run("config", "set", "heal_after_seconds", 111)
    a.run("monitor", "use-etcd")
    assert "already" in a.run("monitor", "use-etcd").stdout
    b = new_cluster(start=False)
    asks = "--host", "127.0.0.2", "--port", b.port, "--monitor", "--detach"
    assert "token --monitor" in b.fails("join", a.run("token").stdout, *asks)
    assert not certificates.can_issue(b.folder)
    b = join(new_cluster, a, "b", "127.0.0.2", "--monitor")
    c = join(new_cluster, a, "c", "127.0.0.3", "--monitor")
    eventually(lambda: voters(c) == {first, "b", "c"})
    assert c.json("config", "get")["heal_after_seconds"] == 111
    assert "min_copies will be 2" in c.run("config", "set", "copies", 3).stderr
    eventually(lambda: c.json("config", "get")["min_copies"] == 2)
    b.wait()

    # Only members get in: not even a host of the cluster with its own certificate.
    theirs = member.Files(a.folder)
    kept = [shutil.copy(path, tmp_path) for path in (theirs.certificate, theirs.key)]
    eventually(lambda: peer_port_answers(b, *kept))
    assert not peer_port_answers(b, None, None)
    assert not peer_port_answers(b, c.folder.tls / "host.pem", c.folder.tls / "host.key")

    a.kill()
    b.run("config", "set", "heal_after_seconds", 222)
    eventually(lambda: c.status()["pgs"]["degraded"] == 64)
    eventually(lambda: voters(b) == {"b", "c"})
    assert "no quorum" in b.fails("monitor", "remove", "c")

    c.kill()
    eventually(lambda: "no_quorum" in {problem["code"] for problem in b.status()["problems"]})
    c.up()
    b.run("config", "set", "heal_after_seconds", 333)

    b.run("monitor", "remove", first)
    eventually(lambda: peer_port_answers(b, member.Files(c.folder).certificate, member.Files(c.folder).key))
    eventually(lambda: member.load(a.folder).own.certificate not in member.Files(b.folder).loaded.read_text())
    d = join(new_cluster, b, "d", "127.0.0.4", "--monitor", osds=0)
    eventually(lambda: voters(d) == {"b", "c", "d"})
    assert not peer_port_answers(b, *kept)

    # The first host comes back as one without a monitor.
    a.up()
    eventually(lambda: not member.uses_etcd(a.folder))
    assert set(a.daemons()) == {"osd.0"} and not certificates.can_issue(a.folder)
    a.wait()
    assert a.json("config", "get")["heal_after_seconds"] == 333

    # A live monitor can leave too, down to the last one.
    d.run("monitor", "remove", "d")
    eventually(lambda: voters(b) == {"b", "c"})
    b.run("monitor", "remove", "c")
    c.run("config", "set", "heal_after_seconds", 444)
    assert voters(a) == {"b"}
