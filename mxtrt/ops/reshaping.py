"""Operators that lay the same elements out another way."""

from collections.abc import Sequence

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim, product
from mxtrt.export.values import Value
from mxtrt.ops.registry import lowering


@lowering("Reshape", "reshape")
def reshape(
    g: Builder,
    data: Value,
    *,
    shape: tuple[int, ...] = (),
    reverse: bool = False,
    target_shape: tuple[int, ...] = (),
    keep_highest: bool = False,
) -> Value:
    if shape:
        order = -1 if reverse else 1
        dims = _decode(data.shape[::order], shape[::order])[::order]
    elif target_shape:
        dims = [size or -1 for size in target_shape]
        dims[0] = data.shape[0] if keep_highest else dims[0]
    else:
        raise ValueError("it has neither shape nor target_shape")
    if dims.count(-1) > 1:
        raise ValueError("only one size can be inferred")
    return g.reshape(data, dims)


def _decode(source: Sequence[Dim], shape: Sequence[int]) -> list[Dim]:
    """0 copies a size, -1 infers one, -2 copies the rest, -3 merges two and -4 splits one."""
    left, codes = list(source), list(shape)
    dims: list[Dim] = []
    while codes:
        code = codes.pop(0)
        count = {-2: len(left), -3: 2}.get(code, 1)
        taken, left = left[:count], left[count:]
        if code < -4 or (code in (0, -3, -4) and len(taken) < count):
            raise ValueError(f"the code {code} does not fit here")
        if code in (0, -2):
            dims += taken
        elif code == -3:
            dims.append(product(taken))
        elif code == -4:
            dims += split_size(taken[0], codes[:2])
            del codes[:2]
        else:
            dims.append(code)
    return dims


def split_size(size: Dim, factors: Sequence[int]) -> list[Dim]:
    """`size` as two factors, of which one may be given as -1."""
    if len(factors) == 2 and max(factors) > 0 and min(factors) >= -1:
        parts = [size // max(factors) if factor == -1 else factor for factor in factors]
        if not isinstance(size, int) or product(parts) == size:
            return parts
    raise ValueError(f"cannot split a size of {size} into {tuple(factors)}")


@lowering("Flatten", "flatten", "_npx_batch_flatten")
def flatten(g: Builder, data: Value) -> Value:
    return g.reshape(data, [data.shape[0], product(data.shape[1:])])


@lowering("expand_dims", "_npi_expand_dims")
def expand_dims(g: Builder, data: Value, *, axis: int) -> Value:
    return g.unsqueeze(data, axis)


@lowering("transpose", "_np_transpose", "_npi_transpose")
def transpose(g: Builder, data: Value, *, axes: tuple[int, ...] | None = None) -> Value:
    return g.transpose(data, axes or range(data.rank)[::-1])
