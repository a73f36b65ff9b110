"""Leaves a node that has no lowering to MXNet."""

from collections.abc import Sequence
from dataclasses import replace

from mxtrt.export.builder import Builder, compute_type
from mxtrt.export.values import Value
from mxtrt.graph.attrs import DTYPES
from mxtrt.graph.core import Edge, Graph, Node, variable
from mxtrt.graph.execute import infer_in_mxnet
from mxtrt.program import MXNET


def leave_to_mxnet(
    g: Builder, node: Node, inputs: Sequence[Value | None], slots: Sequence[int], reason: str
) -> dict[int, Value]:
    """An op that carries `node` as a graph of its own. MXNet infers the shapes of its `slots`."""
    given = {f"in{i}": value for i, value in enumerate(inputs) if value}
    params = {name: value.const for name, value in given.items() if value.const is not None}
    fed = {name: value for name, value in given.items() if name not in params}
    edges = [
        variable(f"in{i}", __dtype__=DTYPES.index(value.dtype)) if value else variable("label")
        for i, value in enumerate(inputs)
    ]
    alone = replace(node, inputs=tuple(edges))
    graph = Graph(tuple(Edge(alone, s) for s in slots), tuple(f"out{s}" for s in slots), params)
    found = infer_in_mxnet(graph, {n: (tuple(map(int, v.shape)), v.dtype) for n, v in fed.items()})
    types = [(compute_type(dtype), shape) for shape, dtype in found]
    attrs = {"graph": graph, "names": list(fed), "reason": reason}
    return dict(zip(slots, g.emit(MXNET, list(fed.values()), attrs, types)))
