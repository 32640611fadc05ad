"""Memory settings for a process that moves chunks all day."""

import ctypes

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def reuse_large_buffers() -> None:
    """By default glibc returns each freed chunk to the kernel, and zeroing the next one doubles the cost of a write."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 48 << 20)
        mallopt(_M_ARENA_MAX, 1)  # Or each thread would keep that much.
