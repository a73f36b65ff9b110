"""TensorRT engines on a GPU, and their execution contexts."""

import copy
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from mxtrt.engine.cache import Cache, content_key
from mxtrt.engine.library import collected_errors, describe, explain, tensorrt
from mxtrt.engine.plans import load_plan
from mxtrt.errors import DeviceError, InputError
from mxtrt.program import Blob
from mxtrt.runtime.buffers import Buffer
from mxtrt.runtime.cuda import OUT_OF_MEMORY
from mxtrt.shapes import ShapeRange

_DTYPES = {"FLOAT": "float32", "HALF": "float16"}  # NumPy spells the others as TensorRT does
_MAX_KERNEL_BYTES = 32 << 20  # thirty shapes of a ResNet-50; a larger store is started afresh


class Engine:
    """A loaded plan. Threads share it, and each makes its own `Execution`.

    With `specialise`, TensorRT-RTX compiles faster kernels for each shape of a range. That is safe
    only where no layer's result is ever one pixel: a kernel made for that misreads its bias at
    every later shape, for which it is used again.
    """

    def __init__(
        self,
        plan: Blob,
        cache: Cache,
        key: str,
        label: str = "the engine",
        specialise: bool = False,
    ) -> None:
        trt, self._strategy = tensorrt(), "EAGER" if specialise else "NONE"
        # Contexts are used again, since TensorRT-RTX 1.4 loses host memory for each that it makes.
        self.idle_contexts: deque[Any] = deque()
        self.handle = engine = load_plan(plan, label)
        names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
        self.inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self.dtypes = {name: self._dtype(name) for name in names}
        self._cache, self._key = cache, content_key("kernels", self._strategy, describe(), key)
        self._kernels: Blob
        stored = cache.get(self._key)
        kernels = stored[1]["kernels"] if stored else b""
        self._configure(kernels if len(kernels) <= _MAX_KERNEL_BYTES else b"")

    def __del__(self) -> None:
        self.idle_contexts.clear()  # before the runtime cache, which they use

    def renewed(self, forget: bool) -> "Engine":
        """The same engine without the memory that compiling took, or even without the kernels."""
        twin = copy.copy(self)
        twin.idle_contexts = deque()
        twin._configure(b"" if forget else self._kernels)
        return twin

    def take_context(self) -> Any:
        """None if TensorRT cannot make one."""
        try:
            return self.idle_contexts.pop()
        except IndexError:
            return self.handle.create_execution_context(*[self.config] if self.config else [])

    def range_of(self, name: str) -> ShapeRange:
        shape = tuple(self.handle.get_tensor_shape(name))
        if -1 not in shape:
            return ShapeRange.exactly(shape)
        return ShapeRange(*map(tuple, self.handle.get_tensor_profile_shape(name, 0)))

    def store_compiled(self) -> None:
        """Keep what TensorRT-RTX has compiled so far for the next process."""
        kernels = bytes(self._compiled.serialize()) if self._compiled else b""
        if len(kernels) != len(self._kernels):
            self._kernels = kernels
            self._cache.put(self._key, {}, {"kernels": kernels})

    def _configure(self, kernels: Blob) -> None:
        """`kernels` is what TensorRT-RTX has compiled before."""
        trt, self._compiled, self._kernels = tensorrt(), None, kernels
        # Where there is a runtime configuration, a lane's engines can share their scratch memory.
        make_config: Any = getattr(self.handle, "create_runtime_config", lambda: None)
        self.config = make_config()
        if self.config:
            by_caller = trt.ExecutionContextAllocationStrategy.USER_MANAGED
            self.config.set_execution_context_allocation_strategy(by_caller)
        if hasattr(self.config, "create_runtime_cache"):  # TensorRT-RTX compiles as it runs
            strategy = getattr(trt.DynamicShapesKernelSpecializationStrategy, self._strategy)
            self.config.dynamic_shapes_kernel_specialization_strategy = strategy
            self._compiled = self.config.create_runtime_cache()
            if self._kernels:
                self._compiled.deserialize(self._kernels)
            self.config.set_runtime_cache(self._compiled)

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
        self._engine = engine
        self._context: Any = None
        with collected_errors() as errors:
            self._context = context = engine.take_context()
            if context is None:
                raise _failure("make an execution context", errors)
            for name in engine.inputs:
                context.set_input_shape(name, tensors[name].shape)
            context.infer_shapes()
            if errors:
                shapes = {name: tensors[name].shape for name in engine.inputs}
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
        self.scratch_bytes = context.update_device_memory_size_for_shapes() if engine.config else 0

    def __del__(self) -> None:
        if self._context is not None:
            self._engine.idle_contexts.append(self._context)
            self._context = None

    def bind(self, tensors: Mapping[str, Buffer], scratch: int) -> None:
        for name in self._engine.dtypes:
            self._context.set_tensor_address(name, tensors[name].address)
        if self._engine.config:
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
