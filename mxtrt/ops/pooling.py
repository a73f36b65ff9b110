"""Pooling."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim, product
from mxtrt.export.values import FLOAT, INT32, Value
from mxtrt.ops.registry import lowering
from mxtrt.ops.windows import (
    Ints,
    Layout,
    channels_first,
    in_layout,
    pad_spatial,
    per_axis,
    positions,
    require_images,
)

_LOWEST = float(np.finfo(FLOAT).min)


@dataclass(frozen=True)
class _Window:
    """`overhang` is how far the last window may reach past the padding.

    It takes the place of ONNX's ceil_mode, which drops a window that starts in the padding.
    """

    kernel: Ints
    stride: Ints
    pad: Ints
    overhang: Ints

    @property
    def after(self) -> Ints:
        return tuple(p + extra for p, extra in zip(self.pad, self.overhang))

    @property
    def never_empty(self) -> bool:
        """Every window holds a real element, which ONNX requires of a pool that pads."""
        return all(p < k for p, k in zip(self.after, self.kernel))

    def apply(self, g: Builder, kind: str, x: Value, **attrs: Any) -> Value:
        axes = zip(x.shape[2:], self.kernel, self.stride, self.pad, self.after)
        sizes = [positions(n, k, s, before + after) for n, k, s, before, after in axes]
        attrs.update(kernel_shape=self.kernel, strides=self.stride, pads=self.pad + self.after)
        return g.op(kind, x, **attrs, shape=[*x.shape[:2], *sizes])

    def apply_filled(self, g: Builder, kind: str, x: Value, fill: float | None = None) -> Value:
        """As `apply`, with `fill` written into the padding and the overhang."""
        zeros = (0,) * len(self.pad)
        filled = pad_spatial(g, x, self.pad, self.after, fill)
        return replace(self, pad=zeros, overhang=zeros).apply(g, kind, filled)

    def padding_as_data(self, g: Builder, x: Value) -> tuple[Value, "_Window"]:
        """`x` padded with zeros, and the window to use on that."""
        return pad_spatial(g, x, self.pad, self.pad), replace(self, pad=(0,) * len(self.pad))


@lowering("Pooling", ignores=["cudnn_off"])
def pooling(
    g: Builder,
    data: Value,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Value:
    x = channels_first(g, data, layout)
    window = None if global_pool else _window(x, kernel, stride, pad, pooling_convention)
    if pool_type == "max":
        result = _maximum(g, x, window)
    elif pool_type == "avg":
        result = _average(g, x, window, count_include_pad is not False)
    elif pool_type == "sum" or p_value == 1:
        result = _sum(g, x, window)
    elif p_value == 2:
        result = g.Sqrt(_sum(g, x * x, window))
    elif p_value == 3:
        cubes = _sum(g, x * x * x, window)
        result = g.Sign(cubes) * g.Pow(g.Abs(cubes), g.const(1 / 3))
    else:
        raise ValueError("pool_type=lp needs a p_value of 1, 2 or 3")
    return in_layout(g, result, layout)


@lowering("Pooling_v1")
def pooling_v1(
    g: Builder,
    data: Value,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
) -> Value:
    """Unlike Pooling, a maximum sees zeros in the padding, and a mean divides by the kernel."""
    require_images(data)
    if global_pool:
        return pooling(g, data, pool_type=pool_type, global_pool=True)
    window = _window(data, kernel, stride, pad, pooling_convention)
    if pool_type == "max":
        return _maximum(g, *window.padding_as_data(g, data))
    return _sum(g, data, window) if pool_type == "sum" else _kernel_mean(g, data, window)


@lowering("_contrib_AdaptiveAvgPooling2D")
def adaptive_avg_pooling(g: Builder, data: Value, *, output_size: Ints = ()) -> Value:
    require_images(data)
    bins = per_axis(
        data, "output_size", output_size * 2 if len(output_size) == 1 else output_size, 1
    )
    if bins == (1, 1):
        return g.GlobalAveragePool(data)
    sizes = data.shape[2:]
    if all(isinstance(size, int) and size % count == 0 for size, count in zip(sizes, bins)):
        kernel = tuple(int(size) // count for size, count in zip(sizes, bins))
        return pooling(g, data, kernel=kernel, stride=kernel, pool_type="avg")
    rows, columns = (_bin_weights(g, size, count) for size, count in zip(sizes, bins))
    return g.MatMul(rows, g.MatMul(data, g.transpose(columns, [1, 0])))


def _bin_weights(g: Builder, size: Dim, count: int) -> Value:
    """(count, size): each row averages the pixels that its bin touches, even in part."""
    length = g.tensor(size, INT32)
    bins = g.unsqueeze(g.arange(count, INT32), 1) * length
    pixels = g.unsqueeze(g.arange(size, INT32), 0) * count
    touched = g.cast((pixels + count > bins) & (pixels < bins + length), FLOAT)
    return touched / g.ReduceSum(touched, [1])


def _window(x: Value, kernel: Ints, stride: Ints, pad: Ints, convention: str) -> _Window:
    kernel = per_axis(x, "kernel", kernel, 1, required=True)
    stride, pad = per_axis(x, "stride", stride, 1), per_axis(x, "pad", pad, 0)
    if convention == "same" and pad != (0,):
        raise ValueError("pooling_convention=same needs one spatial axis and no pad")
    overhang = []
    for size, k, s, p in zip(x.shape[2:], kernel, stride, pad):
        reach = {"valid": 0, "full": s - 1, "same": k - 1}[convention]
        if isinstance(size, int):  # only as much as this size uses
            positions(size, k, s, 2 * p)
            reach = max(reach - (size + 2 * p + reach - k) % s, 0)
        overhang.append(reach)
    return _Window(kernel, stride, pad, tuple(overhang))


def _maximum(g: Builder, x: Value, window: _Window | None) -> Value:
    if window is None:
        return g.GlobalMaxPool(x)
    if window.never_empty:
        return window.apply(g, "MaxPool", x)
    return window.apply_filled(g, "MaxPool", x, _LOWEST)


def _sum(g: Builder, x: Value, window: _Window | None) -> Value:
    if window is None:
        return g.GlobalAveragePool(x) * product(x.shape[2:])
    return _kernel_mean(g, x, window) * math.prod(window.kernel)


def _kernel_mean(g: Builder, x: Value, window: _Window) -> Value:
    """Each window's sum over the size of the whole kernel."""
    if window.never_empty and not any(window.overhang):
        return window.apply(g, "AveragePool", x, count_include_pad=1)
    return window.apply_filled(g, "AveragePool", x)


def _average(g: Builder, x: Value, window: _Window | None, count_padding: bool) -> Value:
    """The overhang is never counted. A window with nothing to count gives 0."""
    if window is None:
        return g.GlobalAveragePool(x)
    if count_padding:
        if not any(window.overhang):
            return _kernel_mean(g, x, window)
        x, window = window.padding_as_data(g, x)
    if window.never_empty:
        return window.apply(g, "AveragePool", x, count_include_pad=0)
    share = _kernel_mean(g, g.full([1, 1, *x.shape[2:]], 1), window)
    return _kernel_mean(g, x, window) / g.Max(share, 1 / math.prod(window.kernel))
