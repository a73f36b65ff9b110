"""Rewrites of the forms that MXNet's TensorRT converter takes and then gets wrong.

The forms that have no rewrite are not `is_sound`, and barriers keep them out of TensorRT.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from mxtrt.errors import GraphError
from mxtrt.graph.core import Edge, Node
from mxtrt.graph.names import with_unique_names
from mxtrt.native.draft import Draft, with_attrs
from mxtrt.native.selectors import WEIGHTED, counts_padding, op_of, setting

# The converter drops every input whose name contains this.
LABEL = "label"
_COUNT_INCLUDE_PAD_SINCE = 10300


def rename_duplicates(draft: Draft) -> None:
    """The converter connects nodes by name. So do the other rules, so this one goes first."""
    counts = Counter(node.name for node in draft.graph.nodes)
    for node in {n.name: n for n in draft.graph.nodes if counts[n.name] > 1}.values():
        draft.note("Made a repeated name unique", node)
    draft.graph = with_unique_names(draft.graph, draft.fresh)


def defuse(draft: Draft) -> None:
    """Applies every rule."""
    _rename_labels(draft)
    _unshare_weights(draft)
    draft.apply(_unit_gamma, _add_bias, _spell_out_pooling)


def _rename_labels(draft: Draft) -> None:
    outputs = {edge.node.name for edge in draft.graph.outputs}

    def rule(draft: Draft, node: Node) -> Node:
        is_input = node.is_variable and node.name not in draft.params
        if LABEL not in node.name or is_input or node.name in outputs:
            return node
        draft.note(f"Took {LABEL!r} out of a name", node)
        name = draft.fresh(node.name.replace(LABEL, LABEL.upper()))
        if node.is_variable:
            draft.params[name] = draft.params[node.name]
        return replace(node, name=name)

    draft.apply(rule)


def _unshare_weights(draft: Draft) -> None:
    """A shared weight pulls its readers into one group, and reaches only the first subgraph."""
    edges = (*draft.graph.outputs, *(edge for node in draft.graph.nodes for edge in node.inputs))
    uses = Counter(edge.node.name for edge in edges)

    def own(node: Node, edge: Edge) -> Edge:
        name = edge.node.name
        is_shared = uses[name] > 1
        if name in draft.params and is_shared:
            uses[name] -= 1
            draft.note("Gave a node its own copy of a shared weight", node)
            return draft.weight(f"{name}_copy", draft.params[name])
        if name in draft.params or not (is_shared or draft.has_weights):
            return edge
        if node.op != "BatchNorm":  # An input in a weight's place must not become a constant.
            draft.note("Kept out of TensorRT, because its weights are inputs", node)
            return draft.barrier(edge)
        if is_shared:
            raise GraphError(
                f"BatchNorm {node.name!r} shares {name!r}, which has no value to copy. "
                "Give the weights with the symbol."
            )
        return edge

    def rule(_: Draft, node: Node) -> Node:
        if op_of(node) not in WEIGHTED:
            return node
        weights = (own(node, e) if e.node.is_variable else e for e in node.inputs[1:])
        return replace(node, inputs=(*node.inputs[:1], *weights))

    draft.apply(rule)


def _unit_gamma(draft: Draft, node: Node) -> Node:
    """Up to 1.5.0 the converter uses the stored gamma in spite of fix_gamma."""
    if node.op == "BatchNorm" and setting(node, "fix_gamma", bool, True) and len(node.inputs) > 1:
        name = node.inputs[1].node.name
        if name in draft.params and (draft.params[name] != 1).any():
            draft.note("Stored the gamma of 1 that fix_gamma stands for", node)
            draft.params[name] = np.ones_like(draft.params[name])
    return node


def _add_bias(draft: Draft, node: Node) -> Node:
    """With no bias, 1.5 does not transpose the weight and later releases refuse the node."""
    if node.op != "FullyConnected" or len(node.inputs) != 2:
        return node
    weight = draft.params.get(node.inputs[1].node.name)
    if weight is None:
        return node
    draft.note("Added a bias of zeros", node)
    bias = draft.weight(f"{node.name}_bias", np.zeros(weight.shape[:1], weight.dtype))
    return replace(with_attrs(node, no_bias=False), inputs=(*node.inputs, bias))


def _spell_out_pooling(draft: Draft, node: Node) -> Node:
    if node.op != "Pooling":
        return node
    if lacks_pool_type(node):
        draft.note("Spelled out pool_type=max", node)
        return with_attrs(node, pool_type="max")
    is_unpadded = (
        not any(setting(node, "pad", tuple[int, ...], ()))
        and node.attrs.get("pooling_convention", "valid") == "valid"
        and not setting(node, "global_pool", bool)
    )
    can_say_so = draft.graph.mxnet_version >= _COUNT_INCLUDE_PAD_SINCE
    if counts_padding(node) and is_unpadded and can_say_so:
        draft.note("Set count_include_pad=False where there is no padding", node)
        return with_attrs(node, count_include_pad=False)
    return node


def lacks_pool_type(node: Node) -> bool:
    """The selector of 1.5 throws on such a node."""
    return node.op == "Pooling" and "pool_type" not in node.attrs
