"""BatchNorm at inference is a scale and a shift for each channel, which weights can absorb."""

from typing import Any

import numpy as np

from mxtrt.export.values import Network, Op, Value
from mxtrt.rewrite.layers import constant_weights, is_read_once, per_channel, with_weights


def fold_scales(network: Network) -> Network:
    """Fold BatchNorm and other constant scales into the layer before them.

    Each product is rounded once, to float32, before any cast to fp16.
    """

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        if op.kind not in ("Mul", "Add", "Sub", "Div"):
            return None
        side = int(inputs[0].const is not None and op.kind in ("Mul", "Add"))
        layer = inputs[side].op
        weights = constant_weights(layer)
        if weights is None or not is_read_once(network, op.operands[side]):
            return None
        (weight, bias), factors = weights, per_channel(inputs[1 - side], inputs[side])
        if factors is None:
            return None
        apply = {"Mul": np.multiply, "Div": np.divide, "Add": np.add, "Sub": np.subtract}[op.kind]
        if layer.attrs.get("beta", 1) != 1 or (op.kind == "Div" and not factors.all()):
            return None
        if op.kind in ("Mul", "Div"):
            weight = apply(weight, _by_output_channel(layer, weight, factors))
        return with_weights(layer, layer.inputs[0], weight, apply(bias, factors))

    return network.rebuild(visit)


def _by_output_channel(layer: Op, weight: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`factors`, shaped to broadcast over `weight`."""
    ones = (1,) * (weight.ndim - 2)
    if layer.kind == "Conv" or layer.attrs.get("transB"):
        return factors.reshape(-1, 1, *ones)
    groups = layer.attrs.get("group", 1)  # here the weight is (inputs, outputs of one group, ...)
    return factors.reshape(groups, -1, *ones).repeat(len(weight) // groups, axis=0)
