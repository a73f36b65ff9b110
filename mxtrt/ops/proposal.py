"""The region proposals of Faster R-CNN. Their boxes count pixels: both corners are inside."""

import math
from collections.abc import Sequence

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.primitives import select
from mxtrt.export.values import FLOAT, INT32, Value
from mxtrt.ops.boxes import cell_grid, center_and_size, column, decode, halves
from mxtrt.ops.nms import candidates, surviving_places
from mxtrt.ops.registry import lowering

_LAST_PIXEL = [0.0, 0.0, 1.0, 1.0]  # added to a box, this gives its outline


@lowering("_contrib_MultiProposal", "_contrib_Proposal", "Proposal")
def proposal(
    g: Builder,
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: tuple[float, ...] = (4, 8, 16, 32),
    ratios: tuple[float, ...] = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> Sequence[Value]:
    batch, channels, height, width = cls_prob.shape
    kinds = len(scales) * len(ratios)
    if channels != 2 * kinds or rpn_post_nms_top_n < 1:
        raise ValueError(f"needs {2 * kinds} channels of scores, and a positive rpn_post_nms_top_n")
    scores = g.move_axis(g.slice(cls_prob, 1, kinds), 1, 3)
    deltas = g.reshape(g.move_axis(bbox_pred, 1, 3), [batch, height, width, kinds, 4])
    info = g.reshape(im_info, [batch, 1, 1, 1, 3])
    image, scale = g.Gather(info, [1, 0], axis=4), g.slice(info, 4, 2)

    cells = cell_grid(g, cls_prob)
    anchors = g.concat([cells, cells], 3) * feature_stride + _anchors(
        feature_stride, scales, ratios
    )
    if iou_loss:
        boxes = anchors + deltas
    else:
        boxes = decode(g, deltas, *center_and_size(g, anchors + _LAST_PIXEL), [1]) - _LAST_PIXEL
    boxes = g.Relu(g.Min(boxes, g.concat([image, image], 4) - 1))

    def either(flags: Value) -> Value:
        return column(g, flags, 0) | column(g, flags, 1)

    # A box that is small or in the image's padding scores -1, and a small one is enlarged.
    low, high = halves(g, boxes)
    small = either(high - low + 1 < scale * rpn_min_size)
    scores = g.Where(small | either((cells + 1) * feature_stride > image), -1, scores)
    margin = scale * (rpn_min_size / 2) * [-1.0, -1.0, 1.0, 1.0]
    boxes = g.Where(g.unsqueeze(small, 4), boxes + margin, boxes)

    length = height * width * kinds
    count = candidates(rpn_pre_nms_top_n, length)
    scores, picks = select(g, [g.reshape(scores, [batch, length])], count)
    boxes = g.take_rows(g.reshape(boxes, [batch, length, 4]), picks)
    kept = surviving_places(g, boxes + _LAST_PIXEL, picks, None, threshold, rpn_post_nms_top_n)

    # Too few survivors are repeated in turn.
    found = g.cast(g.ReduceSum(g.cast(kept >= 0, FLOAT), [1]), INT32)
    turns, found = g.arange(rpn_post_nms_top_n, INT32), g.Max(found, 1)
    kept = g.take_rows(kept, turns - turns / found * found)
    images = g.expand(g.reshape(g.arange(batch), [batch, 1, 1]), [*kept.shape, 1])
    rois = g.reshape(g.concat([images, g.take_rows(boxes, kept)], 2), [-1, 5])
    return [rois, g.reshape(g.take_rows(scores, kept), [-1, 1])] if output_score else [rois]


def _anchors(stride: int, scales: Sequence[float], ratios: Sequence[float]) -> np.ndarray:
    """The boxes around the first cell. Their sides are rounded before they are scaled."""
    sides = []
    for ratio in np.array(ratios, np.float32):
        width = math.floor(math.sqrt(math.floor(np.float32(stride**2) / ratio)) + 0.5)
        height = math.floor(np.float32(width) * ratio + np.float32(0.5))
        sides += [(width * scale, height * scale) for scale in scales]
    reach = (np.array(sides) - 1) / 2
    return (stride - 1) / 2 + np.concatenate([-reach, reach], axis=1)
