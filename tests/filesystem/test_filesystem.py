import asyncio
import pickle
import random
import subprocess
import sys

import fsspec
import pytest
from fsspec.tests import abstract

from crushstore.errors import CrushstoreError

LARGE = random.Random(1).randbytes((9 << 20) + 5)


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, cluster):
        return fsspec.filesystem("crush", directory=cluster.directory)

    @pytest.fixture
    def fs_path(self, bucket):
        return bucket


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


@pytest.fixture
def default_cluster(cluster, monkeypatch):
    monkeypatch.setenv("CRUSHSTORE_DIR", str(cluster.directory))


def test_ranges_mean_what_slices_do(fs, bucket):
    for name, data in ("small", LARGE[:100]), ("large", LARGE):
        fs.pipe(path := f"{bucket}/{name}", data)
        ranges = [(None, None), (5, 50), (-7, None), (3, -3), (50, 5), (4 << 20, 20 << 20), (-(1 << 30), 9)]
        starts, ends = map(list, zip(*ranges, strict=True))
        assert fs.cat_ranges([path] * len(ranges), starts, ends) == [data[start:end] for start, end in ranges]


def test_many_files_at_once(fs, bucket):
    files = {f"{bucket}/d{number % 3}/é {number}+%": b"%d" % number for number in range(1200)}
    fs.pipe(files)
    assert fs.cat(f"{bucket}/**/é*") == files
    assert fs.find(bucket) == sorted(files)
    assert fs.ls(bucket, detail=False) == [f"{bucket}/d{number}" for number in range(3)]
    assert fs.du(bucket) == sum(map(len, files.values()))
    fs.rm(bucket, recursive=True)
    assert not fs.exists(bucket)


def test_a_reader_keeps_its_version_and_a_failed_writer_leaves_the_old_one(fs, bucket):
    fs.pipe(path := f"{bucket}/file", LARGE)
    with fs.open(path, block_size=1000) as reader:
        start = reader.read(10)
        fs.pipe(path, b"new")
        assert start + reader.read() == LARGE
    with pytest.raises(KeyError), fs.open(path, "wb") as writer:
        writer.write(LARGE)
        raise KeyError
    assert fs.cat(path) == b"new"


def test_append_exclusive_create_and_transactions(fs, bucket):
    path = f"{bucket}/log"
    for line in ("one\n", "two\n"):
        with fs.open(path, "a") as file:
            file.write(line)
    assert list(fs.open(path)) == [b"one\n", b"two\n"]
    for mode, contested in ("ab", path), ("xb", f"{bucket}/new"):
        late = fs.open(contested, mode)
        late.write(b"late")
        fs.pipe(contested, b"first")
        with pytest.raises(FileExistsError):
            late.close()
        assert fs.cat(contested) == b"first"
    with fs.transaction:
        with fs.open(f"{bucket}/deferred", "wb") as file:
            file.write(b"x")
        assert not fs.exists(f"{bucket}/deferred")
    assert fs.cat(f"{bucket}/deferred") == b"x"


def test_moves_never_lose_a_file(fs, bucket):
    fs.pipe({f"{bucket}/a/1": b"1", f"{bucket}/a/sub/2": b"2"})
    fs.mv(f"crush://{bucket}/a/1", f"{bucket}/a/1")
    fs.mv(f"{bucket}/a/*", f"{bucket}/a/")
    with pytest.raises(OSError, match="into itself"):
        fs.mv(f"{bucket}/a", f"{bucket}/a/sub", recursive=True)
    fs.mv(f"{bucket}/a", f"{bucket}/b", recursive=True)
    fs.mv(f"{bucket}/b/1", f"{bucket}/b/sub")
    assert fs.find(bucket) == [f"{bucket}/b/sub/1", f"{bucket}/b/sub/2"]
    fs.mkdir(other := f"{bucket}-other")
    fs.mv(f"{bucket}/b", other, recursive=True)
    assert fs.find(bucket) == []
    assert fs.cat(fs.find(other)) == {f"{other}/b/sub/1": b"1", f"{other}/b/sub/2": b"2"}


def test_errors_are_the_usual_ones(fs, bucket, tmp_path):
    fs.pipe(f"{bucket}/folder/file", b"")
    for missing in (f"{bucket}/nothing", "no-such-bucket/x"):
        for operation in (fs.info, fs.ls, fs.cat_file, fs.open, fs.rm):
            with pytest.raises(FileNotFoundError):
                operation(missing)
    with pytest.raises(IsADirectoryError):
        fs.rm(f"{bucket}/folder")
    with pytest.raises(OSError, match="not empty"):
        fs.rmdir(f"{bucket}/folder")
    with pytest.raises(PermissionError):
        fs.rm("", recursive=True)
    for question in ("exists", "isfile", "isdir"):
        with pytest.raises(CrushstoreError, match="no cluster"):
            getattr(fsspec.filesystem("crush", directory=tmp_path), question)("a/b")


def test_async_use_across_loops(cluster, bucket):
    async def use():
        fs = fsspec.filesystem("crush", directory=cluster.directory, asynchronous=True)
        async with await fs.open_async(f"{bucket}/x", "wb") as file:
            await file.write(LARGE)
        async with await fs.open_async(f"{bucket}/x") as file:
            file.seek(5 << 20)
            return await file.read(9), await fs._cat_file(f"{bucket}/x", -3)

    for _ in range(2):
        assert asyncio.run(use()) == (LARGE[5 << 20 :][:9], LARGE[-3:])


def test_pandas_pyarrow_and_dask(default_cluster, bucket):
    import dask.dataframe
    import pandas
    import pyarrow.dataset

    frame = pandas.DataFrame({"city": ["Oslo", "São Paulo"] * 500, "amount": range(1000)})
    frame.to_csv(f"crush://{bucket}/sales.csv.gz", index=False)
    assert pandas.read_csv(f"crush://{bucket}/sales.csv.gz").equals(frame)
    frame.to_parquet(f"crush://{bucket}/table", partition_cols=["city"])
    fs = pickle.loads(pickle.dumps(fsspec.filesystem("crush")))
    table = pyarrow.dataset.dataset(f"{bucket}/table", filesystem=fs, partitioning="hive")
    assert table.count_rows(pyarrow.dataset.field("city") == "São Paulo") == 500
    lazy = dask.dataframe.read_parquet(f"crush://{bucket}/table")
    lazy[["amount"]].to_csv(f"crush://{bucket}/parts/*.csv", index=False)
    assert dask.dataframe.read_csv(f"crush://{bucket}/parts/*.csv", blocksize=500).amount.sum().compute() == 499500


def test_nothing_else_imports_the_heavy_libraries():
    script = (
        "import sys, crushstore.cli.main, crushstore.filesystem\n"
        "import crushstore.mapreduce.workers.agent, gateway.webhdfs.app\n"
        "print({'dask', 'distributed', 'numpy', 'pandas', 'pyarrow', 'pyspark'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
