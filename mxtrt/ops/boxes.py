"""Box arithmetic. A box is the last axis: two corners, or a centre and a size."""

from collections.abc import Sequence
from typing import Literal

from mxtrt.export.builder import Builder
from mxtrt.export.values import FLOAT, INT32, Value
from mxtrt.ops.registry import lowering

BoxFormat = Literal["corner", "center"]


@lowering("_contrib_box_decode", "_npx_box_decode")
def box_decode(
    g: Builder,
    data: Value,
    anchors: Value,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: BoxFormat = "center",
) -> Value:
    _, count, _ = data.shape
    anchors = g.reshape(anchors, [1, count, 4])
    center, size = halves(g, anchors) if format == "center" else center_and_size(g, anchors)
    return decode(g, data, center, size, (std0, std1, std2, std3), clip)


@lowering("_contrib_box_encode", "_npx_box_encode")
def box_encode(
    g: Builder,
    samples: Value,
    matches: Value,
    anchors: Value,
    refs: Value,
    means: Value,
    stds: Value,
) -> tuple[Value, Value]:
    center, size = center_and_size(g, anchors)
    ref_center, ref_size = center_and_size(g, g.take_rows(refs, g.cast(matches, INT32)))
    offsets = g.concat([(ref_center - center) / size, g.Log(ref_size / size)], 2)
    positive = g.expand(g.unsqueeze(samples, 2), anchors.shape) > 0.5
    return g.Where(positive, (offsets - means) / stds, 0), g.cast(positive, FLOAT)


@lowering("_contrib_box_iou", "_npx_box_iou")
def box_iou(g: Builder, lhs: Value, rhs: Value, *, format: BoxFormat = "corner") -> Value:
    def area(low: Value, high: Value) -> Value:
        sides = g.Relu(high - low)
        return column(g, sides, 0) * column(g, sides, 1)

    if format == "center":
        lhs, rhs = to_corners(g, lhs), to_corners(g, rhs)
    low, high = halves(g, g.reshape(lhs, [*lhs.shape[:-1], *[1] * (rhs.rank - 1), 4]))
    other_low, other_high = halves(g, rhs)
    common = area(g.Max(low, other_low), g.Min(high, other_high))
    return g.Where(common > 0, common / (area(low, high) + area(other_low, other_high) - common), 0)


def decode(
    g: Builder, offsets: Value, center: Value, size: Value, stds: Sequence[float], clip: float = 0
) -> Value:
    """The corners of anchors moved by `offsets`. A positive `clip` caps the log of their growth."""
    shift, growth = halves(g, offsets if set(stds) == {1} else offsets * list(stds))
    half = g.Exp(g.Min(growth, clip) if clip > 0 else growth) * (size * 0.5)
    center = shift * size + center
    return g.concat([center - half, center + half], -1)


def halves(g: Builder, boxes: Value) -> tuple[Value, Value]:
    if boxes.shape[-1] != 4:
        raise ValueError(f"a box has 4 numbers, not {boxes.shape[-1]}")
    return g.slice(boxes, -1, 0, 2), g.slice(boxes, -1, 2, 4)


def center_and_size(g: Builder, corners: Value) -> tuple[Value, Value]:
    low, high = halves(g, corners)
    return (low + high) * 0.5, high - low


def to_corners(g: Builder, boxes: Value) -> Value:
    center, size = halves(g, boxes)
    half = size * 0.5
    return g.concat([center - half, center + half], -1)


def cell_grid(g: Builder, features: Value) -> Value:
    """The (x, y) of every cell of a feature map, as float32 (height, width, 1, 2)."""
    height, width = features.shape[2:4]
    xs = g.reshape(g.arange(width), [1, width, 1, 1]) * [1.0, 0.0]
    return xs + g.reshape(g.arange(height), [height, 1, 1, 1]) * [0.0, 1.0]


def column(g: Builder, table: Value, index: int) -> Value:
    """`table[..., index]`."""
    return g.reshape(g.slice(table, -1, index, index + 1), table.shape[:-1])
