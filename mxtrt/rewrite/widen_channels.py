"""The fastest convolution kernels read channels 32 at a time. R(2+1)D has 45, 230 and 921."""

from typing import Any

import numpy as np

from mxtrt.export.values import Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution

_ALIGNMENT = 32
_MOST_GROWTH = 0.5
_KEEPING_ZERO = {"Relu", "LeakyRelu"}


def widen_channels(network: Network) -> Network:
    """Fill the channels between two convolutions up with zeros, to a multiple of 32."""
    g, extra = network.g, dict[Value, int]()
    for op in network.ops:
        if weights := dense_convolution(op):
            chain, missing = [op.outputs[0]], -len(weights[1]) % _ALIGNMENT
            readers = network.readers[chain[0]]
            if len(readers) == 1 and readers[0] and readers[0].kind in _KEEPING_ZERO:
                chain += readers[0].outputs
            private = all(r and dense_convolution(r) for r in network.readers[chain[-1]])
            if private and 0 < missing <= _MOST_GROWTH * len(weights[1]):
                extra.update(dict.fromkeys(chain, missing))

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        before, after = extra.get(op.inputs[0], 0), extra.get(op.outputs[0], 0)  # type: ignore[arg-type]
        if not before and not after:
            return None
        if weights := dense_convolution(op):
            widths = [(0, after), (0, before), *[(0, 0)] * (weights[0].ndim - 2)]
            inputs[1:] = g.const(np.pad(weights[0], widths)), g.const(np.pad(weights[1], widths[0]))
        batch, channels, *sizes = op.outputs[0].shape
        return g.op(op.kind, *inputs, shape=[batch, channels + after, *sizes], **op.attrs)

    return network.rebuild(visit)
