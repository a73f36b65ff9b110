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
    return round((resident() - before) / 1e7)

bytes(30 << 20)  # as after any large array, glibc now keeps up to 60 MB in each arena
print(kept_by(returning_memory()), kept_by(contextlib.nullcontext()))
"""


def tens_of_megabytes_kept(**environment):
    command = [sys.executable, "-c", KEPT]
    return list(map(int, subprocess.check_output(command, env=os.environ | environment).split()))


def test_only_what_is_freed_within_the_block_is_returned():
    assert tens_of_megabytes_kept() == [0, 3]


def test_the_users_own_threshold_stands():
    assert tens_of_megabytes_kept(MALLOC_TRIM_THRESHOLD_="1000000") == [0, 0]
