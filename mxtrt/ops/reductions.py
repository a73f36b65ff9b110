"""Operators that sum up axes."""

from collections.abc import Callable, Sequence
from typing import Literal

from mxtrt.export.builder import Builder
from mxtrt.export.dims import product
from mxtrt.export.values import BOOL, FLOAT, INT64, Value
from mxtrt.ops.casts import TypeName, cast
from mxtrt.ops.registry import lowering
from mxtrt.ops.reshaping import along, at_least_1d, distinct_axes, resized

Axes = tuple[int, ...] | None


def reduced(g: Builder, kind: str, x: Value, axes: Sequence[int] | None, keepdims: bool) -> Value:
    """ONNX's Reduce`kind` over `axes`, where None means all of them."""
    axes = distinct_axes(g, x, range(x.rank) if axes is None else axes)
    if not axes:
        return x
    if x.dtype == BOOL:
        counted = reduced(g, kind, g.cast(x, INT64), axes, keepdims)
        return counted > 0 if kind in ("Max", "Min") else counted
    if kind == "Sum":
        return g.ReduceSum(x, axes, keepdims=int(keepdims))
    if kind == "Mean" and x.dtype != FLOAT:
        return reduced(g, "Sum", x, axes, keepdims) / product(x.shape[axis] for axis in axes)
    return g.op(f"Reduce{kind}", x, axes=axes, keepdims=int(keepdims))


def _reduction(kind: str, *names: str, prepare: Callable[[Value], Value] = lambda x: x) -> None:
    @lowering(*names)
    def reduction(
        g: Builder, data: Value, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False
    ) -> Value:
        axes = distinct_axes(g, data, axis) if axis else None
        if axes and exclude:
            axes = [other for other in range(data.rank) if other not in axes]
        return at_least_1d(g, reduced(g, kind, prepare(data), axes, keepdims))


def _nan_as(number: int) -> Callable[[Value], Value]:
    return lambda x: x.g.Where(x.g.IsNaN(x), number, x) if x.dtype == FLOAT else x


_reduction("Sum", "sum", "sum_axis")
_reduction("Mean", "mean")
_reduction("Prod", "prod")
_reduction("Max", "max", "max_axis")
_reduction("Min", "min", "min_axis")
_reduction("Sum", "nansum", prepare=_nan_as(0))
_reduction("Prod", "nanprod", prepare=_nan_as(1))


@lowering("norm")
def norm(
    g: Builder,
    data: Value,
    *,
    ord: Literal["1", "2"] = "2",
    axis: Axes = None,
    out_dtype: TypeName | None = None,
    keepdims: bool = False,
) -> Value:
    length = at_least_1d(g, reduced(g, f"L{ord}", g.cast(data, FLOAT), axis or None, keepdims))
    return cast(g, length, dtype=out_dtype) if out_dtype else g.cast(length, data.dtype)


@lowering("moments")
def moments(
    g: Builder, data: Value, *, axes: Axes = None, keepdims: bool = False
) -> tuple[Value, Value]:
    mean = reduced(g, "Mean", data, axes or None, keepdims=True)
    centered = data - mean
    variance = at_least_1d(g, reduced(g, "Mean", centered * centered, axes or None, keepdims))
    return g.reshape_like(mean, variance), variance


def extreme_index(g: Builder, kind: str, x: Value, axis: int | None, keepdims: bool) -> Value:
    """ONNX's ArgMax or ArgMin. With no axis, the index is into `x` flattened."""
    line, searched = along(g, x, axis)
    line = g.cast(line, FLOAT) if line.dtype == BOOL else line
    # TensorRT wants at least two axes, and searches one of the last four.
    if line.rank == 1 or searched < line.rank - 4:
        last = g.unsqueeze(g.move_axis(line, searched, -1), -2)
        index = g.op(kind, last, axis=-1, keepdims=0)
    else:
        index = g.op(kind, line, axis=searched, keepdims=int(keepdims))
    if keepdims and axis is None:
        return g.reshape(index, [1] * x.rank)
    return g.reshape(index, resized(line.shape, searched, *[1] * keepdims))


@lowering("argmax")
def argmax(g: Builder, data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return g.cast(at_least_1d(g, extreme_index(g, "ArgMax", data, axis, keepdims)), data.dtype)


@lowering("argmin")
def argmin(g: Builder, data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return g.cast(at_least_1d(g, extreme_index(g, "ArgMin", data, axis, keepdims)), data.dtype)


@lowering("argmax_channel")
def argmax_channel(g: Builder, data: Value) -> Value:
    return argmax(g, data, axis=1)


@lowering("cumsum", "_np_cumsum", "_npi_cumsum")
def cumsum(
    g: Builder, a: Value, *, axis: int | None = None, dtype: TypeName | None = None
) -> Value:
    """Shifted sums that double their reach: most TensorRT versions make a loop of CumSum."""
    a = cast(g, a, dtype=dtype) if dtype else a
    total, axis = along(g, g.cast(a, INT64) if a.dtype == BOOL else a, axis)
    reach = 1
    while reach < total.shape[axis]:
        zeros = g.full(resized(total.shape, axis, reach), 0, total.dtype)
        total += g.concat([zeros, g.slice(total, axis, 0, -reach)], axis)
        reach *= 2
    return total
