"""Builds of files that mxtrt did not make from an MXNet graph: ONNX models, and plain plans."""

import copy
import time
from pathlib import Path
from typing import Any

from mxtrt.dispatch.build import Build, Factory, Sample, start_runner
from mxtrt.dispatch.target import Target
from mxtrt.engine.cache import Cache, content_key
from mxtrt.program import ENGINE, ONNX, Program, Segment
from mxtrt.shapes import Ranges, ShapeRange


class PlanFactory(Factory):
    """The plan fixes the ranges and the precision."""

    def __init__(self, plan: bytes, label: str, target: Target, cache: Cache) -> None:
        from mxtrt.runtime.cuda import context
        from mxtrt.runtime.engines import Engine

        assert target.gpu
        self.target, self._cache, self._key = target, cache, content_key(plan)
        with context(target.gpu.index):
            engine = Engine(plan, Cache(None), self._key, label)
            self.ranges = {name: engine.range_of(name) for name in engine.inputs}
        self.input_types = {name: engine.dtypes[name].name for name in engine.inputs}
        self.output_names = engine.outputs
        self._segment = Segment(ENGINE, engine.inputs, engine.outputs, payload=plan)

    def build(self, ranges: Ranges, precision: str, sample: Sample, last: Build | None) -> Build:
        program = Program(self.ranges, self.input_types, self.output_names, [], [self._segment])
        runner = start_runner(program, self.target, self._cache, self._key)
        return Build(program, runner, precision, reused=True)


class OnnxFactory(Factory):
    """An ONNX file as it is, but for the mending of faults that MXNet's old exporter wrote."""

    def __init__(self, path: Path, target: Target, cache: Cache) -> None:
        from onnx import helper

        from mxtrt.engine.onnx_file import read_onnx
        from mxtrt.export.protos import tensor_type

        self.target, self._cache, self._path = target, cache, path
        self._model = read_onnx(path)
        types = {info.name: tensor_type(info) for info in self._model.graph.input}
        self.input_types = {
            name: helper.tensor_dtype_to_np_dtype(t.element).name for name, t in types.items()
        }
        self.output_names = [info.name for info in self._model.graph.output]
        dims: dict[str, Any] = {name: t.dims or () for name, t in types.items()}
        self.ranges = {name: ShapeRange.exactly(d) for name, d in dims.items() if None not in d}

    def build(self, ranges: Ranges, precision: str, sample: Sample, last: Build | None) -> Build:
        from mxtrt.engine.onnx_file import input_ranges, plan_of

        started, gpu = time.perf_counter(), self.target.gpu
        ranges = input_ranges(self._model, ranges, str(self._path))
        if gpu:
            from mxtrt.runtime.cuda import context

            with context(gpu.index):
                payload = plan_of(
                    copy.deepcopy(self._model), ranges, precision, str(self._path), self._cache
                )
        else:
            payload = self._model.SerializeToString()
        segment = Segment(ENGINE if gpu else ONNX, list(ranges), self.output_names, payload=payload)
        program = Program(ranges, self.input_types, self.output_names, [], [segment])
        runner = start_runner(program, self.target, self._cache, content_key(payload))
        return Build(program, runner, precision, seconds=time.perf_counter() - started)
