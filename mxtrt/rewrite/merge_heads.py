"""Detection heads are odd-sized convolutions of one feature map, and each costs a launch."""

from collections import defaultdict
from itertools import accumulate
from typing import Any

import numpy as np

from mxtrt.export.values import Network, Op, Value
from mxtrt.rewrite.layers import ALIGNMENT, dense_convolution

# Anything else that follows a convolution may fuse into it, which a slice between would prevent.
_REARRANGING = {"Flatten", "Reshape", "Resize", "Shape", "Transpose"}


def merge_heads(network: Network) -> Network:
    """Merge the heads that read one feature map into one convolution."""
    g = network.g
    families: dict[Any, dict[Op, tuple[np.ndarray, np.ndarray]]] = defaultdict(dict)
    for op in network.ops:
        readers = network.readers[op.outputs[0]]
        if (weights := dense_convolution(op)) and all(
            not r or r.kind in _REARRANGING for r in readers
        ):
            alike = op.inputs[0], weights[0].shape[1:], repr(sorted(op.attrs.items()))
            families[alike][op] = weights
    family_of = {op: family for family in families.values() if len(family) > 1 for op in family}
    slices: dict[Op, Value] = {}

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if op in family_of and op not in slices:
            weights, biases = zip(*family_of[op].values())
            ends = list(accumulate(map(len, biases)))
            extra = -ends[-1] % ALIGNMENT
            weight, bias = (
                np.concatenate([*parts, np.zeros((extra, *parts[0].shape[1:]), parts[0].dtype)])
                for parts in (weights, biases)
            )
            batch, _, *sizes = op.outputs[0].shape
            merged = g.Conv(inputs[0], weight, bias, shape=[batch, len(bias), *sizes], **op.attrs)
            for head, start, end in zip(family_of[op], [0, *ends], ends):
                slices[head] = g.slice(merged, 1, start, end)
        return slices.get(op)

    return network.rebuild(visit)
