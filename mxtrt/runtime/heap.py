"""TensorRT compiles on many threads, and glibc keeps the hundreds of megabytes that they free."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in malloc.h
# glibc raises both by itself, up to these values, until either is set.
_TRIM_CEILING, _MMAP_CEILING = 64 << 20, 32 << 20
_TRIM_EAGERLY = 1 << 20

_lock = threading.Lock()
_open_blocks = 0


def return_free_memory() -> None:
    """Hand the heap's free pages back to the system, where the C library can."""
    if _LIBC and _IS_GLIBC:
        _LIBC.malloc_trim(0)


@contextmanager
def returning_memory() -> Iterator[None]:
    """Hand back what is freed during the block, on any thread.

    malloc_trim cannot reach the end of another thread's arena. Only free() shortens that, and only
    past a threshold, which is low during the block. Were it left low, NumPy would be slower.
    """
    _count_blocks(1)
    try:
        yield
    finally:
        _count_blocks(-1)
        return_free_memory()


def _count_blocks(change: int) -> None:
    global _open_blocks
    if not (_LIBC and _IS_GLIBC) or _is_tuned_by_user():
        return
    with _lock:
        _open_blocks += change
        _LIBC.mallopt(_MMAP_THRESHOLD, _MMAP_CEILING)
        _LIBC.mallopt(_TRIM_THRESHOLD, _TRIM_EAGERLY if _open_blocks else _TRIM_CEILING)


def _is_tuned_by_user() -> bool:
    names = "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"
    return any(map(os.getenv, names)) or "_threshold" in os.getenv("GLIBC_TUNABLES", "")
