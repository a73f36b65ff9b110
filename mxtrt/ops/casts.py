"""Changes of type, and operators that pass their input on."""

import math
from typing import Literal

import numpy as np

from mxtrt.export.builder import Builder, compute_type
from mxtrt.export.dims import Dim
from mxtrt.export.values import BOOL, FLOAT, HALF, INT32, INT64, Value
from mxtrt.ops.registry import lowering

TypeName = Literal["float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool"]


@lowering(
    *("_copy", "identity", "_copyto", "_CrossDeviceCopy", "_np_copy", "_npi_copy", "_npi_copyto"),
    *("BlockGrad", "stop_gradient", "_npx_stop_gradient"),
)
def identity(g: Builder, data: Value) -> Value:
    return data


@lowering("cast_storage", ignores=["stype"])
def cast_storage(g: Builder, data: Value) -> Value:
    return data


@lowering("_contrib_gradientmultiplier", ignores=["scalar", "is_int"])
def gradient_multiplier(g: Builder, data: Value) -> Value:
    return data


@lowering("Cast", "cast", "_npi_cast", "_npx_cast")
def cast(g: Builder, data: Value, *, dtype: TypeName) -> Value:
    """The result has `dtype`'s values, held in the type that networks compute it in."""
    target = np.dtype(dtype)
    if target == BOOL:
        return truth(g, data)
    held = g.cast(data, compute_type(target))
    if target == HALF:
        return _half_rounded(g, held)
    if target.itemsize > 1:
        return held
    low = int(np.iinfo(target).min)
    return wrapped(held - low, 256) + low


@lowering("amp_cast", ignores=["dtype"])
def amp_cast(g: Builder, data: Value) -> Value:
    """Mixed precision is a choice among float types, and `precision` makes that choice here."""
    return data


@lowering("amp_multicast", ignores=["num_outputs", "cast_narrow"])
def amp_multicast(g: Builder, *data: Value) -> tuple[Value, ...]:
    return data


def truth(g: Builder, x: Value) -> Value:
    """Where `x` is not zero."""
    source = op.operands[0] if (op := x.made_by("Cast")) else x
    return source if source.dtype == BOOL else ~g.Equal(x, 0)


def promoted(g: Builder, *values: Value) -> list[Value]:
    """`values` in the widest of their types."""
    widest = max((x.dtype for x in values), key=[BOOL, INT32, INT64, FLOAT].index)
    return [g.cast(x, widest) for x in values]


def wrapped(x: Value, size: Value | Dim) -> Value:
    """Integers brought into [0, size) by whole multiples of a positive `size`."""
    rest = x - x / size * size
    return x.g.Where(rest < 0, rest + size, rest)


def _half_rounded(g: Builder, x: Value) -> Value:
    """The nearest float16 values: 11 significant bits, and exponents from -14 to 15."""
    exponent = g.Clip(g.Floor(g.Log(g.Abs(x)) / math.log(2)), -14, 15)
    step = g.Pow(g.const(2.0), exponent - 10)
    nearest = g.Round(x / step) * step
    return g.Where(g.Abs(nearest) > np.finfo(HALF).max, nearest * np.inf, nearest)
