"""Operators that take tensors apart."""

from itertools import accumulate, pairwise

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim
from mxtrt.export.values import Value
from mxtrt.ops.registry import lowering
from mxtrt.ops.reshaping import distinct_axes, resized, split_size, squeeze

_FAR = 2**31 - 1


@lowering("slice", "crop", "_npi_slice", "_npx_slice")
def slice_(
    g: Builder,
    data: Value,
    *,
    begin: tuple[int | None, ...],
    end: tuple[int | None, ...],
    step: tuple[int | None, ...] = (),
) -> Value:
    step = step or (None,) * len(begin)
    if not len(begin) == len(end) == len(step) <= data.rank or 0 in step:
        raise ValueError("begin, end and step must match, one for each axis, and no step is 0")
    for axis, (first, stop, stride) in enumerate(zip(begin, end, step)):
        if stride and stride < 0:  # The same slice runs forwards through the reversed tensor.
            data = reverse(g, data, axis=(axis,))
            first, stop = (None if index is None else -1 - index for index in (first, stop))
        data = g.slice(data, axis, first or 0, stop)
        if (stride := abs(stride or 1)) > 1:
            shape = resized(data.shape, axis, (data.shape[axis] + (stride - 1)) // stride)
            data = g.Slice(data, [0], [_FAR], [axis], [stride], shape=shape)
    return data


@lowering("reverse", "flip")
def reverse(g: Builder, data: Value, *, axis: tuple[int, ...]) -> Value:
    axes = distinct_axes(g, data, axis)
    if not axes:
        return data
    back = [-1] * len(axes)
    return g.Slice(data, back, [-_FAR] * len(axes), axes, back, shape=data.shape)


@lowering("slice_axis")
def slice_axis(g: Builder, data: Value, *, axis: int, begin: int, end: int | None = None) -> Value:
    """Unlike slice, it does not clip its bounds, so they give the length even of a dynamic axis."""
    axis = g.axis(data, axis)
    size = data.shape[axis]
    start = size + begin if begin < 0 else begin
    stop = size if end is None else size + end if end < 0 else end
    same_side = (begin < 0) == (end is None or end < 0)
    return _window(g, data, axis, start, (end or 0) - begin if same_side else stop - start)


@lowering("slice_like", "_npx_slice_like")
def slice_like(g: Builder, data: Value, shape_like: Value, *, axes: tuple[int, ...] = ()) -> Value:
    if not axes and data.rank != shape_like.rank:
        raise ValueError("without axes, the inputs must have the same number of dimensions")
    for axis in [g.axis(data, axis) for axis in axes or range(data.rank)]:
        data = _window(g, data, axis, 0, shape_like.shape[g.axis(shape_like, axis)])
    return data


@lowering("SliceChannel", "split")
def slice_channel(
    g: Builder, data: Value, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> list[Value]:
    axis = g.axis(data, axis)
    length = split_size(data.shape[axis], [num_outputs, 1 if squeeze_axis else -1])[1]
    parts = [_window(g, data, axis, length * i, length) for i in range(num_outputs)]
    return [squeeze(g, part, axis=(axis,)) for part in parts] if squeeze_axis else parts


@lowering("_split_v2", "_npi_split")
def split_v2(
    g: Builder,
    data: Value,
    *,
    indices: tuple[int, ...] = (),
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: int = 0,
) -> list[Value]:
    """`indices` are the starts of the parts. Of uneven `sections`, the first are the longer."""
    axis = g.axis(data, axis)
    size = data.shape[axis]
    bounds: list[Dim] = [*indices, size]
    if sections > 0:
        lengths = ((size + (sections - 1 - i)) // sections for i in range(sections))
        bounds = [0, *accumulate(lengths)]
    parts = [_window(g, data, axis, start, stop - start) for start, stop in pairwise(bounds)]
    return [squeeze(g, part, axis=(axis,)) for part in parts] if squeeze_axis else parts


def _window(g: Builder, x: Value, axis: int, start: Dim, length: Dim) -> Value:
    """Exactly `length` elements from `start` on."""
    size, stop = x.shape[axis], start + length
    spans = (start, length, size - stop)
    if any(isinstance(span, int) and span < 0 for span in spans):
        raise ValueError(f"[{start}, {stop}) does not lie within the {size} places of axis {axis}")
    if length == size:
        return x
    return g.Slice(x, [start], [stop], [axis], shape=resized(x.shape, axis, length))
