"""Memory that other threads have freed goes back to the system."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc")

KEPT = """
import contextlib, mmap, sys, threading
from mxtrt.runtime.heap import return_free_memory, returning_memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

def kept_by(block):
    before = resident()
    with block:
        thread = threading.Thread(target=lambda: [b"x" * 100_000 for _ in sys.argv * 300])
        thread.start()
        thread.join()
    return_free_memory()
    return resident() - before

bytes(30 << 20)  # as after any large array, glibc now keeps up to 60 MB in each arena
print(kept_by(returning_memory()), kept_by(contextlib.nullcontext()))
"""


def much_is_kept(**environment):
    """Of 30 MB that a thread frees: within the block, and after it."""
    printed = subprocess.check_output([sys.executable, "-c", KEPT], env=os.environ | environment)
    return [int(kept) > 5e6 for kept in printed.split()]


def test_only_what_is_freed_within_the_block_is_returned():
    assert much_is_kept() == [False, True]


def test_the_users_own_threshold_stands():
    assert much_is_kept(MALLOC_TRIM_THRESHOLD_="1000000") == [False, False]
