"""Compares a build with its references, and finds the first node where they part."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from mxtrt.dispatch.factory import GraphFactory
from mxtrt.dispatch.routes import announce
from mxtrt.dispatch.settle import MXNET, PLAIN
from mxtrt.dispatch.target import Target, choose_target
from mxtrt.engine.cache import open_cache
from mxtrt.export.values import Value
from mxtrt.graph.core import Edge, Graph, Node, variable
from mxtrt.graph.execute import mxnet_problem, run_in_mxnet
from mxtrt.graph.names import Namer
from mxtrt.graph.outputs import output_name, with_outputs
from mxtrt.ops.lower import Lowered, lower
from mxtrt.program import Program
from mxtrt.shapes import ShapeRange
from mxtrt.tools.request import Request
from mxtrt.tools.samples import Inputs
from mxtrt.tools.text import headed
from mxtrt.verify.evaluate import evaluate, feeds_of
from mxtrt.verify.measure import TOLERANCES, relative_error
from mxtrt.verify.mxnet import against_mxnet, selections
from mxtrt.verify.plain import against_plain, stepped_values

GROUP_BYTES = 256 << 20  # of inner tensors, held at once from each side

Arrays = Mapping[str, np.ndarray]
Evaluator = Callable[[Graph, Arrays], list[np.ndarray]]


@dataclass(frozen=True)
class Check:
    """The worst relative error of `subject` against `reference`, and the tensor that has it."""

    subject: str
    reference: str
    error: float
    where: str
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True)
class Parting:
    """`output` names the node's tensor for --outputs."""

    node: str
    op: str
    output: str
    error: float


@dataclass(frozen=True)
class Comparison:
    agrees: bool
    reference: str
    device: str
    precision: str
    sample: str
    checks: list[Check]
    first_node: Parting | None

    def __str__(self) -> str:
        checks = [
            f"{c.subject} against {c.reference}: {c.error:.1e} in {c.where}, limit {c.tolerance:g}"
            for c in self.checks
        ]
        if first := self.first_node:
            verdict = f"they part at node {first.node!r} ({first.op}), by {first.error:.1e}"
        elif self.agrees:
            verdict = f"the model agrees with {self.reference}"
        else:
            where = next(check.where for check in self.checks if not check.passed)
            verdict = f"they part in {where}, though no node differs once its output is exposed"
        ran = f"{self.precision} on {self.device}, with {self.sample}"
        return headed({"ran": [ran], "error": checks, "result": [verdict]})


def compare_model(request: Request, sample: Path | None) -> Comparison:
    """Makes the two checks of verification, on a build that verification has not mended."""
    prepared, precision = request.shaped(), request.chosen_precision
    graph = prepared.graph
    inputs = Inputs(prepared.signature.input_types, prepared.limits, request.pixels).sample(sample)
    target = choose_target(request.ctx, "auto")
    announce(target, "TensorRT is not part of this comparison")

    found = against_plain(graph, *_trace(graph, inputs, target, precision))
    built = partial(_built, target=target, precision=precision)
    checks: list[tuple[Check, Evaluator, Evaluator]] = [
        (Check("the build", PLAIN, *found, TOLERANCES[precision]), built, _plain)
    ]
    if not mxnet_problem():
        found = against_mxnet(graph, inputs)
        checks.insert(0, (Check(PLAIN, MXNET, *found, TOLERANCES["fp32"]), _plain, run_in_mxnet))

    failed = [entry for entry in checks if not entry[0].passed]
    first = None
    for check, actual, expected in failed[:1]:
        first = first_parting(graph, inputs, actual, expected, check.tolerance)
    return Comparison(
        not failed,
        checks[0][0].reference,
        target.device,
        precision,
        str(sample or "made-up input"),
        [check for check, *_ in checks],
        first,
    )


def first_parting(
    graph: Graph, inputs: Arrays, actual: Evaluator, expected: Evaluator, tolerance: float
) -> Parting | None:
    """Exposes the inner tensors in order, a group at a time, until one differs.

    After a node that selects by score, as NMS does, both sides go on from the expected selection.
    """
    lowered = _lowered(graph, inputs)
    chosen = selections(lowered.network, lowered.values)[1]
    fresh, stepped = Namer(graph), stepped_values(lowered.network)
    handed = {edge: variable(fresh("selection")) for edge in chosen}
    if chosen:
        names = (edge.node.name for edge in handed.values())
        inputs = {**inputs, **dict(zip(names, expected(with_outputs(graph, chosen), inputs)))}

    def hand_over(original: Node, node: Node) -> Node | list[Edge]:
        slots = [edge.slot for edge in handed if edge.node is original]
        every = range(max(slots, default=-1) + 1)
        return [handed.get(Edge(original, slot), Edge(node, slot)) for slot in every] or node

    read = {*graph.outputs, *(edge for node in graph.nodes for edge in node.inputs)} - {*chosen}
    inner = {
        e: value for e, value in lowered.values.items() if e in read and not e.node.is_variable
    }
    for group in _groups(inner):
        cut = with_outputs(graph, group).rebuild(hand_over).with_params(graph.params)
        for edge, ours, theirs in zip(group, actual(cut, inputs), expected(cut, inputs)):
            error = relative_error(ours, theirs, stepped=inner[edge] in stepped)
            if error > tolerance:
                return Parting(edge.node.name, edge.node.op, output_name(edge), error)
    return None


def _groups(values: Mapping[Edge, Value]) -> Iterator[list[Edge]]:
    group: list[Edge] = []
    held = 0
    for edge, value in values.items():
        size = prod(map(int, value.shape)) * value.dtype.itemsize
        if group and held + size > GROUP_BYTES:
            yield group
            group, held = [], 0
        group.append(edge)
        held += size
    if group:
        yield group


def _lowered(graph: Graph, inputs: Arrays) -> Lowered:
    return lower(graph, {name: array.shape for name, array in inputs.items()}, fallback=True)


def _plain(graph: Graph, inputs: Arrays) -> list[np.ndarray]:
    network = _lowered(graph, inputs).network
    return evaluate(network, list(network.outputs.values()), feeds_of(network, inputs))


def _built(graph: Graph, inputs: Arrays, target: Target, precision: str) -> list[np.ndarray]:
    program, traced = _trace(graph, inputs, target, precision)
    return [traced[name] for name in program.outputs]


def _trace(graph: Graph, inputs: Arrays, target: Target, precision: str) -> tuple[Program, Arrays]:
    """Every buffer of a new build after one run. Unlike a call, it never runs again in fp32."""
    types = {name: array.dtype.name for name, array in inputs.items()}
    ranges = {name: ShapeRange.exactly(array.shape) for name, array in inputs.items()}
    factory = GraphFactory(graph, types, target, open_cache(False), False, False)
    build = factory.build(ranges, precision, None, None)
    return build.program, build.runner.trace([inputs[name] for name in build.program.input_types])
