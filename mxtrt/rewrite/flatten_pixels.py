"""After a global pooling, TensorRT-RTX runs a 1x1 convolution slower than the same dense layer.

That does not hold for a range. In a squeeze-and-excitation block it holds only for one sample, as
the gate's activation is then computed again for each pixel that it scales.
"""

from typing import Any

from mxtrt.export.values import FLOAT, HALF, Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution

_CLASSIFIER = 1 << 19  # weights; no gate has so many


def flatten_pixels(network: Network) -> Network:
    """Convolutions of one pixel as dense layers, where they gain by it."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        weights = dense_convolution(op)
        if not weights or not inputs[0].is_static or inputs[0].dtype not in (HALF, FLOAT):
            return None
        x, weight, (result,) = inputs[0], weights[0], op.outputs
        if {*x.extents[2:], *weight.shape[2:]} != {1}:
            return None
        if any(op.attrs.get("pads", ())) or (x.extents[0] != 1 and weight.size <= _CLASSIFIER):
            return None
        matrix = g.const(weight.reshape(weight.shape[:2]), weight.dtype)
        return g.reshape(g.Gemm(g.Flatten(x), matrix, *inputs[2:], transB=1), result.shape)

    return network.rebuild(visit)
