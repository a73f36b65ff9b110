"""Pooling over regions, from gathers and matrix products: TensorRT-RTX has no layer for it.

A region is a row (image, x1, y1, x2, y2). One that names no image of the batch gives zeros.
The two directions are independent, so each is worked out alone, as a `_Span`.
"""

from typing import NamedTuple

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim, larger
from mxtrt.export.values import FLOAT, INT32, Value
from mxtrt.ops.registry import lowering

_MOST_GATHERED = 2  # samples along a bin; each pair of them costs four gathers
_WINDOWS = (1, 4, 16)  # ROIPooling covers a bin with ready-made maxima of these lengths
_MOST_MULTIPLIED, _MOST_HELD = 2048, 1 << 30  # for each element of the result; elements on the way
_USUAL_SIDE, _USUAL_REGIONS = 1024, 1000


class _Span(NamedTuple):
    """One direction of the regions. `start` and `end` are float32 (regions, 1)."""

    start: Value
    end: Value
    bins: int
    cells: Dim


@lowering("_contrib_ROIAlign")
def roi_align(
    g: Builder,
    data: Value,
    rois: Value,
    *,
    pooled_size: tuple[int, ...],
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    image, real, boxes = _regions(g, data, rois)
    boxes = boxes * spatial_scale
    spans = _spans(g, data, boxes - 0.5 if aligned else boxes, pooled_size)
    sizes = [
        span.end - span.start if aligned else g.Max(span.end - span.start, 1) for span in spans
    ]
    strides = [size / span.bins for size, span in zip(sizes, spans)]

    can_gather = not position_sensitive and 0 < sample_ratio <= _MOST_GATHERED
    if not can_gather or _suits_products(data, rois, pooled_size, spatial_scale):
        down, across = (_sampled_shares(g, *pair, sample_ratio) for pair in zip(spans, strides))
        maps = _maps(g, data, *(pooled_size if position_sensitive else (1, 1)))
        return _weighted_sum(g, maps, image, down, across)

    (ys, down), (xs, across) = (_taps(g, *pair, sample_ratio) for pair in zip(spans, strides))
    places = _places(g, data, image, ys, xs)
    shares = g.Unsqueeze(down * g.cast(real, FLOAT), [1, 4]) * g.unsqueeze(across, 2)
    places, shares = (g.reshape(x, [-1, *x.shape[2:]]) for x in (places, shares))
    # One gather for each tap, so that no tensor is larger than the result.
    table, shares = _pixels(g, data), g.unsqueeze(shares, 4)
    first, *rest = (
        g.Gather(table, g.Gather(places, tap)) * g.Gather(shares, tap)
        for tap in range(int(places.shape[0]))
    )
    return g.move_axis(sum(rest, first), 3, 1)


@lowering("ROIPooling", "_npx_roi_pooling")
def roi_pooling(
    g: Builder, data: Value, rois: Value, *, pooled_size: tuple[int, ...], spatial_scale: float
) -> Value:
    image, real, boxes = _regions(g, data, rois)
    spans = _spans(g, data, _rounded(g, boxes * spatial_scale), pooled_size)
    (ys, tall), (xs, wide) = (_covering_windows(g, span) for span in spans)

    def maxima(x: Value, axis: int) -> Value:
        kernels = [[size, 1] if axis == 2 else [1, size] for size in _WINDOWS[1:]]
        pooled = [
            g.MaxPool(x, kernel_shape=[h, w], pads=[0, 0, h - 1, w - 1], shape=x.shape)
            for h, w in kernels
        ]
        return g.concat([x, *pooled], axis)

    sheet = maxima(maxima(data, 2), 3)
    windows = g.Gather(_pixels(g, sheet), _places(g, sheet, image, ys, xs))
    best = g.ReduceMax(windows, axes=[0, 1], keepdims=0)
    filled = g.unsqueeze(tall & real, 2) & g.unsqueeze(wide, 1)
    return g.move_axis(g.Where(g.unsqueeze(filled, 3), best, 0), 3, 1)


@lowering("_contrib_PSROIPooling")
def psroi_pooling(
    g: Builder,
    data: Value,
    rois: Value,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Value:
    image, _, boxes = _regions(g, data, rois)
    boxes = (_rounded(g, boxes) + np.float32([0, 0, 1, 1])) * spatial_scale
    spans = _spans(g, data, boxes, (pooled_size, pooled_size))
    group_size = group_size or pooled_size
    if data.shape[1] < output_dim * group_size**2:
        raise ValueError(f"needs {output_dim * group_size**2} channels")
    maps = _maps(g, g.slice(data, 1, 0, output_dim * group_size**2), group_size, group_size)
    if group_size != pooled_size:
        groups = np.arange(pooled_size) * group_size // pooled_size
        maps = g.Gather(g.Gather(maps, groups, axis=0), groups, axis=2)

    def shares(span: _Span) -> Value:
        stride = g.Max(span.end - span.start, 0.1) / span.bins
        edges = g.unsqueeze(g.arange(span.bins + 1) * stride + span.start, 2)
        cells = g.arange(span.cells)
        inside = (cells >= g.Floor(g.slice(edges, 1, 0, -1))) & (cells < g.slice(edges, 1, 1))
        inside = g.cast(inside, FLOAT)
        return inside / g.Max(g.ReduceSum(inside, [2]), 1)

    return _weighted_sum(g, maps, image, *map(shares, spans))


def _regions(g: Builder, data: Value, rois: Value) -> tuple[Value, Value, Value]:
    """Each region's int32 image, whether the batch has that image, and its box."""
    if data.rank != 4 or rois.rank != 2 or rois.shape[1] != 5:
        raise ValueError("needs data (batch, channels, height, width) and rois (regions, 5)")
    image = g.cast(g.slice(rois, 1, 0, 1), INT32)
    return image, (image >= 0) & (image < data.shape[0]), g.slice(rois, 1, 1)


def _spans(g: Builder, data: Value, boxes: Value, bins: tuple[int, ...]) -> list[_Span]:
    """The vertical direction, then the horizontal."""
    if len(bins) != 2 or min(bins) < 1:
        raise ValueError("pooled_size must be a positive height and width")
    x1, y1, x2, y2 = (g.slice(boxes, 1, index, index + 1) for index in range(4))
    return [_Span(y1, y2, bins[0], data.shape[2]), _Span(x1, x2, bins[1], data.shape[3])]


def _suits_products(data: Value, rois: Value, bins: tuple[int, ...], scale: float) -> bool:
    """Whether `_weighted_sum` beats gathers. A size that varies is taken at its usual value."""
    batch, channels, *sides = data.extents
    if not isinstance(batch, int) or not isinstance(channels, int):
        return False
    height, width = (side if isinstance(side, int) else _USUAL_SIDE * scale for side in sides)
    regions = rois.extents[0] if isinstance(rois.extents[0], int) else _USUAL_REGIONS
    is_quick = batch * height * width <= _MOST_MULTIPLIED * bins[1]
    return is_quick and regions * bins[0] * width * channels <= _MOST_HELD


def _rounded(g: Builder, x: Value) -> Value:
    """Halves go away from zero."""
    return g.Sign(x) * g.Floor(g.Abs(x) + 0.5)


def _pixels(g: Builder, data: Value) -> Value:
    """A row of channels for each cell of the batch."""
    return g.reshape(g.move_axis(data, 1, 3), [-1, data.shape[1]])


def _places(g: Builder, data: Value, image: Value, ys: Value, xs: Value) -> Value:
    """Rows of `_pixels` for `ys` and `xs` (taps, regions, bins), as (taps, taps, regions, y, x)."""
    batch, _, height, width = data.shape
    rows = (g.Min(g.Max(image, 0), batch - 1) * height + g.cast(ys, INT32)) * width
    return g.Unsqueeze(rows, [1, 4]) + g.unsqueeze(g.cast(xs, INT32), 2)


def _on_map(g: Builder, span: _Span, samples: Value) -> tuple[Value, Value]:
    """The samples moved onto the map, and 0 for those more than a cell outside it, else 1."""
    near = (samples >= -1) & (samples <= span.cells)
    return g.Min(g.Relu(samples), span.cells - 1), g.cast(near, FLOAT)


def _taps(g: Builder, span: _Span, stride: Value, count: int) -> tuple[Value, Value]:
    """The cells on both sides of each sample, and their shares: (2 * count, regions, bins)."""
    within = (np.arange(count).reshape(-1, 1, 1) + 0.5) * stride / count
    samples, near = _on_map(g, span, span.start + g.arange(span.bins) * stride + within)
    low = g.Floor(samples)
    part = samples - low
    near = near / count
    cells = g.concat([low, low + 1], 0)
    # Clamped as integers too, so that a region of NaN cannot read outside the map.
    cells = g.Min(g.Max(g.cast(cells, INT32), 0), span.cells - 1)
    return cells, g.concat([(1 - part) * near, part * near], 0)


def _sampled_shares(g: Builder, span: _Span, stride: Value, ratio: int) -> Value:
    """Each cell's share in the mean of each bin's samples: (regions, bins, cells)."""
    starts = g.Unsqueeze(span.start + g.arange(span.bins) * stride, [2, 3])
    stride, cells = g.Unsqueeze(stride, [2, 3]), g.unsqueeze(g.arange(span.cells), 1)
    count = g.const(ratio, FLOAT) if ratio > 0 else g.Max(g.Ceil(stride), 1)
    if ratio > 0:
        turns = g.arange(ratio)
    else:  # However many samples a bin has, they lie over half a cell apart: few are near a cell.
        step = g.Max(stride / count, 0.5)
        turns = g.Relu(g.Floor((cells - 1 - starts) / step - 0.5)) + g.arange(5)
    samples, near = _on_map(g, span, starts + (turns + 0.5) * stride / count)
    shares = g.Relu(1 - g.Abs(samples - cells)) * near * g.cast(turns < count, FLOAT) / count
    return g.ReduceSum(shares, [3], keepdims=0)


def _maps(g: Builder, data: Value, down: int, across: int) -> Value:
    """`data` with a map for each of down x across bins: (down, batch * y, across, x, channels)."""
    batch, channels, height, width = data.shape
    channels //= down * across
    data = g.slice(data, 1, 0, channels * down * across)
    maps = g.reshape(data, [batch, channels, down, across, height, width])
    maps = g.transpose(maps, [2, 0, 4, 3, 5, 1])
    return g.reshape(maps, [down, batch * height, across, width, channels])


def _weighted_sum(g: Builder, maps: Value, image: Value, down: Value, across: Value) -> Value:
    """Sum `maps` by shares (regions, bins, cells). This holds regions x bins x width x channels."""
    groups, rows, columns, width, channels = maps.shape
    regions, bins, height = down.shape
    chosen = g.cast(g.Equal(image, g.arange(rows // height, INT32)), FLOAT)
    down = g.unsqueeze(g.move_axis(down, 1, 0), 2) * g.unsqueeze(chosen, 2)
    strips = g.MatMul(g.reshape(down, [groups, -1, rows]), g.reshape(maps, [groups, rows, -1]))
    strips = g.reshape(strips, [bins, regions, columns, width, channels])
    sums = g.MatMul(g.reshape(across, [1, regions, columns, -1, width]), strips)
    return g.transpose(g.reshape(sums, [bins, regions, across.shape[1], channels]), [1, 3, 0, 2])


def _covering_windows(g: Builder, span: _Span) -> tuple[Value, Value]:
    """Windows (taps, regions, bins) that together make up each bin, and whether it has any cell.

    A window is a cell of the maps of `_WINDOWS` laid end to end.
    """
    stride = g.Max(span.end - span.start + 1, 1) / span.bins

    def edges(rounded: Value) -> Value:
        return g.Min(g.Max(g.cast(rounded + span.start, INT32), 0), span.cells)

    first = edges(g.Floor(g.arange(span.bins) * stride))
    end = edges(g.Ceil((g.arange(span.bins) + 1) * stride))
    level = g.const(0, INT32)
    for window in _WINDOWS[1:]:
        level = level + g.cast(end - first >= window, INT32)
    length = g.Gather(g.const(_WINDOWS, INT32), level)
    taps = larger(_WINDOWS[1], (span.cells + _WINDOWS[-1] - 1) // _WINDOWS[-1])
    starts = g.Min(first + g.reshape(g.arange(taps, INT32), [taps, 1, 1]) * length, end - length)
    return g.Max(starts, 0) + level * span.cells, end > first
