"""What the passes over convolutions and dense layers share."""

import numpy as np

from mxtrt.export.values import Network, Op, Value

ALIGNMENT = 8  # tensor cores take channels in multiples of this


def constant_weights(op: Op | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The weight and the bias, zeros if it has none, of a layer whose weights are constants."""
    if op is None or op.kind not in ("Conv", "ConvTranspose", "Gemm"):
        return None
    channels = op.outputs[0].extents[1]
    weight, *bias = (value.const for value in op.operands[1:])
    if weight is None or not isinstance(channels, int):
        return None
    if not bias:
        return weight, np.zeros(channels, weight.dtype)
    return (weight, bias[0]) if bias[0] is not None and bias[0].shape == (channels,) else None


def with_weights(op: Op, data: Value, weight: np.ndarray, bias: np.ndarray) -> Value:
    """The layer `op` again, under its own name."""
    g = data.g
    g.origin = op.origin
    return g.copy(op, [data, g.const(weight), g.const(bias)])[0]


def is_read_once(network: Network, value: Value) -> bool:
    return sum(op is None or op.kind != "Shape" for op in network.readers[value]) == 1


def dense_convolution(op: Op) -> tuple[np.ndarray, np.ndarray] | None:
    """As constant_weights, for a convolution with no groups."""
    return constant_weights(op) if op.kind == "Conv" and op.attrs.get("group", 1) == 1 else None


def per_channel(operand: Value, x: Value) -> np.ndarray | None:
    """A finite constant that broadcasts along the channels of `x`, as one number for each."""
    array, channels = operand.const, x.extents[1]
    if array is None or not isinstance(channels, int) or array.ndim > x.rank:
        return None
    along = ((1,) * (x.rank - array.ndim) + array.shape)[1]
    if along != array.size or along not in (1, channels) or not np.isfinite(array).all():
        return None
    return np.broadcast_to(array.ravel(), channels)
