"""TensorRT compiles on many threads, and glibc keeps the hundreds of megabytes that they free."""

import ctypes
import sys


def return_free_memory() -> None:
    """Hand the heap's free pages back to the system, where the C library can."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
