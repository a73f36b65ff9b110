"""What the rows for normalization, activation, spatial, recurrent and loss layers cannot show."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.errors import GraphError, UnsupportedGraphError
from mxtrt.ops.inputs import required_inputs
from mxtrt.ops.lower import StaticShapesOnly
from tests.ops.cases_recurrent import rnn
from tests.ops.harness import Input, Weight, assert_same, case, check, to_onnx, uniform
from tests.ops.variants import ours, theirs

IMAGE = Input((1, 4, 5, 6))
RESIZE = "_contrib_BilinearResize2D"
REFLECT = {"mode": "reflect", "pad_width": (0, 0, 0, 0, 5, 0, 0, 0)}


def test_group_norm_of_mxnet_2_has_a_gamma_for_each_channel():
    row = case("GroupNorm", IMAGE, Weight((4,)), Weight((4,)), num_groups=2)
    plain = case("GroupNorm", IMAGE, np.ones(2, "f4"), np.zeros(2, "f4"), num_groups=2, since=10600)
    gamma, beta = (vector[:, None, None] for vector in row.graph.params.values())
    assert_same(ours(row), [theirs(plain)[0] * gamma + beta])


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("log_sigmoid", lambda x: -np.logaddexp(0, -x)),
        ("mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
    ],
)
@pytest.mark.parametrize("limit", [3, 120])
def test_activations_of_mxnet_2(name, formula, limit):
    row = case("Activation", Input((50,), draw=uniform(-limit, limit)), act_type=name)
    assert_same(ours(row), [formula(row.feeds()["x0"])])


@pytest.mark.parametrize("op", ["SoftmaxOutput", "LogisticRegressionOutput", "SVMOutput"])
def test_a_loss_head_asks_for_no_label(op):
    row = case(op, Input((2, 5), (3, 5)), Input((2,)))
    assert required_inputs(row.graph) == ["x0"]
    check(replace(row, shapes={"x0": (2, 5)}))


@given(
    st.sampled_from(
        ["size", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"]
    ),
    st.tuples(*[st.integers(2, 9)] * 4),
    st.tuples(*[st.sampled_from([0.5, 1, 1.25, 2, 3])] * 2),
    st.booleans(),
)
def test_any_bilinear_resize(mode, sizes, scales, align_corners):
    data = Input((1, 2, *sizes[:2]), (2, 2, *sizes[2:]))
    attrs = {"scale_height": scales[0], "scale_width": scales[1], "align_corners": align_corners}
    check(case(RESIZE, data, mode=mode, **attrs, since=10600))


def test_a_scale_that_float32_rounds_needs_fixed_sizes():
    row = case(RESIZE, Input((1, 1, 5, 5), (1, 1, 10, 10)), scale_height=0.7, scale_width=0.7)
    with pytest.raises(StaticShapesOnly):
        to_onnx(row.graph, row.ranges())


def test_a_recurrent_state_with_a_batch_of_one_is_shared():
    row = rnn("lstm", layers=2)
    feeds = row.feeds()
    shared = {name: x if name == "x0" else x[:, :1].copy() for name, x in feeds.items()}
    repeated = {name: np.broadcast_to(shared[name], x.shape) for name, x in feeds.items()}
    narrow = replace(row, shapes={name: x.shape for name, x in shared.items()})
    assert_same(ours(narrow, shared), theirs(row, repeated))


def test_a_long_sequence_is_not_unrolled():
    row = rnn("gru", (300, 300))
    assert len(to_onnx(row.graph, row.shapes)) < 10_000
    check(row)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("Dropout", IMAGE, mode="always"), "mode=always"),
        (case("Activation", IMAGE, act_type="swish"), "act_type=swish"),
        (rnn("lstm", use_sequence_length=True), "use_sequence_length"),
        (rnn("lstm", lstm_state_clip_min=-1, lstm_state_clip_max=1), "lstm_state_clip_min"),
        (case("LayerNorm", IMAGE, *[Weight((6,))] * 2, slots=3, output_mean_var=True), "output 1"),
    ],
)
def test_what_is_not_lowered_is_refused_by_name(row, message):
    with pytest.raises(UnsupportedGraphError, match=message):
        ours(row)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("BatchNorm", IMAGE, *[Weight((3,))] * 4), "4 weights have the wrong shape"),
        (case("LeakyReLU", IMAGE, Weight((7,)), act_type="prelu"), r"needs \(4,\)"),
        (case("LRN", IMAGE, nsize=4), "must be odd"),
        (case("Crop", IMAGE, h_w=(4, 4), offset=(2, 0)), "outside the data"),
        (case("Crop", IMAGE, Weight((1, 4, 7, 7)), center_crop=True), "outside the data"),
        (case("Pad", IMAGE, **REFLECT), "narrower"),
        (
            case("UpSampling", IMAGE, Input((1, 4, 3, 3)), scale=2, sample_type="nearest"),
            "multiple",
        ),
        (case(RESIZE, IMAGE, scale_height=2), "scale_width"),
        (case("SequenceLast", IMAGE, use_sequence_length=True), "one length for each"),
        (replace(rnn("gru"), shapes={"x0": (5, 2, 3), "x2": (1, 3, 4)}), "a state must have"),
    ],
)
def test_what_mxnet_would_reject_is_explained(row, message):
    with pytest.raises(GraphError, match=message):
        ours(row)
