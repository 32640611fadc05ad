"""The tools that people already use, with their default settings."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import needs
from tests.gateway.rig import MIB, keys


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def tree(tmp_path):
    sizes = {"empty": 0, "a b+c%d.txt": 10, "dir/é.bin": 200_000, "dir/deep/large": 17 * MIB}
    for name, size in sizes.items():
        path = tmp_path / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.Random(name).randbytes(size))
        # S3's times are whole seconds, so a file saved in the second of its upload looks newer than its copy.
        os.utime(path, (time.time() - 2,) * 2)
    return tmp_path / "tree"


@pytest.fixture
def run(cluster, tmp_path):
    def run(*command, **variables):
        environment = {name: value for name, value in cluster.env.items() if not name.startswith("XDG_")}
        environment |= {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8"} | variables
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_aws_cli(cluster, run, bucket, tree, tmp_path):
    def sync(source, target):
        return run(sys.executable, "-m", "awscli", "--endpoint-url", cluster.endpoint, "s3", "sync", source, target)

    assert "upload: " in sync(tree, f"s3://{bucket}/up")
    assert sync(tree, f"s3://{bucket}/up") == ""
    sync(f"s3://{bucket}/up", f"s3://{bucket}/copy")
    sync(f"s3://{bucket}/copy", tmp_path / "down")
    assert sync(f"s3://{bucket}/copy", tmp_path / "down") == ""
    assert contents(tmp_path / "down") == contents(tree)


def test_rclone(cluster, run, s3, bucket, tree):
    needs("rclone")
    settings = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": cluster.endpoint, "ENV_AUTH": "true"}
    remote = {f"RCLONE_CONFIG_STORE_{name}": value for name, value in settings.items()}
    run("rclone", "sync", tree, f"store:{bucket}/up", **remote)
    run("rclone", "move", f"store:{bucket}/up", f"store:{bucket}/moved", **remote)
    for options in [], ["--download"]:
        run("rclone", "check", *options, tree, f"store:{bucket}/moved", **remote)
    assert keys(s3, bucket) == sorted(f"moved/{name}" for name in contents(tree))


def test_s3cmd(cluster, run, s3, bucket, tree, tmp_path):
    needs("s3cmd")
    host = cluster.endpoint.removeprefix("http://")
    s3cmd = ["s3cmd", f"--host={host}", f"--host-bucket={host}", "--no-ssl"]
    run(*s3cmd, "sync", f"{tree}/", f"s3://{bucket}/")
    assert "upload" not in run(*s3cmd, "sync", f"{tree}/", f"s3://{bucket}/")
    assert "FULL_CONTROL" in run(*s3cmd, "info", f"s3://{bucket}/empty")
    run(*s3cmd, "--signature-v2", "sync", f"s3://{bucket}/", f"{tmp_path}/down/")
    assert contents(tmp_path / "down") == contents(tree)
    run(*s3cmd, "del", "--recursive", "--force", f"s3://{bucket}/")
    assert keys(s3, bucket) == []


def test_restic(cluster, run, bucket, tree, tmp_path):
    needs("restic")
    repository = {"RESTIC_REPOSITORY": f"s3:{cluster.endpoint}/{bucket}", "RESTIC_PASSWORD": "a test"}
    for command in ["init"], ["backup", tree], ["check", "--read-data"], ["restore", "latest", "-t", tmp_path / "down"]:
        run("restic", *command, **repository)
    assert contents(tmp_path / "down" / tree.relative_to("/")) == contents(tree)


def test_pyarrow(cluster, bucket):
    import pyarrow as pa
    from pyarrow import fs, parquet

    store = fs.S3FileSystem(
        endpoint_override=cluster.endpoint,
        access_key=cluster.access_key,
        secret_key=cluster.secret_key,
        region="us-east-1",
    )
    chance = random.Random(0)
    table = pa.table(
        {"id": range(3000), "blob": [chance.randbytes(8000) for _ in range(3000)], "part": ["a", "b c"] * 1500}
    )
    parquet.write_to_dataset(table, f"{bucket}/table", partition_cols=["part"], filesystem=store)
    assert parquet.read_table(f"{bucket}/table", filesystem=store).sort_by("id").to_pydict() == table.to_pydict()
    store.delete_dir(f"{bucket}/table")
    assert store.get_file_info(fs.FileSelector(bucket, recursive=True)) == []


def test_concurrent_delta_writers_lose_no_commit(cluster, bucket, second_gateway):
    import pyarrow as pa
    from deltalake import CommitProperties, DeltaTable, write_deltalake

    url, gateways = f"s3://{bucket}/delta", [cluster.endpoint, second_gateway]

    def options(number):
        return cluster.aws | {"AWS_ENDPOINT_URL": gateways[number % 2], "AWS_ALLOW_HTTP": "true"}

    def append(number):
        patient = CommitProperties(max_commit_retries=100)
        rows = pa.table({"n": [number]})
        write_deltalake(url, rows, mode="append", storage_options=options(number), commit_properties=patient)

    append(0)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(append, range(1, 17)))
    table = DeltaTable(url, storage_options=options(0))
    assert table.version() == 16
    assert sorted(table.to_pyarrow_table(engine="datafusion")["n"].to_pylist()) == list(range(17))
