"""Finds the nodes that fp16 cannot hold, by running the fp32 network on the CPU."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mxtrt.export.precision import HALF_MAX, half_ops
from mxtrt.export.values import FLOAT, HALF, Network, Op, Value
from mxtrt.program import KERNELS
from mxtrt.verify.evaluate import evaluate, feeds_of

_HEADROOM = 4  # other inputs will give larger values than this one


def overflows(
    network: Network, inputs: Mapping[str, np.ndarray]
) -> tuple[set[str], dict[str, float]]:
    """The nodes that come near the fp16 maximum, and how large each input may grow without them.

    ReLU turns the NaNs of an overflow into plausible zeros, so outputs alone do not show one. The
    values in a network grow about in proportion to its input, which can be watched instead.
    """
    g, touched = network.g, {op: _floats(op) for op in half_ops(network)}
    values = list({value for found in touched.values() for value in found})
    magnitudes = [g.ReduceMax(g.Abs(value), keepdims=0) for value in values]
    peaks = dict(zip(values, evaluate(network, magnitudes, feeds_of(network, inputs))))
    highest = {
        op: max((float(peaks[v]) for v in found), default=0) for op, found in touched.items()
    }
    pinned = {op.origin for op, peak in highest.items() if not peak <= HALF_MAX / _HEADROOM}
    peak = max((peak for op, peak in highest.items() if op.origin not in pinned), default=0)
    growth = HALF_MAX / 2 / max(peak, 1)
    limits = {
        name: max(float(np.abs(inputs[name]).max()), 1) * growth
        for name, value in network.inputs.items()
        if value.dtype == FLOAT
    }
    return pinned, {name: limit for name, limit in limits.items() if np.isfinite(limit)}


def drifting(
    network: Network, inputs: Mapping[str, np.ndarray], pinned: Collection[str], count: int
) -> set[str]:
    """The `count` places where fp16's error grows most, with the nodes that feed each."""
    g, half = network.g, half_ops(network, pinned)
    twins: dict[Value, Value] = {}

    def rounded(value: Value) -> Value:
        if value.dtype != FLOAT or (value.const is not None and value.rank < 2):
            return value
        return g.cast(g.cast(value, HALF), FLOAT)

    def simulate(op: Op, operands: list[Any]) -> list[Value]:
        if op.kind in KERNELS:  # both runs go on from the same selection
            return list(op.outputs)
        if op in half:
            results = list(map(rounded, g.copy(op, [x and rounded(x) for x in operands])))
        else:
            results = list(g.copy(op, operands))
        twins.update((old, new) for old, new in zip(op.outputs, results) if old.dtype == FLOAT)
        return results

    network.rebuild(simulate)
    ratios = [
        g.ReduceL2(twin - value, keepdims=0) / (g.ReduceL2(value, keepdims=0) + 1e-30)
        for value, twin in twins.items()
    ]
    measured = np.nan_to_num(evaluate(network, ratios, feeds_of(network, inputs)), nan=1e9)
    errors = dict(zip(twins, np.minimum(measured, 1e9)))

    def blamed(op: Op) -> set[str]:
        feeding = [value.op for value in op.operands if value.op]
        further = [value.op for source in feeding for value in source.operands if value.op]
        return {source.origin for source in (op, *feeding, *further) if source in half}

    def growth(op: Op) -> float:
        before = max(errors.get(value, 0) for value in op.operands)
        return max(errors.get(value, 0) for value in op.outputs) - before

    worst = sorted(filter(blamed, network.ops), key=growth, reverse=True)[:count]
    return {name for op in worst for name in blamed(op)}


def _floats(op: Op) -> list[Value]:
    return [v for v in (*op.operands, *op.outputs) if v.dtype == FLOAT and v.const is None]
