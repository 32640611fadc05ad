"""The log and notifications, through the commands and boto3, with a real receiver."""

import json
import os
import signal
import subprocess

import pytest
from botocore.exceptions import ClientError

import crushstore
from tests.cluster import eventually
from tests.feed.receiver import receiving


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


def configure(s3, bucket, *queues):
    s3.put_bucket_notification_configuration(Bucket=bucket, NotificationConfiguration={"QueueConfigurations": queues})


def queue(name, *events, rule_id="rule", **filters):
    rules = [{"Name": name.title(), "Value": value} for name, value in filters.items()]
    wanted = {"Id": rule_id, "QueueArn": f"arn:aws:sqs:::{name}", "Events": [f"s3:{event}" for event in events]}
    return wanted | ({"Filter": {"Key": {"FilterRules": rules}}} if rules else {})


def test_the_log_says_who_did_what_through_each_front_end(cluster, bucket, fs):
    assert "log keep" in cluster.fails("log", "show", bucket)
    fs.pipe(f"{bucket}/before", b"")
    cluster.run("log", "keep", bucket, "30d")
    following = cluster.popen("log", "show", f"{bucket}/team1", "--follow", "--json", stdout=subprocess.PIPE)
    try:
        ana = cluster.json("user", "add", f"ana-{bucket}")
        cluster.run("share", f"{bucket}/team1", "--with", ana["name"], "--write")
        cluster.s3(ana).put_object(Bucket=bucket, Key="team1/é\nforged", Body=b"12345")
        fs.pipe(f"{bucket}/team10/other", b"")
        cluster.run("mv", f"{bucket}/team1/é\nforged", f"{bucket}/moved")
        cluster.s3().delete_object(Bucket=bucket, Key="moved")
        live = [json.loads(following.stdout.readline()) for _ in range(2)]
    finally:
        following.send_signal(signal.SIGINT)
        following.communicate()
    assert live == cluster.json("log", "show", f"{bucket}/team1")
    assert [(row["action"], row["target"]) for row in live] == [("put", ""), ("rename", "moved")]
    assert (live[0]["address"], live[0]["size"]) == ("127.0.0.1", 5)
    rows = cluster.json("log", "show", bucket, "--since", "1h")
    assert [(row["action"], row["key"], row["user"], row["via"]) for row in rows] == [
        ("configure", "", "admin", "command"),
        ("user", "", "admin", "command"),
        ("configure", "", "admin", "command"),
        ("put", "team1/é\nforged", ana["name"], "s3"),
        ("put", "team10/other", "admin", "python"),
        ("rename", "moved", "admin", "command"),
        ("delete", "moved", "admin", "s3"),
    ]
    assert f"shared with {ana['name']} writing {bucket}/team1/" in rows[2]["detail"]
    assert len(cluster.run("log", "show", bucket).stdout.splitlines()) == 1 + len(rows)
    assert cluster.json("log", "show")[-1]["detail"] == f"added {ana['name']}"
    assert cluster.json("log", "show", f"{bucket}/nothing") == []


def test_a_long_log_comes_in_the_order_of_time(cluster, bucket):
    keys = [f"{folder}/{number}" for folder in "abc" for number in range(300)] + ["a/last"]
    with crushstore.connect(cluster.directory) as store:
        found = store.bucket(bucket)
        found.log.keep(3600)
        for start in range(0, len(keys), 300):
            found.each("put", [(key, b"") for key in keys[start : start + 300]])
        rows = [row for row in found.log.rows() if row.key]
    assert sorted(row.key for row in rows) == sorted(keys)
    assert [row.time_ns for row in rows] == sorted(row.time_ns for row in rows)


def test_no_key_erases_the_log_by_removing_the_bucket(cluster, bucket, tmp_path):
    cluster.run("log", "keep", bucket, "1d")
    with pytest.raises(ClientError, match="keeps a log"):
        cluster.s3().delete_bucket(Bucket=bucket)
    cluster.run("login", cluster.endpoint, "--dir", tmp_path / "login", env=cluster.env)
    assert "keeps a log" in cluster.fails("rm", "-r", bucket, "--dir", tmp_path / "login")
    cluster.run("rm", "-r", bucket)


def test_configurations_that_are_refused(cluster, bucket):
    s3 = cluster.s3()
    assert "QueueConfigurations" not in s3.get_bucket_notification_configuration(Bucket=bucket)
    assert "http://" in cluster.fails("notify", "add", bucket, "file:///etc/passwd")
    cluster.run("notify", "add", bucket, "http://user:secret@127.0.0.1:9/path?token=secret")
    assert "secret" not in cluster.run("notify", "list").stdout
    for queues, why in (
        ([queue("unknown", "ObjectCreated:*")], "no webhook"),
        ([queue(bucket, "ObjectCreated:*") | {"QueueArn": "http://127.0.0.1:9/"}], "operator"),
        ([queue(bucket, "Replication:*")], "not an event"),
        ([queue(bucket, "ObjectCreated:*"), queue(bucket, "ObjectCreated:Put", rule_id="2", prefix="a")], "overlap"),
    ):
        with pytest.raises(ClientError, match=why):
            configure(s3, bucket, *queues)
    with pytest.raises(ClientError, match="AccessDenied"):
        configure(cluster.s3(cluster.json("user", "add", f"eve-{bucket}")), bucket, queue(bucket, "ObjectCreated:*"))
    cluster.run("notify", "remove", bucket)
    assert "no webhook" in cluster.fails("notify", "remove", bucket)


def test_events_arrive_in_order_through_an_outage_and_a_restart(new_cluster, receiver):
    cluster = new_cluster()
    s3, bucket = cluster.s3(), cluster.new_bucket()
    cluster.run("notify", "add", "hook", receiver.url)
    queues = [
        queue("hook", "ObjectCreated:*", "ObjectTagging:Put", prefix="in/", suffix=".csv"),
        queue("hook", "ObjectRemoved:*", rule_id="gone"),
    ]
    configure(s3, bucket, *queues)
    assert s3.get_bucket_notification_configuration(Bucket=bucket)["QueueConfigurations"] == queues
    s3.put_object(Bucket=bucket, Key="in/skipped.txt", Body=b"")
    etag = s3.put_object(Bucket=bucket, Key="in/a b+é.csv", Body=b"123")["ETag"].strip('"')
    s3.copy_object(Bucket=bucket, Key="in/copy.csv", CopySource=f"{bucket}/in/skipped.txt")
    s3.put_object_tagging(Bucket=bucket, Key="in/copy.csv", Tagging={"TagSet": [{"Key": "a", "Value": "b"}]})
    cluster.run("rm", f"{bucket}/in/skipped.txt")
    eventually(lambda: len(receiver.records) == 4)
    assert sorted(receiver.told()) == [
        ("ObjectCreated:Copy", "in/copy.csv"),
        ("ObjectCreated:Put", "in/a b+é.csv"),
        ("ObjectRemoved:Delete", "in/skipped.txt"),
        ("ObjectTagging:Put", "in/copy.csv"),
    ]
    file = next(each["s3"]["object"] for each in receiver.records if each["eventName"] == "ObjectCreated:Put")
    assert (file["key"], file["size"], file["eTag"]) == ("in/a+b%2B%C3%A9.csv", 3, etag)

    receiver.status = 503
    for size in range(20):
        s3.put_object(Bucket=bucket, Key="in/again.csv", Body=bytes(size))
    eventually(lambda: "notify_stuck" in [problem["code"] for problem in cluster.status()["problems"]])
    assert "HTTP 503" in cluster.run("notify", "list").stdout and receiver.refused < 10
    assert "never be sent" in cluster.fails("notify", "remove", "hook")
    cluster.down()
    receiver.records, receiver.status = [], 200
    cluster.up()
    eventually(lambda: len(receiver.records) == 20)
    assert [each["s3"]["object"]["size"] for each in receiver.records] == [*range(20)]
    eventually(lambda: cluster.status()["health"] == "ok")
    runner = cluster.pid("runner")
    cluster.run("notify", "remove", "hook")
    assert "QueueConfigurations" not in s3.get_bucket_notification_configuration(Bucket=bucket)
    eventually(lambda: not os.path.exists(f"/proc/{runner}"))
