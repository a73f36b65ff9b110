"""Sends each call to the build that should run it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mxtrt.dispatch.build import Build, Factory
from mxtrt.dispatch.builds import Builds
from mxtrt.dispatch.chunking import chunk_size
from mxtrt.errors import InputError, warn
from mxtrt.runtime.arrays import NUMPY, Kind, kind_of, on_host
from mxtrt.runtime.runner import Overflow, Pipeline
from mxtrt.shapes import Ranges, Shapes

_MAX_REMEMBERED = 1024
_EXACT_INTEGERS = {"float32": 2**24, "int32": 2**31 - 1}


class Router:
    """One route: ONNX to TensorRT or to the CPU, a foreign file, or MXNet's own."""

    def __init__(self, factory: Factory, precision: str, limits: Ranges) -> None:
        self.factory, self.names = factory, list(factory.input_types)
        self.whole = Builds(factory, precision, limits)
        self.chunks = Builds(factory, precision, {})
        self.exact = Builds(factory, "fp32", limits)
        self.latest: Build | None = None
        self._gpu = factory.target.gpu.index if factory.target.gpu else None
        self._whole_numbers = [i for i, t in enumerate(factory.input_types.values()) if "int" in t]
        self._chunk_sizes: dict[Shapes, int] = {}

    def prepare(self) -> None:
        if self.whole.limits.keys() >= set(self.names):
            self.whole.prepare(self.whole.limits)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The outputs, as arrays of the first input's kind."""
        kind = kind_of(arrays[0])
        is_mixed = len(arrays) > 1 and len(set(map(kind_of, arrays))) > 1
        if kind.gpu is None or kind.gpu != self._gpu or is_mixed:
            inputs = self._on_host(arrays)
            try:
                return self._wrapped(kind, *self._run_on_host(inputs))
            except Overflow:
                return self._in_fp32(kind, inputs)
        if self._whole_numbers:
            self._check_types(arrays)
        shapes = tuple([tuple(array.shape) for array in arrays])
        self.latest = build = self.whole.chosen.get(shapes) or self.whole.get(
            shapes, partial(on_host, self.names, arrays)
        )
        try:
            outputs = build.runner.run_on_device(kind, arrays, shapes)
        except Overflow:
            build = self._exact_build(on_host(self.names, arrays))
            outputs = build.runner.run_on_device(kind, arrays, shapes)
        for index, dtype in build.program.conversions:
            outputs[index] = kind.astype(outputs[index], dtype)
        return outputs

    def submit(
        self, arrays: Sequence[Any], pipeline: Pipeline
    ) -> tuple[Callable[[], list[Any]], int]:
        """A function that waits for the outputs, and how many calls are worth having under way."""
        kind = kind_of(arrays[0])
        if kind.gpu is not None:
            outputs = self.run(arrays)
            return lambda: outputs, 1
        inputs = self._on_host(arrays)
        shapes = tuple([array.shape for array in inputs])
        self.latest = build = self.whole.get(shapes, lambda: inputs)
        try:
            pending, depth = build.runner.submit(inputs, shapes, pipeline)
        except Overflow:
            outputs = self._in_fp32(kind, inputs)
            return lambda: outputs, 1

        def finish() -> list[Any]:
            try:
                return self._wrapped(kind, build, pending())
            except Overflow as overflow:
                return self._in_fp32(kind, overflow.inputs)

        return finish, depth

    def _on_host(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        inputs = on_host(self.names, arrays)
        self._check_types(inputs)
        for index, array in enumerate(inputs):
            if array.dtype.kind != "f" and array.size:
                self._check_integers(self.names[index], array)
        return inputs

    def _check_integers(self, name: str, integers: np.ndarray) -> None:
        wanted = self.factory.input_types[name]
        limit = _EXACT_INTEGERS.get(wanted)
        if limit and integers.itemsize > 2 and max(-int(integers.min()), integers.max()) > limit:
            raise InputError(
                f"input {name!r} is held as {wanted}, which would change integers beyond "
                f"{limit:,}; declare its type in the symbol, as in mx.sym.var(name, dtype='int64')"
            )

    def _check_types(self, arrays: Sequence[Any]) -> None:
        for index in self._whole_numbers:
            name, given = self.names[index], str(arrays[index].dtype)
            wanted = self.factory.input_types[name]
            if ("uint8" if wanted == "uint8" else "int") not in given:
                raise InputError(
                    f"input {name!r} takes {wanted}, but this array holds {given}; "
                    f"if no value is lost by it, convert it with astype('{wanted}')"
                )

    def _run_on_host(self, inputs: list[np.ndarray]) -> tuple[Build, list[np.ndarray]]:
        shapes = tuple([array.shape for array in inputs])
        if (chunk := self._chunk_sizes.get(shapes)) is None:
            if len(self._chunk_sizes) > _MAX_REMEMBERED:
                self._chunk_sizes.clear()
            self.whole.check(shapes)
            chunk = 0 if self._gpu is None else chunk_size(self.factory, shapes)
            self._chunk_sizes[shapes] = chunk
        if not chunk:
            self.latest = build = self.whole.get(shapes, lambda: inputs)
            return build, build.runner.run(inputs)
        part = tuple([(chunk, *shape[1:]) for shape in shapes])
        builds = self.whole if self.whole.existing(part) else self.chunks
        self.latest = build = builds.get(part, lambda: [array[:chunk] for array in inputs])
        return build, build.runner.run_in_chunks(inputs, chunk)

    def _in_fp32(self, kind: Kind, inputs: Sequence[np.ndarray]) -> list[Any]:
        build = self._exact_build(inputs)
        return self._wrapped(kind, build, build.runner.run(inputs))

    def _exact_build(self, inputs: Sequence[np.ndarray]) -> Build:
        if not self.exact.all:
            warn(
                "this input is beyond what the model can take in fp16, so such calls run again in "
                "fp32. Check the input's scale, or pass precision='fp32'"
            )
        return self.exact.get(tuple(array.shape for array in inputs), lambda: inputs)

    @staticmethod
    def _wrapped(kind: Kind, build: Build, outputs: list[np.ndarray]) -> list[Any]:
        for index, dtype in build.program.conversions:
            outputs[index] = outputs[index].astype(dtype)
        return outputs if kind is NUMPY else [kind.from_numpy(array) for array in outputs]
