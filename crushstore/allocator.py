"""Memory for a process that moves chunks all day."""

import ctypes

PAGE_BYTES = 4096
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8

_new_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def page_ended(size: int) -> memoryview:
    """Memory that is not cleared, and ends on a page. So whole pages at its end can go to a disk without a copy."""
    spare = _new_bytearray(None, size + PAGE_BYTES)
    start = -(ctypes.addressof(ctypes.c_char.from_buffer(spare)) + size) % PAGE_BYTES
    return memoryview(spare)[start : start + size]


def reuse_large_buffers() -> None:
    """By default glibc returns each freed chunk to the kernel, and zeroing the next one doubles the cost of a write."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 48 << 20)
        mallopt(_M_ARENA_MAX, 1)  # Or each thread would keep that much.
