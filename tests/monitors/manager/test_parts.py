import asyncio
import socket
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
import uvloop
from starlette.responses import Response

from crushstore.admin.hosts import SILENCE_SECONDS, HostReport, ReportHost
from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder
from crushstore.host.gateway_counters import GatewayCounters, OperationCounters
from monitors.host_reports import HostReports
from monitors.manager import server
from monitors.manager.history import History, quantile
from monitors.manager.tokens import LIFETIME_SECONDS, Tokens


@pytest.mark.parametrize("purpose", LIFETIME_SECONDS)
def test_a_pass_expires_and_cannot_be_extended(tmp_path, monkeypatch, purpose):
    tokens = Tokens(Folder(tmp_path))
    issued = tokens.issue(purpose)
    assert [other for other in LIFETIME_SECONDS if tokens.is_pass(other, issued)] == [purpose]
    later = time.time() + LIFETIME_SECONDS[purpose] + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not tokens.is_pass(purpose, issued)
    assert not tokens.is_pass(purpose, f"1.{int(later) + 100}.{issued.split('.')[2]}")


def test_token_files_are_private_and_an_empty_one_admits_nobody(tmp_path):
    tokens = Tokens(Folder(tmp_path))
    token, path = tokens.get("admin"), tokens.path("admin")
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text(f"\ufeff{token}\r\n", encoding="utf-8")
    assert tokens.is_token("admin", token)
    path.write_text("")
    with pytest.raises(CrushstoreError, match="--rotate"):
        tokens.is_token("admin", "")


def osds(*written):
    return SimpleNamespace(osds=[SimpleNamespace(id=n, counters={"written_bytes": w}) for n, w in enumerate(written)])


def test_rates_ignore_a_newcomers_past_and_survive_a_restart():
    history = History()
    for second, status in enumerate([osds(1000), osds(1100, 10**9), osds(100, 10**9)]):
        history.add(status, [], second, second)
    assert [point.written_bytes for point in history.points] == [100, 100]


def test_gateways_of_all_hosts_add_up():
    def hosts(count):
        counters = OperationCounters({200: 3 * count, 503: count})
        counters.latencies[1] = 4 * count
        return [HostReport(name, [], [GatewayCounters(0, 7, 0, {"GetObject": counters})]) for name in "ab"]

    history = History()
    history.add(osds(), hosts(1), 0, 0)
    history.add(osds(), hosts(11), 2, 2)
    (point,) = history.points
    assert (point.requests, point.errors, point.median_seconds) == (40, 10, pytest.approx(0.00075))


def test_quantiles_at_the_edges():
    assert quantile([0] * 16, 0.5) is None
    assert quantile([0] * 15 + [1], 0.5) == 30


def test_a_host_that_stops_reporting_is_silent_until_it_is_removed():
    now = 0
    reports = HostReports(lambda: now)
    hosts = dict.fromkeys(("gateway", "disks", "client"))
    cluster_map = SimpleNamespace(hosts=hosts, osds={0: SimpleNamespace(host="disks")}, monitors=())

    def silence():
        return {report.host: report.silent for report in reports.latest(cluster_map)}

    reports.take(ReportHost(HostReport("gateway", [], [])))
    assert silence() == {"gateway": False}
    now = SILENCE_SECONDS
    assert silence() == {"gateway": True, "disks": True}
    del hosts["gateway"]
    assert silence() == {"disks": True}


@pytest.mark.parametrize("first", [b"", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"], ids=["at once", "after an answer"])
@pytest.mark.parametrize("drip", [b"", b"G"], ids=["silent", "slow"])
def test_a_caller_that_never_ends_its_head_is_dropped_but_a_slow_answer_is_not(monkeypatch, first, drip):
    monkeypatch.setattr(server, "HEAD_SECONDS", 0.1)

    async def app(*arguments):
        await asyncio.sleep(0.2)
        await Response("the answer")(*arguments)

    async def call():
        listening, web, heard = socket.create_server(("127.0.0.1", 0)), server.new_server(app), b""
        web.config.timeout_keep_alive = 1000
        serving = asyncio.create_task(web.serve([listening]))
        reader, writer = await asyncio.open_connection(*listening.getsockname())
        writer.write(first)
        async with asyncio.timeout(30):
            with suppress(ConnectionError):
                while not reader.at_eof():
                    writer.write(drip)
                    with suppress(TimeoutError):
                        heard += await asyncio.wait_for(reader.read(1000), 0.03)
        writer.close()
        web.should_exit = True
        await serving
        return heard

    assert uvloop.run(call()).endswith(b"the answer") == bool(first)
