"""Operators that resize, crop, pad or warp feature maps."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim, NeedsStaticSize, Size
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.convolution import deconvolution
from mxtrt.ops.registry import lowering
from mxtrt.ops.windows import Ints, along, pad_spatial, per_axis, require_images

ResizeMode = Literal[
    "size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
]


@lowering("UpSampling", ignores=["num_args", "workspace"])
def upsampling(
    g: Builder,
    data: Value,
    *others: Value,
    scale: int,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Value:
    """`others` are more maps to bring to the same size or, for bilinear, the filters."""
    require_images(data, *others)
    if scale < 1:
        raise ValueError(f"scale={scale} must be at least 1")
    if sample_type == "bilinear":
        if len(others) != 1:
            raise ValueError("sample_type=bilinear needs the data and a weight")
        return deconvolution(
            g,
            data,
            others[0],
            kernel=(2 * scale - scale % 2,) * 2,
            stride=(scale, scale),
            pad=(scale // 2,) * 2,
            num_filter=num_filter,
            num_group=num_filter,
        )
    sizes = [size * scale for size in data.shape[2:]]
    maps = [_repeat_pixels(g, x, sizes) for x in (data, *others)]
    return g.concat(maps, 1) if multi_input_mode == "concat" else reduce(operator.add, maps)


@lowering("_contrib_BilinearResize2D")
def bilinear_resize(
    g: Builder,
    data: Value,
    like: Value | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: ResizeMode = "size",
    align_corners: bool = True,
) -> Value:
    require_images(data)
    sizes: Sequence[Dim]
    if mode == "like":
        if like is None:
            raise ValueError("mode=like needs a second input")
        require_images(like)
        sizes = like.shape[2:]
    elif mode == "size" and scale_height is None:
        sizes = per_axis(data, "size", (height, width), 1)
    else:
        sizes = [_resized(n, mode, s) for n, s in zip(data.shape[2:], (scale_height, scale_width))]
    shape = (*data.shape[:2], *sizes)
    if shape == data.shape:
        return data
    return g.Resize(
        data,
        None,
        None,
        shape,
        mode="linear",
        coordinate_transformation_mode="align_corners" if align_corners else "pytorch_half_pixel",
        shape=shape,
    )


@lowering("Crop", ignores=["num_args"])
def crop(
    g: Builder,
    data: Value,
    crop_like: Value | None = None,
    *,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Value:
    require_images(data, crop_like or data)
    sizes = crop_like.shape[2:] if crop_like else per_axis(data, "h_w", h_w, 1, required=True)
    spare = [have - want for have, want in zip(data.shape[2:], sizes)]
    starts = [n // 2 for n in spare] if center_crop else per_axis(data, "offset", offset, 0)
    if any(isinstance(n, int) and not 0 <= start <= n for start, n in zip(starts, spare)):
        raise ValueError(f"a crop of {tuple(sizes)} at {tuple(starts)} lies outside the data")
    if tuple(sizes) == data.shape[2:]:
        return data
    ends = [start + size for start, size in zip(starts, sizes)]
    return g.Slice(data, starts, ends, [2, 3], shape=[*data.shape[:2], *sizes])


@lowering("Pad", "pad")
def pad(
    g: Builder,
    data: Value,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0.0,
) -> Value:
    if len(pad_width) != 2 * data.rank or any(pad_width[:4]) or min(pad_width) < 0:
        raise ValueError(f"pad_width must be {2 * data.rank} sizes, of which the first 4 are 0")
    before, after = pad_width[4::2], pad_width[5::2]
    axes = zip(data.shape[2:], before, after)
    if mode == "reflect" and any(isinstance(n, int) and max(a, b) >= n for n, a, b in axes):
        raise ValueError("a reflection must be narrower than the data")
    return pad_spatial(g, data, before, after, constant_value if mode == "constant" else None, mode)


@lowering("BilinearSampler", ignores=["cudnn_off"])
def bilinear_sampler(g: Builder, data: Value, grid: Value) -> Value:
    require_images(data, grid)
    if int(grid.shape[1]) != 2:
        raise ValueError("the grid must have 2 channels: x and y")
    shape = [*data.shape[:2], *grid.shape[2:]]
    return g.GridSample(data, g.move_axis(grid, 1, -1), align_corners=1, shape=shape)


@lowering("GridGenerator")
def grid_generator(
    g: Builder,
    data: Value,
    *,
    transform_type: Literal["affine", "warp"],
    target_shape: Ints = (0, 0),
) -> Value:
    if transform_type == "warp":
        require_images(data)
        if int(data.shape[1]) != 2:
            raise ValueError("the flow must have 2 channels: x and y")
        planes = []
        for channel, axis in enumerate((3, 2)):
            size = data.shape[axis]
            moved = g.slice(data, 1, channel, channel + 1) + along(g, g.arange(size), data, axis)
            planes.append(moved / (g.tensor(size - 1, FLOAT) / 2) - 1)
        return g.concat(planes, 1)
    if data.shape[1:] != (6,):
        raise ValueError("an affine transform must have the shape (batch, 6)")
    matrix = g.reshape(data, [data.shape[0], 2, 3, 1])
    height, width = per_axis(matrix, "target_shape", target_shape, 1, required=True)
    by_x, by_y, shift = (g.slice(matrix, 2, column, column + 1) for column in range(3))
    return by_x * np.linspace(-1, 1, width) + (by_y * np.linspace(-1, 1, height)[:, None] + shift)


@lowering("SpatialTransformer", ignores=["cudnn_off"])
def spatial_transformer(
    g: Builder,
    data: Value,
    loc: Value,
    *,
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    target_shape: Ints = (0, 0),
) -> Value:
    grid = grid_generator(g, loc, transform_type=transform_type, target_shape=target_shape)
    return bilinear_sampler(g, data, grid)


def _repeat_pixels(g: Builder, x: Value, sizes: Sequence[Dim]) -> Value:
    """`x` enlarged to `sizes`, which are one whole multiple of its own."""
    shape, scale = (*x.shape[:2], *sizes), sizes[0] // x.shape[2]
    if shape == x.shape:
        return x
    if isinstance(scale, Size):
        target: list[object] = [None, shape]
    elif [size * scale for size in x.shape[2:]] == list(sizes):
        target = [[1.0, 1.0, float(scale), float(scale)]]
    else:
        raise ValueError(f"{tuple(sizes)} is no whole multiple of {x.shape[2:]}")
    # Only a power of two divides exactly. Elsewhere pixel centres keep rounding off the borders.
    exact = isinstance(scale, int) and scale.bit_count() == 1
    return g.Resize(
        x,
        None,
        *target,
        mode="nearest",
        coordinate_transformation_mode="asymmetric" if exact else "half_pixel",
        nearest_mode="floor" if exact else "round_prefer_floor",
        shape=shape,
    )


def _resized(size: Dim, mode: ResizeMode, scale: float | None) -> Dim:
    """The length of one axis, for the modes that derive it from the input's."""
    if mode.startswith("to_"):
        step = (size + 1) % 2 if "odd" in mode else size % 2
        return size + step if mode.endswith("up") else size - step
    if scale is None:
        raise ValueError(f"mode={mode} needs both scale_height and scale_width")
    odd = size % 2 if mode == "odd_scale" else 0
    if isinstance(size, int):
        return int(np.float32(scale) * np.float32(size - int(odd))) + odd
    numerator, denominator = scale.as_integer_ratio()
    if denominator > 1024:  # the result would depend on how float32 rounds the product
        raise NeedsStaticSize
    return (size - odd) * numerator // denominator + odd
