"""A graph under repair, and the record of what was done to it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from mxtrt.graph.core import Edge, Graph, Node, call, variable
from mxtrt.graph.names import Namer

Rule = Callable[["Draft", Node], Node | Sequence[Edge]]

_NAMES_SHOWN = 3


class Draft:
    """Applies rules to a graph. A rule gets the draft and a node, and returns what replaces it.

    The current weights are `params`, not `graph.params`.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.params = dict(graph.params)
        self.has_weights = bool(graph.params)
        self.fresh = Namer(graph)
        self._notes: dict[str, list[str]] = defaultdict(list)

    def apply(self, *rules: Rule) -> None:
        """Puts each node through the rules in turn. Only the last may return edges."""

        def visit(_: Node, node: Node) -> Node | Sequence[Edge]:
            result: Node | Sequence[Edge] = node
            for rule in rules:
                result = rule(self, cast(Node, result))
            return result

        self.graph = self.graph.rebuild(visit)

    def weight(self, wish: str, value: np.ndarray) -> Edge:
        """A new weight."""
        name = self.fresh(wish)
        self.params[name] = value
        return variable(name)

    def barrier(self, edge: Edge) -> Edge:
        """`edge` through an identity that no selector takes."""
        return call("BlockGrad", self.fresh("barrier"), edge)

    def note(self, change: str, node: Node) -> None:
        self._notes[change].append(node.name)

    @property
    def changes(self) -> list[str]:
        """One line for each kind of change."""
        lines = []
        for change, names in self._notes.items():
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            lines.append(f"{change}: {', '.join(names[:_NAMES_SHOWN])}{more}")
        return lines


def with_attrs(node: Node, **attrs: object) -> Node:
    """`node` with some attributes set."""
    return replace(node, attrs={**node.attrs, **{key: str(value) for key, value in attrs.items()}})
