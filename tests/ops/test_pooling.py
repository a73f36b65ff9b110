import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxtrt.errors import GraphError
from tests.ops.harness import Input, assert_same, case, check, run_onnx, to_onnx
from tests.ops.variants import in_float64, ours, theirs

LOWEST = np.finfo("float32").min
KINDS = [
    {"pool_type": "max"},
    {"pool_type": "avg"},
    {"pool_type": "avg", "count_include_pad": False},
    {"pool_type": "sum"},
    {"pool_type": "lp", "p_value": 2},
]


@st.composite
def windows(draw, ranks=(1, 2, 3)):
    """An input of two sizes, and attributes for a window that fits both."""
    rank = draw(st.sampled_from(ranks))
    kernel, stride = (draw(st.tuples(*[st.integers(1, 4)] * rank)) for _ in range(2))
    pad = draw(st.tuples(*[st.integers(0, 2)] * rank))
    sizes = st.tuples(*(st.integers(max(k - 2 * p, 1), 9) for k, p in zip(kernel, pad)))
    convention = draw(st.sampled_from(["valid", "full"]))
    attrs = {"kernel": kernel, "stride": stride, "pad": pad, "pooling_convention": convention}
    return Input((2, 2, *draw(sizes)), (1, 2, *draw(sizes))), attrs


def check_with_empty_windows(row):
    """As `check`, but the values that mark an empty window do not widen the tolerance."""
    dynamic, others = to_onnx(row.graph, row.ranges()), row.feeds(resized=True)
    for (actual,), (expected,) in [
        (ours(row), theirs(row)),
        (run_onnx(dynamic, row.feeds()), theirs(row)),
        (run_onnx(dynamic, others), theirs(row, others)),
    ]:
        empty = expected <= LOWEST
        np.testing.assert_array_equal(actual == LOWEST, empty)
        # MXNet's mean of nothing is 0, except in three dimensions, where it is NaN.
        assert_same([actual[~empty]], [np.nan_to_num(expected[~empty])])


@settings(max_examples=100)
@given(windows(), st.sampled_from(KINDS))
def test_any_window(window, kind):
    data, attrs = window
    check_with_empty_windows(in_float64(case("Pooling", data, **attrs, **kind)))


@given(windows(ranks=[2]), st.sampled_from(["max", "avg", "sum"]))
def test_any_window_of_the_first_version(window, pool_type):
    data, attrs = window
    check_with_empty_windows(case("Pooling_v1", data, **attrs, pool_type=pool_type))


@given(st.integers(1, 5), st.integers(1, 5), st.integers(5, 12), st.sampled_from(KINDS))
def test_same_convention(kernel, stride, size, kind):
    attrs = {"kernel": (kernel,), "stride": (stride,), "pad": (0, 0, 0), **kind}
    data = Input((1, 2, size), (2, 2, 13))
    check(in_float64(case("Pooling", data, **attrs, pooling_convention="same")))


@given(st.tuples(*[st.integers(1, 12)] * 6))
def test_any_adaptive_bins(sizes):
    data = Input((2, 2, *sizes[:2]), (1, 2, *sizes[2:4]))
    check(case("_contrib_AdaptiveAvgPooling2D", data, output_size=sizes[4:]))


def test_full_keeps_a_last_window_that_is_all_padding():
    attrs = {"kernel": (2, 2), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"}
    row = case("Pooling", Input((1, 1, 5, 5)), **attrs)
    (result,) = ours(row)
    assert result.shape == (1, 1, 4, 4)
    assert (result[..., 3, :] == LOWEST).all()
    np.testing.assert_array_equal(result, theirs(row)[0])


def test_the_usual_full_pool_is_one_layer_at_any_size():
    data = Input((1, 3, 8, 8), (1, 3, 21, 30))
    row = case("Pooling", data, kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    nodes = onnx.load_from_string(to_onnx(row.graph, row.ranges())).graph.node
    assert [node.op_type for node in nodes if node.op_type != "Identity"] == ["MaxPool"]


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({}, "kernel"),
        ({"kernel": (9, 9)}, "exceeds the input"),
        ({"kernel": (2, 2), "stride": (0, 1)}, "stride"),
        ({"kernel": (2, 2), "pool_type": "lp"}, "p_value"),
        ({"kernel": (2, 2), "pooling_convention": "same"}, "one spatial axis"),
        ({"kernel": (2, 2), "layout": "NCDHW"}, "NCDHW"),
    ],
)
def test_bad_attributes_are_named(attrs, message):
    with pytest.raises(GraphError, match=message):
        ours(case("Pooling", Input((1, 2, 5, 5)), **attrs))
