"""Normalization layers."""

from typing import Any, Literal

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import product
from mxtrt.export.values import Value
from mxtrt.ops.pooling import pooling
from mxtrt.ops.registry import lowering
from mxtrt.ops.windows import along, require_images

# The statistics that output_mean_var exposes are refused where a graph reads them.
_BATCH_NORM_IGNORES = (
    *("momentum", "use_global_stats", "output_mean_var", "cudnn_off"),
    *("min_calib_range", "max_calib_range", "ndev", "key"),
)


@lowering(
    "BatchNorm",
    "BatchNorm_v1",
    "CuDNNBatchNorm",
    "_contrib_SyncBatchNorm",
    ignores=_BATCH_NORM_IGNORES,
)
def batch_norm(
    g: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
) -> Value:
    axis = g.axis(data, axis)
    vectors: list[Any] = [
        g.weight(vector, [data.shape[axis]]) for vector in (gamma, beta, moving_mean, moving_var)
    ]
    stored = all(vector.const is not None for vector in vectors)
    if stored:  # folded in float64, so that the two constants are rounded once
        vectors = [vector.const.astype(np.float64) for vector in vectors]
    gain, offset, mean, variance = vectors
    scale = (1 if fix_gamma else gain) / (np.sqrt if stored else g.Sqrt)(variance + eps)
    return _scaled(g, data, g.tensor(scale), g.tensor(offset - mean * scale), axis)


@lowering("_contrib_BatchNormWithReLU", ignores=_BATCH_NORM_IGNORES)
def batch_norm_with_relu(
    g: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
) -> Value:
    vectors = gamma, beta, moving_mean, moving_var
    return g.Relu(batch_norm(g, data, *vectors, eps=eps, fix_gamma=fix_gamma, axis=axis))


@lowering("LayerNorm", ignores=["output_mean_var"])
def layer_norm(
    g: Builder, data: Value, gamma: Value, beta: Value, *, axis: int = -1, eps: float = 1e-5
) -> Value:
    x = g.move_axis(data, axis, -1)
    gamma, beta = (g.weight(vector, x.shape[-1:]) for vector in (gamma, beta))
    return g.move_axis(g.LayerNormalization(x, gamma, beta, axis=-1, epsilon=eps), -1, axis)


@lowering("InstanceNorm")
def instance_norm(
    g: Builder, data: Value, gamma: Value, beta: Value, *, eps: float = 1e-3
) -> Value:
    _require_spatial(data)
    gamma, beta = (g.weight(vector, [data.shape[1]]) for vector in (gamma, beta))
    return g.InstanceNormalization(data, gamma, beta, epsilon=eps)


@lowering("GroupNorm", ignores=["output_mean_var"])
def group_norm(
    g: Builder, data: Value, gamma: Value, beta: Value, *, num_groups: int = 1, eps: float = 1e-5
) -> Value:
    """MXNet 1 keeps a gamma and a beta for each group, and MXNet 2 for each channel."""
    _require_spatial(data)
    batch, channels, *sizes = data.shape
    if num_groups < 1 or int(channels) % num_groups:
        raise ValueError(f"{channels} channels make no {num_groups} groups")
    groups = g.reshape(data, [batch, num_groups, channels // num_groups * product(sizes)])
    if gamma.shape != (channels,):
        return g.reshape_like(instance_norm(g, groups, gamma, beta, eps=eps), data)
    plain = instance_norm(g, groups, g.full([num_groups], 1), g.full([num_groups], 0), eps=eps)
    return _scaled(g, g.reshape_like(plain, data), gamma, g.weight(beta, [channels]), 1)


@lowering("L2Normalization")
def l2_normalization(
    g: Builder,
    data: Value,
    *,
    eps: float = 1e-10,
    mode: Literal["instance", "channel", "spatial"] = "instance",
) -> Value:
    first = g.axis(data, 2 if mode == "spatial" else 1)
    axes = [first] if mode == "channel" else list(range(first, data.rank))
    return data / g.Sqrt(g.ReduceSum(data * data, axes) + eps)


@lowering("LRN")
def lrn(
    g: Builder,
    data: Value,
    *,
    nsize: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    knorm: float = 2.0,
) -> Value:
    require_images(data)
    if nsize < 1 or nsize % 2 == 0:
        raise ValueError(f"nsize={nsize} must be odd")
    if nsize <= 15 and alpha > 0 and beta >= 0.01 and knorm >= 1e-5:  # the limits of the layer
        return g.LRN(data, size=nsize, alpha=alpha, beta=beta, bias=knorm)
    squares = g.unsqueeze(data * data, 1)
    mean = pooling(g, squares, kernel=(nsize, 1, 1), pad=(nsize // 2, 0, 0), pool_type="avg")
    return data * g.Pow(g.reshape_like(mean, data) * alpha + knorm, g.const(-beta))


def _scaled(g: Builder, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    return x * along(g, scale, x, axis) + along(g, shift, x, axis)


def _require_spatial(x: Value) -> None:
    if x.rank < 3:
        raise ValueError("the data must have at least 3 dimensions")
