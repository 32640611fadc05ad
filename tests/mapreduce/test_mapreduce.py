"""The contract of a job. These share one Dask cluster, as a user's own would be."""

import bz2
import gzip
import lzma
import random
import sys
from collections import Counter
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

from crushstore import mapreduce
from crushstore.mapreduce import JobError
from crushstore.mapreduce.running import shuffle
from tests.cluster import eventually, is_alive

WORDS = r"LC_ALL=C tr -s ' ' '\n'"
UNIQ = "LC_ALL=C uniq -c"


@pytest.fixture(scope="module")
def scheduler():
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as dask, distributed.Client(dask, set_as_default=False) as client:
        yield client


@pytest.fixture
def put(fs, bucket):
    return lambda files: fs.pipe({f"{bucket}/{key}": data for key, data in files.items()})


@pytest.fixture
def run(cluster, scheduler, bucket):
    numbers = iter(range(1000))

    def run(*steps, input=("in",), output=None, **options):
        inputs, output = [f"{bucket}/{each}" for each in input], f"{bucket}/{output or f'_out{next(numbers)}'}"
        return mapreduce.run(inputs, output, *steps, scheduler=scheduler, directory=cluster.directory, **options)

    return run


@pytest.fixture
def text(fs):
    return lambda result: b"".join(map(fs.cat_file, result.parts))


def counts(output):
    pairs = [line.lstrip().partition(b" ") for line in output.split(b"\n")[:-1]]
    assert len({word for _, _, word in pairs}) == len(pairs)
    return {word: int(count) for count, _, word in pairs}


def test_files_as_people_save_them_give_the_same_counts(put, run, text):
    clean, long = "a é\nb a\n".encode(), b"x" * (9 << 20)
    same = {
        "in/clean": clean,
        "in/crlf": clean.replace(b"\n", b"\r\n"),
        "in/cr": clean.replace(b"\n", b"\r"),
        "in/with a BOM é": b"\xef\xbb\xbf" + clean,
        "in/deep/no-newline": clean[:-1],
        "in/two-members.gz": gzip.compress(b"\xef\xbb\xbf" + clean[:3]) + gzip.compress(clean[3:]),
        "in/b.bz2": bz2.compress(clean),
        "in/c.xz": lzma.compress(clean),
    }
    put(same | {"in/empty": b"", "in/empty.gz": b"", "in/bom": b"\xef\xbb\xbf", "in/latin": b"\xff\xfe caf\xe9\n"})
    put({"in/long": b"a\n" + long + b"\r\nb"})
    put(dict.fromkeys(("in/_SUCCESS", "in/.crc", "in/_logs/x", "in/folder/.y", "input"), b"hidden\n"))
    expected = {b"a": 17, b"b": 9, "é".encode(): 8, b"\xff\xfe": 1, b"caf\xe9": 1, long: 1}
    assert counts(text(run(WORDS, UNIQ, reducers=3))) == expected


@pytest.mark.parametrize("split_bytes", [1, 2, 7])
def test_each_line_is_seen_once_wherever_a_split_ends(put, run, text, split_bytes):
    put({"in": b"\xef\xbb\xbfa\r\n\n\nlonger one\r\nb\r\rc\r\r\nend"})
    result = run("cat", reducers=0, split_bytes=split_bytes)
    assert result.maps >= 4
    assert text(result) == b"a\n\n\nlonger one\nb\n\nc\n\nend\n"


def test_a_shuffle_larger_than_its_buffer_is_merged_in_rounds(fs, put, run, text, monkeypatch):
    monkeypatch.setattr(shuffle.sort, "__defaults__", (400_000,))
    monkeypatch.setattr(shuffle, "MERGE_WIDTH", 4)
    chance = random.Random(1)
    lines = [b"%d\t%s\n" % (chance.randrange(9000), chance.randbytes(40).hex().encode()) for _ in range(60_000)]
    put({"in": b"".join(lines)})
    result = run("cat")
    assert result.maps == 2
    assert text(result) == b"".join(sorted(lines))
    assert [name.rpartition("/")[2] for name in fs.ls(result.output, detail=False)] == ["_SUCCESS", "part-00000"]


def test_inputs_are_keys_folders_and_globs(put, run, text):
    keys = ["logs/a1.txt", "logs/a2.log", "logs/b/c.txt", "logs/_b/d.txt", "logs/.a.txt", "logs2/e.txt", "odd[1]"]
    put({key: f"{key}\n".encode() for key in keys})
    for inputs, wanted in [
        (["logs", "logs/a1.txt"], [0, 1, 2]),
        (["logs/*.txt"], [0]),
        (["logs/?"], [2]),
        (["logs/[^a]*"], [2]),
        (["logs/a[!1].{log}", r"o*\[1\]"], [1, 6]),
        (["{logs/{b,a[0-1]*},logs2/**}"], [0, 2, 5]),
        (["**/*.txt"], [0, 2, 5]),
        (["logs/a{1.txt,2.*}", "odd[1]"], [0, 1, 6]),
        (["logs/_b", "logs/.a.txt"], [3, 4]),
    ]:
        assert text(run("cat", input=inputs)).decode().split() == sorted(keys[number] for number in wanted)
    for nothing in ("log", "logs/*.csv"):
        with pytest.raises(JobError, match="matches no file"):
            run("cat", input=["logs", nothing])


def test_small_files_are_packed_unless_the_mapper_wants_their_names(bucket, put, run, text, tmp_path):
    put({f"in/{number}": b"x\n" for number in range(20)})
    assert text(run("wc -l", reducers=0)) == b"20\n"
    assert text(run("wc -l", reducers=0, per_file=True)) == b"1\n" * 20
    (tmp_path / "name.sh").write_text('#!/bin/sh\necho "$mapreduce_map_input_file$MARK"\n')
    named = run("name.sh", files=[tmp_path / "name.sh"], environment={"MARK": "!"})
    assert text(named).decode().split() == sorted(f"crush://{bucket}/in/{number}!" for number in range(20))


def test_a_combiner_shrinks_the_shuffle_and_counters_add_up(put, run, text):
    put({"in": b"".join(b"k\t%d\n" % number for number in range(2000))})
    add = """awk '{ s += $2 } END { print "k\\t" s; printf "reporter:counter:adder,lines,%d", NR > "/dev/stderr" }'"""
    result = run("cat; echo reporter:counter:my group,tasks,1 >&2", add, combiner=add, split_bytes=8000)
    assert text(result) == b"k\t1999000\n"
    assert result.counters == {"adder": {"lines": 2002}, "my group": {"tasks": 2}}
    assert result.shuffle_bytes < 100


def test_a_mapper_may_stop_reading(put, run, text):
    put({"in": b"line\n" * 700_000})
    for mapper in "head -1", "cat | head -1", f"{sys.executable} -c 'while 1: print(input())' | head -1":
        assert text(run(mapper)) == b"line\n"


def test_a_grep_need_not_match_and_conditions_keep_their_meaning(put, run, text):
    put({"in": b"a\n"})
    assert [text(run(mapper)) for mapper in ("grep z | tr a b", "cat | grep z", "grep z")] == [b""] * 3
    assert text(run(r'yes | grep -q y && echo "a\tb"; grep -q z || echo none')) == b"a\tb\nnone\n"


def test_every_stream_of_a_compressed_input_is_read(put, run, text):
    long = b"a\n" * (1 << 20)
    formats = ("gz", gzip, bytes(8)), ("bz2", bz2, b""), ("xz", lzma, bytes(8)), ("zst", zstd, b"")
    put({f"in/x.{name}": padding.join(map(codec.compress, (long, b"", b"b\n"))) for name, codec, padding in formats})
    assert counts(text(run("cat", UNIQ))) == {b"a": 4 << 20, b"b": 4}


def test_lines_that_end_in_cr_are_shared_among_tasks(put, run, text):
    put({"in": b"line\r" * 100})
    assert text(run("wc -l", reducers=0, split_bytes=250)) == b"51\n49\n"


def test_the_readers_of_the_output_cannot_read_the_shuffle(fs, bucket, put, run):
    put({"in": b"secret\n"})
    seen = {}

    def look(*_):
        seen.update({name: fs.cat_file(name) for name in fs.find(f"{bucket}/out")})

    run("cat", "wc -l", output="out", progress=look)
    assert any(".run" in name for name in seen) and b"secret" not in b"".join(seen.values())


def test_a_failing_mapper_names_its_file_and_leaves_nothing(fs, bucket, put, run):
    put({f"in/{number}": b"bad\n" if number == 37 else b"good\n" for number in range(100)})
    with pytest.raises(JobError) as failure:
        run("if grep bad; then seq 5000 >&2; echo it broke >&2; exit 3; fi", output="out")
    first, *rest = str(failure.value).splitlines()
    assert first.endswith(f"exit code 3 on crush://{bucket}/in/37")
    assert rest[-2:] == ["5000", "it broke"] and len(rest) < 500
    assert not fs.exists(f"{bucket}/out")


def test_a_failure_stops_the_other_tasks(fs, bucket, put, run, tmp_path):
    put({"in/a": b"wait\n", "in/b": b"fail\n"})
    pid = tmp_path / "pid"
    mapper = f"if grep wait; then sleep 600 & echo $! > {pid}; wait; else until [ -s {pid} ]; do :; done; exit 1; fi"
    with pytest.raises(JobError, match="exit code 1"):
        run(mapper, output="out", split_bytes=100)
    eventually(lambda: not is_alive(int(pid.read_text())))
    assert not fs.exists(f"{bucket}/out")


@pytest.mark.parametrize(
    ("files", "steps", "options", "message"),
    [
        ({"in": b"x\n"}, ("cat", "exit 4"), {}, "reducer `exit 4` failed with exit code 4 on part-00000"),
        ({"in": b"x\n"}, ("cat",), {"combiner": "kill -9 $$"}, "combiner .* signal 9"),
        ({"in": b"x\n"}, ("absent.py",), {}, "(?s)exit code 127.*--file"),
        ({"in": b"x\n"}, ("cat",), {"files": ["/absent"]}, "cannot ship /absent"),
        ({"in": b"x\n"}, ("cat", "cat"), {"reducers": 0}, "takes no reducer"),
        ({"in": b"x\n"}, ("cat", sum), {}, "all commands or all functions"),
        ({"in": b"x\n"}, (lambda line: [(1 / 0, 1)],), {}, "(?s)mapper failed on crush://.*/in:.*ZeroDivisionError"),
        ({"in": b"x\n"}, (lambda line: ("ab", "cd"),), {}, r"expected a \(key, value\) tuple"),
        ({"in/a.gz": gzip.compress(b"x" * 999)[:-9]}, ("cat",), {}, "a.gz is not a whole .gz file"),
        ({"in/a.lz4": b"x"}, ("cat",), {}, "cannot unpack"),
        ({"in/a.bz2": bz2.compress(b"a\n") + b"BZx" + bz2.compress(b"b\n")[3:]}, ("cat",), {}, "not a whole .bz2"),
        ({"in/a.xz": lzma.compress(b"a\n") + b"x" + lzma.compress(b"b\n")[1:]}, ("cat",), {}, "not a whole .xz"),
        ({"in/a.zst": (zstd.compress(b"a\n") * 2)[:-1]}, ("cat",), {}, "not a whole .zst"),
        ({"in": b"x\n"}, ("nosuchcommand | tr a b",), {}, "exit code 127"),
        ({"in": b"x\n"}, ("cat absent | grep x | cat; echo done",), {}, "exit code 1 "),
        ({"in": b"x\n"}, ("cat", "grep x absent | cat"), {}, "reducer .* exit code 2"),
        ({"in": b"x\n"}, ("cat",), {"input": ["in/[a"]}, "malformed"),
        ({"in": "a b\n".encode("utf-16")}, ("cat",), {}, "UTF-16"),
    ],
)
def test_bad_input_is_named(fs, bucket, put, run, files, steps, options, message):
    put(files)
    with pytest.raises(JobError, match=message):
        run(*steps, output="out", **options)
    assert not fs.exists(f"{bucket}/out")


def test_an_output_that_exists_is_refused_and_kept(fs, bucket, put, run):
    there = {"in": b"x\n", "file": b"1", "folder/part-00000": b"2"}
    put(there)
    for output in ("file", "folder", "folder/"):
        with pytest.raises(JobError, match="already exists"):
            run("cat", output=output)
    assert fs.cat(fs.find(bucket)) == {f"{bucket}/{key}": data for key, data in there.items()}


def test_of_jobs_that_race_for_an_output_one_runs(put, run, text):
    put({"in": b"x\n"})
    with ThreadPoolExecutor(4) as threads:
        jobs = [threads.submit(run, f"echo {number}", output="out") for number in range(4)]
    [winner] = [job for job in jobs if not job.exception()]
    assert text(winner.result()) == b"%d\n" % jobs.index(winner)
    assert all("already exists" in str(job.exception()) for job in jobs if job is not winner)


def test_an_input_that_changes_fails_the_job(put, run, tmp_path):
    put({"in": b"old\n"})

    def change(phase, done, total):
        put({"in": b"new\n"})
        (tmp_path / "changed").touch()

    with pytest.raises(JobError, match="changed while the job ran"):
        run(f"until [ -e {tmp_path}/changed ]; do sleep 0.02; done", split_bytes=1, progress=change)


def test_a_versioned_bucket_keeps_no_scratch(cluster, bucket, put, run):
    cluster.s3().put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    put({"in": b"x\n"})
    run("cat", output="out")
    listed = cluster.s3().list_object_versions(Bucket=bucket, Prefix="out/")
    assert [version["Key"] for version in listed["Versions"]] == ["out/_SUCCESS", "out/part-00000"]
    assert "DeleteMarkers" not in listed


def test_functions(bucket, put, run, text):
    put({"in/one": b"a b\r\ncaf\xe9 a", "in/two": b"b\ta\n"})

    def mapper(line):
        mapreduce.count("seen", mapreduce.input_file().rpartition("/")[2])
        for word in line.split(" "):
            yield word, 1
            yield (len(word), None), -0.5

    def add(key, values):
        assert isinstance(key, str | tuple)
        yield key, sum(values)

    result = run(mapper, add, combiner=add, reducers=2)
    expected = [b"a\t2", b"b\t1", b"caf\xe9\t1", b'"b\\ta"\t1', b"[1,null]\t-1.5", b"[3,null]\t-0.5", b"[4,null]\t-0.5"]
    assert Counter(text(result).splitlines()) == Counter(expected)
    assert result.counters == {"seen": {"one": 2, "two": 1}}
    assert text(run(lambda line: [(line, None)], input=["in/one"], reducers=0)) == b"a b\ncaf\xe9 a\n"
