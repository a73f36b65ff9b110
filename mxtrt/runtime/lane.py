"""A lane holds all that one call in flight needs: a stream, buffers, contexts and a CUDA graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from mxtrt.errors import DeviceError
from mxtrt.program import ENGINE, MXNET, SELECT, SUPPRESS, Program, Segment
from mxtrt.runtime.buffers import Buffer, Pinned, lay_out
from mxtrt.runtime.capture import Replay, Word, record
from mxtrt.runtime.cuda import Context, check, driver
from mxtrt.runtime.ends import End, Ends
from mxtrt.runtime.engines import Engine, Execution
from mxtrt.runtime.ferry import TRIPS, Ferry, Trip
from mxtrt.runtime.host import HostFunction
from mxtrt.runtime.kernels import Kernels, Step
from mxtrt.runtime.relocation import shift_of, words_to_change
from mxtrt.runtime.staging import stage
from mxtrt.shapes import Shape

_FLOAT, _INT = np.dtype("float32"), np.dtype("int32")
_FINITE = float(np.finfo("float32").max)

# Up to these sizes a kernel in the graph carries the data, and beyond them a copy engine.
FERRIED_INPUT_BYTES, FERRIED_RESULT_BYTES = 1 << 20, 1 << 16
# From this size on, copying an array that is on the GPU takes longer than pointing the graph at it.
# It must be above the ferried sizes, or the graph would work in host memory.
RELOCATED_BYTES = 2 << 20
# A lane holds on to so many calls' results on the GPU, so that it is the one to free them, while
# it waits. A loop's variable keeps one call's results until the next has returned.
HANDED = 2


@dataclass(frozen=True)
class Loaded:
    """What the lanes of one program share. `parts` has an entry for each segment."""

    program: Program
    parts: Sequence[Engine | HostFunction | None]
    context: Context
    kernels: Kernels
    races: bool
    limits: dict[str, float]

    @property
    def engines(self) -> list[Engine]:
        return [part for part in self.parts if isinstance(part, Engine)]

    def renewed(self, forget: bool) -> Loaded:
        parts = [part.renewed(forget) if isinstance(part, Engine) else part for part in self.parts]
        return replace(self, parts=parts)


class Lane:
    """Fixed to one set of input shapes. Its methods need the CUDA context to be current."""

    def __init__(self, loaded: Loaded, shapes: Sequence[Shape]) -> None:
        self.loaded, self._context, program = loaded, loaded.context, loaded.program
        self.stream, self.computed = self._context.stream(self), self._context.event(self)
        self._names = [*program.input_types, *program.outputs]  # a slot is a place in this list
        self._alarm = Pinned(self._context, 4)
        self._raised = self._alarm.array.data.cast("i")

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
        self.input_types = [buffer.dtype for buffer in self.inputs]
        self.is_ferried = [buffer.nbytes <= FERRIED_INPUT_BYTES for buffer in self.inputs]
        # Memory for the next results on the GPU: its kind and stream, and what reserve() gave.
        self.spare: tuple[Any, Any, list[int]] = None, None, []
        self.handed: deque[Any] = deque(maxlen=HANDED)

        scratch_bytes = max((e.scratch_bytes for e in self._executions.values()), default=0)
        self._scratch = self._context.allocate(self, scratch_bytes)
        self._bind(self.tensors)
        self.nbytes = size + scratch_bytes
        self._ferried: list[Word] = []  # by slot, as the next
        self._in_place: dict[int, list[Word]] = {}
        trips, count = list(map(self._trip, self._names)), len(self.inputs)
        self._steps = self._record(trips[:count], trips[count:])
        ends = [
            End(trip.ours.address, bool(trip.limit), word, self._in_place.get(slot, ()))
            for slot, (trip, word) in enumerate(zip(trips, self._ferried))
        ]
        self._sources, self.targets = Ends(ends[:count]), Ends(ends[count:])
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

    def start(self, arrays: Sequence[np.ndarray]) -> None:
        """Run on arrays in host memory."""
        self.launch(self.stream, *self.upload(arrays))

    def upload(self, arrays: Sequence[np.ndarray], land: bool = False) -> tuple[list[int], ...]:
        """The sources and targets to launch with. With `land`, results also go to `landing`.

        An array may have fewer samples than the lane, and then fills its first places.
        """
        addresses = []
        for index, (array, staged) in enumerate(zip(arrays, self.staged)):
            part = staged if array.shape == staged.shape else staged[: len(array)]
            stage(array, part)
            pinned, is_small = self._staging[index], self.is_ferried[index]
            addresses.append(pinned.mapped if is_small else 0)
            if not is_small:
                target = self.inputs[index].address
                check(driver.cuMemcpyHtoDAsync(target, pinned.address, part.nbytes, self.stream))
        return addresses, [self._landing.mapped + b.address if land else 0 for b in self.results]

    def launch(self, stream: Any, sources: list[int], targets: list[int]) -> None:
        """Run from inputs to outputs at these addresses. A 0 stands for the lane's own buffer."""
        self._sources.aim(sources)
        self.targets.aim(targets)
        for step in self._steps:
            step(stream)

    def wait(self, stream: Any) -> bool:
        """Wait for the work so far. True if an fp16 program raised the alarm during it."""
        check(driver.cuStreamSynchronize(stream))
        if not self._raised[0]:
            return False
        self._raised[0] = 0
        return self.loaded.program.uses_fp16

    def read(self, name: str) -> np.ndarray:
        buffer = self.tensors[name]
        return self._context.read(buffer.address, buffer.shape, buffer.dtype, self.stream)

    def _record(self, inward: list[Trip], outward: list[Trip]) -> list[Step]:
        """One CUDA graph for each run of segments that can be captured; the rest as they are."""
        marked = [
            (self._is_capturable(index, segment), step)
            for index, segment in enumerate(self.loaded.program.segments)
            for step in self._steps_of(index, segment)
        ]
        marked = self._ferries(inward, True) + marked + self._ferries(outward, False)
        steps: list[Step] = []
        for capturable, group in groupby(marked, lambda pair: pair[0]):
            run = [step for _, step in group]
            steps += [self._replay(run, len(run) == len(marked))] if capturable else run
        return steps

    def _replay(self, run: list[Step], is_whole: bool) -> Replay:
        for step in run:  # TensorRT finishes its set-up in a first run, which nobody reads
            step(self.stream)
        self.wait(self.stream)
        context, movable = self._context, self._movable() if is_whole else {}
        if movable:
            moved = {
                self._names[slot]: replace(buffer, address=buffer.address + shift_of(slot))
                for slot, buffer in movable.items()
            }
            self._bind(self.tensors | moved)
            shifted = record(context, self, run, self.stream)  # it is never launched
            self._bind(self.tensors)
        replay = Replay(context, self, record(context, self, run, self.stream), self.loaded.races)
        for step in run:
            self._ferried += step.words_in(replay) if isinstance(step, Ferry) else []
        if movable:
            homes = {slot: buffer.address for slot, buffer in movable.items()}
            self._in_place = words_to_change(replay, shifted, homes)
        return replay

    def _movable(self) -> dict[int, Buffer]:
        """The large inputs and outputs that only engines touch, by slot."""
        others = [s for s in self.loaded.program.segments if s.kind != ENGINE]
        fixed = {name for segment in others for name in (*segment.inputs, *segment.outputs)}
        return {
            slot: self.tensors[name]
            for slot, name in enumerate(self._names)
            if self.tensors[name].nbytes >= RELOCATED_BYTES and name not in fixed
        }

    def _bind(self, tensors: dict[str, Buffer]) -> None:
        for execution in self._executions.values():
            execution.bind(tensors, self._scratch)

    def _is_capturable(self, index: int, segment: Segment) -> bool:
        if segment.kind != ENGINE or self._executions[index].is_capturable(self.stream):
            return segment.kind != MXNET
        if self.loaded.races:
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
        kernels, attrs = self.loaded.kernels, segment.attrs
        if segment.kind == SELECT:
            return kernels.select(self, inputs, outputs, attrs["floor"], self._alarm.mapped)
        if segment.kind == SUPPRESS:
            return [kernels.suppress(inputs[0], inputs[1], outputs[0], attrs["threshold"])]
        function: Any = self.loaded.parts[index]
        context = self._context

        def on_host(stream: Any) -> None:
            results = function([context.read(b.address, b.shape, b.dtype, stream) for b in inputs])
            check(driver.cuStreamSynchronize(stream))
            for buffer, array in zip(outputs, results):
                context.write(buffer.address, np.ascontiguousarray(array).reshape(buffer.shape))

        return [on_host]

    def _trip(self, name: str) -> Trip:
        program, buffer = self.loaded.program, self.tensors[name]
        limit = self.loaded.limits.get(name, _FINITE if name in program.outputs else 0)
        return Trip(buffer, limit if program.uses_fp16 and buffer.dtype == _FLOAT else 0)

    def _ferries(self, trips: list[Trip], inward: bool) -> list[tuple[bool, Step]]:
        function = self.loaded.kernels.function("ferry", "ferry")
        return [
            (True, Ferry(function, trips[first : first + TRIPS], self._alarm.mapped, inward))
            for first in range(0, len(trips), TRIPS)
        ]


def _outputs_of(segment: Segment, tensors: dict[str, Buffer]) -> list[Buffer]:
    if segment.kind == MXNET:
        specs = zip(segment.attrs["shapes"], segment.attrs["dtypes"])
        return [Buffer(tuple(shape), np.dtype(dtype)) for shape, dtype in specs]
    shape = tensors[segment.inputs[0]].shape[0], segment.attrs["count"]
    return [
        Buffer(shape, dtype) for dtype in ([_FLOAT, _INT] if segment.kind == SELECT else [_INT])
    ]
