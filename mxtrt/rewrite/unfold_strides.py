"""For a range of shapes, TensorRT-RTX gives a strided convolution Ampere's kernels on Hopper."""

from itertools import product
from typing import Any

import numpy as np

from mxtrt.export.values import FLOAT, HALF, Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution

_WIDE = 256  # with fewer channels, the image is usually so large that gathering costs more
_LARGEST_KERNEL = 3
_END = 2**31 - 1


def unfold_strides(network: Network) -> Network:
    """Gather what a wide, strided convolution reads into channels, for one that is 1x1."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        weights, x, attrs = dense_convolution(op), inputs[0], op.attrs
        if weights is None or x.is_static or x.rank != 4 or x.dtype not in (HALF, FLOAT):
            return None
        weight, strides = weights[0], list(attrs.get("strides", [1]))
        filters, channels, *kernel = weight.shape
        if max(strides) == 1 or channels < _WIDE or max(kernel) > _LARGEST_KERNEL:
            return None
        top, left, bottom, right = pads = attrs.get("pads", [0] * 4)
        padded = g.Pad(x, [0, 0, top, left, 0, 0, bottom, right]) if any(pads) else x
        batch, _, *sizes = shape = op.outputs[0].shape
        steps, taps = np.array(attrs.get("dilations", [1, 1])), []
        for tap in product(*map(range, kernel)):
            starts = (steps * tap).tolist()
            ends = [end or _END for end in (steps * (np.add(tap, 1) - kernel)).tolist()]
            part = batch, channels, *sizes
            taps.append(g.Slice(padded, starts, ends, [2, 3], strides, shape=part))
        flat = g.const(np.moveaxis(weight, 1, -1).reshape(filters, -1, 1, 1), weight.dtype)
        return g.Conv(g.concat(taps, 1), flat, *inputs[2:], shape=shape)

    return network.rebuild(visit)
