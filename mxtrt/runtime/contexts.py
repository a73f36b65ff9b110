"""An engine's execution contexts, and the kernels that TensorRT-RTX compiles for them."""

import copy
from collections import deque
from typing import Any

from mxtrt.engine.cache import Cache, content_key
from mxtrt.engine.library import describe, tensorrt
from mxtrt.program import Blob
from mxtrt.shapes import Shapes

_MAX_KERNEL_BYTES = 32 << 20  # thirty shapes of a ResNet-50; a larger store is started afresh


class Contexts:
    """Those that share one runtime cache.

    With `specialise`, TensorRT-RTX compiles faster kernels for each shape of a range. It gives them
    only to the context that meets the shape first. Any other silently keeps the general kernels,
    which round differently, so each shape then has one context.
    """

    def __init__(self, engine: Any, cache: Cache, key: str, specialise: bool) -> None:
        self._engine, self._strategy = engine, "EAGER" if specialise else "NONE"
        # They are used again, since TensorRT-RTX 1.4 loses host memory for each that it makes.
        self._idle: dict[Shapes, deque[Any]] = {}
        self._cache, self._key = cache, content_key("kernels", self._strategy, describe(), key)
        self._kernels: Blob
        stored = cache.get(self._key)
        kernels = stored[1]["kernels"] if stored else b""
        self._configure(kernels if len(kernels) <= _MAX_KERNEL_BYTES else b"")

    def __del__(self) -> None:
        self._idle.clear()  # before the runtime cache, which they use

    def renewed(self, forget: bool) -> "Contexts":
        """The same without the memory that compiling took, or even without the kernels."""
        twin = copy.copy(self)
        twin._idle = {}
        twin._configure(b"" if forget else self._kernels)
        return twin

    def can_serve(self, shapes: Shapes) -> bool:
        return not self._specialises or shapes not in self._idle or bool(self._idle[shapes])

    def has_kernels_of(self, other: "Contexts") -> bool:
        return self._kernels is other._kernels

    def take(self, shapes: Shapes) -> tuple[Any, deque[Any]]:
        """A context, or None if TensorRT cannot make one, and where to append it after use."""
        idle = self._idle.setdefault(shapes if self._specialises else (), deque())
        if idle:
            return idle.pop(), idle
        return self._engine.create_execution_context(*[self.config] if self.config else []), idle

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
        make_config: Any = getattr(self._engine, "create_runtime_config", lambda: None)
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
        self._specialises = self._compiled is not None and self._strategy == "EAGER"
