"""Operators that choose elements by index or by condition."""

from collections.abc import Sequence
from typing import Literal

from mxtrt.export.builder import Builder, compute_type
from mxtrt.export.dims import Dim
from mxtrt.export.values import INT32, INT64, Value
from mxtrt.ops.arithmetic import common_shape
from mxtrt.ops.casts import TypeName, truth, wrapped
from mxtrt.ops.creation import diagonal_mask
from mxtrt.ops.registry import lowering
from mxtrt.ops.reshaping import at_least_1d, resized, squeeze


@lowering("where")
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A condition with one dimension chooses whole rows."""
    chosen = truth(g, condition)
    if condition.rank == 1 < x.rank:
        shape = common_shape([x, y])
        chosen = g.reshape(chosen, [shape[0], *[1] * (x.rank - 1)])
    else:
        shape = common_shape([x, y, condition])
    return g.Where(chosen, x, y, shape=shape)


@lowering("take", "_npi_take")
def take(
    g: Builder,
    a: Value,
    indices: Value,
    *,
    axis: int = 0,
    mode: Literal["clip", "wrap", "raise"] = "clip",
) -> Value:
    axis = g.axis(a, axis)
    return g.Gather(a, in_bounds(g, indices, a.shape[axis], mode), axis=axis)


@lowering("pick", "choose_element_0index", "_npx_pick")
def pick(
    g: Builder,
    data: Value,
    index: Value,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    axis = g.axis(data, axis)
    index = g.reshape(in_bounds(g, index, data.shape[axis], mode), resized(data.shape, axis, 1))
    picked = g.GatherElements(data, index, axis=axis)
    return picked if keepdims else squeeze(g, picked, axis=(axis,))


@lowering("batch_take")
def batch_take(g: Builder, a: Value, indices: Value) -> Value:
    return pick(g, g.reshape(a, [*indices.shape, a.shape[-1]]), indices)


@lowering("gather_nd", "_npi_gather_nd", "_npx_gather_nd")
def gather_nd(g: Builder, data: Value, indices: Value) -> Value:
    places = _places(g, indices, data.shape)
    shape = indices.shape[1:] + data.shape[int(indices.shape[0]) :]
    return at_least_1d(g, g.GatherND(data, places, shape=shape))


@lowering("scatter_nd")
def scatter_nd(g: Builder, data: Value, indices: Value, *, shape: tuple[int, ...]) -> Value:
    places = _places(g, indices, shape)
    data = g.reshape(data, indices.shape[1:] + shape[int(indices.shape[0]) :])
    return g.ScatterND(g.full(shape, 0, data.dtype), places, data)


@lowering("one_hot", "_npx_one_hot")
def one_hot(
    g: Builder,
    indices: Value,
    *,
    depth: int,
    on_value: float = 1,
    off_value: float = 0,
    dtype: TypeName = "float32",
) -> Value:
    """An index outside [0, depth) gives a row of `off_value`."""
    indices = _integers(g, indices)
    hot = g.Equal(g.unsqueeze(indices, -1), g.arange(depth, indices.dtype))
    return g.Where(hot, g.const(on_value, compute_type(dtype)), off_value)


@lowering("diag")
def diag(g: Builder, data: Value, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """A matrix with a vector on its `k`th diagonal, or that diagonal of anything else."""
    if data.rank == 1:
        padded = g.concat([data, g.full([abs(k)], 0, data.dtype)], 0)
        size = padded.shape[0]
        return g.Where(diagonal_mask(g, size, size, k), g.unsqueeze(padded, int(k > 0)), 0)
    axes = [g.axis(data, axis1), g.axis(data, axis2)]
    data = g.transpose(data, [axis for axis in range(data.rank) if axis not in axes] + axes)
    rows, columns = map(int, data.shape[-2:])
    places = [row * columns + row + k for row in range(rows) if 0 <= row + k < columns]
    return g.Gather(g.reshape(data, [*data.shape[:-2], rows * columns]), places, axis=-1)


def in_bounds(g: Builder, indices: Value, size: Dim, mode: str = "clip") -> Value:
    """Integers in [0, size). A running engine cannot raise, so "raise" wraps."""
    indices = _integers(g, indices)
    return g.Min(g.Max(indices, 0), size - 1) if mode == "clip" else wrapped(indices, size)


def _integers(g: Builder, indices: Value) -> Value:
    return indices if indices.dtype == INT64 else g.cast(indices, INT32)


def _places(g: Builder, indices: Value, shape: Sequence[Dim]) -> Value:
    """Coordinates on the first axis as coordinates on the last, wrapped into `shape`."""
    count = int(indices.shape[0])
    if count > len(shape):
        raise ValueError(f"{count} coordinates are too many for {len(shape)} dimensions")
    places = g.move_axis(g.cast(indices, INT64), 0, -1)
    return wrapped(places, g.tensor(list(shape[:count]), INT64))
