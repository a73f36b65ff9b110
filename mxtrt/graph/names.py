"""Unique names, for the parts of MXNet that look nodes up by name."""

from collections import Counter
from dataclasses import replace

from mxtrt.graph.core import Graph, Node


class Namer:
    """Hands out names that are new to a graph."""

    def __init__(self, graph: Graph) -> None:
        self._taken = {node.name for node in graph.nodes}
        self._tries: Counter[str] = Counter()

    def __call__(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._tries[wish] += 1
            name = f"{wish}_{self._tries[wish]}"
        self._taken.add(name)
        return name


def with_unique_names(graph: Graph, fresh: Namer) -> Graph:
    """`graph` with one node for each variable's name, and later operators of a name renamed."""
    variables = {node.name: node for node in reversed(graph.nodes) if node.is_variable}
    seen = set(variables)

    def visit(_: Node, node: Node) -> Node:
        if node.is_variable:
            return variables[node.name]
        if node.name in seen:
            return replace(node, name=fresh(node.name))
        seen.add(node.name)
        return node

    return graph.rebuild(visit)
