"""TensorRT-RTX transposes a map before it takes its mean. An ordinary pooling reads it as it lies.

That has only as many threads as results, so it gains only on much data.
"""

import math
from typing import Any

from mxtrt.export.values import HALF, Network, Op, Value

_LARGE = 1 << 21  # elements
_WINDOW = 196  # pixels; a larger map is pooled in two steps
_SIDE, _TILE = 5, 9  # the first takes tiles: their longest side, and their fewest pixels


def pool_in_place(network: Network) -> Network:
    """The global average of a large map through a pooling with a window."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if op.kind != "GlobalAveragePool":
            return None
        (x,) = inputs
        if x.dtype != HALF or x.rank != 4 or not x.is_static or math.prod(x.shape) < _LARGE:
            return None
        height, width = x.shape[2:]
        if height * width <= _WINDOW:
            return g.AveragePool(x, kernel_shape=[height, width])
        tile = [max(n for n in range(1, _SIDE + 1) if not size % n) for size in (height, width)]
        if math.prod(tile) < _TILE:
            tile = [height, 1]
        return g.GlobalAveragePool(g.AveragePool(x, kernel_shape=tile, strides=tile))

    return network.rebuild(visit)
