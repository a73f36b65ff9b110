"""Non-maximum suppression."""

from itertools import accumulate

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim, product, smaller
from mxtrt.export.primitives import NO_BOX, select, suppress
from mxtrt.export.values import FLOAT, INT32, Value
from mxtrt.ops.boxes import BoxFormat, center_and_size, column, to_corners
from mxtrt.ops.registry import lowering


@lowering("_contrib_box_nms", "_contrib_box_non_maximum_suppression", "_npx_box_nms")
def box_nms(
    g: Builder,
    data: Value,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: BoxFormat = "corner",
    out_format: BoxFormat = "corner",
    _rows: int | None = None,
    _axis: int = -2,
) -> Value:
    """A rewrite sets `_rows`, where only so many of the result along `_axis` are used."""
    _rows = _rows if g.axis(data, _axis) == data.rank - 2 else None
    *batch, length, width = data.shape
    if not 0 <= coord_start <= int(width) - 4 or not 0 <= score_index < width or id_index >= width:
        raise ValueError(f"coord_start, score_index and id_index must lie in rows of {width}")
    if topk == 0:
        return g.slice(data, -2, 0, _rows)
    table = g.reshape(data, [product(batch), length, width])

    scores = column(g, table, score_index)
    if id_index >= 0:
        scores = g.Where(g.Equal(column(g, table, id_index), background_id), -np.inf, scores)
    _, picks = select(g, [scores], candidates(topk, length), valid_thresh)
    rows = g.take_rows(table, picks)

    boxes = g.slice(rows, 2, coord_start, coord_start + 4)
    corners = boxes if in_format == "corner" else to_corners(g, boxes)
    if in_format != out_format:
        converted = corners if out_format == "corner" else g.concat(center_and_size(g, boxes), 2)
        # MXNet takes a negative first coordinate for padding, and leaves that box as it is.
        boxes = g.Where(g.slice(boxes, 2, 0, 1) < 0, boxes, converted)
        parts = [g.slice(rows, 2, 0, coord_start), boxes, g.slice(rows, 2, coord_start + 4)]
        rows = g.concat(parts, 2)
    ids = None if force_suppress or id_index < 0 else g.cast(column(g, rows, id_index), INT32)
    kept = survivors(g, rows, corners, picks, ids, overlap_thresh, _rows)
    kept = padded(g, kept, length, _rows)
    return g.reshape(kept, [*batch, *kept.shape[1:]])


@lowering("_mxtrt_class_nms")
def class_nms(
    g: Builder,
    *parts: Value,
    rank: int = 3,
    overlap_thresh: float,
    valid_thresh: float,
    topk: int,
    force_suppress: bool,
    _rows: int | None = None,
) -> Value:
    """box_nms on rows (class, score, box) for every class and box, without making those rows.

    The parts are pairs: scores (batch, ..., classes), then boxes (batch, ..., 4).
    """
    if any(part.rank != rank for part in parts):
        raise ValueError(f"scores and boxes must have {rank} dimensions")
    batch, classes = parts[0].shape[0], parts[0].shape[-1]
    scores = [g.reshape(part, [batch, -1, classes]) for part in parts[::2]]
    boxes = [g.reshape(part, [batch, -1, 4]) for part in parts[1::2]]
    sizes = [block.shape[1] for block in scores]
    *starts, total = accumulate(sizes, initial=0)
    best, picks = select(g, scores, candidates(topk, total * classes), valid_thresh)

    # A pick is start * classes + class * size + box, with the start and size of its block.
    start, size = g.tensor(0, INT32), g.tensor(sizes[0], INT32)
    for first, count in zip(starts[1:], sizes[1:]):
        reached = picks >= first * classes
        start, size = g.Where(reached, first, start), g.Where(reached, count, size)
    within = picks - start * classes
    ids = within / size
    corners = g.take_rows(g.concat(boxes, 1), start + within - ids * size)

    rows = g.concat([g.unsqueeze(g.cast(ids, FLOAT), 2), g.unsqueeze(best, 2), corners], 2)
    kept = survivors(
        g, rows, corners, picks, None if force_suppress else ids, overlap_thresh, _rows
    )
    return padded(g, kept, total * classes, _rows)


def candidates(topk: int, length: Dim) -> Dim:
    """How many of `length` boxes enter suppression. A `topk` below 1 admits all."""
    if topk < 1:
        return length
    return min(topk, length) if isinstance(length, int) else topk


def survivors(
    g: Builder,
    rows: Value,
    corners: Value,
    picks: Value,
    ids: Value | None,
    threshold: float,
    limit: int | None = None,
) -> Value:
    """The first `limit` of `rows` that suppression keeps, then rows of -1.

    `picks` is what `select` returned for these rows. Boxes with different `ids` never collide.
    """
    return rows_at(g, rows, surviving_places(g, corners, picks, ids, threshold, limit))


def surviving_places(
    g: Builder,
    corners: Value,
    picks: Value,
    ids: Value | None,
    threshold: float,
    limit: int | None = None,
) -> Value:
    """Where the rows of `survivors` come from: int32 places among `picks`, then -1."""
    count = int(picks.shape[1])
    groups = g.Where(picks < 0, NO_BOX, ids or g.const(0, INT32))
    return suppress(g, corners, groups, threshold, min(count, limit or count))


def rows_at(g: Builder, table: Value, places: Value) -> Value:
    """Rows of `table` (batch, N, W). The place -1 gives a row of -1."""
    return g.Where(g.unsqueeze(places, 2) < 0, -1, g.take_rows(table, places))


def padded(g: Builder, rows: Value, length: Dim, limit: int | None = None) -> Value:
    """`rows` filled up with -1 to `length` rows, or to `limit` where that is fewer."""
    batch, count, width = rows.shape
    wanted = length if limit is None else smaller(length, limit)
    rows = g.slice(rows, 1, 0, smaller(count, wanted))
    if limit is not None and limit <= count:
        return rows
    return g.concat([rows, g.full([batch, wanted - rows.shape[1], width], -1)], 1)
