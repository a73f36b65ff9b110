"""TensorRT-RTX runs PReLU as a kernel of its own, but fuses a maximum into the layer before."""

from typing import Any

import numpy as np

from mxtrt.export.values import Network, Op, Value


def expand_prelu(network: Network) -> Network:
    """PReLU as the larger of x and slope · x or, where the slope is above 1, the smaller."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if op.kind != "PRelu" or inputs[1].const is None:
            return None
        x, slope = inputs
        if (slope.const <= 1).all():
            return g.Max(x, x * slope)
        sign = g.const(np.where(slope.const > 1, -1, 1), x.dtype)
        flipped = x * sign
        return g.Max(flipped, flipped * slope) * sign

    return network.rebuild(visit)
