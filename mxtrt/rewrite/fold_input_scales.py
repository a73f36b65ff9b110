"""Where BatchNorm comes before a convolution, as in ArcFace, it may cost a pass of its own.

Into a padded one it folds as a map of biases, which keeps that from being transposed. This pays
only where products are split, for which the layer before must have no BatchNorm to read it.
"""

from typing import Any

import numpy as np

from mxtrt.export.values import FLOAT, Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution, is_read_once, per_channel, with_weights


def fold_input_scales(network: Network, padded_too: bool = False) -> Network:
    """Fold BatchNorm into the convolution after it."""
    g = network.g
    deep: set[Value] = set()  # on the way from an input, scaling rides along with the cast to fp16
    for op in network.ops:
        if op.kind == "Conv" or deep.intersection(op.operands):
            deep.update(op.outputs)

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        weights, adding = dense_convolution(op), inputs[0].made_by("Add")
        scaling = adding and adding.operands[0].made_by("Mul")
        if not (weights and adding and scaling and op.operands[0] in deep):
            return None
        x, (weight, bias) = scaling.operands[0], weights
        if x.extents != op.operands[0].extents:  # it is the factor that broadcasts
            return None
        scale, shift = per_channel(scaling.operands[1], x), per_channel(adding.operands[1], x)
        is_padded = any(op.attrs.get("pads", [0]))
        if scale is None or shift is None or not is_read_once(network, op.operands[0]):
            return None
        is_fixed = all(isinstance(size, int) for size in x.extents[2:])
        if x.dtype != FLOAT or (is_padded and not (padded_too and is_fixed)):
            return None
        ones = [1] * (x.rank - 2)
        scaled = weight * scale.reshape(-1, *ones)
        # What the shift adds at each tap, for all channels together.
        taps = np.einsum("oc...,c->o...", weight, shift, dtype="float64")[:, None]
        if not is_padded:
            return with_weights(op, x, scaled, bias + taps.reshape(len(bias), -1).sum(1))
        # Taps that fall on the padding add nothing, so the bias differs along the border.
        inside = np.ones([1, 1, *x.extents[2:]], "float32")
        biases = g.Conv(g.const(inside), g.const(taps), bias, **op.attrs)
        if biases.const is None:  # too large to be worth storing
            return None
        return g.copy(op, [x, g.const(scaled)])[0] + biases

    return network.rebuild(visit)
