"""What the parts of a network look like at the ends of its ranges."""

import math
from collections.abc import Mapping
from typing import Any

from mxtrt.export.partition import Part
from mxtrt.export.precision import HEAVY
from mxtrt.export.values import Network, Op, Value
from mxtrt.program import KERNELS, MXNET
from mxtrt.shapes import Ranges, Shape, ShapeRange


def buffer_ranges(parts: list[Part], ranges: Ranges) -> Ranges:
    """The shapes that each engine input takes while the model's inputs keep within `ranges`."""
    crossing = {name: value for part in parts for name, value in part.network.inputs.items()}
    found = {n: ShapeRange.exactly(v.extents) for n, v in crossing.items() if v.is_static}  # type: ignore[arg-type]
    if crossing.keys() - found.keys() - ranges.keys():
        corners = [_shapes(parts, {n: r[i] for n, r in ranges.items()}) for i in range(3)]
        for name in crossing:
            sizes = [sorted(three) for three in zip(*(corner[name] for corner in corners))]
            found[name] = ShapeRange(*(tuple(three[i] for three in sizes) for i in range(3)))
    return found | ranges


def least_above_one_pixel(network: Network, ranges: Ranges) -> dict[str, Shape] | None:
    """Input shapes from which on no layer's result is as small as its bias: one pixel or row.

    Those are the ranges' least or, as with a classifier, the same with a batch of two.
    """
    for batch in 1, 2:
        least = {
            name: (*(min(max(n, batch), top) for n, top in zip(low[:1], high)), *low[1:])
            for name, (low, _, high) in ranges.items()
        }
        if not _has_one_pixel(network, least):
            return least
    return None


def _has_one_pixel(network: Network, shapes: Mapping[str, Shape]) -> bool:
    if not any(op.kind in HEAVY for op in network.ops):
        return False
    try:
        smallest = _at_sizes(network, shapes)
    except ValueError:  # it cannot take so little, and the least that it takes is unknown
        return True
    return any(_is_one_pixel(op) for op in smallest.ops if op.kind in HEAVY)


def _is_one_pixel(op: Op) -> bool:
    sizes: list[Any] = list(op.outputs[0].extents)
    if not sizes or not op.outputs[0].is_static:
        return True
    del sizes[1 if op.kind.startswith("Conv") else -1]
    return min(sizes, default=0) < 1 or math.prod(sizes) == 1


def _shapes(parts: list[Part], given: Mapping[str, Shape]) -> dict[str, Any]:
    """Every buffer's shape."""
    shapes: dict[str, Any] = dict(given)
    for part in parts:
        outputs = _at_sizes(part.network, shapes).outputs
        shapes.update((name, value.extents) for name, value in outputs.items())
    return shapes


def _at_sizes(network: Network, shapes: Mapping[str, Shape]) -> Network:
    """The ops emitted again, on inputs of fixed sizes."""
    g = network.g

    def visit(op: Op, inputs: list[Any]) -> tuple[Value, ...]:
        if op.kind in KERNELS:
            shape = inputs[0].shape[0], op.attrs["count"]
            return tuple(g.input(value.dtype, shape) for value in op.outputs)
        of_sizes = op.kind == "Shape" or not all(value.is_static for value in op.outputs)
        foldable = op.kind != MXNET and all(value.const is not None for value in inputs if value)
        if of_sizes or foldable:
            return g.op(op.kind, *inputs, outputs=len(op.outputs), **op.attrs)
        return g.copy(op, inputs)

    inputs = {name: g.input(value.dtype, shapes[name]) for name, value in network.inputs.items()}
    return network.rebuild(visit, inputs)
