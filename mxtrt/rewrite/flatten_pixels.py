"""After a global pooling, TensorRT-RTX runs a 1x1 convolution slower than the same dense layer.

That does not hold for a range. In a squeeze-and-excitation gate it holds only for one sample, as
the activation is then computed again for each pixel that it scales. Such a gate goes to fp32, since
a small dense layer rounds each product, and each step of its activation.
"""

from typing import Any

from mxtrt.export.values import FLOAT, HALF, Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution

_CLASSIFIER = 1 << 19  # weights; no gate has so many
_ACTIVATING = {"Add", "Clip", "Div", "HardSigmoid", "Mul", "Relu", "Sigmoid"}


def flatten_pixels(network: Network) -> Network:
    """Convolutions of one pixel as dense layers, where they gain by it."""
    g, unrounded = network.g, dict[Value | None, Value]()

    def in_fp32(op: Op, inputs: list[Any]) -> list[Any]:
        return [x and (unrounded.get(old) or g.cast(x, FLOAT)) for old, x in zip(op.inputs, inputs)]

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        result = op.outputs[0]
        if not result.is_static or result.dtype not in (HALF, FLOAT):
            return None
        if set(result.extents[2:]) != {1}:
            return None
        if op.kind in _ACTIVATING and unrounded.keys() & op.operands:
            unrounded[result] = g.op(op.kind, *in_fp32(op, inputs), **op.attrs)
        elif not (size := _weights_for_one_pixel(op)):
            return None
        elif size > _CLASSIFIER:
            return _dense(*inputs)
        elif result.extents[0] == 1:
            unrounded[result] = _dense(*in_fp32(op, inputs))
        return g.cast(unrounded[result], result.dtype) if result in unrounded else None

    return network.rebuild(visit)


def _weights_for_one_pixel(op: Op) -> int:
    """How many weights it has, or 0 unless it is a 1x1 convolution of a single pixel."""
    if not (weights := dense_convolution(op)) or any(op.attrs.get("pads", ())):
        return 0
    return weights[0].size if {*op.operands[0].extents[2:], *weights[0].shape[2:]} == {1} else 0


def _dense(x: Value, weight: Value, *bias: Value) -> Value:
    g = x.g
    product = g.Gemm(g.Flatten(x), g.reshape(weight, weight.shape[:2]), *bias, transB=1)
    return g.reshape(product, [*product.shape, *x.shape[2:]])
