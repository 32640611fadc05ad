"""The image commands."""

import os
import pty
import random

import pytest
import uvloop

from crushstore.block import Images
from crushstore.cli.block.image import parse_size
from crushstore.errors import CrushstoreError
from crushstore.folder import connect
from tests.block.model import Model, same
from tests.block.serving import MIB, new_image, new_name, used_bytes
from tests.cluster import eventually


def with_client(cluster, work):
    async def run():
        client = await connect(cluster.directory)
        try:
            return await work(client)
        finally:
            client.close()

    return uvloop.run(run())


def imported(cluster, data):
    cluster.run("image", "import", "-", name := new_name(), input=data, text=False)
    return name


def exported(cluster, name):
    return cluster.run("image", "export", name, "-", text=False).stdout


def test_sizes():
    assert [parse_size(text) for text in ("10G", "10 GiB", "10gb", "1.5K", "513")] == [10 << 30] * 3 + [1536, 1024]
    for text in ("", "G", "0", "-1G", "1e9", "10X", "1,000"):
        with pytest.raises(CrushstoreError):
            parse_size(text)


def test_model_on_a_real_cluster(cluster):
    async def run(client):
        model = Model(client, 1000)
        await model.run(60)
        await model.remove_all()

    with_client(cluster, run)


def test_a_huge_image_costs_nothing(cluster):
    (image,) = cluster.json("image", "list", new_image(cluster, "16T"))
    assert (image["size_bytes"], image["used_bytes"]) == (16 << 40, 0)


def test_refusals_name_the_cause(cluster):
    name = new_image(cluster)
    cluster.run("image", "snapshot", f"{name}@1")
    for message, *arguments in [
        ("already exists", "create", name, "1G"),
        ("already exists", "snapshot", f"{name}@1"),
        ("already exists", "clone", f"{name}@1", name),
        ("not a valid name", "create", "a/b", "1G"),
        ("not a valid name", "create", "a\nb", "1G"),
        ("1 PiB", "create", "big", "2P"),
        ("Name a snapshot", "rollback", name),
        ("names a snapshot", "resize", f"{name}@1", "1M"),
        ("no snapshot", "clone", f"{name}@2", "new"),
        ("no image", "remove", "absent"),
        ("--snapshots", "remove", name),
    ]:
        assert message in cluster.fails("image", *arguments)


def test_import_and_export_keep_holes(cluster, tmp_path):
    source, target, name = tmp_path / "source", tmp_path / "target", f"disque dur é {new_name()}"
    data, size = random.Random(2).randbytes(MIB + 4096), (40 << 30) + 3
    with source.open("wb") as file:
        file.write(data + bytes(3 * MIB))
        file.seek(size - 3)
        file.write(b"end")
    cluster.run("image", "import", source, name)
    assert used_bytes(cluster, name) == len(data) + 512
    cluster.run("image", "export", name, target)
    assert target.stat().st_size == size and target.stat().st_blocks * 512 < 2 * MIB
    with target.open("rb") as file:
        assert same(file.read(4 * MIB), data.ljust(4 * MIB, b"\0"))
        assert os.pread(file.fileno(), 9, size - 4) == b"\0end"
    assert "--force" in cluster.fails("image", "export", name, target)
    cluster.fails("image", "export", "absent", target, "--force")
    assert sorted(tmp_path.iterdir()) == [source, target] and target.stat().st_size == size
    source.write_bytes(b"QFI\xfb" + bytes(100))
    assert "qcow2" in cluster.fails("image", "import", source, new_name())


def test_an_import_that_was_cut_short_is_never_served(cluster):
    name = new_name()
    with cluster.popen("image", "import", "-", name, stdin=-1) as importer:
        importer.stdin.write(b"x" * 3 * MIB)
        importer.kill()
    assert "has not ended" in cluster.fails("image", "export", name, "-")
    cluster.run("image", "remove", name)


def test_shrinking_and_rollback_ask(cluster):
    data = random.Random(3).randbytes(2 * MIB)
    name = imported(cluster, data)
    cluster.run("image", "snapshot", f"{name}@whole")

    def answering(answer, *arguments):
        ours, theirs = pty.openpty()
        with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:
            keyboard.write(answer)
            return cluster.run("image", *arguments, stdin=terminal, check=False).returncode

    assert "--yes" in cluster.fails("image", "resize", name, "1K", input="")
    assert answering(b"\n", "resize", name, "1K") and same(exported(cluster, name), data)
    assert answering(b"y\n", "resize", name, "1K") == 0
    cluster.run("image", "resize", name, "+1K")
    assert "--yes" in cluster.fails("image", "rollback", f"{name}@whole", input="")
    assert exported(cluster, name) == data[:1024] + bytes(1024)
    cluster.run("image", "rename", name, renamed := new_name())
    cluster.run("image", "rollback", f"{renamed}@whole", "--yes")
    assert same(exported(cluster, renamed), data)


def test_the_osds_fold_and_sweep_by_themselves(cluster):
    name = imported(cluster, b"a" * 4 * MIB)

    async def overwrite(client):
        async with Images(client).open(name, "a test") as disk:
            await disk.write(0, b"b" * (MIB // 2))
            return disk.volume.family

    def stored_bytes():
        return with_client(cluster, lambda client: Images(client).layer_bytes(family)).total()

    family = with_client(cluster, overwrite)
    eventually(lambda: stored_bytes() == 4 * MIB, seconds=120, interval=0.3)
    cluster.run("image", "snapshot", f"{name}@1")
    cluster.run("image", "clone", f"{name}@1", clone := new_name())
    cluster.run("image", "resize", clone, "1M", "--yes")
    cluster.run("image", "remove", name, "--snapshots")
    eventually(lambda: stored_bytes() == MIB, seconds=120, interval=0.3)
    assert same(exported(cluster, clone), (b"b" * (MIB // 2)).ljust(MIB, b"a"))
