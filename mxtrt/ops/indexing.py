"""Operators that choose elements by index or by condition."""

from mxtrt.export.builder import Builder
from mxtrt.export.values import Value
from mxtrt.ops.arithmetic import common_shape
from mxtrt.ops.casts import truth
from mxtrt.ops.registry import lowering


@lowering("where")
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A condition with one dimension chooses whole rows."""
    chosen = truth(g, condition)
    if condition.rank == 1 < x.rank:
        shape = common_shape([x, y])
        chosen = g.reshape(chosen, [*chosen.shape, *[1] * (x.rank - 1)])
    else:
        shape = common_shape([x, y, condition])
    return g.Where(chosen, x, y, shape=shape)
