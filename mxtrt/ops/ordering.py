"""Top-k and sorting. Of equal elements, the earlier comes first."""

from typing import Literal

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Unsupported, product
from mxtrt.export.primitives import select
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.casts import TypeName, cast
from mxtrt.ops.registry import lowering
from mxtrt.ops.reshaping import along


@lowering("topk", "_npx_topk")
def topk(
    g: Builder,
    data: Value,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: TypeName = "float32",
) -> list[Value]:
    """A `k` below 1 takes the whole axis."""
    if data.dtype != FLOAT:
        raise Unsupported(f"it orders {data.dtype} values; cast them to float32 first")
    lines, axis = along(g, data, axis)
    lines = g.move_axis(lines, axis, -1)
    *others, length = lines.shape
    if isinstance(length, int) and k > length:
        raise ValueError(f"k={k} is more than the {length} elements on that axis")
    rows = g.reshape(lines, [product(others), length])
    values, indices = select(g, [-rows if is_ascend else rows], k if k > 0 else length)

    def restored(x: Value) -> Value:
        return g.move_axis(g.reshape(x, [*others, x.shape[1]]), -1, axis)

    if ret_typ == "mask":
        mask = g.ScatterElements(g.full(rows.shape, 0), indices, g.full(indices.shape, 1), axis=1)
        return [g.reshape_like(restored(mask), data)]
    values = restored(-values if is_ascend else values)
    indices = cast(g, restored(indices), dtype=dtype)
    return {"value": [values], "indices": [indices], "both": [values, indices]}[ret_typ]


@lowering("sort", "_npi_sort")
def sort(g: Builder, data: Value, *, axis: int | None = -1, is_ascend: bool = True) -> list[Value]:
    return topk(g, data, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)


@lowering("argsort", "_npi_argsort")
def argsort(
    g: Builder,
    data: Value,
    *,
    axis: int | None = -1,
    is_ascend: bool = True,
    dtype: TypeName = "float32",
) -> list[Value]:
    return topk(g, data, axis=axis, k=0, is_ascend=is_ascend, dtype=dtype)
