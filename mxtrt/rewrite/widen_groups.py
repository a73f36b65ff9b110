"""TensorRT-RTX runs narrow groups of channels without tensor cores.

On Hopper it is faster to join neighbouring groups, with zeros between them. For a depthwise
convolution that holds only for batches over a range of shapes, where its own kernel runs at half
speed, and only if it becomes one group with no stride, which is then transposed.
"""

import math
from typing import Any

import numpy as np

from mxtrt.export.values import FLOAT, HALF, Network, Op, Value

_DEPTHWISE_WIDTHS = (32, 64, 128)  # these fill the tiles of the tensor cores
_SMALL = 1 << 19  # up to so many results, the GPU has time for wider groups and their faster start


def widen_groups(network: Network) -> Network:
    """Grouped convolutions with fewer, wider groups, where they gain by it."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> tuple[Value, ...] | None:
        groups = op.attrs.get("group", 1)
        if op.kind != "Conv" or groups == 1 or (weight := inputs[1].const) is None:
            return None
        (result,), (filters, width, *kernel) = op.outputs, weight.shape
        if kernel != [3, 3] or filters != groups * width or result.dtype not in (HALF, FLOAT):
            return None
        joined, rest = divmod(_best_width(op, width), width)
        if joined < 2 or rest or groups % joined:
            return None
        apart = weight.reshape(-1, joined, width, 1, width, *kernel)
        wide = apart * np.eye(joined, dtype=weight.dtype).reshape(joined, 1, joined, 1, 1, 1)
        operands = inputs[0], g.const(wide.reshape(filters, -1, *kernel), weight.dtype), *inputs[2:]
        return g.copy(op, operands, group=groups // joined)

    return network.rebuild(visit)


def _best_width(op: Op, width: int) -> int:
    (result,), groups = op.outputs, op.attrs["group"]
    if width > 1:
        return 64 if result.is_static and math.prod(map(int, result.shape)) <= _SMALL else 32
    is_plain = result.dtype == HALF and max(op.attrs.get("strides", [1])) == 1
    is_large = not result.is_static and result.extents[0] != 1
    return groups if is_plain and is_large and groups in _DEPTHWISE_WIDTHS else 1
