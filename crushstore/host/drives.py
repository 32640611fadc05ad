"""Which drives lie under a folder, however it is stacked on them."""

import fcntl
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SYS = Path("/sys")
_BTRFS_IOC_FS_INFO = 0x8400941F


class Mount(NamedTuple):
    kind: str
    source: str
    options: str


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    """The path, or its nearest parent that exists."""
    descriptor = os.open(next(place for place in (path, *path.absolute().parents) if place.exists()), flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def mount_of(path: Path) -> Mount:
    with _opened(path, os.O_PATH) as descriptor:
        number = Path(f"/proc/self/fdinfo/{descriptor}").read_text().partition("mnt_id:")[2].split()[0]
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n"):
        if line.startswith(f"{number} "):
            fields = line.partition(" - ")[2].split(" ")[:3]
            return Mount(*(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field) for field in fields))
    return Mount("", "", "")  # In a chroot, the mount that holds its root is not listed.


def drive_of(path: Path) -> str:
    """Name what fails as one under a path. A volume on several drives is named as `sda+sdb`."""
    return "+".join(sorted(_under_path(path)))


def _under_path(path: Path) -> set[str]:
    """On btrfs and ZFS each subvolume has a device number of its own, which says nothing of the drive."""
    kind, source, options = mount_of(path)
    if kind == "btrfs":
        with _opened(path, os.O_RDONLY) as descriptor:
            filesystem = uuid.UUID(bytes=fcntl.ioctl(descriptor, _BTRFS_IOC_FS_INFO, bytes(1024))[16:32])
        return _under_devices(list(SYS.glob(f"fs/btrfs/{filesystem}/devices/*"))) or {f"btrfs:{filesystem}"}
    if kind == "zfs":
        return {f"zfs:{source.partition('/')[0]}"}
    if kind in ("tmpfs", "ramfs"):
        return {"memory"}
    if kind in ("nfs", "nfs4", "cifs", "smb3"):
        return {source.lstrip("/").partition("/")[0].removesuffix(":")}
    # A container cannot see its overlay's upper folder.
    if kind == "overlay" and (upper := re.search("upperdir=(/[^,]+)", options)) and os.path.exists(upper[1]):
        return _under_path(Path(upper[1]))
    with _opened(path, os.O_PATH) as descriptor:
        device = os.fstat(descriptor).st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    return _under_devices(list(SYS.glob(f"dev/block/{number}"))) or {number}


def _under_devices(devices: list[Path]) -> set[str]:
    found = set()
    for device in map(Path.resolve, devices):
        whole = device.parent if (device / "partition").exists() else device
        backing = whole / "loop/backing_file"
        if below := list(whole.glob("slaves/*")):  # A logical, encrypted or RAID volume.
            found |= _under_devices(below)
        elif backing.exists() and os.access(file := os.fsdecode(backing.read_bytes()[:-1]), os.R_OK):
            found |= _under_path(Path(file))
        else:
            found.add(whole.name)
    return found
