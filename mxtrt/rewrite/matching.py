"""Recognises patterns in a graph by structure, whichever aliases and defaults the file uses."""

import inspect
from collections.abc import Callable
from typing import Any

from mxtrt.export.dims import Unsupported
from mxtrt.graph.core import Edge, Graph, Node
from mxtrt.ops.registry import LOWERINGS


class Mismatch(Exception):
    """The pattern is not there."""


def require(condition: object) -> None:
    if not condition:
        raise Mismatch


def match(edge: Edge, op: str, **expected: Any) -> tuple[tuple[Edge, ...], dict[str, Any]]:
    """The inputs and all attributes of the `op` behind `edge`. A set lists allowed values."""
    lowering = LOWERINGS[op]
    require(edge.slot == 0 and LOWERINGS.get(edge.node.op) is lowering)
    try:
        call = inspect.signature(lowering.function).bind(
            None, *edge.node.inputs, **lowering.arguments(edge.node)
        )
    except (Unsupported, TypeError):  # the lowering reports these
        raise Mismatch from None
    call.apply_defaults()
    for key, value in expected.items():
        require(call.kwargs[key] in (value if isinstance(value, set) else [value]))
    return edge.node.inputs, call.kwargs


def replace_matches(graph: Graph, rewrite: Callable[[Node, Node], Node]) -> Graph:
    """As `Graph.rebuild`, keeping the nodes for which `rewrite` raises Mismatch."""

    def visit(original: Node, node: Node) -> Node:
        try:
            return rewrite(original, node)
        except Mismatch:
            return node

    rebuilt = graph.rebuild(visit)
    return graph if rebuilt.outputs == graph.outputs else rebuilt
