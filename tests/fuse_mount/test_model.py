"""Random operations must have the same results and errors on a mount as in a local folder."""

import errno
import hashlib
import mmap
import os
import random
import stat

import pytest

from tests.fuse_mount.calls import EXCHANGE, NOREPLACE, rename2

NAMES = ["a", "a.b", "b", "é f", os.fsdecode(b"\xff")]
SIZES = [0, 1, 100, 4096, 5000, 70_000, 300_000, 1_500_000]
STEPS = int(os.environ.get("MOUNT_MODEL_STEPS", 1500))
SEEDS = range(int(os.environ.get("MOUNT_MODEL_SEEDS", 2)))
OPEN_FLAGS = [
    os.O_RDONLY,
    os.O_RDWR,
    os.O_RDWR | os.O_CREAT,
    os.O_WRONLY | os.O_CREAT,
    os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    os.O_RDWR | os.O_CREAT | os.O_EXCL,
    os.O_RDWR | os.O_CREAT | os.O_APPEND,
]


def facts(found):
    return found.st_mode, None if stat.S_ISDIR(found.st_mode) else (found.st_size, found.st_nlink)


def digest(data):
    return len(data), hashlib.md5(data).hexdigest()


class Side:
    def __init__(self, root):
        self.root = root
        self.files = {}

    def close_all(self):
        while self.files:
            os.close(self.files.popitem()[1])

    def step(self, seed):
        """Do what the seed says, and return what a program would see of it."""
        rng = random.Random(seed)
        path, other = (self.root.joinpath(*rng.choices(NAMES, k=rng.choice([1, 1, 2, 2, 3]))) for _ in range(2))
        slot, size = rng.randrange(4), rng.choice(SIZES)
        offset = rng.randrange(rng.choice([1, 5000, 200_000, 6_000_000]))
        file = self.files.get(slot, 1 << 20)

        def reopen():
            if slot in self.files:
                os.close(self.files.pop(slot))
            self.files[slot] = os.open(path, rng.choice(OPEN_FLAGS) | os.O_NOFOLLOW, 0o644)

        def write_mapped():
            if length := os.fstat(file).st_size:
                with mmap.mmap(file, length) as mapped:
                    start = offset % length
                    mapped[start : start + 3000] = rng.randbytes(min(3000, length - start))

        def set_times():
            os.utime(path, ns=(offset, seed), follow_symlinks=False)
            return os.lstat(path).st_mtime_ns

        operations = [
            (8, "open", reopen),
            (1, "close", lambda: os.close(self.files.pop(slot, file))),
            (8, "pwrite", lambda: os.pwrite(file, rng.randbytes(size), offset)),
            (3, "write", lambda: os.write(file, rng.randbytes(size))),
            (5, "pread", lambda: digest(os.pread(file, size, offset))),
            (2, "ftruncate", lambda: os.ftruncate(file, offset)),
            (1, "fallocate", lambda: os.posix_fallocate(file, offset, size)),
            (2, "fsync", lambda: os.fsync(file)),
            (2, "fstat", lambda: facts(os.fstat(file))),
            (1, "fchmod", lambda: os.fchmod(file, 0o600 | offset & 0o77)),
            (1, "mmap", write_mapped),
            (2, "put", lambda: path.write_bytes(rng.randbytes(size))),
            (3, "get", lambda: digest(path.read_bytes())),
            (1, "truncate", lambda: os.truncate(path, offset)),
            (3, "mkdir", lambda: os.mkdir(path)),
            (2, "rmdir", lambda: os.rmdir(path)),
            (4, "unlink", lambda: os.unlink(path)),
            (4, "rename", lambda: os.rename(path, other)),
            (2, "rename2", lambda: rename2(path, other, rng.choice([NOREPLACE, EXCHANGE]))),
            (3, "link", lambda: os.link(path, other, follow_symlinks=False)),
            (1, "symlink", lambda: os.symlink(rng.choice(NAMES), path)),
            (2, "lstat", lambda: facts(os.lstat(path))),
            (2, "listdir", lambda: sorted(os.listdir(path.parent))),
            (1, "utime", set_times),
            (1, "setxattr", lambda: os.setxattr(path, f"user.{slot}", rng.randbytes(slot), rng.randrange(3))),
            (1, "removexattr", lambda: os.removexattr(path, f"user.{slot}")),
        ]
        [(_, name, operation)] = rng.choices(operations, [weight for weight, _, _ in operations])
        what = name, str(path.relative_to(self.root)), str(other.relative_to(self.root)), slot, offset, size
        try:
            return what, operation()
        except OSError as error:
            return what, errno.errorcode[error.errno]

    def snapshot(self):
        seen, first_names = {}, {}
        for folder, folders, files in sorted(os.walk(self.root)):
            for path in sorted(os.path.join(folder, name) for name in folders + files):
                found, name = os.lstat(path), os.path.relpath(path, self.root)
                if stat.S_ISLNK(found.st_mode):
                    content = os.readlink(path)
                else:
                    content = {key: os.getxattr(path, key) for key in os.listxattr(path) if key.startswith("user.")}
                if stat.S_ISREG(found.st_mode):
                    with open(path, "rb") as file:
                        content["bytes"] = digest(file.read())
                seen[name] = facts(found), content, first_names.setdefault(found.st_ino, name)
        return seen


def agrees_with_a_local_folder(mount, folder, seed):
    ours, local = Side(mount.path), Side(folder)
    try:
        for number in range(1, STEPS + 1):
            step = seed * 1_000_000 + number
            assert ours.step(step) == local.step(step), f"step {number}"
            if number % 500 == 0:
                assert ours.snapshot() == local.snapshot()
                ours.close_all()
                local.close_all()
                mount.remount()
                assert ours.snapshot() == local.snapshot()
    finally:
        local.close_all()
        ours.close_all()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_operations_agree_with_a_local_folder(mount, tmp_path, seed):
    agrees_with_a_local_folder(mount, tmp_path, seed)
