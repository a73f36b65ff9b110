"""Runs a program on a GPU, with one lane for each call in flight."""

import threading
from collections import OrderedDict, deque
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from mxtrt.engine.cache import Cache
from mxtrt.engine.library import RTX_GPUS, is_rtx
from mxtrt.program import ENGINE, MXNET, Program, Segment
from mxtrt.runtime.arrays import Kind
from mxtrt.runtime.buffers import Buffer, ResultPool, lay_out
from mxtrt.runtime.convoy import CONVOY, Convoys, Member
from mxtrt.runtime.cuda import Context, check, context, driver
from mxtrt.runtime.devices import Gpu
from mxtrt.runtime.engines import Engine
from mxtrt.runtime.host import HostFunction, host_function
from mxtrt.runtime.kernels import Kernels
from mxtrt.runtime.lane import HANDED, Lane, Loaded
from mxtrt.runtime.pool import MAX_SHAPES, LanePool
from mxtrt.runtime.runner import Arrays, Overflow, Pending, Pipeline, Runner
from mxtrt.shapes import Shapes

MAX_CALLS = 8  # at once; further threads wait their turn
# Calls that compute at once in a pipeline: three overlap copying with computing, and more fill the
# GPU while their lanes are small. Large ones only push each other out of its cache.
MIN_DEPTH, MAX_DEPTH, _OVERLAPPED_BYTES = 3, 6, 400 << 20
# Convoys gain only with weights that crowd the GPU's cache, and cost the host time.
_HEAVY_BYTES = 32 << 20
CHUNKS_IN_FLIGHT, _CHUNKS_COMPUTING = 4, 2
# These parts of the GPU's memory may go to a pipeline's lanes, and to results that a lane holds.
_PIPELINE_SHARE, _SPARE_SHARE = 8, 64


class _Turns:
    """Lets `count` threads in at a time, with the context current. A Semaphore is far slower."""

    def __init__(self, context: Context, count: int) -> None:
        self._context, self._free = context, SimpleQueue[None]()
        for _ in range(count):
            self._free.put(None)

    def __enter__(self) -> None:
        self._context.__enter__()
        self._free.get()

    def __exit__(self, *_: object) -> None:
        self._free.put(None)
        self._context.__exit__()


class GpuRunner(Runner):
    """`key` names the program's compiled kernels in the cache. `limits` is as for CpuRunner."""

    def __init__(
        self,
        program: Program,
        gpu: Gpu,
        cache: Cache,
        key: str,
        limits: dict[str, float] | None = None,
    ) -> None:
        self._gpu, self._context = gpu, context(gpu.index)
        with self._context:
            parts = [
                _load(segment, cache, f"{key} {gpu.name} {index}")
                for index, segment in enumerate(program.segments)
            ]
        kernels = Kernels(self._context, gpu.capability, cache)
        races = is_rtx() and gpu.capability not in RTX_GPUS
        self.lanes = LanePool(Loaded(program, parts, self._context, kernels, races, limits or {}))
        self._is_heavy = sum(len(segment.payload) for segment in program.segments) >= _HEAVY_BYTES
        self._spare_bytes = gpu.memory // _SPARE_SHARE
        self._pools: OrderedDict[int, ResultPool] = OrderedDict()
        self._lock = threading.Lock()
        self._call = _Turns(self._context, MAX_CALLS)
        self._chunked_call = _Turns(self._context, MAX_CALLS // CHUNKS_IN_FLIGHT)

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        with self._call:
            lane, home, ends = self._upload(inputs, tuple([array.shape for array in inputs]))
            lane.launch(lane.stream, *ends)
            return self._download(lane, home)()

    def submit(self, inputs: Arrays, pipeline: Pipeline) -> tuple[Pending, int]:
        shapes = tuple([array.shape for array in inputs])
        is_repeated, pipeline.shapes = shapes == pipeline.shapes, shapes
        with self._context:
            lane, home, ends = self._upload(inputs, shapes)
            gaining, room = max(_OVERLAPPED_BYTES // lane.nbytes, MIN_DEPTH), self._room_for(lane)
            size = min(gaining, room // 2, CONVOY)
            if is_repeated and size >= MIN_DEPTH and self._suits_convoys(lane):
                pipeline.convoys = convoys = pipeline.convoys or Convoys(self._context)
                launch = partial(lane.launch, lane.stream, *ends)
                member = Member(lane.stream, launch, partial(self._download, lane, home))
                finish: Pending = partial(convoys.finish, member)
                depth = convoys.join(member, size)
            else:
                lane.launch(lane.stream, *ends)
                finish, depth = self._download(lane, home), min(gaining, room, MAX_DEPTH)

        def pending() -> list[np.ndarray]:
            with self._context:
                return finish()

        return pending, depth

    def _suits_convoys(self, lane: Lane) -> bool:
        """Small inputs make short kernels, and then waiting costs more than it gains."""
        return self._is_heavy and not all(lane.is_ferried) and lane.nbytes <= _OVERLAPPED_BYTES

    def _upload(
        self, inputs: Arrays, shapes: Shapes
    ) -> tuple[Lane, list[Lane], Sequence[list[int]]]:
        lane, home = self.lanes.take(shapes)
        return lane, home, lane.upload(inputs, lane.landing is not None)

    def _download(self, lane: Lane, home: list[Lane]) -> Pending:
        size, landing = lane.result_bytes, lane.landing
        if landing is None:
            block, address = self._block(size)
            check(driver.cuMemcpyDtoHAsync(address, lane.result_address, size, lane.stream))
        else:
            block = np.empty(size, np.uint8)
        outputs = [buffer.within(block) for buffer in lane.results]

        def finish() -> list[np.ndarray]:
            staged = lane.wait(lane.stream) and [array.copy() for array in lane.staged]
            if landing is not None:
                block[:] = landing
            home.append(lane)
            if staged:
                raise Overflow(staged)
            return outputs

        return finish

    def run_in_chunks(self, inputs: Arrays, chunk: int) -> list[np.ndarray]:
        """One chunk computes while the next is copied."""
        shapes, batch = tuple((chunk, *array.shape[1:]) for array in inputs), len(inputs[0])
        flying: deque[tuple[Lane, list[Lane]]] = deque()
        depth, overflowed = 1, False
        with self._chunked_call:
            try:
                for start in range(0, batch, chunk):
                    if len(flying) < depth:
                        lane, home = self.lanes.take(shapes)
                        depth = min(max(self._room_for(lane), 2), CHUNKS_IN_FLIGHT)
                        flying.append((lane, home))
                    else:
                        lane = flying[0][0]
                        flying.rotate(-1)
                        overflowed |= lane.wait(lane.stream)
                    _start_chunk(flying, [array[start : start + chunk] for array in inputs])
                    if not start:
                        wholes = [Buffer((batch, *b.shape[1:]), b.dtype) for b in lane.results]
                        wholes, size = lay_out(wholes)
                        block, address = self._block(size)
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

    def run_on_device(self, kind: Kind, inputs: Sequence[Any], shapes: Shapes) -> list[Any]:
        with self._call:
            lane, home = self.lanes.take(shapes)
            stream, held, sources = kind.stream(lane.stream), [], []
            for given, dtype in zip(inputs, lane.input_types):
                array, address = kind.read(given, dtype, stream)
                held.append(array)
                sources.append(address)
            place, reserved, targets = lane.spare
            if place != (kind, stream):
                reserved, targets = kind.reserve(lane.results, lane.result_bytes)
            try:
                lane.launch(stream, sources, targets)
                outputs = kind.views(reserved, lane.results)
                self._prepare_next(lane, kind, stream, outputs)
            finally:  # even after Ctrl-C, the GPU must be done with the caller's memory
                overflowed = lane.wait(stream)
            home.append(lane)
        if overflowed:
            raise Overflow(inputs)
        return outputs

    def _prepare_next(self, lane: Lane, kind: Kind, stream: Any, outputs: list[Any]) -> None:
        """While the GPU works, free old results and reserve the next, if there is room."""
        lane.spare = None, None, []
        if lane.result_bytes > self._spare_bytes:
            return
        if (1 + HANDED) * lane.result_bytes <= self._spare_bytes:
            lane.handed.append(tuple(outputs))
        try:
            reserved, targets = kind.reserve(lane.results, lane.result_bytes)
        except Exception:  # each library has an error of its own for a full GPU
            return
        lane.spare = (kind, stream), reserved, targets
        lane.targets.aim(targets)

    def trace(self, inputs: Arrays) -> dict[str, np.ndarray]:
        with self._context:
            lane, home = self.lanes.take(tuple(array.shape for array in inputs))
            lane.start(inputs)
            lane.wait(lane.stream)
            tensors = {name: lane.read(name) for name in lane.tensors}
        home.append(lane)
        return tensors

    def _room_for(self, lane: Lane) -> int:
        return max(self._gpu.memory // _PIPELINE_SHARE // lane.nbytes, 1)

    def _block(self, size: int) -> tuple[np.ndarray, int]:
        with self._lock:
            if size not in self._pools:
                self._pools[size] = ResultPool(self._context, size)
                if len(self._pools) > MAX_SHAPES:
                    self._pools.popitem(last=False)
            pool = self._pools[size]
        return pool.take()


def _start_chunk(flying: Sequence[tuple[Lane, list[Lane]]], arrays: Arrays) -> None:
    """On the last lane in `flying`.

    Chunks that compute at once end together, and no download would then overlap with computing.
    So those with large results take turns.
    """
    lane = flying[-1][0]
    ends, takes_turns = lane.upload(arrays), lane.landing is None
    if takes_turns and len(flying) > _CHUNKS_COMPUTING:
        earlier = flying[-1 - _CHUNKS_COMPUTING][0]
        check(driver.cuStreamWaitEvent(lane.stream, earlier.computed, 0))
    lane.launch(lane.stream, *ends)
    if takes_turns:
        check(driver.cuEventRecord(lane.computed, lane.stream))


def _load(segment: Segment, cache: Cache, key: str) -> Engine | HostFunction | None:
    if segment.kind == ENGINE:
        least = segment.attrs.get("specialise_from")
        return Engine(segment.payload, cache, key, specialise_from=least)
    return host_function(segment) if segment.kind == MXNET else None
