"""Tensor cores want many input channels, and a first layer has three."""

from typing import Any

import numpy as np

from mxtrt.export.values import Network, Op, Value
from mxtrt.rewrite.layers import ALIGNMENT, dense_convolution

_FEW_CHANNELS = 4
_SMALL_KERNEL = 3


def fold_stride(network: Network) -> Network:
    """Move the stride of a convolution on few channels into its channels (space to depth)."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        weights, x, attrs = dense_convolution(op), inputs[0], op.attrs
        if weights is None or x.rank < 4 or weights[0].shape[1] > _FEW_CHANNELS:
            return None
        if list(attrs.get("strides", [1]))[-2:] != [2, 2] or max(attrs.get("dilations", [1])) > 1:
            return None
        weight, bias = weights
        is_fixed = all(isinstance(size, int) for size in x.extents[-2:])
        if not is_fixed and max(weight.shape[-2:]) <= _SMALL_KERNEL:
            return None  # for a range of sizes, the moving takes more time than it saves

        # The kernel grows by zeros until it starts and ends on the border of a 2x2 cell.
        pads = np.reshape(attrs.get("pads", [0, 0] * (x.rank - 2)), (2, -1))
        before, kernel = pads[0, -2:], np.array(weight.shape[-2:])
        kept = [(0, 0)] * (x.rank - 2)
        weight = np.pad(weight, [*kept, *zip(before % 2, (kernel + before) % 2)])
        before = (before + 1) // 2
        # The cells that it needs after the image may depend on whether a size is odd.
        slack, cells = pads[:, -2:].sum(0) - kernel, np.array(weight.shape[-2:]) // 2
        after, other = (
            (slack - [size % 2 if isinstance(size, int) else odd for size in x.shape[-2:]]) // 2
            + (cells - before)
            for odd in (0, 1)
        )
        if (after < 0).any() or (after != other).any():
            return None

        extra, untouched = -weight.shape[1] % (ALIGNMENT // 4), [0] * (x.rank - 4)
        filters = g.Pad(g.const(weight), [*[0] * x.rank, 0, extra, *untouched, 0, 0])
        # The border is added here because uneven padding gets the convolution a slower kernel.
        border = [0, 0, *untouched, *2 * before, 0, extra, *untouched, *2 * after]
        pads[:, -2:] = 0
        return g.Conv(
            _cells_to_channels(_made_even(x, border)),
            _cells_to_channels(filters),
            bias,
            pads=pads.ravel().tolist(),
            strides=[*attrs["strides"][:-2], 1, 1],
            shape=op.outputs[0].shape,
        )

    return network.rebuild(visit)


def _made_even(x: Value, border: list[int]) -> Value:
    """`x` in a border of zeros, with a row or a column more where it has an odd number."""
    g, more = x.g, [size % 2 if isinstance(size, int) else 1 for size in x.shape[-2:]]
    x = g.Pad(x, np.add(border, [0] * (2 * x.rank - 2) + more))
    for axis in -2, -1:
        x = g.slice(x, axis, 0, x.shape[axis] // 2 * 2)
    return x


def _cells_to_channels(x: Value) -> Value:
    """Each 2x2 cell of the last two axes as four times the channels."""
    g, (first, channels, *frames, height, width) = x.g, x.shape
    cells = g.reshape(x, [first, channels, *frames, height // 2, 2, width // 2, 2])
    moved = g.transpose(cells, [0, -3, -1, *range(1, x.rank - 2), -4, -2])
    return g.reshape(moved, [first, 4 * channels, *frames, height // 2, width // 2])
