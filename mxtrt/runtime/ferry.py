"""Launches ferry.cu, whose arguments change from call to call inside a CUDA graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mxtrt.runtime.buffers import Buffer
from mxtrt.runtime.capture import Arguments, KernelNode, Replay, Word
from mxtrt.runtime.cuda import check, driver

TRIPS, _THREADS = 16, 256  # as in ferry.cu
_TRIP = np.dtype("i8, u8, i8, f4, u4")
_TABLE_BYTES = TRIPS * _TRIP.itemsize
_SPANS = [(0, _TABLE_BYTES), (_TABLE_BYTES, 8), (_TABLE_BYTES + 8, 4)]
_BLOCK_BYTES, _MOST_BLOCKS = 64 * _THREADS, 2048


class Trip(NamedTuple):
    """`limit` is the largest magnitude that raises no alarm, or 0 if the values are not watched."""

    ours: Buffer
    limit: float


class Ferry:
    """A step for up to TRIPS trips. Until its node is pointed somewhere, it carries nothing."""

    def __init__(self, function: Any, trips: Sequence[Trip], alarm: int, inward: bool) -> None:
        self._function, self._arguments, self._blocks = function, Arguments(_SPANS), 0
        words, self._count = self._arguments.words, len(trips)
        table = words.view(np.uint8)[:_TABLE_BYTES].view(_TRIP)
        for index, (ours, limit) in enumerate(trips):
            self._blocks += min(ours.nbytes // _BLOCK_BYTES + 1, _MOST_BLOCKS)
            table[index] = 0, ours.address, ours.nbytes, limit, self._blocks
        words[_TABLE_BYTES // 8 :] = alarm, inward

    def __call__(self, stream: Any) -> None:
        sizes = self._blocks, 1, 1, _THREADS, 1, 1, 0
        check(driver.cuLaunchKernel(self._function, *sizes, stream, self._arguments.address, 0))
        status, _, _, latest, *_ = check(driver.cuStreamGetCaptureInfo(stream))
        if status == driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
            (self._node,) = latest

    def words_in(self, replay: Replay) -> list[Word]:
        """Where each trip has the caller's address. `replay` must be of the last recording."""
        node = KernelNode(replay, self._node, self._arguments)
        return [Word(node, index * _TRIP.itemsize // 8) for index in range(self._count)]
