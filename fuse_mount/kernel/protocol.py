"""The kernel's FUSE messages, as `<linux/fuse.h>` defines them. A struct skips the fields that the mount ignores."""

from enum import IntEnum
from struct import Struct

MAJOR = 7
MINOR = 36
OLDEST_MINOR = 31  # Linux 5.4.
ROOT = 1
VIEW_SHIFT = 40  # The mount's own: the bits of a node's number from here up say which of its trees has it.
PAGE_BYTES = 4096
MAX_WRITE_BYTES = 1 << 20


class Op(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    SETXATTR = 21
    GETXATTR = 22
    LISTXATTR = 23
    REMOVEXATTR = 24
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    RELEASEDIR = 29
    FSYNCDIR = 30
    GETLK = 31
    SETLK = 32
    SETLKW = 33
    CREATE = 35
    INTERRUPT = 36
    BATCH_FORGET = 42
    FALLOCATE = 43
    READDIRPLUS = 44
    RENAME2 = 45
    LSEEK = 46
    COPY_FILE_RANGE = 47
    SYNCFS = 50
    TMPFILE = 51


# What INIT agrees on.
ASYNC_READ = 1 << 0
POSIX_LOCKS = 1 << 1
ATOMIC_O_TRUNC = 1 << 3
BIG_WRITES = 1 << 5
FLOCK_LOCKS = 1 << 10
DO_READDIRPLUS = 1 << 13
ASYNC_DIO = 1 << 15
PARALLEL_DIROPS = 1 << 18
MAX_PAGES = 1 << 22
HANDLE_KILLPRIV_V2 = 1 << 28
INIT_EXT = 1 << 30  # A second word of flags follows.
HAS_SYNCFS = 1 << 43  # The kernel grants it only to root.

# Which fields of SETATTR count.
SET_MODE = 1 << 0
SET_UID = 1 << 1
SET_GID = 1 << 2
SET_SIZE = 1 << 3
SET_ATIME = 1 << 4
SET_MTIME = 1 << 5
SET_HANDLE = 1 << 6
SET_ATIME_NOW = 1 << 7
SET_MTIME_NOW = 1 << 8
SET_KILL_SUIDGID = 1 << 11

OPEN_KILL_SUIDGID = 1 << 0
OPENED_KEEP_CACHE = 1 << 1
WRITE_FROM_CACHE = 1 << 0
WRITE_KILL_SUIDGID = 1 << 2
LOCK_IS_FLOCK = 1 << 0
RENAME_NOREPLACE = 1 << 0
RENAME_EXCHANGE = 1 << 1
NOTIFY_INVALIDATE = 2
NOTIFY_STORE = 4

IN_HEADER = Struct("=4xIQQIII4x")  # opcode, unique, node, uid, gid, thread
INIT_IN = Struct("=IIIQ")  # major, minor, read-ahead bytes, flags
NUMBER_IN = Struct("=Q")  # The handle, node, count or request with which many messages start.
BATCH_FORGET_IN = Struct("=I4x")  # count
FORGET_ONE = Struct("=QQ")  # node, count
SETATTR_IN = Struct("=I12xQ8xqq8xII4xI4xII4x")  # which, size, atime, mtime, their nanoseconds, mode, uid, gid
MKNOD_IN = Struct("=II8x")  # mode, device
MKDIR_IN = Struct("=I4x")  # mode
RENAME2_IN = Struct("=QI4x")  # new folder, flags
OPEN_IN = Struct("=II")  # flags, FUSE's flags
CREATE_IN = Struct("=II4xI")  # flags, mode, FUSE's flags
IO_IN = Struct("=QQII8xI4x")  # handle, offset, size, FUSE's flags, the file's flags
FLUSH_IN = Struct("=Q8xQ")  # handle, lock owner
FALLOCATE_IN = Struct("=QQQI4x")  # handle, offset, length, mode
LSEEK_IN = Struct("=8xqI4x")  # offset, whence
COPY_IN = Struct("=8xQ8xQQQ8x")  # offset, the target's handle, its offset, length
XATTR_IN = Struct("=II")  # size, flags
LOCK_IN = Struct("=QQQQIII4x")  # handle, owner, first byte, last byte, type, pid, flags

OUT_HEADER = Struct("=IiQ")  # length, negative errno, unique
# major, minor, read-ahead bytes, flags, background requests, congestion, write bytes, time unit, pages, more flags
INIT_OUT = Struct("=IIIIHHIIH2xI28x")
ENTRY_OUT = Struct("=Q8xQQ8x")  # node, seconds for the name, seconds for the attributes; then ATTRIBUTES
ATTRIBUTES_OUT = Struct("=Q8x")  # seconds; then ATTRIBUTES
# inode, size, blocks, atime, mtime, ctime, their nanoseconds, mode, links, uid, gid, device, block bytes
ATTRIBUTES = Struct("=QQQqqqIIIIIIIII4x")
OPEN_OUT = Struct("=QI4x")  # handle, flags
SIZE_OUT = Struct("=I4x")
LOCK_OUT = Struct("=QQII")  # first byte, last byte, type, pid
STATFS_OUT = Struct("=QQQQQIII28x")  # blocks, free, available, files, free files, block bytes, name bytes, block bytes
DIRENT = Struct("=QQII")  # inode, next offset, name bytes, type; then the name, padded to 8 bytes
INVALIDATE_OUT = Struct("=Qqq")  # node, offset, length
STORE_OUT = Struct("=QQI4x")  # node, offset, size; then the bytes


def dirent(inode: int, next_offset: int, name: bytes, mode: int) -> bytes:
    return DIRENT.pack(inode, next_offset, len(name), mode >> 12) + name + bytes(-len(name) % 8)
