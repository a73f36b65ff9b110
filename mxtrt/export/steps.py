"""Steps are the ops whose result can jump when an operand is rounded: floors and comparisons."""

from collections.abc import Collection, Iterable

from mxtrt.export.values import FLOAT, Network, Op, Value

# These only move or choose values.
MOVES = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
    *("GlobalMaxPool", "Identity", "MaxPool", "Relu", "Reshape", "Slice", "SpaceToDepth", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_STEPS = {
    *("ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less"),
    *("LessOrEqual", "Mod", "Round", "Sign"),
}


def is_step(op: Op) -> bool:
    return op.kind in _STEPS or (op.kind == "Cast" and op.outputs[0].dtype != FLOAT)


def leading_to(network: Network, ends: Iterable[Value], through: Collection[str]) -> set[Value]:
    """`ends`, and the values that reach one of them by ops of the kinds in `through` alone."""
    found = set(ends)
    for op in reversed(network.ops):
        if op.kind in through and found.intersection(op.outputs):
            found.update(op.operands)
    return found
