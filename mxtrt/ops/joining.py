"""Operators that put tensors, or copies of one, side by side."""

from collections.abc import Sequence

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.arithmetic import common_shape
from mxtrt.ops.registry import lowering
from mxtrt.ops.reshaping import along, resized

_NEAREST = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}


@lowering("Concat", "concat", "_rnn_param_concat", "_npi_rnn_param_concat", ignores=["num_args"])
def concat(g: Builder, *data: Value, dim: int = 1) -> Value:
    axis = g.axis(data[0], dim)
    shape = common_shape(data, but=axis)
    parts = []
    for x in data:
        wanted = resized(shape, axis, x.shape[axis])
        parts.append(g.expand(x, [to if size == 1 else size for size, to in zip(x.shape, wanted)]))
    return g.concat(parts, axis)


@lowering("stack", "_npi_stack", ignores=["num_args"])
def stack(g: Builder, *data: Value, axis: int = 0) -> Value:
    return concat(g, *(g.unsqueeze(x, axis) for x in data), dim=axis)


@lowering("tile", "_npi_tile")
def tile(g: Builder, data: Value, *, reps: tuple[int, ...]) -> Value:
    rank = max(data.rank, len(reps))
    reps = (1,) * (rank - len(reps)) + reps
    data = g.reshape(data, (1,) * (rank - data.rank) + data.shape)
    shape = [size * count for size, count in zip(data.shape, reps)]
    if all(1 in pair for pair in zip(data.shape, reps)):
        return g.expand(data, shape)
    return g.Tile(data, reps, shape=shape)


@lowering("repeat", "_np_repeat")
def repeat(g: Builder, data: Value, *, repeats: int, axis: int | None = None) -> Value:
    data, axis = along(g, data, axis)
    size = data.shape[axis]
    shape = resized(data.shape, axis, size * repeats)
    if repeats == 1 or size == 1:
        return g.expand(data, shape)
    # Resize finds its source by dividing in floats, which is exact only for a power of two.
    is_image = data.dtype == FLOAT and data.rank in (4, 5) and axis >= data.rank - 2
    if is_image and repeats.bit_count() == 1:
        scales = g.const([float(repeats if i == axis else 1) for i in range(data.rank)])
        inner = data.made_by("Resize")
        if inner and inner.attrs == _NEAREST and len(inner.inputs) == 3:
            source, first = inner.operands[0], inner.operands[-1]
            if first.const is not None and set(first.const) <= {1, 2, 4, 8}:
                data, scales = source, scales * first
        return g.Resize(data, None, scales, shape=shape, **_NEAREST)
    copies = g.expand(g.unsqueeze(data, axis + 1), resized(data.shape, axis, size, repeats))
    return g.reshape(copies, shape)


@lowering("broadcast_to")
def broadcast_to(g: Builder, data: Value, *, shape: tuple[int, ...] = ()) -> Value:
    """A 0 keeps the size."""
    if len(shape) != data.rank:
        raise ValueError(f"shape must have {data.rank} dimensions")
    return stretched(g, data, [to or size for size, to in zip(data.shape, shape)])


@lowering("broadcast_axis", "broadcast_axes")
def broadcast_axis(
    g: Builder, data: Value, *, axis: tuple[int, ...] = (), size: tuple[int, ...] = ()
) -> Value:
    return _stretched_axes(g, data, axis, size)


@lowering("broadcast_like", "_npx_broadcast_like")
def broadcast_like(
    g: Builder,
    lhs: Value,
    rhs: Value,
    *,
    lhs_axes: tuple[int, ...] | None = None,
    rhs_axes: tuple[int, ...] | None = None,
) -> Value:
    if lhs_axes is None or rhs_axes is None:
        return stretched(g, lhs, rhs.shape)
    return _stretched_axes(g, lhs, lhs_axes, [rhs.shape[g.axis(rhs, axis)] for axis in rhs_axes])


def stretched(g: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """`x` broadcast to `shape`, which has the same rank."""
    known = [pair for pair in zip(x.shape, shape) if all(isinstance(size, int) for size in pair)]
    if x.rank != len(shape) or any(size not in (1, to) for size, to in known):
        raise ValueError(f"cannot broadcast {x.shape} to {tuple(shape)}")
    return g.expand(x, shape)


def _stretched_axes(g: Builder, x: Value, axes: Sequence[int], sizes: Sequence[Dim]) -> Value:
    if len(axes) != len(sizes):
        raise ValueError("it needs one size for each axis")
    changed = {g.axis(x, axis): size for axis, size in zip(axes, sizes)}
    return stretched(g, x, [changed.get(axis, size) for axis, size in enumerate(x.shape)])
