"""The two steps that run as CUDA kernels of ours, and their forms in standard ONNX.

TensorRT-RTX has no NMS layer, a Loop cannot be captured in a CUDA graph, and TopK is slow on long
rows and stops at 3,840. The portable forms serve exported ONNX, plain plans and the CPU.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim
from mxtrt.export.values import BOOL, FLOAT, INT32, INT64, Body, Network, Op, Value
from mxtrt.program import SELECT, SUPPRESS

NO_BOX = -(2**31)
_TOPK_LIMIT = 3840


def select(
    g: Builder, blocks: Sequence[Value], count: Dim, floor: float | None = None
) -> tuple[Value, ...]:
    """The `count` best scores of each row, best first, and their int32 indices.

    A block is float32 (rows, N), or (rows, N, C), which counts as its transpose flattened. A row
    is its blocks end to end. The lower index wins a tie. Only scores above `floor` are taken:
    the places left over have index -1 and score 0.
    """
    shape = [blocks[0].shape[0], int(count)]
    attrs = {"count": int(count), "floor": floor, "serial": next(g.primitives)}
    return g.emit(SELECT, blocks, attrs, [(FLOAT, shape), (INT32, shape)])


def suppress(g: Builder, boxes: Value, groups: Value, threshold: float, count: Dim) -> Value:
    """Greedy suppression: the int32 indices of each row's first `count` survivors, then -1.

    `boxes` is float32 (rows, K, 4) corners, best first. `groups` is int32 (rows, K): a box removes
    the later ones of its group whose IoU with it is above `threshold`. The group NO_BOX marks
    a place that holds no box.
    """
    attrs = {"count": int(count), "threshold": threshold, "serial": next(g.primitives)}
    return g.emit(SUPPRESS, [boxes, groups], attrs, [(INT32, [boxes.shape[0], int(count)])])[0]


def portable(network: Network) -> Network:
    """`network` with every primitive spelled out in standard operators."""

    def visit(op: Op, inputs: list[Any]) -> Sequence[Value] | Value | None:
        form: Any = {SELECT: _select, SUPPRESS: _suppress}.get(op.kind)
        attrs = {key: value for key, value in op.attrs.items() if key != "serial"}
        return form(network.g, *inputs, **attrs) if form else None

    return network.rebuild(visit)


def _select(g: Builder, *blocks: Value, count: int, floor: float | None) -> tuple[Value, Value]:
    rows = blocks[0].shape[0]
    flat = [g.reshape(g.move_axis(block, 1, -1), [rows, -1]) for block in blocks]
    scores, lowest = g.concat(flat, 1), -np.inf
    length = scores.shape[1]
    if floor is not None:
        scores = g.Where(scores > floor, scores, lowest)  # NaN goes too
    if not isinstance(length, int) or length < count:
        scores = g.concat([scores, g.full([rows, count], lowest)], 1)

    found: list[tuple[Value, Value]] = []
    for start in range(0, count, _TOPK_LIMIT):
        if found:
            taken = found[-1][1]
            scores = g.ScatterElements(scores, taken, g.full(taken.shape, lowest), axis=1)
        size = min(_TOPK_LIMIT, count - start)
        found.append(g.TopK(scores, [size], axis=1, outputs=2, shape=[rows, size]))
    values, indices = (g.concat(parts, 1) for parts in zip(*found))
    indices = g.cast(indices, INT32)
    real = indices < length if floor is None else values > floor
    return g.Where(real, values, 0), g.Where(real, indices, -1)


def _suppress(g: Builder, boxes: Value, groups: Value, *, count: int, threshold: float) -> Value:
    """Each turn of the loop keeps the first box still alive in every row."""

    def area(of: Value) -> Value:
        sides = g.Relu(g.slice(of, 2, 2, 4) - g.slice(of, 2, 0, 2))
        return g.Squeeze(g.slice(sides, 2, 0, 1) * g.slice(sides, 2, 1, 2), [2])

    rows, areas, places = groups.shape[0], area(boxes), g.arange(groups.shape[1], INT32)
    turn, going = g.input(INT64, []), g.input(BOOL, [])
    alive, kept = g.input(FLOAT, groups.shape), g.input(INT32, [rows, count])

    first = g.cast(g.ArgMax(alive, axis=1), INT32)
    due = g.Equal(g.arange(count, INT32), g.cast(turn, INT32)) & (g.take_rows(alive, first) > 0)
    box = g.take_rows(boxes, first)
    low = g.Max(g.slice(boxes, 2, 0, 2), g.slice(box, 2, 0, 2))
    high = g.Min(g.slice(boxes, 2, 2, 4), g.slice(box, 2, 2, 4))
    common = area(g.concat([low, high], 2))
    overlaps = common / (g.take_rows(areas, first) + areas - common) > threshold
    gone = (overlaps & g.Equal(groups, g.take_rows(groups, first))) | g.Equal(places, first)

    captured = tuple(v for v in (boxes, groups, areas, places) if v.const is None)
    after = (going, g.Where(gone, 0, alive), g.Where(due, first, kept))
    body = Body((turn, going, alive, kept), after, captured)
    state = [g.cast(groups > NO_BOX, FLOAT), g.full([rows, count], -1, INT32)]
    types = [(value.dtype, value.shape) for value in state]
    return g.emit("Loop", [g.const(count), g.const(True), *state], {"body": body}, types)[1]
