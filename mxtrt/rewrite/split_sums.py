"""TensorRT-RTX never shares one sum among blocks, so a few long ones leave the GPU nearly idle.

The last layer of ArcFace, with 512 sums of 25,088 products, runs on 4 of an H100's 132 processors.
"""

from typing import Any

import numpy as np

from mxtrt.export.values import FLOAT, HALF, Network, Op, Value
from mxtrt.rewrite.layers import ALIGNMENT, constant_weights

_LONG, _SHORTEST_PART = 8192, 256  # products in a sum
_TILE, _BLOCKS = 128, 128  # rows or columns to a block, and the blocks that fill the GPU


def split_sums(network: Network) -> Network:
    """A dense layer with long sums as a batch of shorter products, which are added in fp32."""
    g = network.g
    batches = {x.extents[0] for x in network.inputs.values() if x.rank}

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if op.kind != "Gemm" or op.attrs != {"transB": 1} or not (weights := constant_weights(op)):
            return None
        x, (weight, bias) = inputs[0], weights
        rows, (columns, length) = x.extents[0], weight.shape
        is_few = rows <= _TILE if isinstance(rows, int) else rows in batches
        if not is_few or length < _LONG or x.dtype not in (HALF, FLOAT):
            return None
        most = min(_BLOCKS // -(-columns // _TILE), length // _SHORTEST_PART)
        parts = max((n for n in range(2, most + 1) if not length % (n * ALIGNMENT)), default=0)
        if not parts:
            return None
        pieces = g.transpose(g.reshape(x, [x.shape[0], parts, length // parts]), [1, 0, 2])
        stacked = np.ascontiguousarray(weight.T).reshape(parts, -1, columns)
        sums = g.ReduceSum(g.cast(g.MatMul(pieces, stacked), FLOAT), [0], keepdims=0)
        return g.cast(sums + bias, x.dtype)

    return network.rebuild(visit)
