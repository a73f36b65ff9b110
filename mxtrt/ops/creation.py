"""Tensors that come from attributes and shapes alone."""

import math

import numpy as np

from mxtrt.export.builder import Builder, compute_type
from mxtrt.export.dims import Dim, Unsupported, checked_length, product
from mxtrt.export.values import INT32, INT64, Value
from mxtrt.ops.casts import TypeName
from mxtrt.ops.joining import stack
from mxtrt.ops.registry import lowering


@lowering("_full", ignores=["ctx"])
def full(
    g: Builder, *, value: float, shape: tuple[int, ...] | None = None, dtype: TypeName = "float32"
) -> Value:
    """A size of 0 is one that MXNet infers. It becomes 1, and broadcasts where it is used."""
    if not shape:
        raise Unsupported("its shape comes from the nodes that follow")
    return g.full([max(size, 1) for size in shape], value, compute_type(dtype))


@lowering("_zeros", ignores=["ctx"])
def zeros(g: Builder, *, shape: tuple[int, ...] = (), dtype: TypeName = "float32") -> Value:
    return full(g, value=0, shape=shape, dtype=dtype)


@lowering("_ones", ignores=["ctx"])
def ones(g: Builder, *, shape: tuple[int, ...] = (), dtype: TypeName = "float32") -> Value:
    return full(g, value=1, shape=shape, dtype=dtype)


# GluonCV passes these two a dtype, which MXNet does not read.
@lowering("zeros_like", "_np_zeros_like", ignores=["dtype"])
def zeros_like(g: Builder, data: Value) -> Value:
    return g.full(data.shape, 0, data.dtype)


@lowering("ones_like", "_np_ones_like", ignores=["dtype"])
def ones_like(g: Builder, data: Value) -> Value:
    return g.full(data.shape, 1, data.dtype)


@lowering("_arange", "_npi_arange", ignores=["ctx"])
def arange(
    g: Builder,
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: TypeName = "float32",
) -> Value:
    if stop is None and infer_range:
        raise Unsupported("infer_range takes the length from the nodes that follow")
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise ValueError("step must not be 0")
    count = checked_length(math.ceil((stop - start) / step) * repeat)
    return _sequence(g, count, start, step, repeat, compute_type(dtype))


@lowering("_contrib_arange_like", "_npx_arange_like", ignores=["ctx"])
def arange_like(
    g: Builder,
    data: Value,
    *,
    start: float = 0,
    step: float = 1,
    repeat: int = 1,
    axis: int | None = None,
) -> Value:
    shape = data.shape if axis is None else [data.shape[g.axis(data, axis)]]
    return g.reshape(_sequence(g, product(shape), start, step, repeat, data.dtype), shape)


@lowering("_linspace", "_npi_linspace", ignores=["ctx"])
def linspace(
    g: Builder,
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    dtype: TypeName = "float32",
) -> Value:
    return g.const(np.linspace(start, stop, checked_length(num), endpoint), compute_type(dtype))


@lowering("_eye", ignores=["ctx"])
def eye(g: Builder, *, N: int, M: int = 0, k: int = 0, dtype: TypeName = "float32") -> Value:
    return g.cast(
        diagonal_mask(g, checked_length(N), checked_length(M or N), k), compute_type(dtype)
    )


@lowering("_contrib_index_array")
def index_array(g: Builder, data: Value, *, axes: tuple[int, ...] | None = None) -> Value:
    grids = []
    for axis in [g.axis(data, axis) for axis in axes or range(data.rank)]:
        line = [size if i == axis else 1 for i, size in enumerate(data.shape)]
        grids.append(g.expand(g.reshape(g.arange(data.shape[axis], INT64), line), data.shape))
    return stack(g, *grids, axis=-1)


@lowering("shape_array", "_npx_shape_array")
def shape_array(g: Builder, data: Value) -> Value:
    return g.Shape(data)


@lowering("size_array")
def size_array(g: Builder, data: Value) -> Value:
    return g.tensor([product(data.shape)], INT64)


def diagonal_mask(g: Builder, rows: Dim, columns: Dim, k: int) -> Value:
    """True on the `k`th diagonal above the main one."""
    return g.Equal(g.unsqueeze(g.arange(rows, INT32), 1) + k, g.arange(columns, INT32))


def _sequence(
    g: Builder, count: Dim, start: float, step: float, repeat: int, dtype: np.dtype
) -> Value:
    if repeat < 1:
        raise ValueError("repeat must be positive")
    turns = g.arange(count, INT32)
    values = g.cast(turns if repeat == 1 else turns / repeat, dtype)
    return values if (start, step) == (0, 1) else values * step + start
