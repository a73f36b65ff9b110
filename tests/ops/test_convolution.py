import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxtrt.errors import GraphError
from tests.ops.cases_convolution import ONEDNN
from tests.ops.harness import Input, Weight, assert_same, case, check
from tests.ops.variants import ours, theirs


@st.composite
def layers(draw, op):
    rank, groups = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    kernel, stride, dilate = (draw(st.tuples(*[st.integers(1, 3)] * rank)) for _ in range(3))
    if rank == 3:  # where MXNet rejects a dilation, for Convolution only in older releases
        dilate = (1, 1, 1)
    pad = draw(st.tuples(*[st.integers(0, 2)] * rank))
    inputs, outputs = draw(st.integers(1, 2)), draw(st.integers(1, 2))
    attrs = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    attrs.update(num_group=groups, num_filter=groups * outputs, no_bias=draw(st.booleans()))
    if op == "Deconvolution":
        attrs["since"] = ONEDNN
        attrs["adj"] = tuple(draw(st.integers(0, s - 1)) for s in stride)
        weights = [Weight((groups * inputs, outputs, *kernel))]
    else:
        weights = [Weight((groups * outputs, inputs, *kernel))]
    if not attrs["no_bias"]:
        weights.append(Weight((groups * outputs,)))
    sizes = st.tuples(*[st.integers(7, 10)] * rank)
    data = Input((2, groups * inputs, *draw(sizes)), (1, groups * inputs, *draw(sizes)))
    return case(op, data, *weights, **attrs)


@settings(max_examples=40)
@given(layers("Convolution"))
def test_any_convolution(row):
    check(row)


@settings(max_examples=40)
@given(layers("Deconvolution"))
def test_any_deconvolution(row):
    check(row)


@pytest.mark.parametrize("op", ["Convolution", "Deconvolution"])
def test_channels_last_is_the_same_layer_transposed(op):
    """MXNet runs this layout on a GPU only."""
    attrs = {"kernel": (3, 2), "stride": (2, 1), "num_filter": 4, "num_group": 2, "no_bias": True}
    first = case(op, Input((2, 4, 6, 7)), Weight((4, 2, 3, 2)), **attrs)
    data, weight = (np.moveaxis(x, 1, -1) for x in (first.feeds()["x0"], first.graph.params["x1"]))
    last = case(op, Input(data.shape), weight, **attrs, layout="NHWC")
    assert_same(ours(last, {"x0": data.copy()}), [np.moveaxis(theirs(first)[0], 1, -1)])


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("Convolution", {"kernel": (3,)}, "kernel"),
        ("Convolution", {"kernel": (1, 1)}, r"needs \(4, 4, 1, 1\)"),
        ("Convolution", {"dilate": (3, 3)}, "exceeds the input"),
        ("Convolution", {"num_group": 3}, "3 groups"),
        ("Convolution", {"no_bias": False}, "no bias input"),
        ("Deconvolution", {"adj": (1, 1)}, "adj"),
        ("Deconvolution", {"target_shape": (9, 9)}, "target_shape"),
    ],
)
def test_bad_attributes_are_named(op, attrs, message):
    attrs = {"kernel": (3, 3), "num_filter": 4, "no_bias": True, **attrs}
    with pytest.raises(GraphError, match=message):
        ours(case(op, Input((1, 4, 5, 5)), Weight((4, 4, 3, 3)), **attrs))
