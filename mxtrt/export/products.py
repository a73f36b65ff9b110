"""Full fp32 products on a TensorRT that multiplies in TF32 whatever its flags say, as RTX does.

TF32 keeps 11 bits of each operand. With `x = high + low`, where `high` has 11 bits, the products
high·high, high·low and low·high together keep about 21.
"""

from functools import cache
from typing import Any

import numpy as np

from mxtrt.export.precision import HALF_MAX, HEAVY
from mxtrt.export.values import FLOAT, HALF, Network, Op, Value

_TF32_BITS = np.uint32(0xFFFFE000)


def split_products(network: Network) -> Network:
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

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if op.kind not in HEAVY or op.outputs[0].dtype != FLOAT:
            return None
        if op.kind == "Conv" and op.attrs.get("group", 1) > 1 and inputs[1].extents[1] == 1:
            return None  # a depthwise convolution does not run on tensor cores
        (a_high, a_low), (b_high, b_low) = split(inputs[0]), split(inputs[1])
        small = g.copy(op, [a_high, b_low])[0] + g.copy(op, [a_low, b_high])[0]
        return g.copy(op, [a_high, b_high, *inputs[2:]])[0] + small

    return network.rebuild(visit)
