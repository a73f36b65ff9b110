"""On Hopper, TensorRT-RTX has better kernels for a transposed convolution than for a plain one.

For a range of shapes, a plain one that is larger than 1x1 even gets Ampere's. With a stride of 1,
the two kinds can compute the same.
"""

from typing import Any

import numpy as np

from mxtrt.export.values import FLOAT, HALF, Network, Op, Value
from mxtrt.rewrite.layers import ALIGNMENT, dense_convolution, per_channel

_THIN, _WIDE = 16, 64  # the fewest channels that gain: for a range, and for one shape
_FUSED = {"Add", "Cast", "Clip", "LeakyRelu", "Mul", "PRelu", "Relu"}
# Resize is not among these: nothing is fused into the layer before it.
_APART = {
    *("AveragePool", "Concat", "Conv", "Flatten", "GlobalAveragePool", "MaxPool", "Pad"),
    *("ReduceMean", "Reshape", "Shape", "Slice", "Transpose"),
}


def transpose_convolutions(network: Network) -> Network:
    """Convolutions that gain by it as transposed ones, with their kernels turned round."""
    g, plain = network.g, _with_plain_sequels(network)

    def visit(op: Op, inputs: list[Any]) -> tuple[Value, ...] | None:
        weights, attrs = dense_convolution(op), op.attrs
        if weights is None or weights[0].ndim != 4 or max(attrs.get("strides", [1])) > 1:
            return None
        weight, (result,) = weights[0], op.outputs
        reach = np.subtract(weight.shape[2:], 1) * attrs.get("dilations", 1)
        pads = np.tile(reach, 2) - attrs.get("pads", 0)
        if min(pads) < 0 or not _gains(weight, reach, result) or result not in plain:
            return None
        turned = g.const(np.flip(weight, (2, 3)).swapaxes(0, 1).copy(), weight.dtype)
        operands, types = [inputs[0], turned, *inputs[2:]], [(result.dtype, result.extents)]
        results = g.emit("ConvTranspose", operands, {**attrs, "pads": pads.tolist()}, types)
        # This changes nothing, but one that is fused with nothing costs the engine its streams.
        return g.emit("LeakyRelu", results, {"alpha": 1.0}, types)

    return network.rebuild(visit)


def _gains(weight: np.ndarray, reach: np.ndarray, result: Value) -> bool:
    filters, channels = weight.shape[:2]
    if filters % ALIGNMENT or channels % ALIGNMENT or not reach.any():
        return False
    if result.is_static:
        return result.dtype == HALF and min(filters, channels) >= _WIDE and bool(all(reach == 2))
    is_stem = filters > channels == _THIN
    return result.dtype in (HALF, FLOAT) and min(filters, channels) >= _THIN and not is_stem


def _with_plain_sequels(network: Network) -> set[Value]:
    """The values whose readers TensorRT either leaves apart, or is known to fuse without fault.

    Given an operand that broadcasts, but for one number to a channel, the fused kernel crashes.
    """
    plain: set[Value] = set()

    def is_safe(op: Op) -> bool:
        if op.kind not in _FUSED:
            return op.kind in _APART
        (result,) = op.outputs
        if result.rank != 4 or result not in plain:
            return False
        ones = [size == 1 for size in result.extents]
        return all(
            [size == 1 for size in x.extents] == ones or per_channel(x, result) is not None
            for x in op.operands
        )

    for op in reversed(network.ops):
        plain.update(x for x in op.outputs if all(not r or is_safe(r) for r in network.readers[x]))
    return plain
