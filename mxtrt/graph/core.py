"""An MXNet symbol and its weights as plain, immutable data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mxtrt.toposort import toposort

VARIABLE = "null"
# Their inputs are data, gamma, beta, and the two auxiliary states moving_mean and moving_var.
BATCH_NORMS = (
    "BatchNorm",
    "BatchNorm_v1",
    "CuDNNBatchNorm",
    "_contrib_SyncBatchNorm",
    "_contrib_BatchNormWithReLU",
)


class Edge(NamedTuple):
    """One output of a node."""

    node: Node
    slot: int = 0


@dataclass(frozen=True, eq=False)
class Node:
    """An operator or a variable. Names may repeat, so nodes compare by identity.

    `attrs` holds strings, as in the file. `subgraphs` holds the JSON bodies of control flow.
    """

    op: str
    name: str
    attrs: Mapping[str, str] = field(default_factory=dict)
    inputs: tuple[Edge, ...] = field(default=(), repr=False)
    subgraphs: tuple[Any, ...] = field(default=(), repr=False)

    @property
    def is_variable(self) -> bool:
        return self.op == VARIABLE


@dataclass(frozen=True, eq=False)
class Graph:
    """The nodes that `outputs` reach, with weights keyed by variable name (no 'arg:' or 'aux:').

    `mxnet_version` is the release that saved the symbol, as MXNet writes it (10901), or 0.
    """

    outputs: tuple[Edge, ...]
    output_names: tuple[str, ...]
    params: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    mxnet_version: int = 0

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node after its inputs, in MXNet's own order."""
        roots = (edge.node for edge in self.outputs)
        return toposort(roots, lambda node: (edge.node for edge in node.inputs))

    @cached_property
    def inputs(self) -> dict[str, Node]:
        """The variables that have no weights, by name."""
        return {n.name: n for n in self.nodes if n.is_variable and n.name not in self.params}

    def with_params(self, params: Mapping[str, np.ndarray]) -> Graph:
        """A copy whose weights are those of `params` that the graph uses."""
        used = (node.name for node in self.nodes if node.is_variable)
        return replace(self, params={name: params[name] for name in used if name in params})

    def rebuild(self, visit: Callable[[Node, Node], Node | Sequence[Edge]]) -> Graph:
        """A copy with nodes replaced, inputs first.

        `visit(original, current)` gets each node as it was, and with its inputs already replaced.
        It returns `current`, another node, or one edge for each output slot.
        """
        done: dict[Node, Node | Sequence[Edge]] = {}

        def moved(edge: Edge) -> Edge:
            target = done[edge.node]
            return Edge(target, edge.slot) if isinstance(target, Node) else target[edge.slot]

        for node in self.nodes:
            inputs = tuple(map(moved, node.inputs))
            done[node] = visit(
                node, node if inputs == node.inputs else replace(node, inputs=inputs)
            )
        return replace(self, outputs=tuple(map(moved, self.outputs)))


def variable(name: str, **attrs: object) -> Edge:
    """A new input or weight."""
    return call(VARIABLE, name, **attrs)


def call(op: str, name: str, /, *inputs: Edge, **attrs: object) -> Edge:
    """The first output of a new node."""
    return Edge(Node(op, name, {key: str(value) for key, value in attrs.items()}, inputs))
