"""Operators that take tensors apart."""

from mxtrt.export.builder import Builder
from mxtrt.export.values import Value
from mxtrt.ops.registry import lowering


@lowering("slice_axis")
def slice_axis(g: Builder, data: Value, *, axis: int, begin: int, end: int | None = None) -> Value:
    return g.slice(data, axis, begin, end)


@lowering("slice_like")
def slice_like(g: Builder, data: Value, shape_like: Value, *, axes: tuple[int, ...] = ()) -> Value:
    if not axes and data.rank != shape_like.rank:
        raise ValueError("without axes, the inputs must have the same number of dimensions")
    for axis in [g.axis(data, axis) for axis in axes or range(data.rank)]:
        have, want = data.shape[axis], shape_like.shape[g.axis(shape_like, axis)]
        if isinstance(have, int) and isinstance(want, int) and want > have:
            raise ValueError(f"cannot take {want} of the {have} elements on axis {axis}")
        if have != want:
            shape = [*data.shape[:axis], want, *data.shape[axis + 1 :]]
            data = g.Slice(data, [0], [want], [axis], shape=shape)
    return data
