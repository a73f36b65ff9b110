"""Launches our kernels. Each function prepares its scratch memory and returns a `Step`."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

from mxtrt.engine.cache import Cache
from mxtrt.runtime.buffers import Buffer
from mxtrt.runtime.cuda import Context, check, driver
from mxtrt.runtime.nvrtc import cubin

Step = Callable[[Any], None]  # enqueues work on a stream

_THREADS, _TILE, _KEY_BYTES = 1024, 8192, 8  # as in select.cu
_MIN_ROOM = 256


class _Pointer(int):
    pass


_C_TYPES = {_Pointer: ctypes.c_ulonglong, int: ctypes.c_int, float: ctypes.c_float}


class Kernels:
    """Our kernels on one GPU. Scratch memory lives as long as the `owner` that it is made for."""

    def __init__(self, context: Context, capability: tuple[int, int], cache: Cache) -> None:
        self._context, self._capability, self._cache = context, capability, cache
        self._modules: dict[str, Any] = {}

    def select(
        self,
        owner: object,
        blocks: Sequence[Buffer],
        outputs: Sequence[Buffer],
        floor: float | None,
        alarm: int,
    ) -> list[Step]:
        values, indices = outputs
        rows, count = values.shape
        room = max(_MIN_ROOM, 1 << (count - 1).bit_length())
        sizes = [math.prod(block.shape[1:]) for block in blocks]
        tiles = [-(-size // _TILE) for size in sizes]
        capacity = min(sum(tiles) * room, sum(sizes))
        candidates, spill, totals = (
            _Pointer(self._context.allocate(owner, rows * size))
            for size in (capacity * _KEY_BYTES, room * _KEY_BYTES, 4)
        )
        steps = []
        for i, block in enumerate(blocks):
            length = block.shape[1]
            source = _Pointer(block.address), length, sizes[i] // length, sum(sizes[:i]), tiles[i]
            choice = float(floor or 0), int(floor is not None), count, room
            target = candidates, capacity, totals, _Pointer(alarm)
            grid = rows * tiles[i], 1
            steps.append(
                self._step("select", "shortlist", grid, _THREADS, *source, *choice, *target)
            )
        results = _Pointer(values.address), _Pointer(indices.address)
        arguments = candidates, capacity, totals, count, room, spill, *results
        return [*steps, self._step("select", "rank", (rows, 1), _THREADS, *arguments)]

    def suppress(self, boxes: Buffer, groups: Buffer, order: Buffer, threshold: float) -> Step:
        rows, length = groups.shape
        source = _Pointer(boxes.address), _Pointer(groups.address), length, float(threshold)
        target = order.shape[1], _Pointer(order.address)
        return self._step("suppress", "suppress", (rows, 1), _THREADS, *source, *target)

    def function(self, module: str, name: str) -> Any:
        if module not in self._modules:
            code = cubin(module, self._capability, self._cache)
            handle = check(driver.cuModuleLoadData(code))
            self._modules[module] = self._context.own(self, driver.cuModuleUnload, handle)
        return check(driver.cuModuleGetFunction(self._modules[module], name.encode()))

    def _step(
        self, module: str, name: str, grid: tuple[int, int], threads: int, *arguments: Any
    ) -> Step:
        function = self.function(module, name)
        packed = arguments, tuple(_C_TYPES[type(argument)] for argument in arguments)
        return lambda stream: check(
            driver.cuLaunchKernel(function, *grid, 1, threads, 1, 1, 0, stream, packed, 0)
        )
