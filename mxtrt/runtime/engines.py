"""TensorRT engines on a GPU, and their executions at one set of shapes."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mxtrt.engine.cache import Cache
from mxtrt.engine.library import collected_errors, explain, tensorrt
from mxtrt.engine.plans import load_plan
from mxtrt.errors import DeviceError, InputError
from mxtrt.program import Blob
from mxtrt.runtime.buffers import Buffer
from mxtrt.runtime.contexts import Contexts
from mxtrt.runtime.cuda import OUT_OF_MEMORY
from mxtrt.shapes import Shape, ShapeRange, Shapes

_DTYPES = {"FLOAT": "float32", "HALF": "float16"}  # NumPy spells the others as TensorRT does


class Engine:
    """A loaded plan. Threads share it, and each makes its own `Execution`.

    TensorRT-RTX specialises kernels for inputs that are no smaller than `specialise_from`. That is
    safe only where no layer's result is one pixel: a kernel made for that misreads its bias at
    every later shape, for which it is used again.
    """

    def __init__(
        self,
        plan: Blob,
        cache: Cache,
        key: str,
        label: str = "the engine",
        specialise_from: Mapping[str, Shape] | None = None,
    ) -> None:
        trt, self._specialise_from = tensorrt(), specialise_from or {}
        self.handle = engine = load_plan(plan, label)
        names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
        self.inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self.dtypes = {name: self._dtype(name) for name in names}
        self._cache, self._key = cache, key
        # By whether they specialise. The first compiles; the others are for calls beside its own.
        self._contexts: dict[bool, list[Contexts]] = {}

    def renewed(self, forget: bool) -> "Engine":
        twin = copy.copy(self)
        twin._contexts = {key: [old[0].renewed(forget)] for key, old in self._contexts.items()}
        return twin

    def contexts_for(self, shapes: Shapes) -> Contexts:
        """Some that can serve inputs of these shapes."""
        given = dict(zip(self.inputs, shapes))
        specialise = bool(self._specialise_from) and all(
            np.greater_equal(given[name], least).all()
            for name, least in self._specialise_from.items()
        )
        if specialise not in self._contexts:
            self._contexts[specialise] = [Contexts(self.handle, self._cache, self._key, specialise)]
        kept = self._contexts[specialise]
        kept[:] = [contexts for contexts in kept if contexts.has_kernels_of(kept[0])]
        if not any(contexts.can_serve(shapes) for contexts in kept):
            kept.append(kept[0].renewed(forget=False))
        return next(contexts for contexts in kept if contexts.can_serve(shapes))

    def range_of(self, name: str) -> ShapeRange:
        shape = tuple(self.handle.get_tensor_shape(name))
        if -1 not in shape:
            return ShapeRange.exactly(shape)
        return ShapeRange(*map(tuple, self.handle.get_tensor_profile_shape(name, 0)))

    def store_compiled(self) -> None:
        for kept in self._contexts.values():
            kept[0].store_compiled()

    def _dtype(self, name: str) -> np.dtype:
        engine, trt = self.handle, tensorrt()
        kind = engine.get_tensor_dtype(name).name
        if (
            engine.get_tensor_location(name) != trt.TensorLocation.DEVICE
            or engine.get_tensor_format(name) != trt.TensorFormat.LINEAR
            or not (kind in _DTYPES or kind in ("BOOL", "INT8", "UINT8", "INT32", "INT64"))
        ):
            raise InputError(
                f"the engine's tensor {name!r} is not a plain array of a NumPy type on the GPU; "
                "build it with linear inputs and outputs that do not set shapes"
            )
        return np.dtype(_DTYPES.get(kind, kind.lower()))


class Execution:
    """An execution context, fixed to one set of input shapes."""

    def __init__(self, engine: Engine, tensors: Mapping[str, Buffer]) -> None:
        self._context: Any = None
        shapes = {name: tensors[name].shape for name in engine.inputs}
        self._engine, self._home = engine, engine.contexts_for(key := tuple(shapes.values()))
        with collected_errors() as errors:
            context, self._idle = self._home.take(key)
            self._context = context
            if context is None:
                raise _failure("make an execution context", errors)
            for name, shape in shapes.items():
                context.set_input_shape(name, shape)
            context.infer_shapes()
            if errors:
                summary = f"the model cannot take inputs of shape {shapes}"
                raise InputError(explain(summary, errors, "Use sizes that MXNet accepts too"))
        self.outputs = {
            name: Buffer(tuple(context.get_tensor_shape(name)), engine.dtypes[name])
            for name in engine.outputs
        }
        for name, buffer in self.outputs.items():
            if -1 in buffer.shape:
                raise InputError(
                    f"the size of the engine's output {name!r} depends on the data, which mxtrt "
                    "cannot run; pad it to a fixed size in the ONNX graph"
                )
        is_ours = self._home.config
        self.scratch_bytes = context.update_device_memory_size_for_shapes() if is_ours else 0

    def __del__(self) -> None:
        if self._context is not None:
            self._idle.append(self._context)
            self._context = None

    def bind(self, tensors: Mapping[str, Buffer], scratch: int) -> None:
        for name in self._engine.dtypes:
            self._context.set_tensor_address(name, tensors[name].address)
        if self._home.config:
            self._context.set_device_memory(scratch, self.scratch_bytes)

    def is_capturable(self, stream: Any) -> bool:
        ask = getattr(self._context, "is_stream_capturable", None)
        return bool(ask(int(stream))) if ask else True

    def __call__(self, stream: Any) -> None:
        with collected_errors() as errors:
            if not self._context.execute_async_v3(int(stream)):
                raise _failure("run the engine", errors)


def _failure(doing: str, errors: list[str]) -> DeviceError:
    full = re.search(r"out ?of ?memory|CUDA error 2\b", " ".join(errors), re.IGNORECASE)
    advice = OUT_OF_MEMORY if full else "Run `mxtrt doctor`"
    return DeviceError(explain(f"TensorRT could not {doing}", errors, advice))
