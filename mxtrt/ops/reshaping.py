"""Operators that lay the same elements out another way."""

from collections.abc import Mapping, Sequence

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim, NeedsStaticSize, product
from mxtrt.export.values import Value
from mxtrt.ops.registry import lowering

_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}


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
        return reshape_coded(g, data, shape, _CODES, reverse)
    if not target_shape:
        raise ValueError("it has neither shape nor target_shape")
    sizes = [size or -1 for size in target_shape]
    return reshape_coded(g, data, [0, *sizes[1:]] if keep_highest else sizes, _CODES)


def reshape_coded(
    g: Builder, x: Value, shape: Sequence[int], meanings: Mapping[int, str], reverse: bool = False
) -> Value:
    """Reshape to sizes, one -1, and codes that work through the sizes of `x` in turn.

    A code may "copy" a size, copy the "rest", "merge" two, "drop" one, or "split" one into the two
    numbers that follow.
    """
    order = -1 if reverse else 1
    left, codes = list(x.shape[::order]), list(shape[::order])
    dims: list[Dim] = []
    while codes:
        code = codes.pop(0)
        meaning = meanings.get(code, "size")
        count = {"rest": len(left), "merge": 2}.get(meaning, 1)
        taken, left = left[:count], left[count:]
        if meaning == "size":
            if code < -1 or (code == -1 and -1 in dims):
                raise ValueError(f"only one size of {tuple(shape)} can be inferred, by a -1")
            dims.append(code)
        elif len(taken) < count:
            raise ValueError(f"the code {code} in {tuple(shape)} has too few axes left")
        elif meaning == "merge":
            dims.append(product(taken))
        elif meaning == "split":
            dims += split_size(taken[0], codes[:2])
            del codes[:2]
        elif meaning != "drop":
            dims += taken
    return g.reshape(x, dims[::order])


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


@lowering("reshape_like", "_npx_reshape_like")
def reshape_like(
    g: Builder,
    lhs: Value,
    rhs: Value,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    after = () if lhs_end is None else lhs.shape[lhs_end:]
    return g.reshape(lhs, lhs.shape[: lhs_begin or 0] + rhs.shape[rhs_begin:rhs_end] + after)


@lowering("squeeze")
def squeeze(g: Builder, data: Value, *, axis: tuple[int, ...] | None = None) -> Value:
    return at_least_1d(g, squeezed(g, data, axis))


def squeezed(g: Builder, x: Value, axes: Sequence[int] | None) -> Value:
    """`x` without `axes`, or without every axis of size 1."""
    if axes is None:
        if not x.is_static:
            raise NeedsStaticSize
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = distinct_axes(g, x, axes)
    return g.Squeeze(x, axes) if axes else x


def distinct_axes(g: Builder, x: Value, axes: Sequence[int]) -> list[int]:
    """`axes` counted from the front, in order."""
    found = sorted({g.axis(x, axis) for axis in axes})
    if len(found) < len(axes):
        raise ValueError(f"{tuple(axes)} names an axis twice")
    return found


def at_least_1d(g: Builder, x: Value) -> Value:
    """Outside NumPy mode, MXNet's scalars have the shape (1,)."""
    return x if x.rank else g.reshape(x, [1])


def along(g: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """`x` and its `axis` counted from the front. No axis means all of `x`, flattened."""
    return (g.reshape(x, [-1]), 0) if axis is None else (x, g.axis(x, axis))


def resized(shape: Sequence[Dim], axis: int, *sizes: Dim) -> list[Dim]:
    """`shape` with `sizes` in the place of one axis, which is counted from the front."""
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


@lowering("SwapAxis", "swapaxes", "_npi_swapaxes")
def swap_axis(g: Builder, data: Value, *, dim1: int = 0, dim2: int = 0) -> Value:
    first, second = g.axis(data, dim1), g.axis(data, dim2)
    return g.transpose(data, [{first: second, second: first}.get(i, i) for i in range(data.rank)])


@lowering("depth_to_space")
def depth_to_space(g: Builder, data: Value, *, block_size: int) -> Value:
    batch, depth, height, width = data.shape
    depth = split_size(depth, [-1, block_size**2])[0]
    shape = [batch, depth, height * block_size, width * block_size]
    return g.DepthToSpace(data, blocksize=block_size, shape=shape)


@lowering("space_to_depth")
def space_to_depth(g: Builder, data: Value, *, block_size: int) -> Value:
    batch, depth, height, width = data.shape
    sides = [split_size(side, [-1, block_size])[0] for side in (height, width)]
    return g.SpaceToDepth(data, blocksize=block_size, shape=[batch, depth * block_size**2, *sides])
