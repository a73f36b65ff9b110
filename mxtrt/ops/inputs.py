"""Which nodes of a graph inference needs, and which of its variables the caller must supply."""

from collections.abc import Collection

from mxtrt.errors import GraphError
from mxtrt.graph.core import Edge, Graph, Node
from mxtrt.ops.registry import LABEL, LOWERINGS, WEIGHTS
from mxtrt.toposort import toposort


def roles(node: Node) -> list[tuple[str, Edge]]:
    """Each input with the name that the node's lowering gives it, or '' where it gives none."""
    names = LOWERINGS[node.op].input_names if node.op in LOWERINGS else []
    return [(names[i] if i < len(names) else "", edge) for i, edge in enumerate(node.inputs)]


def live_nodes(graph: Graph) -> list[Node]:
    """The graph's nodes in order, without those that only lead to a loss head's label."""
    roots = (edge.node for edge in graph.outputs)
    return toposort(roots, lambda node: (e.node for role, e in roles(node) if role != LABEL))


def required_inputs(graph: Graph, declared: Collection[str] = ()) -> list[str]:
    """The inputs that a call must give. One in a weight's place counts only if it is `declared`."""
    nodes = live_nodes(graph)
    names = dict.fromkeys(n.name for n in nodes if n.is_variable and n.name not in graph.params)
    missing = {
        edge.node.name: None
        for node in nodes
        for role, edge in roles(node)
        if role in WEIGHTS and edge.node.is_variable
        if edge.node.name in names and edge.node.name not in declared
    }
    if missing:
        raise GraphError(
            f"{len(missing)} weights are missing: {', '.join(missing)}\n"
            "Pass the .params file of this symbol, or both arg_params and aux_params. "
            "If one of these is really an input, give its shape in shapes={...}."
        )
    return list(names)
