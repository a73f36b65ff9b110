"""Properties and refusals of the detection operators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.errors import GraphError, UnsupportedGraphError
from mxtrt.graph.execute import run_in_mxnet
from mxtrt.ops.lower import StaticShapesOnly, lower
from tests.ops import cases_detection as rows
from tests.ops.harness import Input, Weight, assert_same, case, check, run_onnx, to_onnx

formats = st.sampled_from(["corner", "center"])
scorings = st.sampled_from([rows.distinct, rows.tied])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def ours(row):
    return run_onnx(to_onnx(row.graph, row.shapes), row.feeds())


def fixed(values):
    array = np.array(values, "f4")
    return Input(array.shape, draw=lambda rng, shape: array)


@given(
    batch=st.lists(st.integers(1, 3), max_size=2),
    length=st.integers(1, 40),
    layout=st.sampled_from([(2, 1, 0), (0, 4, 5), (1, 0, -1), (3, 2, 1)]),
    scores=scorings,
    attrs=st.fixed_dictionaries(
        {},
        optional={
            "overlap_thresh": st.sampled_from([0, 0.2, 0.7, 1]),
            "valid_thresh": st.sampled_from([-1, 0.25, 0.6, 2]),
            "topk": st.integers(-1, 45),
            "background_id": st.integers(-1, 2),
            "force_suppress": st.booleans(),
            "in_format": formats,
            "out_format": formats,
        },
    ),
)
def test_box_nms(batch, length, layout, scores, attrs):
    attrs.update(zip(("coord_start", "score_index", "id_index"), layout))
    resized = (
        *(size + 1 for size in batch),
        length + 7 * ("topk" in attrs and attrs["topk"] > 0),
        7,
    )
    check(rows.box_nms((*batch, length, 7), resized, rows.detections(scores, *layout), **attrs))


A, B, FAR, NOTHING = [0, 0, 10, 10], [1, 1, 10, 10], [50, 50, 60, 60], [-1] * 6


@pytest.mark.parametrize(
    ("images", "attrs", "expected"),
    [
        ([[[0, 0.8, *A], [1, 0.9, *A]]], {}, [[[1, 0.9, *A], [0, 0.8, *A]]]),
        ([[[0, 0.8, *A], [1, 0.9, *A]]], {"force_suppress": True}, [[[1, 0.9, *A], NOTHING]]),
        (
            [[[0, 0.9, *A], [0, 0.8, *B], [0, 0.7, *FAR]]],
            {"topk": 2},
            [[[0, 0.9, *A], NOTHING, NOTHING]],
        ),
        ([[[-1, 0.9, *A], [0, 0.8, *B]]], {}, [[[0, 0.8, *B], NOTHING]]),
        ([[[0, 0, *A]], [[0, 0.5, *A]]], {}, [[NOTHING], [[0, 0.5, *A]]]),
        ([[[0, np.nan, *A], [0, 0.5, *B]]], {}, [[[0, 0.5, *B], NOTHING]]),
    ],
    ids=["per class", "forced", "topk cuts first", "id of -1", "empty image", "NaN score"],
)
def test_box_nms_on_known_boxes(images, attrs, expected):
    row = case("_contrib_box_nms", fixed(images), id_index=0, **attrs)
    assert_same(ours(row), [np.array(expected, "f4")])
    check(row)


@given(length=st.integers(1, 30), topk=st.integers(-1, 35), count=st.integers(1, 35))
def test_asking_for_the_first_rows_changes_none(length, topk, count):
    [whole] = ours(rows.box_nms((2, length, 6), id_index=0, topk=topk))
    first = ours(rows.box_nms((2, length, 6), id_index=0, topk=topk, _rows=count))
    assert_same(first, [whole[:, :count]])


@given(
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    classes=st.integers(1, 4),
    scores=scorings,
    topk=st.sampled_from([-1, 3, 20]),
    force=st.booleans(),
)
def test_class_nms_is_box_nms_on_every_class_of_every_box(sizes, classes, scores, topk, force):
    pytest.importorskip("mxnet")
    attrs = {"overlap_thresh": 0.4, "valid_thresh": 0.2, "topk": topk, "force_suppress": force}
    parts = [
        Input((2, size, width), draw=draw)
        for size in sizes
        for width, draw in ((classes, scores), (4, rows.corners))
    ]
    row = case("_mxtrt_class_nms", *parts, **attrs)
    feeds = list(row.feeds().values())
    tiles = [
        np.dstack([np.full(boxes.shape[:2], kind, "f4"), block[..., kind], boxes])
        for block, boxes in zip(feeds[::2], feeds[1::2])
        for kind in range(classes)
    ]
    plain = case("_contrib_box_nms", fixed(np.concatenate(tiles, 1)), id_index=0, **attrs)
    assert_same(ours(row), run_in_mxnet(plain.graph, plain.feeds()))


@given(
    count=st.integers(1, 40),
    scores=scorings,
    threshold=st.sampled_from([0, 0.01, 0.5, 0.75, 2]),
    nms_threshold=st.sampled_from([-1, 0.1, 0.45, 1, 1.5]),
    nms_topk=st.integers(-1, 45),
    force_suppress=st.booleans(),
    clip=st.booleans(),
)
def test_multibox_detection(count, scores, **attrs):
    resized = (3, 20 if attrs["nms_topk"] > 0 else None)
    check(rows.multibox_detection(2, count, resized, scores, **attrs))


@pytest.mark.parametrize(("nms_threshold", "second"), [(0.5, -1), (0.5001, 0)])
def test_multibox_detection_counts_both_thresholds_as_reached(nms_threshold, second):
    anchors = fixed([[[0, 0, 1, 1], [0, 0, 1, 0.5]]])
    inputs = fixed([[[0, 0], [0.5, 0.25]]]), fixed([[0] * 8]), anchors
    row = case("_contrib_MultiBoxDetection", *inputs, threshold=0.25, nms_threshold=nms_threshold)
    assert ours(row)[0][0, :, :2].tolist() == [[0, 0.5], [second, 0.25]]
    check(row)


@given(
    ratios=st.lists(st.sampled_from([0.3, 0.5, 1, 1.5, 2]), min_size=1, max_size=3).map(tuple),
    rpn_pre_nms_top_n=st.integers(1, 200),
    rpn_post_nms_top_n=st.integers(1, 60),
    threshold=st.sampled_from([0.1, 0.7]),
    rpn_min_size=st.sampled_from([0, 16, 200]),
    feature_stride=st.sampled_from([14, 16, 32]),
    iou_loss=st.booleans(),
)
def test_proposal(**attrs):
    check(rows.proposal("_contrib_MultiProposal", (2, 5, 7), (1, 6, 8), output_score=True, **attrs))


@given(
    size=pairs(1, 20),
    pooled_size=pairs(1, 4),
    sample_ratio=st.integers(-1, 3),
    position_sensitive=st.booleans(),
)
@pytest.mark.parametrize(
    "centring", [{}, {"aligned": True, "since": 10700}], ids=["old", "aligned"]
)
def test_roi_align(centring, size, **attrs):
    channels = 2 * int(np.prod(attrs["pooled_size"]))
    check(rows.pooled("_contrib_ROIAlign", channels, size, **centring, **attrs))


@pytest.mark.parametrize(
    ("data", "regions", "by_products"),
    [
        ((1, 1024, 38, 50), 300, True),
        ((1, 256, 200, 336), 300, False),
        ((1, 1024, 50, 84), 2000, False),
    ],
)
def test_roi_align_multiplies_only_small_maps(data, regions, by_products):
    attrs = {"pooled_size": (14, 14), "spatial_scale": 0.0625, "sample_ratio": 2}
    row = case("_contrib_ROIAlign", Input(data), Input((regions, 5)), **attrs)
    kinds = {op.kind for op in lower(row.graph, row.shapes).network.ops}
    assert ("MatMul" in kinds) == by_products


@given(size=pairs(1, 80), pooled_size=pairs(1, 7))
def test_roi_pooling(size, pooled_size):
    check(rows.pooled("ROIPooling", 2, size, lowest=0, pooled_size=pooled_size))


def test_roi_pooling_rounds_the_edges_of_bins_as_mxnet_does():
    every_width = fixed([[0, 0.5, 0, 0.5 + width, 0] for width in range(130)])
    rising = fixed(np.arange(140).reshape(1, 1, 1, -1))
    check(case("ROIPooling", rising, every_width, pooled_size=(1, 7), spatial_scale=1))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("_contrib_ROIAlign", {"pooled_size": (2, 2), "sample_ratio": 2}),
        ("_contrib_ROIAlign", {"pooled_size": (2, 2)}),
        ("ROIPooling", {"pooled_size": (2, 2)}),
        ("_contrib_PSROIPooling", {"pooled_size": 2, "output_dim": 1}),
    ],
)
def test_a_region_of_no_image_gives_zeros(op, attrs):
    rois = fixed([[image, 0, 0, 3, 3] for image in (-1, 0, 1, 2)])
    [result] = ours(case(op, fixed(np.ones((2, 4, 5, 5))), rois, spatial_scale=1, **attrs))
    np.testing.assert_allclose(result.mean((1, 2, 3)), [0, 1, 1, 0], rtol=1e-6)


@given(
    kernel=pairs(1, 3),
    stride=pairs(1, 2),
    dilate=pairs(1, 2),
    pad=pairs(0, 2),
    num_group=st.sampled_from([1, 2]),
    num_deformable_group=st.sampled_from([1, 2]),
    no_bias=st.booleans(),
)
@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_convolution(modulated, **attrs):
    check(rows.deformable(modulated, **attrs))


def test_static_anchors_are_a_constant():
    row = case("MultiBoxPrior", Input((1, 2, 64, 64)), sizes=(0.1, 0.2), ratios=(1, 2, 0.5))
    assert lower(row.graph, row.shapes).network.ops == []


def test_suppressing_all_of_a_varying_number_of_boxes_asks_for_static_shapes():
    row = rows.box_nms((1, 5, 6), (1, 9, 6))
    with pytest.raises(StaticShapesOnly, match="fixed size"):
        to_onnx(row.graph, row.ranges())


def test_an_unknown_box_format_is_named():
    with pytest.raises(UnsupportedGraphError, match="in_format=polar"):
        ours(rows.box_nms((5, 6), in_format="polar"))


IMAGE = Input((1, 4, 5, 5))
POOL = {"pooled_size": (2, 2), "spatial_scale": 1}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (rows.box_nms((5, 6), coord_start=3), "must lie in rows of 6"),
        (case("_contrib_box_iou", Input((2, 4)), Input((2, 5))), "4 numbers, not 5"),
        (case("_contrib_box_decode", Input((1, 3, 4)), Input((1, 2, 4))), "cannot reshape"),
        (case("MultiBoxPrior", IMAGE, steps=(0.1, -1)), "both directions"),
        (rows.multibox_detection(1, 5, variances=(1, 1)), "four variances"),
        (case("_contrib_Proposal", IMAGE, IMAGE, Input((1, 3))), "24 channels"),
        (case("_contrib_ROIAlign", IMAGE, Input((3, 4)), **POOL), r"rois \(regions, 5\)"),
        (rows.pooled("ROIPooling", 2, pooled_size=(0, 2)), "positive height"),
        (rows.pooled("_contrib_PSROIPooling", 7, output_dim=9, pooled_size=2), "36 channels"),
        (
            case(
                "_contrib_DeformableConvolution",
                *(IMAGE, Input((1, 18, 5, 5)), Weight((2, 4, 3, 3))),
                **{"kernel": (3, 3), "num_filter": 2, "no_bias": True},
            ),
            "18 offsets",
        ),
    ],
    ids=lambda value: getattr(value, "name", "")[:24],
)
def test_what_mxnet_rejects_is_explained(row, message):
    with pytest.raises(GraphError, match=message):
        to_onnx(row.graph, row.shapes)
