"""Tensors in device memory, and page-locked host memory for their way in and out."""

from __future__ import annotations

import math
import mmap
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mxtrt.errors import DeviceError
from mxtrt.runtime.cuda import Context, check, driver
from mxtrt.shapes import Shape

ALIGNMENT = 256  # what TensorRT asks of a tensor's address
_POOL_BYTES, _POOL_BLOCKS = 2 << 30, (3, 32)


@dataclass(frozen=True)
class Buffer:
    """A tensor at `address`, which is an offset where the buffer is part of a layout."""

    shape: Shape
    dtype: np.dtype
    address: int = 0

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def within(self, block: np.ndarray) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, block, self.address)


def lay_out(buffers: list[Buffer], start: int = 0) -> tuple[list[Buffer], int]:
    """The buffers one after another from `start`, and the bytes that they span."""
    placed, size = [], 0
    for buffer in buffers:
        placed.append(Buffer(buffer.shape, buffer.dtype, start + size))
        size += -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
    return placed, size


class Pinned:
    """Page-locked bytes that kernels reach at `mapped`. `array` stays valid after this has gone."""

    def __init__(self, context: Context, size: int) -> None:
        page = mmap.PAGESIZE
        pages = (size // page + 1) * page
        memory = np.zeros(pages + page, np.uint8)
        self.array = memory[-memory.ctypes.data % page :][:size]
        self.address = self.array.ctypes.data
        check(driver.cuMemHostRegister(self.address, pages, driver.CU_MEMHOSTREGISTER_DEVICEMAP))
        context.own(self, driver.cuMemHostUnregister, self.address, memory)
        self.mapped = int(check(driver.cuMemHostGetDevicePointer(self.address, 0)))


class ResultPools:
    """A pool for each of the last `count` new sizes. Any thread may take a block."""

    def __init__(self, context: Context, count: int) -> None:
        self._context, self._count = context, count
        self._pools: OrderedDict[int, _ResultPool] = OrderedDict()
        self._lock = threading.Lock()

    def take(self, size: int) -> tuple[np.ndarray, int]:
        """A block of bytes, and its address."""
        with self._lock:
            if size not in self._pools:
                self._pools[size] = _ResultPool(self._context, size)
                if len(self._pools) > self._count:
                    self._pools.popitem(last=False)
            pool = self._pools[size]
        return pool.take()


class _ResultPool:
    """Blocks that the GPU writes results to, which then belong to the caller without a copy.

    A block returns when the caller's last view of it has gone. A caller who keeps many results
    gets ordinary memory for the rest, so that the page-locked total stays bounded.
    """

    def __init__(self, context: Context, size: int) -> None:
        self._context, self._size = context, size
        self._free: deque[Pinned] = deque()
        fewest, most = _POOL_BLOCKS
        self._unmade = min(max(_POOL_BYTES // max(size, 1), fewest), most)

    def take(self) -> tuple[np.ndarray, int]:
        try:
            block = self._free.pop()
        except IndexError:
            made = self._make()
            if made is None:
                array = np.empty(self._size, np.uint8)
                return array, array.ctypes.data
            block = made
        return np.asarray(_Lease(block, self._free)), block.address

    def _make(self) -> Pinned | None:
        if self._unmade <= 0:
            return None
        self._unmade -= 1
        try:
            return Pinned(self._context, self._size)
        except DeviceError:  # the system's limit on locked memory
            self._unmade = 0
            return None


class _Lease:
    def __init__(self, block: Pinned, home: deque[Pinned]) -> None:
        self._block, self._home = block, home
        self.__array_interface__ = block.array.__array_interface__

    def __del__(self) -> None:
        self._home.append(self._block)
