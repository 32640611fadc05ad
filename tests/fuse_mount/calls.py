"""System calls that Python lacks, and ways to see how a call fails."""

import ctypes
import errno
import os
from contextlib import contextmanager

import pytest

NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4
_AT_FDCWD = -100
_libc = ctypes.CDLL(None, use_errno=True)


def rename2(source, target, flags):
    if _libc.renameat2(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def fails(name):
    with pytest.raises(OSError) as raised:
        yield
    assert raised.value.errno == getattr(errno, name), raised.value


@contextmanager
def opened(path, flags=os.O_RDWR | os.O_CREAT):
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
