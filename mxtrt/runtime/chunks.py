"""Runs a batch from host memory in chunks, so that one computes while the next is copied."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from mxtrt.runtime.buffers import Buffer, ResultPools, lay_out
from mxtrt.runtime.cuda import check, driver
from mxtrt.runtime.lane import Lane
from mxtrt.runtime.pool import LanePool
from mxtrt.runtime.runner import Arrays, Overflow

CHUNKS_IN_FLIGHT, _COMPUTING = 4, 2


def run_in_chunks(
    lanes: LanePool, results: ResultPools, inputs: Arrays, chunk: int
) -> list[np.ndarray]:
    """The CUDA context must be current."""
    shapes, batch = tuple((chunk, *array.shape[1:]) for array in inputs), len(inputs[0])
    flying: deque[tuple[Lane, list[Lane]]] = deque()
    depth, overflowed = 1, False
    try:
        for start in range(0, batch, chunk):
            if len(flying) < depth:
                lane, home = lanes.take(shapes)
                depth = min(max(lanes.room_for(lane), 2), CHUNKS_IN_FLIGHT)
                flying.append((lane, home))
            else:
                lane = flying[0][0]
                flying.rotate(-1)
                overflowed |= lane.wait(lane.stream)
            _start(flying, [array[start : start + chunk] for array in inputs])
            if not start:
                wholes = [Buffer((batch, *b.shape[1:]), b.dtype) for b in lane.results]
                wholes, size = lay_out(wholes)
                block, address = results.take(size)
            for part, whole in zip(lane.results, wholes):
                sample = part.nbytes // chunk
                target = address + whole.address + start * sample
                source = lane.result_address + part.address
                size = min(chunk, batch - start) * sample
                check(driver.cuMemcpyDtoHAsync(target, source, size, lane.stream))
    finally:  # even after Ctrl-C, no copy may still be writing to the block
        for lane, _ in flying:
            overflowed |= lane.wait(lane.stream)
    for lane, home in flying:  # one that was interrupted may be half aimed
        home.append(lane)
    if overflowed:
        raise Overflow(inputs)
    return [whole.within(block) for whole in wholes]


def _start(flying: Sequence[tuple[Lane, list[Lane]]], arrays: Arrays) -> None:
    """On the last lane in `flying`.

    Chunks that compute at once end together, and no download would then overlap with computing.
    So those with large results take turns.
    """
    lane = flying[-1][0]
    ends, takes_turns = lane.upload(arrays), lane.landing is None
    if takes_turns and len(flying) > _COMPUTING:
        earlier = flying[-1 - _COMPUTING][0]
        check(driver.cuStreamWaitEvent(lane.stream, earlier.computed, 0))
    lane.launch(lane.stream, *ends)
    if takes_turns:
        check(driver.cuEventRecord(lane.computed, lane.stream))
