"""Gets arrays from ordinary memory to the GPU, where one core's copy would be the bottleneck."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np

from mxtrt.runtime.cuda import Context, check, driver

PIECE_BYTES = 1 << 20  # less than this is copied sooner than a thread wakes
THREADS = min(os.cpu_count() or 1, 8)


def upload(
    context: Context, source: np.ndarray, pinned: np.ndarray, address: int, stream: Any
) -> None:
    """Copy `source` through `pinned` to `address`. It has been read in full on return."""
    pieces = min(pinned.nbytes // PIECE_BYTES, THREADS)
    if pieces < 2:
        _send(source, pinned, address, stream)
        return
    if source.flags.c_contiguous:
        source, pinned = source.reshape(-1), pinned.reshape(-1)
    while len(pinned) == 1:
        source, pinned = source[0], pinned[0]
    step = -(-len(pinned) // pieces)

    def send(start: int) -> None:
        part = slice(start, start + step)
        with context:
            _send(source[part], pinned[part], address + start * pinned.strides[0], stream)

    others = [_workers().submit(send, start) for start in range(step, len(pinned), step)]
    try:
        send(0)
    finally:
        wait(others)
    for other in others:
        other.result()


def _send(source: np.ndarray, pinned: np.ndarray, address: int, stream: Any) -> None:
    np.copyto(pinned, source, casting="unsafe")
    check(driver.cuMemcpyHtoDAsync(address, pinned.ctypes.data, pinned.nbytes, stream))


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "mxtrt-upload")
