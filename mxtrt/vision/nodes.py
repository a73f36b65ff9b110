"""Adds MXNet nodes to a graph, without having to name each."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mxtrt.errors import GraphError
from mxtrt.graph.core import Edge, Graph, Node, call, variable
from mxtrt.graph.names import Namer
from mxtrt.ops.inputs import required_inputs


class Nodes:
    """`nodes.exp(x)` is a new node of the operator `exp`."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._params, self._fresh = graph, dict(graph.params), Namer(graph)

    def __getattr__(self, op: str) -> Callable[..., Edge]:
        return partial(call, op, self._fresh(f"vision_{op.lstrip('_')}"))

    def constant(self, values: ArrayLike, *shape: int) -> Edge:
        name = self._fresh("vision_constant")
        self._params[name] = np.array(values, np.float32).reshape(shape)
        return variable(name)

    def join(self, axis: int, *parts: Edge) -> Edge:
        return self.Concat(*parts, dim=axis, num_args=len(parts))

    def finish(self, **outputs: Edge) -> Graph:
        """The graph with these outputs instead of its own."""
        graph = replace(self._graph, outputs=tuple(outputs.values()), output_names=tuple(outputs))
        return graph.with_params(self._params)


def image_input(graph: Graph) -> str:
    names = required_inputs(graph)
    if len(names) != 1:
        raise GraphError(f"a detector takes one image, but this model's inputs are {names}")
    return names[0]


def substitute(graph: Graph, gone: Collection[Node], edge: Edge) -> Graph:
    """`graph` reading `edge` where it read one of the nodes in `gone`."""
    return graph.rebuild(lambda original, node: [edge] if original in gone else node)


def upstream(edge: Edge, *ops: str) -> Node | None:
    """The nearest node of one of `ops`, going back through first inputs."""
    node = edge.node
    while node.op not in ops:
        if not node.inputs:
            return None
        node = node.inputs[0].node
    return node
