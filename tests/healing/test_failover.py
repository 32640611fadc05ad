import os
import signal

import pytest
import uvloop

from benchmarks.checked_load import CheckedLoad
from crushstore import folder
from crushstore.errors import UnavailableError
from crushstore.wire.osd_reports import ListObjects
from tests.cluster import eventually


def is_up(cluster, osd):
    return cluster.status()["osds"][osd]["up"]


def assert_unharmed(cluster, load):
    cluster.wait()
    assert load.faults == []
    assert load.read_everything() == []
    assert cluster.json("scrub")["damaged"] == 0


def test_no_request_fails_or_goes_back_in_time_through_kills_a_freeze_and_growth(new_cluster):
    cluster = new_cluster()
    with CheckedLoad(cluster.aws, "load") as load:
        for osd in range(3):
            load.advance()
            os.kill(eventually(lambda osd=osd: cluster.pid(f"osd.{osd}")), signal.SIGKILL)
        load.advance()
        cluster.wait()
        os.kill(frozen := cluster.pid("osd.1"), signal.SIGSTOP)
        try:
            eventually(lambda: not is_up(cluster, 1))
            load.advance()
        finally:
            os.kill(frozen, signal.SIGCONT)
        load.advance()
        cluster.run("osd", "add")
        cluster.wait()
    assert_unharmed(cluster, load)
    assert cluster.status()["osds"][3]["pgs"] > 40


def test_a_lost_osd_is_rebuilt_elsewhere_so_that_two_more_can_go(new_cluster):
    cluster = new_cluster("--osds", 4)
    cluster.run("config", "set", "heal_after_seconds", 1)
    with CheckedLoad(cluster.aws, "load") as load:
        load.advance(100)
        cluster.run("osd", "stop", 0)
        cluster.wait()
    cluster.run("config", "set", "min_copies", 1)
    cluster.run("osd", "stop", 1)
    cluster.run("osd", "stop", 2)
    assert load.faults == []
    assert load.read_everything() == []


def test_a_returning_osd_copies_only_what_it_missed(new_cluster):
    cluster = new_cluster()
    s3, bucket = cluster.s3(), cluster.new_bucket()
    for number in range(20):
        s3.put_object(Bucket=bucket, Key=f"old{number}", Body=os.urandom(200_000))
    values = cluster.directory / "osd.2" / "values"
    cluster.run("osd", "stop", 2)
    before = set(values.glob("*/*"))
    s3.put_object(Bucket=bucket, Key="new", Body=os.urandom(200_000))
    with CheckedLoad(cluster.aws, "load", large_share=0) as load:
        load.advance(900)  # More than the logs hold, so ranges are compared too.
    cluster.run("osd", "start", 2)
    assert_unharmed(cluster, load)
    assert len(before) == 20
    assert before < set(values.glob("*/*"))
    assert len(list(values.glob("*/*"))) == 21


def test_data_flows_without_the_monitor(new_cluster, tmp_path):
    cluster = new_cluster()
    load = CheckedLoad(cluster.aws, "load")
    os.kill(monitor := cluster.pid("monitor"), signal.SIGSTOP)
    try:
        with load:
            load.advance(50)
        assert "load" in cluster.run("ls").stdout
    finally:
        os.kill(monitor, signal.SIGCONT)
    assert_unharmed(cluster, load)


def test_with_too_few_copies_a_call_fails_at_its_deadline_and_says_why(new_cluster):
    cluster = new_cluster()
    for osd in 1, 2:
        cluster.run("osd", "stop", osd)
        eventually(lambda osd=osd: not is_up(cluster, osd))

    async def call():
        client = await folder.connect(cluster.directory)
        try:
            await client.call("any", ListObjects(), seconds=0.5)
        finally:
            client.close()

    with pytest.raises(UnavailableError, match=r"too few copies are alive.* has 1 and needs 2, osd.2 is down"):
        uvloop.run(call())
