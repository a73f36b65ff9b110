"""Operators that put tensors, or copies of one, side by side."""

from mxtrt.export.builder import Builder
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.arithmetic import common_shape
from mxtrt.ops.registry import lowering

_NEAREST = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}


@lowering("Concat", "concat", "_rnn_param_concat", "_npi_rnn_param_concat", ignores=["num_args"])
def concat(g: Builder, *data: Value, dim: int = 1) -> Value:
    axis = g.axis(data[0], dim)
    shape = common_shape(data, but=axis)
    parts = [
        x if x.const is None else g.expand(x, [*shape[:axis], x.shape[axis], *shape[axis + 1 :]])
        for x in data
    ]
    return g.concat(parts, axis)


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
    if axis is None:
        data, axis = g.reshape(data, [-1]), 0
    axis = g.axis(data, axis)
    before, size, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    shape = [*before, size * repeats, *after]
    if repeats == 1 or size == 1:
        return g.expand(data, shape)
    # Resize finds its source by dividing in floats, which is exact only for a power of two.
    is_image = data.dtype == FLOAT and data.rank in (4, 5) and len(after) < 2
    if is_image and repeats.bit_count() == 1:
        scales = g.const([float(repeats if i == axis else 1) for i in range(data.rank)])
        inner = data.made_by("Resize")
        if inner and inner.attrs == _NEAREST and len(inner.inputs) == 3:
            source, first = inner.operands[0], inner.operands[-1]
            if first.const is not None and set(first.const) <= {1, 2, 4, 8}:
                data, scales = source, scales * first
        return g.Resize(data, None, scales, shape=shape, **_NEAREST)
    copies = g.expand(g.unsqueeze(data, axis + 1), [*before, size, repeats, *after])
    return g.reshape(copies, shape)
