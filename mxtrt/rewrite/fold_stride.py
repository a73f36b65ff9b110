"""Tensor cores want many input channels, and a first layer has three."""

from typing import Any

import numpy as np

from mxtrt.export.values import Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution

_FEW_CHANNELS = 4
_ALIGNMENT = 8


def fold_stride(network: Network) -> Network:
    """Move the stride of a convolution on few channels into its channels (space to depth)."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        weights, x, attrs = dense_convolution(op), inputs[0], op.attrs
        if weights is None or x.rank < 4 or weights[0].shape[1] > _FEW_CHANNELS:
            return None
        if list(attrs.get("strides", [1]))[-2:] != [2, 2] or max(attrs.get("dilations", [1])) > 1:
            return None
        (weight, bias), (*lead, height, width) = weights, x.shape
        if not all(isinstance(size, int) and size % 2 == 0 for size in (height, width)):
            return None

        # The kernel grows by zeros until it starts and ends on the border of a 2x2 cell.
        pads = np.reshape(attrs.get("pads", [0, 0] * (x.rank - 2)), (2, -1))
        before, kernel = pads[0, -2:], np.array(weight.shape[-2:])
        kept = [(0, 0)] * (x.rank - 2)
        weight = np.pad(weight, [*kept, *zip(before % 2, (kernel + before) % 2)])
        before = (before + 1) // 2
        reach = np.array(op.outputs[0].extents[-2:]) + np.array(weight.shape[-2:]) // 2 - 1
        after = reach - before - (height // 2, width // 2)
        if (after < 0).any():
            return None

        filters = _cells_to_channels(g.const(weight))
        extra = -int(filters.shape[1]) % _ALIGNMENT
        untouched = [0] * (len(lead) - 2)
        filters = g.Pad(filters, [*[0] * x.rank, 0, extra, *untouched, 0, 0])
        # The border is added here because uneven padding gets the convolution a slower kernel.
        border = [0, 0, *untouched, *before.tolist(), 0, extra, *untouched, *after.tolist()]
        pads[:, -2:] = 0
        return g.Conv(
            g.Pad(_cells_to_channels(x), border),
            filters,
            bias,
            pads=pads.ravel().tolist(),
            strides=[*attrs["strides"][:-2], 1, 1],
            shape=op.outputs[0].shape,
        )

    return network.rebuild(visit)


def _cells_to_channels(x: Value) -> Value:
    """Each 2x2 cell of the last two axes as four times the channels."""
    g, (first, channels, *frames, height, width) = x.g, x.shape
    cells = g.reshape(x, [first, channels, *frames, height // 2, 2, width // 2, 2])
    moved = g.transpose(cells, [0, -3, -1, *range(1, x.rank - 2), -4, -2])
    return g.reshape(moved, [first, 4 * channels, *frames, height // 2, width // 2])
