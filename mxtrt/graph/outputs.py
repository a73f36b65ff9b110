"""The names that MXNet gives to outputs, and cutting a graph at named outputs."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mxtrt.errors import InputError
from mxtrt.graph.attrs import attr
from mxtrt.graph.core import BATCH_NORMS, Edge, Graph, Node

_SPLITS = ("SliceChannel", "split")
_NAMED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(BATCH_NORMS, ("output", "mean", "var")),
    **dict.fromkeys(("LayerNorm", "GroupNorm"), ("output", "mean", "std")),
    **dict.fromkeys(("_contrib_Proposal", "_contrib_MultiProposal"), ("output", "score")),
    "RNN": ("output", "state_output", "statecell_output"),
    "_contrib_MultiBoxTarget": ("loc_target", "loc_mask", "cls_target"),
    "_contrib_hawkesll": ("output", "out_state"),
    "_npi_std": ("std",),
    "_npi_var": ("var",),
    **dict.fromkeys(("_npi_matmul", "_npi_concatenate", "_npi_hstack", "_npi_dstack"), ("out",)),
    "make_loss": ("loss",),
}
# The attribute that shows the outputs after the first, which are hidden otherwise.
_SHOWN_BY = {
    **dict.fromkeys((*BATCH_NORMS, "LayerNorm", "GroupNorm"), "output_mean_var"),
    **dict.fromkeys(("_contrib_Proposal", "_contrib_MultiProposal"), "output_score"),
    "RNN": "state_outputs",
}
# Operators with several outputs and no names for them, and how many of these are visible.
_NUMBERED = {
    "CTCLoss": 1,
    "_contrib_box_nms": 1,
    "_contrib_box_non_maximum_suppression": 1,
    "_npi_average": 1,
    "_npi_norm": 1,
    "_linalg_det": 1,
    "sort": 1,
    "_contrib_bipartite_matching": 2,
    "_contrib_box_encode": 2,
    "_histogram": 2,
    "_linalg_gelqf": 2,
    "_linalg_slogdet": 2,
    "_linalg_syevd": 2,
    "moments": 2,
    "_contrib_quantize": 3,
    "_contrib_quantize_v2": 3,
}
_COUNTED = (*_SPLITS, "amp_multicast", "_foreach", "_while_loop", "_cond")
_MAX_OUTPUTS = 100_000


def output_name(edge: Edge) -> str:
    """The name of `edge` in MXNet's `list_outputs()`.

    Only its Python class knows the names of a Custom operator's outputs; they get MXNet's defaults.
    """
    node, slot = edge
    if node.is_variable:
        return node.name
    if slot < len(_NAMED.get(node.op, ())):
        suffix = _NAMED[node.op][slot]
    else:
        numbered = (
            node.op in _NUMBERED
            or node.op in _SPLITS
            or (node.op == "topk" and node.attrs.get("ret_typ") == "value")
            or output_count(node) > 1
        )
        suffix = f"output{slot}" if numbered or slot else "output"
    return f"{node.name}_{suffix}" if node.name else suffix


def output_count(node: Node) -> int:
    """How many outputs of `node` other nodes can read; 1 where its attributes do not say."""
    try:
        return min(max(_declared_count(node), 1), _MAX_OUTPUTS)
    except ValueError:  # Whoever reads the attribute for its meaning names the bad value.
        return 1


def _declared_count(node: Node) -> int:
    if node.op in _SHOWN_BY and not attr(node, _SHOWN_BY[node.op], bool):
        return 1
    if node.op == "RNN":
        return 3 if node.attrs.get("mode") == "lstm" else 2
    if node.op in _NAMED:
        return len(_NAMED[node.op])
    if node.op in _COUNTED:
        return attr(node, "num_outputs", int, 1)
    if node.op == "_split_v2":
        return attr(node, "sections", int) or len(attr(node, "indices", tuple[int, ...], ()))
    if node.op == "topk":
        return 2 if node.attrs.get("ret_typ") == "both" else 1
    return _NUMBERED.get(node.op, 1)


def graph_of(outputs: Sequence[Edge], mxnet_version: int = 0) -> Graph:
    """A graph with no weights yet, whose outputs have MXNet's names."""
    return Graph(tuple(outputs), tuple(map(output_name, outputs)), {}, mxnet_version)


def with_outputs(graph: Graph, edges: list[Edge]) -> Graph:
    return replace(graph, outputs=tuple(edges), output_names=tuple(map(output_name, edges)))


def select_outputs(graph: Graph, names: str | Sequence[str]) -> Graph:
    """`graph` cut at the outputs that `get_internals()` calls `names`, less unused weights."""
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise InputError(
            f"outputs={names!r} is not a list of names. "
            f"Pass, for example, outputs={list(graph.output_names[:1])}."
        )
    internals = _internals(graph)
    outputs = tuple(_find(internals, name) for name in names)
    return replace(graph, outputs=outputs, output_names=tuple(names)).with_params(graph.params)


def _internals(graph: Graph) -> dict[str, set[Edge]]:
    internals = defaultdict(set)
    for name, edge in zip(graph.output_names, graph.outputs):
        internals[name].add(edge)
    for node in graph.nodes:
        for edge in (*node.inputs, *(Edge(node, slot) for slot in range(output_count(node)))):
            internals[output_name(edge)].add(edge)
            if edge.node.op == "RNN":  # Older releases number its outputs.
                internals[f"{edge.node.name}_output{edge.slot}"].add(edge)
    return dict(internals)


def _find(internals: dict[str, set[Edge]], name: str) -> Edge:
    if name not in internals:
        close = [known for known in (f"{name}_output", f"{name}_output0") if known in internals]
        close = close or difflib.get_close_matches(name, internals)
        advice = f"Did you mean {' or '.join(map(repr, close))}?"
        raise InputError(
            f"The graph has no output named {name!r}. "
            + (advice if close else "Use a name from symbol.get_internals().list_outputs().")
        )
    first, *others = internals[name]
    if others:
        raise InputError(
            f"{len(others) + 1} nodes have an output named {name!r}. "
            "Pick a neighbouring output whose name is unique, or rename the node."
        )
    return first
