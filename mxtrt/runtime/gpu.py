"""Runs a program on a GPU, with one lane for each call in flight."""

import threading
from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import repeat
from queue import SimpleQueue
from typing import Any

import numpy as np

from mxtrt.engine.cache import Cache
from mxtrt.engine.library import RTX_GPUS, is_rtx
from mxtrt.errors import DeviceError
from mxtrt.program import ENGINE, MXNET, Program
from mxtrt.runtime.arrays import Kind
from mxtrt.runtime.buffers import Buffer, ResultPool, lay_out
from mxtrt.runtime.cuda import Context, check, context, driver
from mxtrt.runtime.devices import Gpu
from mxtrt.runtime.engines import Engine
from mxtrt.runtime.heap import return_free_memory
from mxtrt.runtime.host import host_function
from mxtrt.runtime.kernels import Kernels
from mxtrt.runtime.lane import Lane, Loaded
from mxtrt.runtime.runner import Arrays, Overflow, Pending, Runner
from mxtrt.shapes import Shapes

MAX_SHAPES = 16  # lanes are kept for this many recent shapes
MAX_CALLS = 8  # at once; further threads wait their turn
MAX_DEPTH = 6
CHUNKS_IN_FLIGHT = 4
# TensorRT-RTX compiles kernels for each new shape, which hold hundreds of megabytes of host memory
# until they are stored and loaded again, and some fifteen after that. Both counts are of shapes.
RENEW_AFTER, FORGET_AFTER = 4, 64
_SPARE_BYTES = 128 << 20
_PIPELINE_SHARE = 8  # a pipeline's lanes may take an eighth of the GPU's memory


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
    """`key` names the model in the cache, where its builds share compiled kernels.

    `limits` is as for CpuRunner."""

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
            parts: list[Any] = [
                Engine(segment.payload, cache, f"{key} {gpu.name} {index}")
                if segment.kind == ENGINE
                else segment.kind == MXNET and host_function(segment)
                for index, segment in enumerate(program.segments)
            ]
        kernels = Kernels(self._context, gpu.capability, cache)
        races = is_rtx() and gpu.capability not in RTX_GPUS
        self._loaded = Loaded(program, parts, self._context, kernels, races, limits or {})
        self._idle: OrderedDict[Shapes, list[Lane]] = OrderedDict()
        self._compiled_for: set[Shapes] = set()
        self._pools: OrderedDict[int, ResultPool] = OrderedDict()
        self._lock, self._making = threading.Lock(), threading.Lock()
        self._call = _Turns(self._context, MAX_CALLS)
        self._chunked_call = _Turns(self._context, MAX_CALLS // CHUNKS_IN_FLIGHT)

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        with self._call:
            return self._start(inputs)()

    def submit(self, inputs: Arrays) -> Pending:
        with self._context:
            finish = self._start(inputs)

        def pending() -> list[np.ndarray]:
            with self._context:
                return finish()

        return pending

    def _start(self, inputs: Arrays) -> Pending:
        shapes = tuple([array.shape for array in inputs])
        lane = self._take(shapes)
        size, landing = lane.result_bytes, lane.landing
        lane.start(inputs, landing is not None)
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
            self._give(shapes, lane)
            if staged:
                raise Overflow(staged)
            return outputs

        return finish

    def run_in_chunks(self, inputs: Arrays, chunk: int) -> list[np.ndarray]:
        """One chunk computes while the next is copied."""
        shapes, batch = tuple((chunk, *array.shape[1:]) for array in inputs), len(inputs[0])
        flying: deque[Lane] = deque()
        overflowed = False
        with self._chunked_call:
            try:
                for start in range(0, batch, chunk):
                    if len(flying) < min(CHUNKS_IN_FLIGHT, max(self.depth, 2)):
                        flying.append(self._take(shapes))
                    else:
                        flying.rotate(-1)
                        overflowed |= flying[-1].wait(flying[-1].stream)
                    lane = flying[-1]
                    lane.start([array[start : start + chunk] for array in inputs])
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
                for lane in flying:
                    overflowed |= lane.wait(lane.stream)
                    self._give(shapes, lane)
        if overflowed:
            raise Overflow(inputs)
        return [whole.within(block) for whole in wholes]

    def run_on_device(self, kind: Kind, inputs: Sequence[Any], shapes: Shapes) -> list[Any]:
        with self._call:
            lane = self._take(shapes)
            stream = kind.stream(lane.stream)
            _alive, sources = zip(*map(kind.read, inputs, lane.input_types, repeat(stream)))
            place, reserved, targets = lane.spare
            if place != (kind, stream):
                reserved, targets = kind.reserve(lane.results, lane.result_bytes)
            try:
                lane.launch(stream, [*sources, *targets])
                outputs = kind.views(reserved, lane.results)
                if lane.result_bytes <= _SPARE_BYTES:  # prepare the next call while the GPU works
                    reserved, targets = kind.reserve(lane.results, lane.result_bytes)
                    lane.spare = (kind, stream), reserved, targets
                    lane.aim([*sources, *targets])
            finally:  # even after Ctrl-C, the GPU must be done with the caller's memory
                overflowed = lane.wait(stream)
            self._give(shapes, lane)
        if overflowed:
            raise Overflow(inputs)
        return outputs

    def trace(self, inputs: Arrays) -> dict[str, np.ndarray]:
        shapes = tuple(array.shape for array in inputs)
        with self._context:
            lane = self._take(shapes)
            lane.start(inputs)
            lane.wait(lane.stream)
            tensors = {name: lane.read(name) for name in lane.tensors}
        self._give(shapes, lane)
        return tensors

    def _take(self, shapes: Shapes) -> Lane:
        with self._lock:
            if idle := self._idle.get(shapes):
                self._idle.move_to_end(shapes)
                return idle.pop()
        with self._making:
            if is_new := is_rtx() and shapes not in self._compiled_for:
                self._make_room_to_compile()
                self._compiled_for.add(shapes)
            try:
                lane = Lane(self._loaded, shapes)
            except DeviceError:
                if not self._idle:
                    raise
                self._drop_lanes()  # those of other shapes may hold the memory that it needs
                lane = Lane(self._loaded, shapes)
            if is_new:
                for engine in self._loaded.engines:
                    engine.store_compiled()
        self.depth = min(max(self._gpu.memory // _PIPELINE_SHARE // lane.nbytes, 1), MAX_DEPTH)
        return lane

    def _make_room_to_compile(self) -> None:
        if (count := len(self._compiled_for)) and not count % RENEW_AFTER:
            if forget := count >= FORGET_AFTER:
                self._compiled_for.clear()
            self._loaded = self._loaded.renewed(forget)
            self._drop_lanes()
            return_free_memory()

    def _give(self, shapes: Shapes, lane: Lane) -> None:
        with self._lock:
            if lane.loaded is self._loaded:
                self._idle.setdefault(shapes, []).append(lane)
            if len(self._idle) > MAX_SHAPES:
                self._idle.popitem(last=False)

    def _drop_lanes(self) -> None:
        with self._lock:
            self._idle.clear()

    def _block(self, size: int) -> tuple[np.ndarray, int]:
        with self._lock:
            if size not in self._pools:
                self._pools[size] = ResultPool(self._context, size)
                if len(self._pools) > MAX_SHAPES:
                    self._pools.popitem(last=False)
            pool = self._pools[size]
        return pool.take()
