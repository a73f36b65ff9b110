"""Tensors that come from attributes and shapes alone."""

import math

import numpy as np

from mxtrt.export.builder import Builder, compute_type
from mxtrt.export.dims import Unsupported
from mxtrt.export.values import Value
from mxtrt.ops.casts import TypeName
from mxtrt.ops.registry import lowering


@lowering("zeros_like", "_np_zeros_like")
def zeros_like(g: Builder, data: Value) -> Value:
    return g.full(data.shape, 0, data.dtype)


@lowering("ones_like", "_np_ones_like")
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
    values = start + step * np.arange(math.ceil((stop - start) / step))
    return g.const(values.repeat(repeat), compute_type(dtype))
