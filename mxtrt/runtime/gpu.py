"""Runs a program on a GPU, with one lane for each call in flight."""

from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from mxtrt.engine.cache import Cache
from mxtrt.engine.library import RTX_GPUS, is_rtx
from mxtrt.program import ENGINE, MXNET, Program, Segment
from mxtrt.runtime.arrays import Kind
from mxtrt.runtime.buffers import ResultPools
from mxtrt.runtime.chunks import CHUNKS_IN_FLIGHT, run_in_chunks
from mxtrt.runtime.convoy import CONVOY, GROUPS, Convoys, Member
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
        self._context = context(gpu.index)
        with self._context:
            parts = [
                _load(segment, cache, f"{key} {gpu.name} {index}")
                for index, segment in enumerate(program.segments)
            ]
        kernels = Kernels(self._context, gpu.capability, cache)
        races = is_rtx() and gpu.capability not in RTX_GPUS
        loaded = Loaded(program, parts, self._context, kernels, races, limits or {})
        self.lanes = LanePool(loaded, gpu.memory // _PIPELINE_SHARE)
        self._is_heavy = sum(len(segment.payload) for segment in program.segments) >= _HEAVY_BYTES
        self._spare_bytes = gpu.memory // _SPARE_SHARE
        self._results = ResultPools(self._context, MAX_SHAPES)
        self._call = _Turns(self._context, MAX_CALLS)
        self._chunked_call = _Turns(self._context, MAX_CALLS // CHUNKS_IN_FLIGHT)

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        with self._call:
            lane, home, ends = self._upload(inputs, tuple([array.shape for array in inputs]))
            lane.launch(lane.stream, *ends)
            return self._download(lane, home)()

    def submit(self, inputs: Arrays, shapes: Shapes, pipeline: Pipeline) -> tuple[Pending, int]:
        is_repeated, pipeline.shapes = shapes == pipeline.shapes, shapes
        with self._context:
            lane, home, ends = self._upload(inputs, shapes)
            if is_repeated and (size := self._convoy_size(lane)):
                pipeline.convoys = convoys = pipeline.convoys or Convoys(self._context)
                launch = partial(lane.launch, lane.stream, *ends)
                member = Member(lane.stream, launch, partial(self._download, lane, home))
                finish: Pending = partial(convoys.finish, member)
                depth = convoys.join(member, size)
            else:
                lane.launch(lane.stream, *ends)
                finish = self._download(lane, home)
                depth = min(_worth_overlapping(lane), self.lanes.room_for(lane), MAX_DEPTH)

        def pending() -> list[np.ndarray]:
            with self._context:
                return finish()

        return pending, depth

    def _convoy_size(self, lane: Lane) -> int:
        """0 for none. Small inputs make short kernels, for which waiting does not pay."""
        if not self._is_heavy or all(lane.is_ferried) or lane.nbytes > _OVERLAPPED_BYTES:
            return 0
        size = min(_worth_overlapping(lane), self.lanes.room_for(lane) // GROUPS, CONVOY)
        return size if size >= MIN_DEPTH else 0

    def _upload(
        self, inputs: Arrays, shapes: Shapes
    ) -> tuple[Lane, list[Lane], Sequence[list[int]]]:
        lane, home = self.lanes.take(shapes)
        return lane, home, lane.upload(inputs, lane.landing is not None)

    def _download(self, lane: Lane, home: list[Lane]) -> Pending:
        size, landing = lane.result_bytes, lane.landing
        if landing is None:
            block, address = self._results.take(size)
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
        with self._chunked_call:
            return run_in_chunks(self.lanes, self._results, inputs, chunk)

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


def _worth_overlapping(lane: Lane) -> int:
    return max(_OVERLAPPED_BYTES // lane.nbytes, MIN_DEPTH)


def _load(segment: Segment, cache: Cache, key: str) -> Engine | HostFunction | None:
    if segment.kind == ENGINE:
        least = segment.attrs.get("specialise_from")
        return Engine(segment.payload, cache, key, specialise_from=least)
    return host_function(segment) if segment.kind == MXNET else None
