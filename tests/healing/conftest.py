import subprocess

import pytest

from tests.cluster import needs
from tests.healing.disks import LoopDisk


@pytest.fixture
def new_disk(tmp_path):
    """Name it before `new_cluster` among a test's arguments, so that the daemons stop before it is unmounted."""
    needs("mkfs.ext4", root=True, devices=["/dev/loop-control"])
    made = []

    def make(megabytes):
        made.append(LoopDisk(tmp_path / f"disk{len(made)}", megabytes))
        return made[-1]

    yield make
    for disk in made:
        subprocess.run(["umount", "--lazy", disk.path])
        disk.image.unlink()
