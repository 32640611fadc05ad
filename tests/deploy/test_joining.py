import asyncio
import datetime
import shutil
import ssl
from contextlib import closing

import msgspec
import pytest
import uvloop

from crushstore.admin import calls
from crushstore.errors import CrushstoreError
from crushstore.folder import connect
from crushstore.host.durable import write_durably
from crushstore.host.network import environment
from crushstore.placement.cluster_map import Address, EtcdMember
from crushstore.wire import greeting, hosts, tls
from crushstore.wire.framing import encode_frame
from crushstore.wire.messages import NewMap, WatchMap
from deploy.trust import certificates, enrolment, tokens
from tests.cluster import Cluster, eventually
from tests.hosts import join


@pytest.fixture(scope="module")
def first(new_module_cluster):
    """It began closed, with a file in it."""
    cluster = new_module_cluster()
    cluster.run("mkdir", "early")
    cluster.run("put", "-", "early/k", input="from the laptop")
    assert "--host" in cluster.fails("token")
    cluster.down()
    cluster.up("--host", "127.0.0.1")
    return cluster


def daemon_endpoints(cluster):
    config = cluster.folder.config()
    return [config.local_monitor.endpoint, config.osds[0].endpoint]


def ask_for_map(endpoint, files=None, hello=None):
    """What a daemon sends, after its greeting, to a peer with the certificate in that folder."""

    async def ask():
        context = tls.new_context(server=False)
        context.verify_mode = ssl.CERT_NONE
        if files:
            context.load_cert_chain(files / tls.CERTIFICATE, files / tls.KEY)
        reader, writer = await asyncio.open_connection(*hosts.split_endpoint(endpoint), ssl=context)
        writer.write(msgspec.json.encode(hello or greeting.Greeting()) + b"\n" + b"".join(encode_frame([WatchMap(0)])))
        try:
            await reader.readline()
            return await reader.read(100)
        finally:
            writer.close()

    try:
        return uvloop.run(ask())
    except OSError:
        return b""


def try_to_join(new_cluster, token, *arguments):
    host = new_cluster(start=False)
    message = host.fails("join", token, "--host", "127.0.0.9", "--port", host.port, "--detach", *arguments)
    assert not host.folder.has_cluster() and not (host.folder.tls / tls.CERTIFICATE).exists()
    return message


def refusal_of(host, call):
    async def ask():
        with closing(await connect(host.directory)) as client:
            await client.ask_monitor(call)

    with pytest.raises(CrushstoreError) as refused:
        uvloop.run(ask())
    return str(refused.value)


def test_a_token_works_once_and_not_for_long(first, new_cluster):
    brief = first.run("token", "--expires", 1).stdout.strip()
    token = first.run("token").stdout
    assert token.count("\n") == 1
    assert "name" in try_to_join(new_cluster, token, "--name", first.folder.config().host)
    client = new_cluster(start=False)
    joined = client.run("join", f" {token}\r\n", "--host", "127.0.0.8", "--port", client.port, "--detach")
    assert "every bucket" in joined.stderr
    assert client.run("cat", "early/k").stdout == "from the laptop"
    assert not certificates.can_issue(client.folder)
    assert "cannot admit a host" in refusal_of(client, calls.AdmitHost("friend", "0" * 32, monitor=True))
    for_another = calls.AddMonitor(Address("friend", "monitor"), EtcdMember("", ""))
    assert "cannot add a monitor for friend" in refusal_of(client, for_another)
    assert "used already" in try_to_join(new_cluster, token)
    assert "not a whole token" in try_to_join(new_cluster, token[:30])
    eventually(lambda: not tokens._is_live(first.folder, first.directory / tokens._name(tokens.parse(brief).secret)))
    assert "expired" in try_to_join(new_cluster, brief)


def test_the_secret_goes_only_to_the_host_that_the_token_names(first):
    token = tokens.parse(first.run("token").stdout)
    application = enrolment.Application(
        "x", certificates.signing_request(first.folder, first.folder.config()), token.secret
    )
    with pytest.raises(Exception, match="holds another key"):
        uvloop.run(enrolment.apply(token.endpoint, "0" * 32, application))
    tokens.check(first.folder, token.secret, monitor=False)


def certify(folder, config, issuer):
    request = certificates.read_request(certificates.signing_request(folder, config))
    write_durably(folder.tls / tls.CERTIFICATE, certificates.issue(issuer, config.host, request))


def test_only_an_admitted_key_with_the_clusters_certificate_is_served(first, tmp_path):
    config = first.folder.config()
    foreign, unlisted = (Cluster(tmp_path / name).folder for name in ("foreign", "unlisted"))
    for folder in (foreign, unlisted):
        folder.make_private_folders()
    # An admitted name and key, under another cluster's authority.
    certificates.ensure_authority(foreign, config.cluster)
    shutil.copy(first.folder.tls / tls.KEY, foreign.tls)
    certify(foreign, config, issuer=foreign)
    # An admitted name and our authority, with another key.
    certify(unlisted, config, issuer=first.folder)
    for endpoint in daemon_endpoints(first):
        assert ask_for_map(endpoint, first.folder.tls)
        assert [ask_for_map(endpoint, files) for files in (None, foreign.tls, unlisted.tls)] == [b""] * 3


@pytest.mark.parametrize(("hello", "verdict"), [(greeting.Greeting(0, 0), "old"), (greeting.Greeting(99, 98), "new")])
def test_a_peer_of_a_distant_release_is_refused_by_name(first, hello, verdict):
    endpoint = daemon_endpoints(first)[0]
    assert ask_for_map(endpoint, first.folder.tls, greeting.Greeting(99, greeting.PROTOCOL))
    assert not ask_for_map(endpoint, first.folder.tls, hello)
    eventually(lambda: f"host {first.folder.config().host} is too {verdict}" in first.log_tails(lines=1000))


def test_a_message_may_gain_fields():
    from crushstore.wire.framing import FrameReader

    later = [*msgspec.to_builtins(WatchMap(7)), "a field of a later release"]
    assert FrameReader().feed(b"".join(encode_frame([later]))) == [WatchMap(7)]


def test_a_removed_host_is_cut_off_and_cannot_renew(first, new_cluster):
    host = join(new_cluster, first, "leaver", "127.0.0.7", osds=0)

    async def watch_until_cut():
        heard = asyncio.Queue()

        class Receiver:
            def received(self, connection, messages):
                heard.put_nowait(messages[0])

            def closed(self, connection):
                heard.put_nowait("closed")

        environment(host.folder).network.connect(first.folder.config().local_monitor, Receiver()).send(WatchMap(0))
        assert isinstance(await heard.get(), NewMap)
        await asyncio.to_thread(first.run, "host", "remove", "leaver")
        while await asyncio.wait_for(heard.get(), 60) != "closed":
            pass

    uvloop.run(watch_until_cut())
    assert [ask_for_map(endpoint, host.folder.tls) for endpoint in daemon_endpoints(first)] == [b"", b""]
    host.fails("cat", "early/k")
    assert "leaver" not in first.run("host", "list").stdout
    renewal = enrolment.Application("leaver", certificates.signing_request(host.folder, host.folder.config()))
    token = tokens.parse(first.run("token").stdout)
    with pytest.raises(Exception, match="was removed"):
        uvloop.run(enrolment.apply(token.endpoint, token.key.hex(), renewal))


@pytest.mark.parametrize("days_left", [10, -0.5])
def test_a_certificate_is_renewed_near_its_end_and_after_it(first, new_cluster, monkeypatch, days_left):
    host = join(new_cluster, first, f"renewer{days_left}", "127.0.0.6", osds=0)
    host.down()
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "LIFETIME", datetime.timedelta(days=days_left))
        certify(host.folder, host.folder.config(), issuer=first.folder)
    assert bool(ask_for_map(daemon_endpoints(first)[0], host.folder.tls)) == (days_left > 0)
    host.up()
    assert not certificates.needs_renewal(host.folder, host.folder.config())
    assert host.run("cat", "early/k").stdout == "from the laptop"


def test_a_running_daemon_takes_up_a_renewed_certificate(first):
    context = tls.new_context(server=False)
    context.verify_mode = ssl.CERT_NONE
    context.load_cert_chain(first.folder.tls / tls.CERTIFICATE, first.folder.tls / tls.KEY)

    async def shown():
        _, writer = await asyncio.open_connection(*hosts.split_endpoint(daemon_endpoints(first)[1]), ssl=context)
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.close()
        return ssl.DER_cert_to_PEM_cert(certificate)

    certificates.renew_here(first.folder, first.folder.config())
    eventually(lambda: uvloop.run(shown()) == (first.folder.tls / tls.CERTIFICATE).read_text())
