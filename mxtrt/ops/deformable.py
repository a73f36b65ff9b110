"""Deformable convolution: sample the input for each tap of the kernel, then convolve 1x1."""

from typing import Literal

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.boxes import cell_grid, column
from mxtrt.ops.registry import lowering
from mxtrt.ops.windows import Ints


@lowering(
    "_contrib_DeformableConvolution",
    "DeformableConvolution",
    "_npx_deformable_convolution",
    ignores=["workspace"],
)
def deformable_convolution(
    g: Builder,
    data: Value,
    offset: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    points = _points(g, data, offset, kernel, stride, dilate, pad, num_deformable_group)
    # This first version fades nothing out: a point reads the edge cell until it leaves the image.
    inside = (points >= 0) & (points < g.tensor([data.shape[3], data.shape[2]], FLOAT))
    mask = g.cast(column(g, inside, 0) & column(g, inside, 1), FLOAT)
    taps = _sample(g, data, points, mask, "border")
    return _mix(g, taps, weight, None if no_bias else bias, kernel, num_filter, num_group)


@lowering(
    "_contrib_ModulatedDeformableConvolution",
    "ModulatedDeformableConvolution",
    "_npx_modulated_deformable_convolution",
    ignores=["workspace", "im2col_step"],
)
def modulated_deformable_convolution(
    g: Builder,
    data: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    points = _points(g, data, offset, kernel, stride, dilate, pad, num_deformable_group)
    taps = _sample(g, data, points, g.reshape(mask, points.shape[:-1]), "zeros")
    return _mix(g, taps, weight, None if no_bias else bias, kernel, num_filter, num_group)


def _points(
    g: Builder,
    data: Value,
    offset: Value,
    kernel: Ints,
    stride: Ints,
    dilate: Ints,
    pad: Ints,
    groups: int,
) -> Value:
    """The (x, y) that each tap reads: (batch * groups, taps, height, width, 2)."""
    stride, dilate, pad = stride or (1, 1), dilate or (1, 1), pad or (0, 0)
    if data.rank != 4 or offset.rank != 4 or {len(x) for x in (kernel, stride, dilate, pad)} != {2}:
        raise ValueError("only two-dimensional images can be deformed")
    count = 2 * kernel[0] * kernel[1] * groups
    _, channels, height, width = offset.shape
    sizes = zip(data.shape[2:], kernel, stride, dilate, pad)
    wanted = [(size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, d, p in sizes]
    pairs = zip((channels, height, width), (count, *wanted))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        raise ValueError(f"needs {count} offsets for each cell of the result")

    taps = np.array(list(np.ndindex(kernel))) * dilate - pad
    moves = g.reshape(offset, [data.shape[0] * groups, len(taps), 2, height, width])
    moves = g.Gather(g.move_axis(moves, 2, 4), [1, 0], axis=4)
    cells = g.reshape(cell_grid(g, offset), [height, width, 2]) * stride[::-1]
    return cells + taps[:, None, None, ::-1] + moves


def _sample(g: Builder, data: Value, points: Value, mask: Value, outside: str) -> Value:
    """The masked values at `points`: (batch, channels * taps, height, width)."""
    batch, channels, rows, columns = data.shape
    images, taps, height, width, _ = points.shape
    grid = (points * 2 + 1) / g.tensor([columns, rows], FLOAT) - 1
    grid = g.reshape(grid, [images, taps * height, width, 2])
    groups = int(images // batch)
    if channels % groups:
        raise ValueError(f"{groups} deformable groups do not divide {channels} channels")
    data = g.reshape(data, [images, channels // groups, rows, columns])
    values = g.GridSample(data, grid, padding_mode=outside)
    values = values * g.reshape(mask, [images, 1, taps * height, width])
    return g.reshape(values, [batch, channels * taps, height, width])


def _mix(
    g: Builder,
    taps: Value,
    weight: Value,
    bias: Value | None,
    kernel: Ints,
    filters: int,
    groups: int,
) -> Value:
    channels = taps.shape[1] // (kernel[0] * kernel[1])
    if channels % groups or filters % groups:
        raise ValueError(f"{groups} groups do not divide {channels} channels and {filters} filters")
    weight = g.reshape(
        g.weight(weight, [filters, channels // groups, *kernel]), [filters, -1, 1, 1]
    )
    shape = [taps.shape[0], filters, *taps.shape[2:]]
    bias = bias and g.weight(bias, [filters])
    return g.Conv(taps, weight, bias, kernel_shape=[1, 1], group=groups, shape=shape)
