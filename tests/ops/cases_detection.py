"""Boxes, suppression, SSD's head, proposals, region pooling and deformable convolution."""

import numpy as np

from tests.ops.harness import Input, Weight, case, integers, uniform
from tests.ops.several import fixed


def corners(rng, shape, extent=1.0):
    """Boxes that crowd each other."""
    low = rng.uniform(0, 0.5, (*shape[:-1], 2))
    return (np.concatenate([low, low + rng.uniform(0.1, 0.5, low.shape)], -1) * extent).astype("f4")


def distinct(rng, shape):
    """Scores in (0, 1), well apart."""
    count = int(np.prod(shape))
    return ((rng.permutation(count) + 0.5) / count).reshape(shape).astype("f4")


def tied(rng, shape):
    return (rng.integers(0, 4, shape) / 4).astype("f4")


def detections(scores=distinct, coord_start=2, score_index=1, id_index=0):
    """Rows for box_nms, with the classes -1 to 2."""

    def draw(rng, shape):
        rows = rng.uniform(0, 1, shape).astype("f4")
        if id_index >= 0:
            rows[..., id_index] = rng.integers(-1, 3, shape[:-1])
        rows[..., score_index] = scores(rng, shape[:-1])
        rows[..., coord_start : coord_start + 4] = corners(rng, shape)
        return rows

    return draw


def first_image_empty(rng, shape):
    rows = detections()(rng, shape)
    rows[0, :, 1] = 0
    return rows


def regions(extent, images=2, lowest=-1):
    """Regions of every size, some partly or wholly outside the picture."""

    def draw(rng, shape):
        low = rng.uniform(-0.3, 1.1, (shape[0], 2)) * extent
        high = low + np.exp(rng.uniform(-4, 0.5, low.shape)) * extent
        low[0], high[0] = 0.3, extent * 0.97
        image = rng.integers(lowest, images, (shape[0], 1))
        image[0] = 0
        return np.concatenate([image, low, high], 1).astype("f4")

    return draw


def image_info(rng, shape):
    """Height, width and scale. The picture is smaller than the feature maps below cover."""
    return (np.array([70, 90, 1.2]) - rng.uniform(0, 1, shape) * [20, 20, 0.5]).astype("f4")


def box_nms(shape, resized=None, draw=None, **attrs):
    return case("_contrib_box_nms", Input(shape, resized, draw or detections()), **attrs)


def multibox_detection(batch, count, resized=(None, None), scores=distinct, **attrs):
    def shapes(batch, count):
        return [(batch, 4, count), (batch, count * 4), (1, count, 4)]

    others = shapes(resized[0] or batch, resized[1] or count)
    draws = [scores, uniform(-2, 2), corners]
    inputs = map(Input, shapes(batch, count), others, draws)
    return case("_contrib_MultiBoxDetection", *inputs, **attrs)


def proposal(op, size, resized=None, scales=(1, 3), ratios=(0.5, 1, 2), **attrs):
    def shapes(batch, height, width):
        kinds = len(scales) * len(ratios)
        return [(batch, 2 * kinds, height, width), (batch, 4 * kinds, height, width), (batch, 3)]

    draws = [distinct, uniform(-0.7, 0.7), image_info]
    inputs = map(Input, shapes(*size), shapes(*resized or size), draws)
    slots = 1 + attrs.get("output_score", False)
    return case(op, *inputs, slots=slots, scales=scales, ratios=ratios, **attrs)


def pooled(op, channels, size=(9, 12), resized=(13, 10), spatial_scale=0.25, lowest=-1, **attrs):
    data = Input((2, channels, *size), (3, channels, *resized))
    rois = Input((14, 5), (9, 5), regions(max(size) / spatial_scale, lowest=lowest))
    return case(op, data, rois, spatial_scale=spatial_scale, **attrs)


def on_edges(op, channels, **attrs):
    """Regions whose bins end on the borders of cells, where the last bit of a product decides."""
    spans = [(start, start + width) for start in range(-30, 10, 3) for width in range(1, 64)]
    rois = np.array([(0, start, 0, end, 7) for start, end in spans], "f4")
    data = Input((1, channels, 4, 24), (2, channels, 4, 25), uniform(1, 2))
    return case(op, data, fixed(rois), **attrs)


def deformable(modulated, kernel=(3, 3), size=(2, 7, 8), resized=(3, 9, 6), **attrs):
    def shape(channels, batch, *sides):
        defaults = {"pad": (0, 0), "dilate": (1, 1), "stride": (1, 1)}
        each = zip(sides, kernel, *(attrs.get(key, value) for key, value in defaults.items()))
        return (
            batch,
            channels,
            *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, p, d, s in each),
        )

    taps = kernel[0] * kernel[1] * attrs.get("num_deformable_group", 1)
    operands = [
        Input((size[0], 4, *size[1:]), (resized[0], 4, *resized[1:])),
        Input(shape(2 * taps, *size), shape(2 * taps, *resized)),
        *[Input(shape(taps, *size), shape(taps, *resized), uniform(0, 2))] * modulated,
        Weight((6, 4 // attrs.get("num_group", 1), *kernel)),
        *[Weight((6,))] * (not attrs.get("no_bias")),
    ]
    op = f"_contrib_{'Modulated' * modulated}DeformableConvolution"
    return case(op, *operands, kernel=kernel, num_filter=6, since=10700 * modulated, **attrs)


GROUPED = {"stride": (2, 1), "dilate": (1, 2), "num_group": 2, "num_deformable_group": 2}

CASES = [
    box_nms((30, 6)),
    box_nms((2, 40, 6), (3, 9, 6), id_index=0, topk=20, overlap_thresh=0.3, valid_thresh=0.1),
    box_nms((3, 25, 6), (2, 25, 6), first_image_empty, id_index=0, force_suppress=True),
    box_nms((2, 3, 20, 6), (1, 4, 20, 6), id_index=0, background_id=1, out_format="center"),
    box_nms((2, 50, 6), None, detections(tied), id_index=0, topk=30),
    box_nms((2, 20, 7), None, detections(distinct, 1, 6, -1), coord_start=1, score_index=6),
    box_nms((2, 20, 6), in_format="center"),
    box_nms((2, 20, 6), in_format="center", out_format="center", overlap_thresh=0.2),
    box_nms((2, 5, 6), topk=0),
    box_nms((1, 4200, 6), topk=3900, overlap_thresh=0.8),
    case(
        "_contrib_box_decode",
        Input((2, 7, 4), (3, 5, 4)),
        Input((1, 7, 4), (1, 5, 4), corners),
        since=10600,
    ),
    case(
        "_contrib_box_decode",
        Input((2, 7, 4), (3, 7, 4)),
        Weight((1, 7, 4), corners),
        since=10600,
        **{"std0": 0.1, "std1": 0.2, "std2": 0.3, "std3": 0.4, "clip": 0.2, "format": "corner"},
    ),
    case(
        "_contrib_box_encode",
        Input((2, 7), (3, 5), integers(-1, 2)),
        Input((2, 7), (3, 5), integers(0, 3)),
        Input((2, 7, 4), (3, 5, 4), corners),
        Input((2, 3, 4), (3, 4, 4), corners),
        Weight((4,)),
        Weight((4,), uniform(0.1, 0.3)),
        slots=2,
        since=10600,
    ),
    case("_contrib_box_iou", Input((2, 3, 4), (1, 5, 4), corners), Input((6, 4), (2, 4), corners)),
    case("_contrib_box_iou", *[Input((5, 4), None, corners)] * 2, format="center"),
    case(
        "_contrib_MultiBoxPrior",
        Input((1, 2, 3, 5), (2, 2, 4, 3)),
        sizes=(0.2, 0.7),
        ratios=(1, 2, 0.5),
        clip=True,
    ),
    case(
        "_contrib_MultiBoxPrior",
        Input((1, 2, 3, 5), (1, 2, 4, 3)),
        steps=(0.1, 0.3),
        offsets=(0.2, 0.9),
    ),
    multibox_detection(2, 40, (3, None), threshold=0.7),
    multibox_detection(2, 60, (3, 8), nms_topk=12, threshold=0.6, nms_threshold=0.3, clip=False),
    multibox_detection(1, 30, force_suppress=True, variances=(0.2, 0.1, 0.3, 0.4), background_id=1),
    multibox_detection(2, 30, (1, 20), nms_threshold=0, threshold=0.8),
    proposal(
        "_contrib_Proposal", (1, 5, 6), (1, 7, 8), rpn_post_nms_top_n=20, rpn_pre_nms_top_n=200
    ),
    proposal(
        "_contrib_MultiProposal",
        (2, 5, 6),
        (3, 6, 7),
        rpn_pre_nms_top_n=50,
        rpn_post_nms_top_n=60,
        threshold=0.4,
        output_score=True,
    ),
    proposal("_contrib_MultiProposal", (2, 9, 12), feature_stride=8, iou_loss=True, rpn_min_size=7),
    pooled("_contrib_ROIAlign", 3, pooled_size=(3, 4), sample_ratio=2),
    pooled("_contrib_ROIAlign", 3, pooled_size=(2, 2), sample_ratio=1, spatial_scale=1),
    pooled("_contrib_ROIAlign", 3, pooled_size=(3, 2)),
    pooled("_contrib_ROIAlign", 3, pooled_size=(2, 3), sample_ratio=3),
    pooled("_contrib_ROIAlign", 3, pooled_size=(3, 4), sample_ratio=2, aligned=True, since=10700),
    pooled("_contrib_ROIAlign", 12, pooled_size=(2, 3), position_sensitive=True),
    pooled("ROIPooling", 3, since=10700, pooled_size=(3, 4)),
    pooled("ROIPooling", 2, (20, 90), (70, 30), lowest=0, pooled_size=(2, 1), spatial_scale=1),
    pooled("_contrib_PSROIPooling", 18, lowest=0, output_dim=2, pooled_size=3, spatial_scale=0.23),
    pooled(
        "_contrib_PSROIPooling",
        8,
        lowest=0,
        output_dim=2,
        pooled_size=3,
        group_size=2,
        spatial_scale=0.23,
    ),
    on_edges("_contrib_PSROIPooling", 49, output_dim=1, pooled_size=7, spatial_scale=0.25),
    on_edges("_contrib_PSROIPooling", 9, output_dim=1, pooled_size=3, spatial_scale=0.23),
    on_edges("_contrib_ROIAlign", 1, pooled_size=(1, 7), spatial_scale=1),
    on_edges("_contrib_ROIAlign", 1, pooled_size=(1, 7), spatial_scale=1, sample_ratio=1),
    on_edges("ROIPooling", 1, pooled_size=(1, 7), spatial_scale=0.5, since=10700),
    deformable(False, pad=(1, 1)),
    deformable(False, (2, 3), no_bias=True, **GROUPED),
    deformable(True, pad=(1, 1), layout="NCHW"),
    deformable(True, (3, 2), pad=(0, 2), no_bias=True, **GROUPED),
]
