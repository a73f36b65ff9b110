"""On Hopper, TensorRT-RTX has better kernels for a transposed convolution than for a plain one.

For a range of shapes, a plain one that is larger than 1x1 even gets Ampere's. With a stride of 1,
the two kinds can compute the same.

A transposed one that is fused with nothing costs the engine its parallel streams, and an Inception
half its speed. So each gets an activation, and neither a Concat nor a Resize may take that from it.
"""

from typing import Any

import numpy as np

from mxtrt.export.values import FLOAT, HALF, Network, Op, Value
from mxtrt.rewrite.layers import ALIGNMENT, dense_convolution, per_channel

_THIN, _WIDE = 16, 64  # the fewest channels that gain: for a range, and for one shape
_FUSED = {"Add", "Cast", "Clip", "LeakyRelu", "Mul", "PRelu", "Relu"}
_APART = {
    *("AveragePool", "Conv", "Flatten", "GlobalAveragePool", "MaxPool", "Pad", "ReduceMean"),
    *("Reshape", "Shape", "Slice", "Transpose"),
}


def transpose_convolutions(network: Network) -> Network:
    """Convolutions that gain by it as transposed ones, with their kernels turned round."""
    g, plain, ours = network.g, _with_plain_sequels(network), set[Value]()

    def visit(op: Op, inputs: list[Any]) -> tuple[Value, ...] | Value | None:
        if op.kind == "Conv" and op.outputs[0] in plain and (result := _turned(op, inputs)):
            ours.update(op.outputs)
            return _activated(result)
        if ours.isdisjoint(op.operands):
            return None
        if op.kind in _FUSED:
            ours.update(op.outputs)
        elif op.kind == "Concat" and not _is_copied(network, op):
            return _activated(*g.copy(op, inputs))
        elif op.kind == "Resize":
            x = inputs[0]
            identity = np.eye(int(x.shape[1]), dtype=HALF)[..., None, None]
            return g.copy(op, [g.Conv(x, identity, shape=x.shape), *inputs[1:]])
        return None

    return network.rebuild(visit)


def _turned(op: Op, inputs: list[Any]) -> Value | None:
    weights, attrs, g = dense_convolution(op), op.attrs, inputs[0].g
    if weights is None or weights[0].ndim != 4 or max(attrs.get("strides", [1])) > 1:
        return None
    weight, (result,) = weights[0], op.outputs
    reach = np.subtract(weight.shape[2:], 1) * attrs.get("dilations", 1)
    pads = np.tile(reach, 2) - attrs.get("pads", 0)
    if min(pads) < 0 or not _gains(weight, reach, result):
        return None
    turned = g.const(np.flip(weight, (2, 3)).swapaxes(0, 1).copy(), weight.dtype)
    operands, types = [inputs[0], turned, *inputs[2:]], [(result.dtype, result.extents)]
    return g.emit("ConvTranspose", operands, {**attrs, "pads": pads.tolist()}, types)[0]


def _activated(x: Value) -> Value:
    """`x` through an activation that changes nothing."""
    return x.g.emit("LeakyRelu", [x], {"alpha": 1.0}, [(x.dtype, x.extents)])[0]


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
    Keeping a Concat or a Resize apart takes a kernel more, which pays only for a range.
    """
    plain: set[Value] = set()

    def is_safe(op: Op) -> bool:
        result = op.outputs[0]
        if op.kind == "Concat":
            return _is_copied(network, op) or not result.is_static
        if op.kind == "Resize":  # the identity before it is exact only in fp16
            return result.dtype == HALF and not result.is_static
        if op.kind not in _FUSED:
            return op.kind in _APART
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


def _is_copied(network: Network, join: Op) -> bool:
    """Whether a kernel makes this Concat. Otherwise the layers before it write straight into it."""
    readers = network.readers[join.outputs[0]]
    return any(x.made_by("Resize") for x in join.operands) or any(
        reader and reader.kind in _FUSED for reader in readers
    )
