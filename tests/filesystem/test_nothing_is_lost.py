import gzip
import os
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import crushstore
from crushstore import Details
from crushstore.namespace.model.records import Posix

PARTS = ("o/d=1/part-0.csv", "o/d=2/part-0.csv", "o/d=2/notes.txt")


def contents(fs, folder):
    return {name.removeprefix(f"{folder}/"): fs.cat_file(name) for name in fs.find(folder)}


@pytest.mark.parametrize("source", ["o/**/*.csv", "o/*/part-0.csv", "o/*", "o/**", "o/", "o/d=1/*", "o/d=2*"])
def test_mv_puts_files_where_cp_does(fs, bucket, source):
    fs.pipe({f"{bucket}/{key}": key.encode() for key in (*PARTS, "copied/d=2/old", "moved/d=2/old")})
    fs.cp(f"{bucket}/{source}", f"{bucket}/copied/", recursive=True)
    fs.mv(f"{bucket}/{source}", f"{bucket}/moved/", recursive=True)
    moved = contents(fs, f"{bucket}/moved")
    assert moved.keys() == contents(fs, f"{bucket}/copied").keys()
    kept = [*moved.values(), *contents(fs, f"{bucket}/o").values()]
    assert sorted(data.decode() for data in kept) == sorted([*PARTS, "moved/d=2/old"])


def test_a_move_that_would_destroy_one_of_its_sources_moves_nothing(fs, bucket):
    files = {key: key.encode() for key in PARTS}
    fs.pipe({f"{bucket}/{key}": data for key, data in files.items()})
    one, two = (f"{bucket}/{key}" for key in PARTS[:2])
    for sources, targets in ([one, two], f"{bucket}/flat/"), ([one, two], [two, one]):
        with pytest.raises(FileExistsError, match="nothing was moved"):
            fs.mv(sources, targets)
    assert contents(fs, bucket) == files
    fs.mv([two, one], [f"{two}.1", two])
    assert fs.cat([two, f"{two}.1"]) == {two: files[PARTS[0]], f"{two}.1": files[PARTS[1]]}


class Unprintable:
    def __str__(self):
        raise KeyError


def test_an_exception_in_any_with_block_leaves_the_old_file(cluster, fs, bucket):
    import pandas

    fs.pipe(path := f"{bucket}/file", b"old")
    url, options = f"crush://{path}", {"directory": cluster.directory}
    for mode in "w", "wb", "a":
        for compression in None, "gzip", "bz2", "zstd":
            for opener in fs.open, lambda _, *rest, **more: fsspec.open(url, *rest, **more, **options):
                with pytest.raises(KeyError), opener(path, mode, compression=compression) as file:
                    file.write(b"half" if "b" in mode else "half")
                    raise KeyError
    with pytest.raises(KeyError):
        pandas.DataFrame({"a": [1, Unprintable()]}).to_csv(url, storage_options=options)
    del file
    assert fs.cat(path) == b"old"


def test_a_file_is_kept_when_the_exception_is_not_about_it(fs, bucket):
    class Reporting:
        def __enter__(self):
            pass

        def __exit__(self, *_):
            with fs.open(f"{bucket}/report", "w") as report:
                report.write("failed")

    log = fs.open(f"{bucket}/log", "w")
    try:
        with Reporting():
            raise KeyError
    except KeyError:
        log.write("failed")
        log.close()
    assert contents(fs, bucket) == {"log": b"failed", "report": b"failed"}


def test_a_compressed_file_that_cannot_be_stored_says_so(fs, bucket):
    with fs.open(path := f"{bucket}/a.gz", "w", compression="infer") as file:
        file.write("é")
    assert gzip.decompress(fs.cat(path)).decode() == "é"
    with pytest.raises(FileExistsError), fs.open(f"{bucket}/b", "xb", compression="gzip"):
        fs.pipe(f"{bucket}/b", b"first")


def test_appends_are_in_place_take_turns_and_drop_the_old_checksum(cluster, fs, bucket):
    def append(line):
        with fs.open(f"{bucket}/log", "ab") as file:
            file.write(line)

    s3, first, lines = cluster.s3(), bytes(1 << 20), [b"%d\n" % number for number in range(8)]
    s3.put_object(Bucket=bucket, Key="log", Body=first)
    with crushstore.connect(cluster.directory) as store:
        before = store.bucket(bucket).locate("log")[-1]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(append, lines))
        assert before.object in [step.object for step in store.bucket(bucket).locate("log") if step.role == "chunk"]
    whole = s3.get_object(Bucket=bucket, Key="log")["Body"].read()
    assert sorted(whole.removeprefix(first).splitlines(keepends=True)) == lines


def test_a_folder_keeps_its_mode_and_owner_whatever_is_copied_onto_it(cluster, fs, bucket, tmp_path):
    private = Details(posix=Posix(0o40700, 1234, 1234, 0, 0, 0))
    fs.mkdir(other := f"{bucket}-other")
    (tmp_path / "d").mkdir()
    with crushstore.connect(cluster.directory) as store:
        store.bucket(bucket).put("to/d/", b"", private)
        for name in bucket, other:
            store.bucket(name).each("put", [("from/d/", b""), ("from/d/x", b"x")])
        for change in (
            lambda: fs.cp(f"{bucket}/from/d", f"{bucket}/to/", recursive=True),
            lambda: fs.put(str(tmp_path / "d"), f"{bucket}/to/", recursive=True),
            lambda: cluster.run("cp", "-rf", f"{bucket}/from/d", f"{bucket}/to"),
            lambda: fs.mv(f"{other}/from/d", f"{bucket}/to/", recursive=True),
        ):
            change()
            assert store.bucket(bucket).head("to/d/").details.posix == private.posix
        fs.cp(f"{bucket}/to/d", f"{bucket}/new", recursive=True)
        assert store.bucket(bucket).head("new/").details.posix == private.posix


def test_no_folder_is_made_beneath_a_file(cluster, fs, bucket):
    fs.pipe(f"{bucket}/file", b"")
    with pytest.raises(NotADirectoryError):
        fs.makedirs(f"{bucket}/file/a/b", exist_ok=True)
    assert "is a file" in cluster.fails("mkdir", "-p", f"{bucket}/file/a")


def test_get_never_writes_outside_its_target(fs, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("fsspec.asyn.check_contained", lambda *_: None)
    (target := tmp_path / "deep/er/target").mkdir(parents=True)
    (target / "link").symlink_to(tmp_path)
    fs.pipe({f"{bucket}/dl/ok": b"", f"{bucket}/dl/../../out/x": b"", f"{bucket}/linked/link/x": b""})
    for source in "dl", "linked/":
        with pytest.raises(ValueError, match="outside the destination"):
            fs.get(f"{bucket}/{source}", str(target), recursive=True)
    assert [sorted(os.listdir(folder)) for folder in (tmp_path, target.parent)] == [["deep"], ["target"]]


def test_the_commands_move_and_remove_only_what_they_are_told_to(cluster, fs, bucket):
    files = {key: key.encode() for key in (*PARTS, "/odd")}
    with crushstore.connect(cluster.directory) as store:
        store.bucket(bucket).each("put", files.items())
    assert "nothing was moved" in cluster.fails("mv", "-f", *(f"{bucket}/{key}" for key in PARTS[:2]), f"{bucket}/o")
    cluster.run("rm", "-r", f"{bucket}//")
    assert contents(fs, bucket).keys() == set(PARTS)
