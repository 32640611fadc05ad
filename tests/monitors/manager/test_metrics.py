import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cluster import eventually, needs
from tests.hosts import join, open_cluster
from tests.monitors.manager.rig import client, total

ROOT = Path(__file__).parents[3]
RULES = ROOT / "examples/alerts.yml"


@pytest.fixture(scope="module")
def hosts(new_module_cluster):
    first = open_cluster(new_module_cluster, "--osds", 1)
    return first, join(new_module_cluster, first, "second", "127.0.0.2", "--gateway")


@pytest.fixture(scope="module")
def scrape_until(hosts):
    def scrape(name, wanted, **labels):
        text = scraper.get("/metrics").text
        return total(text, name, **labels) == wanted and text

    with client(hosts[0], "metrics") as scraper:
        yield lambda *arguments, **labels: eventually(lambda: scrape(*arguments, **labels), interval=0.3)


@pytest.fixture(scope="module")
def busy(hosts, scrape_until):
    """The first host's scrape, after requests to the second."""
    s3 = hosts[1].s3()
    s3.create_bucket(Bucket="counted")
    hosts[0].run("quota", "counted", "1M")
    for number in range(7):
        s3.put_object(Bucket="counted", Key=str(number), Body=bytes(1000))
    scrape_until("bucket_files", 7)
    return scrape_until("gateway_requests_total", 7, host="second", operation="PutObject", code="200")


def test_one_scrape_covers_every_daemon_of_every_host(busy):
    assert total(busy, "gateway_request_seconds_bucket", operation="PutObject", le="+Inf") == 7
    assert total(busy, "gateway_received_bytes_total", operation="PutObject") >= 7000
    assert total(busy, "osd_written_bytes_total") >= 7000
    assert (total(busy, "bucket_used_bytes"), total(busy, "bucket_quota_bytes")) == (7000, 1 << 20)
    assert [total(busy, name) for name in ("host_up", "osd_up", "monitor_in_quorum")] == [2, 2, 1]
    for daemon in ("supervisor", "osd.1", "gateway.0"):
        assert total(busy, "daemon_up", host="second", daemon=daemon) == 1
        assert total(busy, "daemon_cpu_seconds_total", host="second", daemon=daemon) > 0
        assert 1 << 20 < total(busy, "daemon_resident_bytes", host="second", daemon=daemon) < 1 << 30


def test_another_hosts_crash_is_counted(hosts, busy, scrape_until):
    assert total(busy, "daemon_restarts_total") == 0
    os.kill(hosts[1].pid("gateway.0"), signal.SIGKILL)
    scrape_until("daemon_restarts_total", 1, host="second", daemon="gateway.0")


def test_the_rules_and_the_manual_name_real_metrics(busy):
    # This cluster has no problem to report, and no coded chunk.
    real = {"crushstore_problems", "crushstore_coded_chunks", *re.findall(r"^# TYPE (\w+)", busy, re.MULTILINE)}
    assert set(re.findall(r"crushstore_\w+", RULES.read_text())) <= real
    section = (ROOT / "docs/dashboard.md").read_text().partition("| Metric, after")[2].partition("\n\n")[0]
    named = {name for row in section.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert {f"crushstore_{name}" for name in named} == real


def promtool(*arguments, **options):
    needs("promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_scrape(busy):
    promtool("check", "metrics", input=busy)


def test_the_alerts_fire_when_they_should():
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))
