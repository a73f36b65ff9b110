"""Compares a converted model with MXNet, detectors included.

Scores that differ in their last bit change the order of boxes, and then nothing after them can be
compared. So a detector is cut wherever a rounded result goes on to be sorted. Each such tensor is
compared, and the rest of the model continues from MXNet's copy of it.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mxtrt.compiler import assemble, convert, plan_builder
from mxtrt.graph.attrs import attr
from mxtrt.graph.core import Edge, Graph, Node, variable
from mxtrt.graph.execute import run_in_mxnet
from mxtrt.graph.names import Namer
from mxtrt.ops.registry import canonical
from mxtrt.program import ENGINE, Program
from mxtrt.runtime.cpu import CpuRunner
from mxtrt.shapes import ShapesArgument, parse_shapes

TOLERANCE = 1e-3

SORTING = {
    *("_contrib_box_nms", "_contrib_MultiBoxDetection", "_contrib_MultiProposal"),
    *("argsort", "topk"),
}
# Two runtimes may round these differently. What lies between them and the sorting is exact.
ROUNDING = {
    *("Activation", "BatchNorm", "Convolution", "FullyConnected", "SoftmaxActivation"),
    *("SoftmaxOutput", "_contrib_box_decode", "exp", "sigmoid", "softmax"),
}
# How many of their inputs these read for more than a shape.
VALUES_READ = {
    "slice_like": 1,
    **dict.fromkeys(("_contrib_MultiBoxPrior", "ones_like", "shape_array", "zeros_like"), 0),
}


def error_against_mxnet(
    graph: Graph, inputs: Mapping[str, np.ndarray], reference: Graph | None = None
) -> float:
    """The largest error of the rewritten fp32 network on ONNX Runtime, with no fallback.

    MXNet runs `reference`, if it cannot load `graph` itself. Raises AssertionError for results
    that would show nothing: not finite, or mostly constant.
    """
    whole = _with_checkpoints(reference or graph)
    expected = run_in_mxnet(whole, inputs)
    results = expected[: len(graph.outputs)]
    assert all(np.isfinite(array).all() for array in results), "MXNet's outputs are not finite"
    varied = sum(array.min() < array.max() for array in results)
    assert varied > len(results) / 2, "MXNet's outputs are mostly constant"

    staged, cuts = _cut(graph)
    feeds = {**inputs, **dict(zip(cuts, expected[len(expected) - len(cuts) :]))}
    ranges = parse_shapes({name: array.shape for name, array in feeds.items()})
    program = assemble(convert(staged, ranges), None)
    actual = CpuRunner(program).run([feeds[name] for name in program.input_types])

    def comparable(edge: Edge, array: np.ndarray) -> np.ndarray:
        """MXNet's argsort puts equal scores in no set order, so an index stands for its score."""
        if edge.node.op != "argsort":
            return array
        scores = expected[whole.outputs.index(edge.node.inputs[0])]
        return np.take_along_axis(scores, array.astype(int), attr(edge.node, "axis", int, -1))

    pairs = zip(whole.outputs, actual, expected, strict=True)
    return max(_error(comparable(edge, got), comparable(edge, want)) for edge, got, want in pairs)


def build(graph: Graph, shapes: ShapesArgument) -> Program:
    """The whole model as TensorRT engines and kernels, with no fallback."""
    return assemble(convert(graph, parse_shapes(shapes)), plan_builder())


def engine_count(program: Program) -> int:
    return sum(segment.kind == ENGINE and len(segment.payload) > 0 for segment in program.segments)


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, over the element's own size plus the tensor's typical size."""
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    typical = np.sqrt(np.mean(np.square(expected, dtype=np.float64))) or 1
    errors = np.abs(actual - expected) / (np.abs(expected) + typical)
    return float(np.nan_to_num(errors.max(), nan=np.inf))


def _cut_points(graph: Graph) -> list[Node]:
    """The last ROUNDING nodes on every way into a SORTING node, and every argsort."""
    reached: set[Node] = set()
    for node in reversed(graph.nodes):
        op = canonical(node)
        if op in SORTING or (node in reached and op not in ROUNDING):
            reached.update(edge.node for edge in node.inputs[: VALUES_READ.get(op)])
    rounded = {node for node in reached if canonical(node) in ROUNDING}
    return [node for node in graph.nodes if node in rounded or node.op == "argsort"]


def _sorted_tensors(graph: Graph) -> list[Edge]:
    return [edge for node in graph.nodes if canonical(node) in SORTING for edge in node.inputs]


def _with_outputs(graph: Graph, edges: list[Edge]) -> Graph:
    names = [f"inner{len(graph.outputs) + index}" for index in range(len(edges))]
    return replace(
        graph, outputs=(*graph.outputs, *edges), output_names=(*graph.output_names, *names)
    )


def _with_checkpoints(graph: Graph) -> Graph:
    """`graph` with the outputs of `_cut`, but in one piece."""
    return _with_outputs(graph, _sorted_tensors(graph) + list(map(Edge, _cut_points(graph))))


def _cut(graph: Graph) -> tuple[Graph, list[str]]:
    """`graph` where each cut point is among the last outputs, and goes on as a new input."""
    fresh = Namer(graph)
    inputs = {node: variable(fresh("resumed")) for node in _cut_points(graph)}
    ends: list[Edge] = []

    def visit(original: Node, node: Node) -> Node | list[Edge]:
        if original not in inputs:
            return node
        ends.append(Edge(node))
        return [inputs[original]]

    resumed = _with_outputs(graph, _sorted_tensors(graph)).rebuild(visit)
    return _with_outputs(resumed, ends), [edge.node.name for edge in inputs.values()]
