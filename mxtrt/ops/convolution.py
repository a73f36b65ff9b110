"""Layers that multiply by weights: convolutions, FullyConnected and Embedding."""

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim
from mxtrt.export.values import INT32, Value
from mxtrt.ops import reshaping
from mxtrt.ops.registry import lowering
from mxtrt.ops.windows import (
    Ints,
    Layout,
    channels_first,
    in_layout,
    is_channels_last,
    per_axis,
    positions,
)

_TUNING = ("workspace", "cudnn_tune", "cudnn_off")


@lowering("Convolution", "Convolution_v1", ignores=_TUNING)
def convolution(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Value:
    x = channels_first(g, data, layout)
    stride, dilate, pad, spans = _geometry(x, kernel, stride, dilate, pad)
    group_inputs, _ = _per_group(x, num_filter, num_group)
    sizes = [positions(n, k, s, 2 * p) for n, k, s, p in zip(x.shape[2:], spans, stride, pad)]
    result = g.Conv(
        x,
        _filters(g, weight, num_filter, group_inputs, kernel, layout),
        _bias(g, bias, num_filter, no_bias),
        kernel_shape=kernel,
        strides=stride,
        dilations=dilate,
        pads=pad * 2,
        group=num_group,
        shape=[x.shape[0], num_filter, *sizes],
    )
    return in_layout(g, result, layout)


@lowering("Deconvolution", ignores=_TUNING)
def deconvolution(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout | None = None,
) -> Value:
    x = channels_first(g, data, layout)
    stride, dilate, pad, spans = _geometry(x, kernel, stride, dilate, pad)
    _, group_outputs = _per_group(x, num_filter, num_group)
    if any(target_shape):
        targets = zip(x.shape[2:], spans, stride, per_axis(x, "target_shape", target_shape, 1))
        excess = [s * (int(n) - 1) + k - target for n, k, s, target in targets]
        if min(excess) < 0:
            raise ValueError(f"target_shape={target_shape} is larger than the result can be")
        pad, adj = tuple((e + 1) // 2 for e in excess), tuple(e % 2 for e in excess)
    adj = per_axis(x, "adj", adj, 0)
    if any(a >= s for a, s in zip(adj, stride)):
        raise ValueError(f"adj={adj} must be less than stride={stride}")

    filters = _filters(g, weight, x.shape[1], group_outputs, kernel, layout)
    if max(stride) > 1:  # TensorRT-RTX builds a stride or a dilation, but not both
        filters, dilate = _dilated(g, filters, dilate), (1,) * len(kernel)
    axes = zip(x.shape[2:], spans, stride, pad, adj)
    sizes = [n * s + (k - s - 2 * p + a) for n, k, s, p, a in axes]
    if len(kernel) == 3:  # with a stride in 3-D, TensorRT-RTX 1.4 leaves part of the result zero
        x, stride, adj = _dilated(g, x, stride, adj), (1, 1, 1), (0, 0, 0)
    result = g.ConvTranspose(
        x,
        filters,
        _bias(g, bias, num_filter, no_bias),
        kernel_shape=filters.shape[2:],
        strides=stride,
        dilations=dilate,
        pads=pad * 2,
        output_padding=adj if any(adj) else None,
        group=num_group,
        shape=[x.shape[0], num_filter, *sizes],
    )
    return in_layout(g, result, layout)


@lowering("FullyConnected")
def fully_connected(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    x = reshaping.flatten(g, data) if flatten else data
    weight, bias = g.weight(weight, [num_hidden, x.shape[-1]]), _bias(g, bias, num_hidden, no_bias)
    if x.rank == 2:
        return g.Gemm(x, weight, bias, transB=1)
    result = g.MatMul(x, g.transpose(weight, [1, 0]))
    return result + bias if bias else result


@lowering(
    "Embedding", "_contrib_SparseEmbedding", ignores=["dtype", "sparse_grad", "deterministic"]
)
def embedding(g: Builder, data: Value, weight: Value, *, input_dim: int, output_dim: int) -> Value:
    """An index outside the table reads the nearest row."""
    rows = g.Min(g.Max(g.cast(data, INT32), 0), input_dim - 1)
    return g.Gather(g.weight(weight, [input_dim, output_dim]), rows, axis=0)


def _geometry(
    x: Value, kernel: Ints, stride: Ints, dilate: Ints, pad: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    """The stride, dilation and padding with their defaults, and the dilated kernel's size."""
    kernel, dilate = (
        per_axis(x, "kernel", kernel, 1, required=True),
        per_axis(x, "dilate", dilate, 1),
    )
    spans = tuple((k - 1) * d + 1 for k, d in zip(kernel, dilate))
    return per_axis(x, "stride", stride, 1), dilate, per_axis(x, "pad", pad, 0), spans


def _per_group(x: Value, num_filter: int, num_group: int) -> tuple[int, int]:
    """The input and output channels of one group."""
    channels = int(x.shape[1])
    if num_group < 1 or channels % num_group or num_filter % num_group:
        raise ValueError(f"{channels} channels and {num_filter} filters make no {num_group} groups")
    return channels // num_group, num_filter // num_group


def _filters(
    g: Builder, weight: Value, count: Dim, depth: int, kernel: Ints, layout: Layout | None
) -> Value:
    """`weight`, which is laid out like the data, as (count, depth, *kernel)."""
    shape = [count, *kernel, depth] if is_channels_last(layout) else [count, depth, *kernel]
    return channels_first(g, g.weight(weight, shape), layout)


def _bias(g: Builder, bias: Value | None, count: int, no_bias: bool) -> Value | None:
    if no_bias:
        return None
    if bias is None:
        raise ValueError("it has no bias input, and no_bias is not set")
    return g.weight(bias, [count])


def _dilated(g: Builder, x: Value, dilate: Ints, trailing: Ints = (0, 0, 0)) -> Value:
    """`x` with zeros between its taps, and `trailing` zeros after the last."""
    for axis, (step, extra) in enumerate(zip(dilate, trailing), start=2):
        before, (taps, *after) = x.shape[:axis], x.shape[axis:]
        if step > 1:
            zeros = g.full([*before, taps, step - 1, *after], 0)
            spread = g.concat([g.unsqueeze(x, axis + 1), zeros], axis + 1)
            x = g.reshape(spread, [*before, taps * step, *after])
            x = g.slice(x, axis, 0, extra + 1 - step or None)
    return x
