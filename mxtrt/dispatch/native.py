"""Builds for MXNet's own TensorRT route."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxtrt.dispatch.build import Build, Factory, Findings, Sample
from mxtrt.dispatch.settle import MXNET, made_up
from mxtrt.dispatch.target import Target
from mxtrt.errors import MxtrtError, NativeError
from mxtrt.graph.core import Graph
from mxtrt.graph.execute import run_in_mxnet
from mxtrt.graph.outputs import with_outputs
from mxtrt.native import target as partitioners
from mxtrt.native.bind import NativeRunner
from mxtrt.ops.lower import lower
from mxtrt.program import ENGINE, Program, Segment
from mxtrt.runtime.arrays import Kind
from mxtrt.runtime.runner import Arrays, Overflow, Runner
from mxtrt.shapes import Ranges, Shapes
from mxtrt.verify.measure import TOLERANCES, relative_error
from mxtrt.verify.mxnet import selections


class _Executor(Runner):
    def __init__(self, bound: NativeRunner, names: Sequence[str], precision: str) -> None:
        self._bound, self._names, self._precision = bound, names, precision

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        return [output.asnumpy() for output in self._run(inputs)]

    def run_on_device(self, kind: Kind, inputs: Sequence[Any], shapes: Shapes) -> list[Any]:
        return self._run(inputs)

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        outputs = self._bound.run(dict(zip(self._names, inputs)))
        if self._precision == "fp16" and any((x * 0).sum().asscalar() != 0 for x in outputs):
            raise Overflow(inputs)
        return outputs


@dataclass
class NativeFactory(Factory):
    """Its builds raise NativeError where the route fails or gives other answers than MXNet."""

    graph: Graph
    input_types: dict[str, str]
    target: Target
    verify: bool

    def build(self, ranges: Ranges, precision: str, sample: Sample, last: Build | None) -> Build:
        started = time.perf_counter()
        bound = last.runner._bound if last else self._bind(self.graph, ranges, precision)  # type: ignore[attr-defined]
        findings = Findings()
        if self.verify:
            inputs = dict(
                zip(ranges, made_up(self.input_types, ranges) if sample is None else sample)
            )
            error = _error(bound, self.graph, inputs)
            if error > TOLERANCES[precision] and (scored := self._until_selection(inputs)):
                error = _error(self._bind(scored, ranges, precision), scored, inputs)
            if error > TOLERANCES[precision]:
                raise NativeError(f"its outputs are off by {error:.1e} from the plain graph's")
            findings = Findings(error=error, references=[MXNET], on_real_input=sample is not None)
        segments = [Segment(ENGINE, [], []) for _ in range(bound.subgraphs)]
        program = Program(ranges, self.input_types, [], [], segments, bound.changes)
        runner = _Executor(bound, list(ranges), precision)
        final = findings.on_real_input or not self.verify
        return Build(program, runner, precision, findings, final, time.perf_counter() - started)

    def _bind(self, graph: Graph, ranges: Ranges, precision: str) -> NativeRunner:
        shapes = {name: limits.opt for name, limits in ranges.items()}
        device = self.target.gpu.index if self.target.gpu else 0
        target = partitioners.TENSORRT
        return NativeRunner(graph, shapes, precision=precision, device=device, target=target)

    def _until_selection(self, inputs: dict[str, np.ndarray]) -> Graph | None:
        """The graph up to its first NMS or top-k, after which rounding may reorder the rows."""
        try:
            lowered = lower(self.graph, {n: a.shape for n, a in inputs.items()}, fallback=True)
        except MxtrtError:
            return None
        entering, leaving = selections(lowered.network, lowered.values)
        choosers = {edge.node for edge in leaving}
        early = [e for e in entering if choosers.isdisjoint(with_outputs(self.graph, [e]).nodes)]
        return with_outputs(self.graph, early) if early else None


def _error(bound: NativeRunner, graph: Graph, inputs: dict[str, np.ndarray]) -> float:
    pairs = zip(bound.run(inputs), run_in_mxnet(graph, inputs))
    return max(relative_error(actual.asnumpy(), expected) for actual, expected in pairs)
