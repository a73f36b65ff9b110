"""The anchors and the detection head of SSD."""

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import smaller
from mxtrt.export.primitives import select
from mxtrt.export.values import FLOAT, INT32, Value
from mxtrt.ops.boxes import cell_grid, center_and_size, column, decode
from mxtrt.ops.nms import candidates, rows_at, surviving_places
from mxtrt.ops.registry import lowering


@lowering("_contrib_MultiBoxPrior", "MultiBoxPrior", "_npx_multibox_prior")
def multibox_prior(
    g: Builder,
    data: Value,
    *,
    sizes: tuple[float, ...] = (1.0,),
    ratios: tuple[float, ...] = (1.0,),
    clip: bool = False,
    steps: tuple[float, ...] = (-1.0, -1.0),
    offsets: tuple[float, ...] = (0.5, 0.5),
) -> Value:
    if data.rank < 4 or not sizes or not ratios or len(steps) != 2 or len(offsets) != 2:
        raise ValueError("needs an image, a size, a ratio, two steps and two offsets")
    if steps[0] * steps[1] < 0:
        raise ValueError("steps must give both directions or neither")
    height, width = data.shape[2:4]
    step = 1 / g.tensor([width, height], FLOAT) if min(steps) <= 0 else steps[::-1]
    centers = (cell_grid(g, data) + offsets[::-1]) * step

    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    extents = np.array([size * np.sqrt([ratio, 1 / ratio]) for size, ratio in kinds])
    half = g.const(extents / 2) * g.tensor([height, 1], FLOAT) / g.tensor([width, 1], FLOAT)
    boxes = g.reshape(g.concat([centers - half, centers + half], 3), [1, -1, 4])
    return g.Clip(boxes, 0, 1) if clip else boxes


@lowering(
    "_contrib_MultiBoxDetection",
    "MultiBoxDetection",
    "_npx_multibox_detection",
    ignores=["background_id"],  # MXNet always takes class 0 for the background
)
def multibox_detection(
    g: Builder,
    cls_prob: Value,
    loc_pred: Value,
    anchor: Value,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Value:
    """Unlike box_nms, this leaves a dropped row in its place, and sets only its class to -1."""
    batch, classes, length = cls_prob.shape
    if int(classes) < 2 or len(variances) != 4:
        raise ValueError("needs a class besides the background, and four variances")
    center, size = center_and_size(g, g.reshape(anchor, [1, length, 4]))
    boxes = decode(g, g.reshape(loc_pred, [batch, length, 4]), center, size, variances)
    objects = g.slice(cls_prob, 1, 1)
    ids = g.cast(g.ArgMax(objects, axis=1, keepdims=0), FLOAT)
    scores = g.ReduceMax(objects, axes=[1], keepdims=0)
    parts = [g.unsqueeze(ids, 2), g.unsqueeze(scores, 2), g.Clip(boxes, 0, 1) if clip else boxes]
    table, floor = g.concat(parts, 2), max(_just_below(threshold), -1)
    if not 0 < nms_threshold <= 1:
        return rows_at(g, table, _places_of(g, scores > floor))

    count = candidates(nms_topk, length)
    _, picks = select(g, [scores], count, floor)
    best = rows_at(g, table, picks)
    groups = None if force_suppress else g.cast(column(g, best, 0), INT32)
    kept = surviving_places(g, g.slice(best, 2, 2), picks, groups, _just_below(nms_threshold))
    ids = _scatter(g, g.take_rows(column(g, best, 0), kept), kept)
    best = g.concat([g.unsqueeze(ids, 2), g.slice(best, 2, 1)], 2)
    if count == length:
        return best

    # Past the best rows, MXNet leaves what it had before it sorted.
    rest = rows_at(g, g.slice(table, 2, 1), _places_of(g, scores > floor))
    rest = g.concat([g.full([batch, length, 1], -1), rest], 2)
    merged = g.concat([g.slice(best, 1, 0, smaller(count, length)), g.slice(rest, 1, count)], 1)
    return g.reshape(merged, [batch, length, 6])


def _just_below(limit: float) -> float:
    """Above this float32 means at least `limit`. It is never subnormal: a GPU may flush those."""
    below = np.nextafter(np.float32(limit), np.float32(-np.inf))
    return float(below if limit else -np.finfo(np.float32).tiny)


def _places_of(g: Builder, chosen: Value) -> Value:
    """The indices at which each row of `chosen` is true, in order, then -1."""
    ranks = g.cast(g.CumSum(g.cast(chosen, FLOAT), 1), INT32)
    indices = g.expand(g.arange(chosen.shape[1], INT32), chosen.shape)
    return _scatter(g, indices, g.Where(chosen, ranks - 1, -1))


def _scatter(g: Builder, values: Value, places: Value) -> Value:
    """Rows of -1 with `values` put at `places`. A value whose place is -1 is dropped."""
    batch, length = values.shape
    blank = g.full([batch, length + 1], -1, values.dtype)
    return g.reshape_like(
        g.slice(g.ScatterElements(blank, places + 1, values, axis=1), 1, 1), values
    )
