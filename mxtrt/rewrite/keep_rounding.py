"""Before a floor or a comparison the last bit counts: it decides, say, which bin has a pixel.

TensorRT turns a division by a constant into a product, and fuses a product with the sum after it.
Both round otherwise than MXNet. A choice that never changes a number keeps it from either.
"""

import numpy as np

from mxtrt.export.steps import MOVES, is_step, leading_to
from mxtrt.export.values import FLOAT, Network, Op, Value

_ARITHMETIC = {"Abs", "Add", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Where"}


def keep_rounding(network: Network) -> Network:
    """Round as MXNet does where the last bit decides a floor or a comparison."""
    g, ends = network.g, [value for op in network.ops if is_step(op) for value in op.operands]
    deciding = leading_to(network, ends, MOVES | _ARITHMETIC)

    def visit(op: Op, inputs: list[Value]) -> Value | None:
        result = op.outputs[0]
        if op.kind not in ("Mul", "Div") or result.dtype != FLOAT or result not in deciding:
            return None
        x, other = inputs
        if op.kind == "Div":
            if other.const is None or _scales_exactly(other):
                return None
            return g.copy(op, [x, g.Where(g.Equal(x, x), other, x)])[0]
        is_last = all(reader is None or is_step(reader) for reader in network.readers[result])
        if is_last or any(map(_scales_exactly, inputs)):
            return None
        product = g.copy(op, inputs)[0]
        return g.Where(g.Equal(product, product), product, np.nan)

    return network.rebuild(visit)


def _scales_exactly(factor: Value) -> bool:
    """Whether it holds only powers of two."""
    return factor.const is not None and bool((np.abs(np.frexp(factor.const)[0]) == 0.5).all())
