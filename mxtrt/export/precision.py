"""Puts fp16 into a network, as casts around the ops that gain by it and can bear it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from mxtrt.export import semantics
from mxtrt.export.steps import MOVES, leading_to
from mxtrt.export.values import FLOAT, HALF, Network, Op, Value

HALF_MAX = float(np.finfo(HALF).max)

# These run on tensor cores, and are the reason for fp16.
HEAVY = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# These lose nothing once their inputs are fp16.
_EXACT = MOVES | {"Shape"}
# These round. They are fp16 between heavy ops, but fp32 on the way to an output or to a coordinate.
_ROUNDING = {
    *("Abs", "Add", "AveragePool", "Clip", "Div", "Elu", "Erf", "GlobalAveragePool", "HardSigmoid"),
    *("HardSwish", "LayerNormalization", "LeakyRelu", "Max", "Min", "Mul", "Neg", "Pad", "PRelu"),
    *("ReduceMax", "ReduceMean", "Resize", "Selu", "Sigmoid", "Softmax", "Sub", "Sum", "Tanh"),
    "Where",
}
# What feeds these is a coordinate or an index. Other unlisted ops, such as Exp, are just fp32.
_POSITIONAL = {"Floor", "Ceil", "Round", "Mod"}


def half_ops(network: Network, pinned: Collection[str] = ()) -> set[Op]:
    """The ops that run in fp16. Those from the MXNet nodes named in `pinned` never do."""
    features: set[Value] = set()  # these reach a heavy op
    coordinates = []
    for op in reversed(network.ops):
        if op.kind in HEAVY or (op.kind in _EXACT | _ROUNDING and features & set(op.outputs)):
            features.update(_data(op))
        if op.kind == "GridSample":
            coordinates.append(op.operands[1])
        elif op.kind in _POSITIONAL or (op.kind == "Cast" and op.outputs[0].dtype.kind == "i"):
            coordinates += op.operands
    positions = leading_to(network, coordinates, MOVES | _ROUNDING)

    half: set[Op] = set()
    for op in network.ops:
        data = _data(op)
        follows = [value.op in half for value in data]
        between = features & set(op.outputs) and not positions & set(op.outputs)
        wanted = (
            op.kind in HEAVY
            or (op.kind in _EXACT and all(follows))
            or (op.kind in _EXACT | _ROUNDING and any(follows) and between)
        )
        if data and wanted and op.origin not in pinned and all(map(_fits, data)):
            half.add(op)
    return half


def to_half(network: Network, pinned: Collection[str] = ()) -> Network:
    """Inputs and outputs keep their types."""
    g, half = network.g, half_ops(network, pinned)
    casts: dict[tuple[Value, np.dtype], Value] = {}

    def cast(value: Value, dtype: np.dtype) -> Value:
        if value.dtype not in (FLOAT, HALF):
            return value
        if (value, dtype) not in casts:
            known = value.const is not None
            casts[value, dtype] = g.const(value.const, dtype) if known else g.cast(value, dtype)
        return casts[value, dtype]

    def visit(op: Op, inputs: list[Any]) -> tuple[Value, ...]:
        data = _data(op) if op in half else []
        inputs = [
            new and cast(new, HALF if old in data else FLOAT) for old, new in zip(op.inputs, inputs)
        ]
        types = [(HALF if data and v.dtype == FLOAT else v.dtype, v.extents) for v in op.outputs]
        return g.emit(op.kind, inputs, op.attrs, types)

    outputs = network.rebuild(visit).outputs
    return replace(network, outputs={name: cast(value, FLOAT) for name, value in outputs.items()})


def _data(op: Op) -> list[Value]:
    """The float operands whose type the op's own follows: not a Resize's scales, for one."""
    if op.kind not in HEAVY | _EXACT | _ROUNDING:
        return []
    own = semantics.type_variable(op.kind, op.kind == "Where")
    return [
        value
        for position, value in enumerate(op.inputs)
        if value and value.dtype == FLOAT and semantics.type_variable(op.kind, position) == own
    ]


def _fits(value: Value) -> bool:
    """False for a constant that fp16 would turn into infinities or, like an epsilon, into zeros."""
    if value.const is None or not value.const.size:
        return True
    peak = max(value.const.max(), -value.const.min())
    return bool(peak == 0 or np.finfo(HALF).tiny <= peak <= HALF_MAX or np.isinf(peak))
