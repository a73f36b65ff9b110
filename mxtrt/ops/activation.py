"""Activations and the softmax family."""

import math
from typing import Literal

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.values import INT32, Value
from mxtrt.ops.registry import lowering
from mxtrt.ops.windows import along

FloatType = Literal["float16", "float32", "float64"]


@lowering("Activation")
def activation(
    g: Builder,
    data: Value,
    *,
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"],
) -> Value:
    if act_type == "softrelu":
        return _softplus(g, data)
    if act_type == "log_sigmoid":
        return -_softplus(g, -data)
    if act_type == "mish":
        return data * g.Tanh(_softplus(g, data))
    return g.op(act_type.capitalize(), data)


@lowering("LeakyReLU")
def leaky_relu(
    g: Builder,
    data: Value,
    gamma: Value | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value:
    if act_type == "prelu":
        if gamma is None:
            raise ValueError("act_type=prelu needs a gamma input")
        return g.PRelu(data, _slopes(g, gamma, data))
    if act_type == "elu":
        return g.Elu(data, alpha=slope)
    if act_type == "selu":
        return g.Selu(data)
    if act_type == "gelu":
        return data * (g.Erf(data / math.sqrt(2)) + 1) * 0.5
    return g.LeakyRelu(
        data, alpha=slope if act_type == "leaky" else (lower_bound + upper_bound) / 2
    )


@lowering("hard_sigmoid")
def hard_sigmoid(g: Builder, data: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.HardSigmoid(data, alpha=alpha, beta=beta)


@lowering("softmax")
def softmax(
    g: Builder,
    data: Value,
    length: Value | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatType | None = None,
    use_length: bool | None = False,
) -> Value:
    axis, logits = g.axis(data, axis), _tempered(data, temperature)
    if not use_length:
        return g.Softmax(logits, axis=axis)
    if length is None:
        raise ValueError("use_length needs a length input")
    limits = g.reshape(g.cast(length, INT32), [*data.shape[:axis], 1, *data.shape[axis + 1 :]])
    within = along(g, g.arange(data.shape[axis], INT32), data, axis) < limits
    return g.Where(within, g.Softmax(g.Where(within, logits, -np.inf), axis=axis), 0)


@lowering("softmin")
def softmin(
    g: Builder,
    data: Value,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatType | None = None,
    use_length: bool | None = False,
) -> Value:
    return softmax(g, -data, axis=axis, temperature=temperature, use_length=use_length)


@lowering("log_softmax")
def log_softmax(
    g: Builder,
    data: Value,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatType | None = None,
    use_length: bool | None = False,
) -> Value:
    if use_length:
        raise ValueError("only softmax takes a length")
    # TensorRT's LogSoftmax may take the logarithm of a softmax that has underflowed to zero.
    axes, logits = [g.axis(data, axis)], _tempered(data, temperature)
    shifted = logits - g.ReduceMax(logits, axes=axes)
    return shifted - g.Log(g.ReduceSum(g.Exp(shifted), axes))


@lowering("SoftmaxActivation")
def softmax_activation(
    g: Builder, data: Value, *, mode: Literal["instance", "channel"] = "instance"
) -> Value:
    """An instance is a row of the last axis, unlike in SoftmaxOutput."""
    return softmax(g, data, axis=1 if mode == "channel" else -1)


def _softplus(g: Builder, x: Value) -> Value:
    """log(1 + exp(x)), in a form that cannot overflow."""
    return g.Relu(x) + g.Softplus(-g.Abs(x))


def _slopes(g: Builder, gamma: Value, data: Value) -> Value:
    """`gamma` shaped to broadcast. Its last axis follows axis 1 of the data."""
    leading = data.shape[:2][-max(gamma.rank, 1) :]
    if gamma.rank == len(leading):
        leading = tuple(1 if own == 1 else size for own, size in zip(gamma.shape, leading))
    shape = [*leading, *[1] * (data.rank - 2)]
    return g.reshape(g.weight(gamma, leading), [*[1] * (data.rank - len(shape)), *shape])


def _tempered(x: Value, temperature: float | None) -> Value:
    return x if temperature in (None, 1) else x / temperature
