"""A lane holds all that one call in flight needs: a stream, buffers, contexts and a CUDA graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from mxtrt.errors import DeviceError
from mxtrt.program import ENGINE, MXNET, SELECT, SUPPRESS, Program, Segment
from mxtrt.runtime.buffers import Buffer, Pinned, lay_out
from mxtrt.runtime.capture import capture
from mxtrt.runtime.cuda import Context, check, driver
from mxtrt.runtime.engines import Engine, Execution
from mxtrt.runtime.host import HostFunction
from mxtrt.runtime.kernels import Kernels, Step, Trip
from mxtrt.runtime.staging import stage
from mxtrt.shapes import Shape

_FLOAT, _INT = np.dtype("float32"), np.dtype("int32")
_FINITE = float(np.finfo("float32").max)

# Up to these sizes a kernel in the graph carries the data, and beyond them a copy engine.
FERRIED_INPUT_BYTES, FERRIED_RESULT_BYTES = 1 << 20, 1 << 16


@dataclass(frozen=True)
class Loaded:
    """What the lanes of one program share. `parts` has an entry for each segment."""

    program: Program
    parts: Sequence[Engine | HostFunction | None]
    context: Context
    kernels: Kernels
    races: bool
    limits: dict[str, float]


class Lane:
    """Fixed to one set of input shapes. Its methods need the CUDA context to be current."""

    def __init__(self, loaded: Loaded, shapes: Sequence[Shape]) -> None:
        self._loaded, self._context, program = loaded, loaded.context, loaded.program
        self.stream = self._context.stream(self)
        # The address that each input comes from or 0, then that of `landing` or 0, then the alarm.
        count = len(shapes)
        self._words = Pinned(self._context, 8 * (count + 2))
        self._word = self._words.array.data.cast("Q")
        self._alarm = self._words.mapped + 8 * (count + 1)

        tensors = {
            name: Buffer(shape, np.dtype(dtype))
            for (name, dtype), shape in zip(program.input_types.items(), shapes)
        }
        self._executions: dict[int, Execution] = {}
        for index, (segment, part) in enumerate(zip(program.segments, loaded.parts)):
            if isinstance(part, Engine):
                self._executions[index] = Execution(part, tensors)
                tensors |= self._executions[index].outputs
            else:
                tensors.update(zip(segment.outputs, _outputs_of(segment, tensors)))

        # The outputs come first and together, so that one copy takes them all.
        self.results, self.result_bytes = lay_out([tensors[name] for name in program.outputs])
        names = list(dict.fromkeys([*program.outputs, *tensors]))
        size = lay_out([tensors[name] for name in names])[1]
        self.result_address = self._context.allocate(self, size)
        placed = lay_out([tensors[name] for name in names], self.result_address)[0]
        self.tensors = dict(zip(names, placed))
        self.inputs = [self.tensors[name] for name in program.input_types]

        scratch_bytes = max((e.scratch_bytes for e in self._executions.values()), default=0)
        scratch = self._context.allocate(self, scratch_bytes)
        for execution in self._executions.values():
            execution.bind(self.tensors, scratch)
        self.nbytes = size + scratch_bytes
        self._steps = self._record()
        self.landing: np.ndarray | None = None  # where small results arrive by themselves
        if self.result_bytes <= FERRIED_RESULT_BYTES:
            self._landing = Pinned(self._context, self.result_bytes)
            self.landing = self._landing.array

    @cached_property
    def staged(self) -> list[np.ndarray]:
        """The inputs' page-locked copies."""
        self._staging = [Pinned(self._context, buffer.nbytes) for buffer in self.inputs]
        pairs = zip(self._staging, self.inputs)
        return [pinned.array.view(buffer.dtype).reshape(buffer.shape) for pinned, buffer in pairs]

    def upload(self, arrays: Sequence[np.ndarray]) -> None:
        """An array may have fewer samples than the lane, and then fills its first places."""
        for index, (array, staged) in enumerate(zip(arrays, self.staged)):
            part = staged if array.shape == staged.shape else staged[: len(array)]
            stage(array, part)
            pinned, is_small = self._staging[index], staged.nbytes <= FERRIED_INPUT_BYTES
            self._word[index] = pinned.mapped if is_small else 0
            if not is_small:
                target = self.inputs[index].address
                check(driver.cuMemcpyHtoDAsync(target, pinned.address, part.nbytes, self.stream))

    def read_from(self, addresses: Sequence[int]) -> None:
        """Take the next run's inputs from device memory."""
        for index, address in enumerate(addresses):
            self._word[index] = address

    def launch(self, stream: Any, land: bool = False) -> None:
        """With `land`, the results are also written to `landing`."""
        self._word[-2] = self._landing.mapped if land else 0
        for step in self._steps:
            step(stream)

    def wait(self, stream: Any) -> bool:
        """Wait for the work so far. True if an fp16 program raised the alarm during it."""
        check(driver.cuStreamSynchronize(stream))
        if not self._word[-1]:
            return False
        self._word[-1] = 0
        return self._loaded.program.uses_fp16

    def read(self, name: str) -> np.ndarray:
        buffer = self.tensors[name]
        return self._context.read(buffer.address, buffer.shape, buffer.dtype, self.stream)

    def _record(self) -> list[Step]:
        """One CUDA graph for each run of segments that can be captured; the rest as they are."""
        marked = [
            (self._is_capturable(index, segment), step)
            for index, segment in enumerate(self._loaded.program.segments)
            for step in self._steps_of(index, segment)
        ]
        inward, outward = self._ferries()
        marked = [(True, inward), *marked, (True, outward)]
        steps: list[Step] = []
        for capturable, group in groupby(marked, lambda pair: pair[0]):
            run = [step for _, step in group]
            if capturable:
                for step in run:  # TensorRT finishes its set-up in a first run, which nobody reads
                    step(self.stream)
                self.wait(self.stream)
                run = [capture(self._context, self, run, self.stream, self._loaded.races)]
            steps += run
        return steps

    def _is_capturable(self, index: int, segment: Segment) -> bool:
        if segment.kind != ENGINE or self._executions[index].is_capturable(self.stream):
            return segment.kind != MXNET
        if self._loaded.races:
            raise DeviceError(
                "this engine cannot be captured in a CUDA graph (it has a loop, or a size that "
                "depends on the data), and without one TensorRT-RTX gives wrong numbers on this "
                'GPU. Install standard TensorRT: pip install ".[tensorrt]"'
            )
        return False

    def _steps_of(self, index: int, segment: Segment) -> list[Step]:
        if segment.kind == ENGINE:
            return [self._executions[index]]
        inputs = [self.tensors[name] for name in segment.inputs]
        outputs = [self.tensors[name] for name in segment.outputs]
        kernels, attrs = self._loaded.kernels, segment.attrs
        if segment.kind == SELECT:
            return kernels.select(self, inputs, outputs, attrs["floor"], self._alarm)
        if segment.kind == SUPPRESS:
            return [kernels.suppress(inputs[0], inputs[1], outputs[0], attrs["threshold"])]
        function: Any = self._loaded.parts[index]
        context = self._context

        def on_host(stream: Any) -> None:
            results = function([context.read(b.address, b.shape, b.dtype, stream) for b in inputs])
            check(driver.cuStreamSynchronize(stream))
            for buffer, array in zip(outputs, results):
                context.write(buffer.address, np.ascontiguousarray(array).reshape(buffer.shape))

        return [on_host]

    def _ferries(self) -> tuple[Step, Step]:
        program, kernels = self._loaded.program, self._loaded.kernels
        limits = dict.fromkeys(program.outputs, _FINITE) | self._loaded.limits

        def trip(name: str, base: int, offset: int) -> Trip:
            buffer = self.tensors[name]
            limit = limits.get(name, 0) if program.uses_fp16 and buffer.dtype == _FLOAT else 0
            return Trip(buffer.address, buffer.nbytes, base, offset, limit)

        ins = [trip(name, index, 0) for index, name in enumerate(program.input_types)]
        outs = [trip(n, len(ins), b.address) for n, b in zip(program.outputs, self.results)]
        return (
            kernels.ferry(self, ins, self._words.mapped, True, self._alarm),
            kernels.ferry(self, outs, self._words.mapped, False, self._alarm),
        )


def _outputs_of(segment: Segment, tensors: dict[str, Buffer]) -> list[Buffer]:
    if segment.kind == MXNET:
        specs = zip(segment.attrs["shapes"], segment.attrs["dtypes"])
        return [Buffer(tuple(shape), np.dtype(dtype)) for shape, dtype in specs]
    shape = tensors[segment.inputs[0]].shape[0], segment.attrs["count"]
    return [
        Buffer(shape, dtype) for dtype in ([_FLOAT, _INT] if segment.kind == SELECT else [_INT])
    ]
