"""What convolution and pooling share: layouts, and the geometry of a sliding window."""

from collections.abc import Sequence
from typing import Literal

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim
from mxtrt.export.values import Value

Ints = tuple[int, ...]
Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]


def channels_first(g: Builder, x: Value, layout: Layout | None) -> Value:
    """`x`, which has `layout`, with its channels on axis 1."""
    if not 3 <= x.rank <= 5 or (layout and len(layout) != x.rank):
        raise ValueError(f"the data must have the layout {layout or 'NCW, NCHW or NCDHW'}")
    return g.move_axis(x, -1, 1) if is_channels_last(layout) else x


def in_layout(g: Builder, x: Value, layout: Layout | None) -> Value:
    """The inverse of `channels_first`."""
    return g.move_axis(x, 1, -1) if is_channels_last(layout) else x


def is_channels_last(layout: Layout | None) -> bool:
    return layout is not None and layout.endswith("C")


def per_axis(x: Value, name: str, values: Ints, least: int, *, required: bool = False) -> Ints:
    """An attribute with one value for each spatial axis of `x`. Its default is its least value."""
    count = x.rank - 2
    if set(values) <= {least} and not required:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise ValueError(f"{name}={values} must be {count} numbers of at least {least}")
    return values


def positions(size: Dim, span: int, stride: int, padding: int) -> Dim:
    """How many windows of `span` fit along an axis that has `padding` added in all."""
    if isinstance(size, int) and size + padding < span:
        raise ValueError(f"a window of {span} exceeds the input, which pads to {size + padding}")
    return (size + (padding - span + stride)) // stride


def pad_spatial(
    g: Builder,
    x: Value,
    before: Sequence[int],
    after: Sequence[int],
    fill: float | None = None,
    mode: str = "constant",
) -> Value:
    """`x` with the axes after its channels padded, by default with zeros."""
    if not any([*before, *after]):
        return x
    sizes = [size + (a + b) for size, a, b in zip(x.shape[2:], before, after)]
    pads = [0, 0, *before, 0, 0, *after]
    return g.Pad(x, pads, fill, mode=mode, shape=[*x.shape[:2], *sizes])


def along(g: Builder, vector: Value, like: Value, axis: int) -> Value:
    """`vector` shaped to broadcast along one axis of `like`."""
    shape: list[Dim] = [1] * like.rank
    shape[axis] = vector.shape[0]
    return g.reshape(vector, shape)


def require_images(*values: Value) -> None:
    if any(value.rank != 4 for value in values):
        raise ValueError("the data must have 4 dimensions: batch, channel, height and width")
