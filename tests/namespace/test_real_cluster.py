"""The Python API on real processes."""

import asyncio
import hashlib
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import uvloop

import crushstore
from crushstore.namespace.routing.tuning import Tuning
from tests.cluster import eventually
from tests.namespace.rig import contents

# Renames a folder of a bucket with two shards, and is killed as it is about to send one call more than it may.
MOVER = """
import asyncio, itertools, os, signal, sys
from crushstore import Namespace, folder
from crushstore.namespace.routing.tuning import Tuning

async def main(directory, name, step):
    client = await folder.connect(directory)
    bucket = await Namespace(client, Tuning(stall_seconds=0.5, verdict_bytes=0)).bucket(name)
    send, count, sent = client.call, itertools.count(), []

    async def die():
        await asyncio.gather(*sent, return_exceptions=True)
        os.kill(os.getpid(), signal.SIGKILL)

    def call(*arguments):
        if next(count) >= int(step):
            return asyncio.ensure_future(die())
        sent.append(send(*arguments))
        return sent[-1]

    client.call = call
    await bucket.rename("old/", "new/")

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def own_cluster(new_module_cluster):
    cluster = new_module_cluster("--no-gateway")
    cluster.run("config", "set", "garbage_delay_seconds", 3)
    return cluster


@pytest.fixture
def store(own_cluster):
    with crushstore.connect(own_cluster.directory) as store:
        yield store


@pytest.fixture
def bucket(store):
    return store.create_bucket(f"test-{uuid.uuid4().hex}")


def test_importing_the_package_loads_nothing():
    code = "import crushstore, sys; sys.exit('msgspec' in sys.modules or 'asyncio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_files_of_every_size_survive_a_kill_of_everything(own_cluster):
    sizes = [0, 1, 4096, 128 << 10, (128 << 10) + 1, 4 << 20, (9 << 20) + 5]
    files = {f"size/{size}": random.Random(size).randbytes(size) for size in sizes}
    with crushstore.connect(own_cluster.directory) as store:
        written = store.create_bucket("sizes").each("put", files.items())
    assert [file.etag for file in written] == [hashlib.md5(data).hexdigest() for data in files.values()]
    own_cluster.kill()
    own_cluster.up("--no-gateway")
    with crushstore.connect(own_cluster.directory) as store:
        bucket = store.bucket("sizes")
        assert bucket.each("get", files) == list(files.values())
        key, data = files.popitem()
        reader = bucket.open(key)
        assert b"".join(reader.stream((4 << 20) - 3, (8 << 20) + 3)) == data[(4 << 20) - 3 : (8 << 20) + 3]
        assert [(block.length, len(block.osds)) for block in reader.block_locations()] == [
            (4 << 20, 3),
            (4 << 20, 3),
            ((1 << 20) + 5, 3),
        ]
        assert [step.role for step in bucket.locate(key)] == ["registry", "shard", "chunk", "chunk", "chunk"]


def test_the_manual_runs(own_cluster):
    examples = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.S)
    assert len(examples) == 4
    subprocess.run([sys.executable, "-c", "\n".join(examples)], env=own_cluster.base_env, check=True)


def test_errors_reach_a_script(store, bucket):
    with pytest.raises(crushstore.MethodError, match="does not exist") as refused:
        bucket.each("get", ["nothing"])
    assert refused.value.code == crushstore.Code.NO_SUCH_KEY
    with pytest.raises(crushstore.MethodError, match="the bucket nothing does not exist"):
        store.bucket("nothing")


def test_garbage_is_collected(own_cluster, bucket):
    def chunk_files():
        return {path for path in own_cluster.directory.glob("osd.*/values/**/*") if path.is_file()}

    bucket.trash.keep(0)
    before = chunk_files()
    bucket.put("k", bytes(5 << 20))
    with bucket.writer("k") as abandoned:
        abandoned.write(bytes(9 << 20))
    bucket.put("k", b"small")
    assert len(chunk_files() - before) >= 6 and bucket.usage().garbage_entries == 2
    eventually(lambda: not bucket.usage().garbage_entries and not chunk_files() - before)


def test_a_killed_mover_leaves_the_old_folder_or_the_new(own_cluster):
    old = {f"old/{n}": bytes([n]) * (200_000 if n == 0 else n) for n in range(6)}
    new = {key.replace("old", "new"): data for key, data in old.items()}

    async def crash_at(namespace, step):
        bucket = await namespace.create_bucket(f"crash-{step}")
        await asyncio.gather(*itertools.starmap(bucket.put, old.items()))
        arguments = ("-c", MOVER, str(own_cluster.directory), bucket.name, str(step))
        status = await (await asyncio.create_subprocess_exec(sys.executable, *arguments)).wait()
        found = await contents(bucket)
        assert (status, found) in ((0, new), (-signal.SIGKILL, new), (-signal.SIGKILL, old))
        return status, found == new

    async def main():
        client = (await crushstore.connect_async(own_cluster.directory)).client
        async with crushstore.Namespace(client, Tuning(shards=2)) as namespace:
            outcomes = []
            for step in itertools.count(0, 4):
                outcomes += await asyncio.gather(*(crash_at(namespace, step + n) for n in range(4)))
                if outcomes[-1][0] == 0:
                    return set(outcomes)

    assert uvloop.run(main()) == {(-signal.SIGKILL, False), (-signal.SIGKILL, True), (0, True)}


def test_shards_split_under_load_while_an_osd_is_killed(own_cluster):
    async def main():
        async with await crushstore.connect_async(own_cluster.directory) as namespace:
            bucket = await namespace.create_bucket("splitting")
            wanted = {}

            async def work(worker):
                for step in itertools.count():
                    key = f"{worker}/{step % 150}"
                    await bucket.put(key, data := os.urandom(2000))
                    wanted[key] = data
                    if step % 50 == 49:
                        await bucket.rename(key, f"{key}-renamed")
                        wanted[f"{key}-renamed"] = wanted.pop(key)
                    if step == 200 and worker == 0:
                        os.kill(victim, signal.SIGKILL)
                    if step > 200 and len(bucket.info.shards) >= 32:
                        return
                    await asyncio.sleep(0.005)

            await asyncio.gather(*map(work, range(8)))
            assert await contents(bucket) == wanted
            assert (await bucket.usage()).files == len(wanted)

    victim = own_cluster.pid("osd.1")
    own_cluster.run("config", "set", "shard_split_bytes", 100_000)
    uvloop.run(main())
