"""Rewrites of operators that split subgraphs into operators that TensorRT's selector takes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mxtrt.graph.core import Edge, Graph, Node, call
from mxtrt.native.draft import Draft
from mxtrt.native.selectors import is_channels_first, op_of, setting

# Exact in half precision, and above cuDNN's least. A variance of 1 - _EPS makes the divisor 1.
_EPS = 2.0**-10
_MAX_CHANNELS = 1 << 16
_KEEP_CHANNELS = (
    *("Activation", "BatchNorm", "BlockGrad", "Dropout", "InstanceNorm", "LeakyReLU", "Pooling"),
    *("_copy", "clip", "elemwise_add", "elemwise_mul", "elemwise_sub", "relu"),
)


def widen(draft: Draft) -> None:
    """Rewrites SyncBatchNorm, inner copies, and LeakyReLU wherever its channels are known."""
    outputs = {edge.node.name for edge in draft.graph.outputs}

    def drop_copy(draft: Draft, node: Node) -> Node | Sequence[Edge]:
        if op_of(node) != "_copy" or node.name in outputs or len(node.inputs) != 1:
            return node
        draft.note("Removed a copy", node)
        return node.inputs

    draft.apply(_plain_batch_norm, drop_copy)
    # The new BatchNorms have float32 weights, which suit float16 and float32 data only.
    if all(array.dtype != np.float64 for array in draft.params.values()):
        channels = _channels(draft.graph)
        draft.apply(lambda draft, node: _expand_leaky_relu(draft, node, channels.get(node.name, 0)))


def _plain_batch_norm(draft: Draft, node: Node) -> Node:
    if node.op != "_contrib_SyncBatchNorm":
        return node
    draft.note("Replaced SyncBatchNorm with BatchNorm", node)
    attrs = {key: text for key, text in node.attrs.items() if key not in ("key", "ndev")}
    return replace(node, op="BatchNorm", attrs=attrs)


def _expand_leaky_relu(draft: Draft, node: Node, channels: int) -> Node:
    """relu(x) + slope * (x - relu(x)). BatchNorm is the only selectable way to scale."""
    slope = _slope(draft, node) if node.op == "LeakyReLU" else None
    if slope is None or not 0 < channels <= _MAX_CHANNELS or slope.shape not in ((1,), (channels,)):
        return node
    draft.note("Rewrote LeakyReLU as relu(x) + slope * (x - relu(x))", node)
    name, data = node.name, node.inputs[0]
    positive = call("relu", draft.fresh(f"{name}_positive"), data)
    negative = call("elemwise_sub", draft.fresh(f"{name}_negative"), data, positive)
    values = {"gamma": slope, "beta": 0, "moving_mean": 0, "moving_var": 1 - _EPS}
    weights = [
        draft.weight(f"{name}_slope_{role}", np.full(channels, value, np.float32))
        for role, value in values.items()
    ]
    attrs = {"eps": _EPS, "fix_gamma": False, "use_global_stats": True}
    scaled = call("BatchNorm", draft.fresh(f"{name}_slope"), negative, *weights, **attrs)
    return call("elemwise_add", name, positive, scaled).node


def _slope(draft: Draft, node: Node) -> np.ndarray | None:
    match node.attrs.get("act_type", "leaky"), node.inputs:
        case "leaky", [_]:
            return np.array([setting(node, "slope", float, 0.25)])
        case "prelu", [_, gamma]:
            return draft.params.get(gamma.node.name)
    return None


def _channels(graph: Graph) -> dict[str, int]:
    """The size of axis 1, for each node where the structure alone gives it."""
    channels: dict[str, int] = {}
    for node in graph.nodes:
        op, inputs = op_of(node), [channels.get(edge.node.name, 0) for edge in node.inputs]
        if op in ("Convolution", "Deconvolution") and is_channels_first(node):
            channels[node.name] = setting(node, "num_filter", int, 0)
        elif op == "Concat" and setting(node, "dim", int, 1) == 1 and all(inputs):
            channels[node.name] = sum(inputs)
        elif op in _KEEP_CHANNELS and inputs and is_channels_first(node):
            channels[node.name] = max(inputs) if op.startswith("elemwise") else inputs[0]
    return channels
