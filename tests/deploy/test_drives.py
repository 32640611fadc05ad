"""Folders that one failure would take are counted as one drive."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from crushstore.host import drives
from crushstore.host.drives import Mount, drive_of
from monitors.census import separate_drives
from tests.cluster import needs
from tests.monitors.rig import make_osd


def test_btrfs_subvolumes_bind_mounts_and_loop_files_are_the_drive_beneath(tmp_path):
    needs("mkfs.btrfs", root=True, devices=["/dev/loop-control"])
    image, top, bound = tmp_path / "image", tmp_path / "top dir", tmp_path / "bound"
    image.touch()
    os.truncate(image, 128 << 20)
    subprocess.run(["mkfs.btrfs", "-q", image], check=True, capture_output=True)
    with ExitStack() as mounts:

        def mount(option, source, place):
            place.mkdir()
            subprocess.run(["mount", "-o", option, source, place], check=True)
            mounts.callback(subprocess.run, ["umount", place], check=True)

        mount("loop", image, top)
        for name in "ab":
            subprocess.run(["btrfs", "-q", "subvolume", "create", top / name], check=True)
        mount("bind", top / "b", bound)
        assert {drive_of(path) for path in (top / "a", top / "b" / "not yet", bound)} == {drive_of(tmp_path)}


@pytest.mark.parametrize(
    ("kind", "sources", "names"),
    [
        ("zfs", ["tank/a", "tank/b/c", "pond"], ["zfs:tank", "zfs:tank", "zfs:pond"]),
        ("nfs4", ["nas:/a", "nas:/b"], ["nas", "nas"]),
        ("tmpfs", ["tmpfs", "shm"], ["memory", "memory"]),
    ],
)
def test_filesystems_with_no_device_are_named_by_what_they_share(monkeypatch, tmp_path, kind, sources, names):
    mounts = iter(Mount(kind, source, "") for source in sources)
    monkeypatch.setattr(drives, "mount_of", lambda path: next(mounts))
    assert [drive_of(tmp_path) for _ in sources] == names


def test_a_logical_volume_is_named_by_the_drives_under_its_partitions(monkeypatch, tmp_path):
    for partition in "sda/sda1", "sda/sda2", "sdb/sdb1":
        (tmp_path / partition).mkdir(parents=True)
        (tmp_path / partition / "partition").touch()
    device = tmp_path.stat().st_dev
    links = {f"dev/block/{os.major(device)}:{os.minor(device)}": "crypt", "crypt/slaves/volume": "volume"}
    links |= {f"volume/slaves/{part[4:]}": part for part in ("sda/sda1", "sda/sda2", "sdb/sdb1")}
    for link, target in links.items():
        (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / link).symlink_to(tmp_path / target)
    monkeypatch.setattr(drives, "SYS", tmp_path)
    monkeypatch.setattr(drives, "mount_of", lambda path: Mount("ext4", "/dev/mapper/crypt", ""))
    assert drive_of(tmp_path) == "sda+sdb"


def test_volumes_that_share_a_drive_count_once():
    osds = [make_osd(osd, "a", drive=drive) for osd, drive in enumerate(("sda", "sdb", "sdc", "sda+sdb"))]
    assert [separate_drives(osds[:3]), separate_drives(osds)] == [3, 2]
