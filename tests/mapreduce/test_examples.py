import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import fsspec
import pytest

from tests.cluster import needs

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
TEXT = "the cat é\r\nthe  hat\n\nend"
COUNTS = sorted(f"{word}\t{count}" for word, count in Counter(TEXT.split()).items())


def run(cluster, *command, **options):
    env = cluster.env | {"SPARK_LOCAL_IP": "127.0.0.1", "JAVA_TOOL_OPTIONS": QUICK_START}
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    return done


def python(cluster, name, *arguments):
    return run(cluster, sys.executable, EXAMPLES / name, *arguments)


def test_word_count(cluster, fs, bucket):
    fs.pipe(f"{bucket}/in/book", TEXT.encode())
    run(cluster, EXAMPLES / "word_count/run.sh", f"{bucket}/in", f"{bucket}/out")
    assert fs.cat(f"{bucket}/out/part-00000").decode().splitlines() == COUNTS


def test_histogram(cluster, fs, bucket):
    events = [{"status": 200}, {"status": 404}, {"status": 200}, {"other": 1}]
    fs.pipe(f"{bucket}/events", "\n\n".join(map(json.dumps, events)).encode())
    done = python(cluster, "histogram.py", f"{bucket}/events", f"{bucket}/out", "status")
    assert (done.stdout, done.stderr) == ("200\t2\n404\t1\n", "lines without the field: 1\n")


def test_kmeans(cluster, fs, bucket):
    fs.pipe(f"{bucket}/points", b"1,1\n1,3\n3,1\n3,3\n8,8\n")
    assert python(cluster, "kmeans.py", f"{bucket}/points", f"{bucket}/out", "1,1", "4,4").stdout == "2,2\n8,8\n"
    assert len(fs.ls(f"{bucket}/out")) == 3


def test_delta_table(cluster, bucket):
    printed = python(cluster, "delta_table.py", f"{bucket}/table").stdout
    assert printed == "version 0: 2 rows, total 7\nversion 1: 3 rows, total 12\n"


@pytest.fixture
def spark_submit(tmp_path):
    needs("java")

    def submit(cluster, name, *arguments):
        (tmp_path / "spark.conf").write_text(cluster.run("spark").stdout)
        options = "--properties-file", "spark.conf", "--master", "local[2]", "--conf", "spark.ui.enabled=false"
        return run(cluster, "spark-submit", *options, EXAMPLES / name, *arguments, cwd=tmp_path).stdout

    return submit


def test_spark_sql(cluster, fs, bucket, spark_submit):
    fs.pipe(f"{bucket}/sales.csv", "city,amount\nOslo,3\nSão Paulo/SP +1,4\nOslo,5\n".encode())
    fs.pipe(f"{bucket}/table/stale", b"")
    printed = spark_submit(cluster, "spark_sql.py", f"{bucket}/sales.csv", f"{bucket}/table")
    assert "Oslo\t8\nSão Paulo/SP +1\t4\n" in printed
    names = [name.rpartition("/")[2] for name in fs.ls(f"{bucket}/table", detail=False)]
    assert names == ["_SUCCESS", "city=Oslo", "city=São Paulo%2FSP +1"]


def test_spark_rdd_over_https(new_cluster, spark_submit):
    cluster = new_cluster("--osds", 1, "--listen", "0.0.0.0")
    fs = fsspec.filesystem("crush", directory=cluster.directory)
    fs.mkdir("books")
    fs.pipe("books/in/book", TEXT.encode())
    spark_submit(cluster, "spark_rdd.py", "books/in", "books/out")
    assert sorted(b"".join(fs.cat("books/out/part-*").values()).decode().splitlines()) == COUNTS
    assert fs.exists("books/out/_SUCCESS") and not fs.exists("books/out/_temporary")
