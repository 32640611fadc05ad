import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import httpx
import psutil
import pytest

from tests.cluster import free_ports, needs

ROOT = Path(__file__).parents[2]
SMALL = "bench", "small-files", "--files", 60, "--concurrency", 4, "--warm-up", 0


def test_it_starts_both_systems_and_leaves_only_its_report(new_cluster, tmp_path):
    needs("java", "jcmd")
    options = "--large", "5M", "--scratch", tmp_path / "scratch", "--port", free_ports(80)
    printed = new_cluster(start=False).run(*SMALL, *options, cwd=tmp_path, timeout=290).stdout
    report = json.loads((tmp_path / "small-files.json").read_text())
    assert [row["name"] for row in report["speed"]][:5] == ["create", "read", "stat", "list", "delete"]
    for row in report["speed"]:
        assert row["ratio"] == row["medians"]["crushstore"] / row["medians"]["HDFS"]
        assert f"{row['ratio']:.1f}x" in printed
    design = {row["name"]: row["medians"] for row in report["design"]}
    assert design["requests to create a file"]["HDFS"] >= 3
    assert design["requests to read a file"]["HDFS"] >= 1
    assert design["reads while it is stopped"]["HDFS"] == 0 < design["reads while it is stopped"]["crushstore"]
    assert min(design["memory at all the files"].values()) > 1
    assert "create, files/s" in "".join(ElementTree.parse(tmp_path / "small-files.svg").getroot().itertext())
    assert not list((tmp_path / "scratch").iterdir())
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(tmp_path) in str(each.info["cmdline"])]


def test_in_systems_of_the_users_own_it_leaves_nothing_and_stops_nothing(cluster, tmp_path):
    needs("java", "jcmd")
    script, port = ["bash", ROOT / "crushstore/bench/hdfs"], free_ports(40)
    subprocess.run([*script, "up", tmp_path / "hdfs", str(port)], check=True)
    try:
        pids, buckets = cluster.pids(), cluster.run("ls").stdout
        own = "--dir", cluster.directory, "--hdfs", f"hdfs://127.0.0.1:{port}"
        report = cluster.json(*SMALL, "--large", 0, "--scratch", tmp_path, "--output", tmp_path, *own)
        assert all(row["ratio"] for row in report["speed"]) and not report["design"]
        assert (cluster.pids(), cluster.run("ls").stdout) == (pids, buckets)
        state = f"http://127.0.0.1:{port + 1}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
        assert httpx.get(state, trust_env=False).json()["beans"][0]["FilesTotal"] == 1
    finally:
        subprocess.run([*script, "down", tmp_path / "hdfs"], check=True)


def test_without_java_it_measures_our_side_and_says_so(cluster, tmp_path):
    options = "--large", 0, "--scratch", tmp_path, "--dir", cluster.directory, "--json"
    done = cluster.run(*SMALL, *options, cwd=tmp_path, env=cluster.base_env | {"PATH": str(tmp_path)})
    assert "it needs java" in done.stderr
    assert [list(row["medians"]) for row in json.loads(done.stdout)["speed"]] == [["crushstore"]] * 5


@pytest.mark.parametrize("wrong", [("--files", 0), ("--size", "big"), ("--size", "1G"), ("--hdfs", "file:///")])
def test_a_wrong_option_is_refused(new_cluster, wrong):
    message = new_cluster(start=False).fails("bench", "small-files", *wrong)
    assert wrong[0] in message or "not a size" in message
