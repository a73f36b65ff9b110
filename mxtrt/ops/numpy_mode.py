"""Operators of NumPy mode that differ from their older namesakes. The others are aliases.

Here a tensor may have no dimensions, a size of 0 is zero, and conditions are booleans.
"""

from typing import Literal

from mxtrt.export.builder import Builder, compute_type
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops import joining, products, reductions, reshaping, slicing
from mxtrt.ops.casts import TypeName, cast, promoted, truth
from mxtrt.ops.reductions import Axes
from mxtrt.ops.registry import lowering

_CODES = {-2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}


@lowering("_np_reshape")
def reshape(g: Builder, a: Value, *, newshape: tuple[int, ...], order: Literal["C"] = "C") -> Value:
    return reshaping.reshape_coded(g, a, newshape, {})


@lowering("_npx_reshape", "_npi_reshape")
def coded_reshape(
    g: Builder,
    a: Value,
    *,
    newshape: tuple[int, ...],
    reverse: bool = False,
    order: Literal["C"] = "C",
) -> Value:
    return reshaping.reshape_coded(g, a, newshape, _CODES, reverse)


@lowering("_np_squeeze", "_npi_squeeze")
def squeeze(g: Builder, a: Value, *, axis: Axes = None) -> Value:
    return reshaping.squeezed(g, a, axis)


@lowering("_npi_flip")
def flip(g: Builder, data: Value, *, axis: Axes = None) -> Value:
    return slicing.reverse(g, data, axis=tuple(range(data.rank)) if axis is None else axis)


@lowering("_npi_concatenate", ignores=["num_args"])
def concatenate(g: Builder, *data: Value, axis: int | None = 0, dim: int | None = None) -> Value:
    """MXNet 1.6 calls the axis `dim`."""
    parts = [reshaping.along(g, x, axis if dim is None else dim) for x in promoted(g, *data)]
    return joining.concat(g, *(part for part, _ in parts), dim=parts[0][1])


@lowering("_npi_broadcast_to", "_np_broadcast_to")
def broadcast_to(g: Builder, array: Value, *, shape: tuple[int, ...] = ()) -> Value:
    """A -2 keeps the size."""
    array = g.reshape(array, (1,) * (len(shape) - array.rank) + array.shape)
    sizes = [size if to == -2 else to for size, to in zip(array.shape, shape)]
    return joining.stretched(g, array, sizes)


@lowering("_npi_where")
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    return g.Where(truth(g, condition), *promoted(g, x, y))


@lowering("_npi_where_lscalar")
def scalar_where(g: Builder, condition: Value, x: Value, *, scalar: float = 0) -> Value:
    return g.Where(truth(g, condition), scalar, x)


@lowering("_npi_where_rscalar")
def scalar_elsewhere(g: Builder, condition: Value, y: Value, *, scalar: float = 0) -> Value:
    return g.Where(truth(g, condition), y, scalar)


@lowering("_npi_full", ignores=["ctx"])
def full(g: Builder, *, value: float, shape: tuple[int, ...], dtype: TypeName = "float32") -> Value:
    """A size of -1 is one that MXNet infers. It becomes 1, and broadcasts where it is used."""
    return g.full([1 if size < 0 else size for size in shape], value, compute_type(dtype))


@lowering("_npi_zeros", ignores=["ctx"])
def zeros(g: Builder, *, shape: tuple[int, ...] = (), dtype: TypeName = "float32") -> Value:
    return full(g, value=0, shape=shape, dtype=dtype)


@lowering("_npi_ones", ignores=["ctx"])
def ones(g: Builder, *, shape: tuple[int, ...] = (), dtype: TypeName = "float32") -> Value:
    return full(g, value=1, shape=shape, dtype=dtype)


@lowering("_npi_full_like", ignores=["ctx"])
def full_like(g: Builder, a: Value, *, fill_value: float, dtype: TypeName | None = None) -> Value:
    return g.full(a.shape, fill_value, compute_type(dtype or a.dtype))


@lowering("_np_dot", "_npi_dot")
def dot(g: Builder, a: Value, b: Value) -> Value:
    if not a.rank or not b.rank:
        return a * b
    b = g.move_axis(b, -min(b.rank, 2), 0)
    return g.reshape(products.dot(g, a, b), a.shape[:-1] + b.shape[1:])


@lowering("_npi_argmax")
def argmax(g: Builder, data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return reductions.extreme_index(g, "ArgMax", data, axis, keepdims)


@lowering("_npi_argmin")
def argmin(g: Builder, data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return reductions.extreme_index(g, "ArgMin", data, axis, keepdims)


def _reduction(kind: str, *names: str) -> None:
    @lowering(*names)
    def reduction(
        g: Builder,
        a: Value,
        *,
        axis: Axes = None,
        dtype: TypeName | None = None,
        keepdims: bool = False,
        initial: Literal["None"] = "None",
    ) -> Value:
        a = cast(g, a, dtype=dtype) if dtype else g.cast(a, FLOAT) if kind == "Mean" else a
        return reductions.reduced(g, kind, a, axis, keepdims)


_reduction("Sum", "_np_sum", "_npi_sum")
_reduction("Prod", "_np_prod", "_np_product", "_npi_prod")
_reduction("Max", "_np_max", "_np_amax", "_npi_max")
_reduction("Min", "_np_min", "_np_amin", "_npi_min")
_reduction("Mean", "_npi_mean")
