"""Finer fp32 products on a TensorRT that multiplies in TF32 whatever its flags say, as RTX does.

TF32 keeps 11 bits of each operand. With `x = high + low`, where `high` has 11 bits, the products
high·high, high·low and low·high together keep about 21. The same in bfloat16 keeps 16 bits, in half
the time.
"""

from functools import cache
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from mxtrt.export.precision import HALF_MAX, HEAVY
from mxtrt.export.semantics import element_type
from mxtrt.export.values import FLOAT, HALF, Network, Op, Value

_BFLOAT = np.dtype(bfloat16)
_TF32_BITS = np.uint32(0xFFFFE000)
_EPILOGUE = {"Add", "Clip", "LeakyRelu", "Mul", "Relu"}


def split_products(network: Network, in_bfloat16: bool = False) -> Network:
    """Each fp32 convolution and matrix product as the sum of three."""
    g = network.g

    @cache
    def split(x: Value) -> tuple[Value, Value]:
        if x.const is not None:
            bits = np.ascontiguousarray(x.const).view(np.uint32) & _TF32_BITS
            return g.const(bits.view(FLOAT)), g.const(x.const - bits.view(FLOAT))
        # fp16 has 11 bits too. Whatever is beyond its range goes to the low part.
        high = g.cast(g.Clip(g.cast(x, HALF), -HALF_MAX, HALF_MAX), FLOAT)
        return high, x - high

    stacked = cache(_stacked)

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if op.kind not in HEAVY or op.outputs[0].dtype != FLOAT:
            return None
        if op.kind == "Conv" and op.attrs.get("group", 1) > 1 and inputs[1].extents[1] == 1:
            return None  # a depthwise convolution does not run on tensor cores
        if in_bfloat16 and _keeps_its_sums(network, op):
            return _as_one_convolution(op, stacked(inputs[0]), *inputs[1:])
        (a_high, a_low), (b_high, b_low) = split(inputs[0]), split(inputs[1])
        small = g.copy(op, [a_high, b_low])[0] + g.copy(op, [a_low, b_high])[0]
        return g.copy(op, [a_high, b_high, *inputs[2:]])[0] + small

    return network.rebuild(visit)


def _keeps_its_sums(network: Network, op: Op) -> bool:
    """Whether TensorRT fuses a cast into this convolution, and so never rounds it to bfloat16.

    It does where nothing else could take the cast in. Verification would find any exception.
    """
    if op.kind != "Conv" or op.attrs.get("group", 1) > 1 or op.operands[1].const is None:
        return False
    while True:
        readers = [r for r in network.readers[op.outputs[0]] if not r or r.kind != "Shape"]
        kinds = {reader.kind if reader else "" for reader in readers}
        if len(readers) != 1 or not readers[0] or not kinds <= _EPILOGUE:
            return kinds <= {"Add", "Conv", "MaxPool"}
        op = readers[0]


def _stacked(x: Value) -> Value:
    """The high, high and low parts of `x`, along its channels."""
    high = _cast(x, _BFLOAT)
    low = _cast(x - _cast(high, FLOAT), _BFLOAT)
    batch, channels, *sizes = x.shape
    shape = [batch, 3 * channels, *sizes]
    return x.g.emit("Concat", [high, high, low], {"axis": 1}, [(_BFLOAT, shape)])[0]


def _as_one_convolution(op: Op, data: Value, weight: Any, bias: Value | None = None) -> Value:
    g, high = data.g, weight.const.astype(_BFLOAT)
    low = (weight.const - high.astype(FLOAT)).astype(_BFLOAT)
    filters = g.const(np.concatenate([high, low, high], 1), _BFLOAT)
    (sums,) = g.emit("Conv", [data, filters], op.attrs, [(_BFLOAT, op.outputs[0].extents)])
    result = _cast(sums, FLOAT)
    return result + g.reshape(bias, [1, -1, *[1] * (data.rank - 2)]) if bias else result


def _cast(x: Value, dtype: np.dtype) -> Value:
    """With no inference or folding: neither knows bfloat16 in every release."""
    return x.g.emit("Cast", [x], {"to": element_type(dtype)}, [(dtype, x.extents)])[0]
