"""Mounting and unmounting through `fusermount3`, which lets any user do both."""

import errno
import os
import shutil
import socket
import subprocess
from pathlib import Path

from crushstore.errors import CrushstoreError

FUSERMOUNT = "fusermount3"
SUBTYPE = "crushstore"
READ_AHEAD_BYTES = 1 << 20


def require_fuse() -> None:
    if not shutil.which(FUSERMOUNT):
        raise CrushstoreError(
            f"mounting needs {FUSERMOUNT}, which comes with libfuse 3.\n"
            "To install it, run: sudo apt install fuse3  (or: sudo dnf install fuse3)"
        )


def _mounts_on(folder: Path) -> list[tuple[str, str]]:
    """The device number and the type of each mount there. Unlike `stat`, this never waits for a mount to answer."""
    escaped = b"".join(b"\\%03o" % byte if byte in b" \t\n\\" else bytes([byte]) for byte in os.fsencode(folder))
    rows = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n") if line)
    return [(row[2].decode(), row[row.index(b"-") + 1].decode()) for row in rows if row[4] == escaped]


def prepare(folder: Path) -> None:
    """Make the folder if it is missing, and clear away a mount of ours whose process has died."""
    if any(kind == f"fuse.{SUBTYPE}" for _, kind in _mounts_on(folder)):
        try:
            os.statvfs(folder)
        except OSError as error:
            if error.errno != errno.ENOTCONN:
                raise
            unmount(folder)
        else:
            raise CrushstoreError(
                f"a bucket is already mounted on {folder}.\nTo end that, run: {FUSERMOUNT} -u {folder}"
            )
    if folder.exists() and not folder.is_dir():
        raise CrushstoreError(f"{folder} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)


def mount(folder: Path, bucket: str, *, allow_other: bool, read_only: bool) -> int:
    """Return the descriptor on which the kernel sends its requests."""
    options = [f"fsname={bucket}", f"subtype={SUBTYPE}", "default_permissions", "nosuid", "nodev", "noatime"]
    options += ["allow_other"] * allow_other + ["ro"] * read_only
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = subprocess.run(
            [FUSERMOUNT, "-o", ",".join(options), "--", folder],
            env=os.environ | {"_FUSE_COMMFD": str(theirs.fileno())},
            pass_fds=[theirs.fileno()],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise CrushstoreError(f"cannot mount on {folder}: {done.stderr.strip()}")
        descriptor = socket.recv_fds(ours, 1, 1)[1][0]
    os.set_inheritable(descriptor, False)
    return descriptor


def device_on(folder: Path) -> str | None:
    """The number of the mount that shows there."""
    mounts = _mounts_on(folder)
    return mounts[-1][0] if mounts else None


def widen_read_ahead(device: str) -> None:
    """The kernel reads 128 KiB at a time unless root says otherwise, after the mount has started."""
    setting = Path("/sys/class/bdi", device, "read_ahead_kb")
    if os.access(setting, os.W_OK):
        setting.write_text(str(READ_AHEAD_BYTES >> 10))


def unmount(folder: Path) -> None:
    """Take the mount off the folder at once. Files that are open in it stay open."""
    subprocess.run([FUSERMOUNT, "-u", "-z", "-q", "--", folder], check=False)
