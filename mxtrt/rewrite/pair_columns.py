"""On Hopper, TensorRT-RTX runs a 7x7 stem three times as fast if it reads 32 channels, not 16.

The stem has 16 channels and a 4x4 kernel once its stride is folded. Two neighbouring pixels then
make one of 32 channels, from which twice the filters compute two results.
"""

import math
from typing import Any

import numpy as np

from mxtrt.export.values import HALF, Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution

_STEM = (16, 4, 4)  # the shape of a filter
_LARGE = 1 << 16  # pixels; with fewer, taking the pairs apart again costs all that is gained


def pair_columns(network: Network) -> Network:
    """A large stem as a convolution of pairs of pixels."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        weights, result = dense_convolution(op), op.outputs[0]
        if weights is None or weights[0].shape[1:] != _STEM or any(op.attrs.get("pads", ())):
            return None
        if max([1, *op.attrs.get("strides", ()), *op.attrs.get("dilations", ())]) > 1:
            return None
        if result.dtype != HALF or not result.is_static:
            return None
        batch, filters, height, width = map(int, result.shape)
        if width % 2 or math.prod([batch, height, width]) < _LARGE:
            return None
        weight, bias = weights
        both = np.concatenate([np.pad(weight, [*[(0, 0)] * 3, (i, 2 - i)]) for i in (0, 1)])
        x = g.Pad(inputs[0], [0] * 7 + [1])
        pairs = g.Conv(_paired(x), _paired(g.const(both, HALF)), np.tile(bias, 2))
        apart = g.reshape(pairs, [batch, 2, filters, height, width // 2])
        return g.reshape(g.transpose(apart, [0, 2, 3, 4, 1]), result.shape)

    return network.rebuild(visit)


def _paired(x: Value) -> Value:
    g, (first, channels, height, width) = x.g, x.shape
    moved = g.transpose(g.reshape(x, [first, channels, height, width // 2, 2]), [0, 4, 1, 2, 3])
    return g.reshape(moved, [first, 2 * channels, height, width // 2])
