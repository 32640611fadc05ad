"""Real filesystems on loop devices, which can lose power or fill up."""

import fcntl
import os
import struct
import subprocess

EXT4_IOC_SHUTDOWN = 0x8004587D
WITHOUT_FLUSHING = 2


class LoopDisk:
    def __init__(self, folder, megabytes):
        self.image, self.path = folder / "image", folder / "mounted"
        self.path.mkdir(parents=True)
        with self.image.open("wb") as file:
            file.truncate(megabytes << 20)
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", self.image], check=True)
        self.mount()

    def mount(self):
        subprocess.run(["mount", "-o", "loop,commit=600", self.image, self.path], check=True)

    def remount(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        # A copy, since another mount namespace may still hold the stopped filesystem, which `mount` would reuse.
        subprocess.run(["cp", "--sparse=always", self.image, copy := self.image.with_name("copy")], check=True)
        self.image.unlink()
        self.image = copy
        self.mount()

    def cut_power(self):
        """Stop the filesystem without writing anything more. What was not synced is gone at the next mount."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            assert os.major(os.fstat(descriptor).st_dev) == 7, "not a loop device"
            fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        finally:
            os.close(descriptor)
