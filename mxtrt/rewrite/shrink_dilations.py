"""On Hopper, TensorRT-RTX gives a widely dilated convolution Ampere's kernels.

Pixels that are a multiple of some step apart only meet each other. They form a smaller image, on
which the dilation is smaller by that step (space to batch).
"""

import math
from functools import cache
from typing import Any

import numpy as np

from mxtrt.export.values import HALF, Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution

_WIDEST = 15  # the most that Hopper's kernels take
# Moving the pixels pays for a layer with so many channels, in and out. Unless it has so few results
# that Ampere's large tiles leave the GPU idle, it needs more filters too.
_CHANNELS, _FEW_RESULTS, _FILTERS = 128, 1 << 21, 256
_MOST_GROWTH = 1.15  # of an image that is padded to a multiple of the step


def shrink_dilations(network: Network) -> Network:
    """Widely dilated convolutions on a batch of smaller images."""
    g, scattered = network.g, cache(_scattered)

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if not (dilation := _wide_dilation(op)):
            return None
        # Siblings, as in DeepLab's pyramid, share one copy if they can.
        siblings = [d for r in network.readers[op.operands[0]] if r and (d := _wide_dilation(r))]
        step, sizes = _step(siblings) or _step([dilation]), np.array(inputs[0].shape[2:])
        if np.prod(np.ceil(sizes / step) * step / sizes) > _MOST_GROWTH:
            return None
        x, near = scattered(inputs[0], step), [dilation // step] * 2
        return _gathered(g.Conv(x, *inputs[1:], dilations=near, pads=near * 2), step, op.outputs[0])

    return network.rebuild(visit)


def _wide_dilation(op: Op) -> int:
    """That of a 3x3 convolution which keeps its image's size, or 0 if it is to stay as it is."""
    weights, result = dense_convolution(op), op.outputs[0]
    if weights is None or result.dtype != HALF or not result.is_static:
        return 0
    filters, channels, *kernel = weights[0].shape
    if kernel != [3, 3] or max(op.attrs.get("strides", [1])) > 1:
        return 0
    is_small = math.prod(map(int, result.shape)) <= _FEW_RESULTS
    if min(filters, channels) < _CHANNELS or (filters < _FILTERS and not is_small):
        return 0
    dilation, *others = {*op.attrs.get("dilations", [1]), *op.attrs.get("pads", [0])}
    return dilation if dilation > _WIDEST and not others else 0


def _step(dilations: list[int]) -> int:
    """The least that divides them all and leaves them narrow, or 0."""
    common, least = math.gcd(*dilations), math.ceil(max(dilations) / _WIDEST)
    return next((step for step in range(least, common + 1) if not common % step), 0)


def _scattered(x: Value, step: int) -> Value:
    g, (batch, channels, *sizes) = x.g, map(int, x.shape)
    rows, columns = (math.ceil(size / step) for size in sizes)
    if any(missing := np.negative(sizes) % step):
        x = g.Pad(x, [0] * 6 + missing.tolist())
    # With the channels last, where TensorRT keeps them, the copy is three times as fast.
    cells = g.reshape(g.move_axis(x, 1, -1), [batch, rows, step, columns, step, channels])
    images = g.reshape(g.transpose(cells, [0, 2, 4, 1, 3, 5]), [-1, rows, columns, channels])
    return g.move_axis(images, -1, 1)


def _gathered(x: Value, step: int, like: Value) -> Value:
    g, (_, channels, rows, columns), (batch, _, height, width) = x.g, x.shape, like.shape
    cells = g.transpose(
        g.reshape(x, [batch, step, step, channels, rows, columns]), [0, 3, 4, 1, 5, 2]
    )
    whole = g.reshape(cells, [batch, channels, rows * step, columns * step])
    return g.slice(g.slice(whole, 2, 0, height), 3, 0, width)
