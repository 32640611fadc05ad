"""A host that serves nobody says so, and mends itself."""

import datetime
import ipaddress
import os
import signal
from contextlib import suppress

import psutil
import pytest
from botocore.exceptions import SSLError
from cryptography import x509

from crushstore.host.certificates import invalid_certificates
from crushstore.wire import tls
from deploy.trust import certificates
from monitors.etcd import __main__ as etcd
from tests.cluster import eventually, needs


@pytest.fixture(scope="module")
def host(new_module_cluster, tmp_path_factory):
    return new_module_cluster("--data", tmp_path_factory.mktemp("drive") / "osd", "--listen", "0.0.0.0")


def problems(host):
    status = host.status()
    return status["health"], {problem["code"] for problem in status["problems"]}


def test_a_certificate_for_every_address_names_the_machines(host):
    names = certificates.load(host.folder, tls.CERTIFICATE).extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )
    own = {each.address for found in psutil.net_if_addrs().values() for each in found if each.family.name == "AF_INET"}
    assert set(map(ipaddress.ip_address, own)) <= set(names.value.get_values_for_type(x509.IPAddress))


def test_a_frozen_gateway_is_reported_and_replaced(host):
    frozen = [daemon.pid for name, daemon in host.daemons().items() if name.startswith("gateway")]
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    eventually(lambda: host.daemons()["gateway.0"].state == "restarting")
    health, codes = problems(host)
    assert health == "warning" and "daemon_failed" in codes
    assert host.s3().list_buckets()["Buckets"] == []
    assert host.pid("gateway.0") not in frozen


def test_certificates_that_were_made_while_the_clock_was_ahead_are_reported_and_renewed(host, monkeypatch):
    ahead = certificates._now() + datetime.timedelta(days=40)
    os.kill(supervisor := host.folder.supervisor_pid(), signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(certificates, "_now", lambda: ahead)
            patch.setattr(certificates, "AUTHORITY_VALID_FROM", ahead)  # As 0.1.0 made it.
            (host.folder.tls / tls.AUTHORITY).unlink()
            certificates.ensure_authority(host.folder, host.folder.config().cluster)
            certificates.renew_here(host.folder, host.folder.config())
        assert len(list(invalid_certificates(host.folder))) == 2
    finally:
        os.kill(supervisor, signal.SIGCONT)

    def serves():
        with suppress(SSLError):
            return host.s3().list_buckets()

    eventually(serves)
    assert "certificate_invalid" not in problems(host)[1]
    # It has just renewed, so it does not look again for a minute.
    monkeypatch.setattr(certificates, "_now", lambda: ahead)
    certificates.renew_here(host.folder, host.folder.config())
    health, codes = problems(host)
    assert health == "error" and "certificate_invalid" in codes


def test_a_mount_may_not_hide_what_the_daemons_need(host):
    needs("fusermount3", devices=["/dev/fuse"])
    data = host.folder.data_path(host.folder.config().osds[0])
    for place in data, data.parent, data / "values", host.folder.run:
        assert "would hide" in host.fails("mount", "bucket", place)


@pytest.mark.parametrize("prefixes", [["experimental-"], ["experimental-", ""], [""]], ids=["3.5", "3.6", "3.7"])
def test_etcd_gets_the_option_by_the_name_that_it_knows(tmp_path, prefixes):
    names = [f"{prefix}peer-skip-client-san-verification" for prefix in prefixes]
    program = tmp_path / "etcd"
    program.write_text("#!/bin/sh\n" + "".join(f"echo '  --{name} false' >&2\n" for name in names))
    program.chmod(0o755)
    assert etcd._skip_address_check(program, {}) == names[-1]
