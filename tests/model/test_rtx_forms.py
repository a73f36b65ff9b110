"""The forms that layers take on the way to TensorRT-RTX keep MXNet's answers."""

from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.compiler import assemble, convert
from mxtrt.graph.core import variable
from mxtrt.rewrite import HOPPER_PASSES, apply
from mxtrt.rewrite.expand_prelu import expand_prelu
from mxtrt.rewrite.keep_convolutions import keep_convolutions
from mxtrt.rewrite.pair_columns import pair_columns
from mxtrt.rewrite.shrink_dilations import shrink_dilations
from mxtrt.runtime.cpu import CpuRunner
from mxtrt.shapes import parse_shapes
from tests.ops.harness import assert_same
from tests.support import nets
from tests.support.convolutions import (
    context_module,
    embedding,
    grouped,
    joined_and_resized,
    pooled,
    pyramid,
    side_by_side,
    stem,
    thin_branches,
    with_sequels,
)
from tests.support.nets import expected, noise

DATA = variable("data")


def test_wide_pointwise_convolutions_over_a_range_are_dilated_to_no_effect():
    net, x = nets.Net(), noise(1, 256, 5, 6)
    wide = net("relu", net.conv(net("relu", net.conv(DATA, 256, 256, 1)), 256, 256, 1, pad=(1, 0)))
    graph = net.graph(net.conv(net("relu", net.conv(wide, 256, 256)), 256, 8, 1))
    fixed = convert(graph, parse_shapes({"data": x.shape})).network
    assert keep_convolutions(fixed) is fixed
    converted = convert(graph, parse_shapes({"data": ((1, 2), *x.shape[1:])}))
    network = keep_convolutions(converted.network)
    dilations = [max(op.attrs.get("dilations", [1])) for op in network.ops if op.kind == "Conv"]
    assert dilations == [2, 2, 1, 1]
    outputs = CpuRunner(assemble(replace(converted, network=network), None)).run([x])
    assert_same(outputs, expected(graph, data=x), 2e-5)


def in_rtx_forms(graph, x):
    """How many ops of each kind the passes for Hopper leave, once the outputs agree."""
    converted = convert(graph, parse_shapes({"data": ((1, 3), x.shape[1], *[(4, 20)] * 2)}))
    network = expand_prelu(apply(HOPPER_PASSES, converted.network)[0])
    outputs = CpuRunner(assemble(replace(converted, network=network), None), transient=True).run(
        [x]
    )
    assert_same(outputs, expected(graph, data=x), 2e-5)
    return Counter(op.kind for op in network.ops)


@given(st.integers(0, 999), st.sampled_from([16, 40, 256]), st.integers(4, 9), st.integers(4, 9))
def test_other_forms_of_a_convolution_give_the_same(seed, channels, height, width):
    graph = side_by_side(seed, channels, 4, 4)
    assert not in_rtx_forms(graph, noise(2, channels, height, width))["PRelu"]


@pytest.mark.parametrize(
    ("channels", "stride", "kind", "count"),
    [
        (32, 1, "ConvTranspose", 1),
        (20, 1, "ConvTranspose", 0),
        (256, 2, "Slice", 9),
        (32, 2, "Slice", 0),
    ],
)
def test_a_convolution_changes_its_form_where_that_gains(channels, stride, kind, count):
    net = nets.Net()
    graph = net.graph(net("relu", net.conv(DATA, channels, 32, stride=(stride, stride))))
    assert in_rtx_forms(graph, noise(1, channels, 7, 8))[kind] == count


def test_batch_norm_before_a_convolution_does_not_keep_it_plain_for_a_range_of_batches():
    net = nets.Net()
    x = net.batch_norm(net.conv(DATA, 16, 16, 1), 16)
    x = net.batch_norm(net("_plus", x, DATA), 16)
    graph = net.graph(net.conv(net("relu", net.conv(x, 16, 16)), 16, 8, 1))
    assert kinds_on_hopper(graph, noise(2, 16, 5, 6))[0]["ConvTranspose"] == 1


def test_no_convolution_is_transposed_before_an_operand_that_broadcasts():
    assert in_rtx_forms(with_sequels(16), noise(2, 16, 7, 8))["ConvTranspose"] == 2


def kinds_on_hopper(graph, x, batch=(1, 3)):
    """The count of each kind of op, and the first layer's groups, once the fp16 outputs agree."""
    shapes = parse_shapes({"data": (batch, *x.shape[1:])})
    converted = convert(graph, shapes).in_precision("fp16")
    network = apply(HOPPER_PASSES, converted.network)[0]
    runner = CpuRunner(assemble(replace(converted, network=network), None), transient=True)
    nets.assert_close(runner.run([x]), expected(graph, data=x), 3e-3)
    first = next(op for op in network.ops if op.kind.startswith("Conv"))
    return Counter(op.kind for op in network.ops), first.attrs.get("group", 1)


@given(st.integers(0, 999), st.booleans(), st.integers(1, 6))
def test_any_tree_of_thin_branches_becomes_a_chain(seed, inner_relu, height):
    kinds, _ = kinds_on_hopper(thin_branches(seed, 5, inner_relu), noise(2, 5, height, 4))
    assert not kinds["Concat"]


@pytest.mark.parametrize("spoil", [None, "leaky", "dilated", "wide", "signed", "shared"])
def test_a_context_module_becomes_three_layers_unless_it_differs(spoil):
    kinds, _ = kinds_on_hopper(context_module(24, spoil), noise(2, 24, 5, 6))
    assert kinds["Conv"] + kinds["ConvTranspose"] - 2 == (5 if spoil else 3)


@pytest.mark.parametrize(
    ("groups", "width", "stride", "batch", "left"),
    [
        (32, 1, 1, (1, 3), 1),
        (32, 1, 2, (1, 3), 32),
        (32, 1, 1, 2, 32),
        (24, 1, 1, (1, 3), 24),
        (32, 4, 1, 2, 2),
        (32, 4, 2, (1, 3), 4),
        (4, 32, 1, (1, 3), 4),
        (12, 4, 1, (1, 3), 12),
        (16, 6, 1, 2, 16),
    ],
)
def test_narrow_groups_are_joined_where_that_gains(groups, width, stride, batch, left):
    graph, x = grouped(groups, width, stride), noise(2, groups * width, 5, 6)
    assert kinds_on_hopper(graph, x, batch)[1] == left


@pytest.mark.parametrize(("batch", "size", "dense"), [(1, 1, 3), (2, 2, 1), ((1, 3), 2, 0)])
def test_convolutions_of_one_pixel_become_dense_layers_where_that_gains(batch, size, dense):
    assert kinds_on_hopper(grouped(2, 8), noise(size, 16, 5, 6), batch)[0]["Gemm"] == dense


@given(
    st.integers(1, 4), st.integers(5, 8), st.integers(0, 4), st.integers(8, 13), st.integers(8, 13)
)
def test_a_stem_of_pairs_gives_the_same(channels, kernel, pad, height, width):
    with patch.dict(pair_columns.__globals__, _LARGE=1):
        kinds_on_hopper(stem(channels, kernel, pad), noise(2, channels, height, width), 2)


@pytest.mark.parametrize(
    ("batch", "width", "moves"), [(2, 400, 3), (2, 402, 1), (2, 200, 1), ((1, 3), 400, 1)]
)
def test_only_a_large_stem_of_one_shape_is_paired(batch, width, moves):
    assert kinds_on_hopper(stem(), noise(2, 3, 340, width), batch)[0]["Transpose"] == moves


@given(st.integers(330, 400), st.sampled_from([1, 10, 130]), st.sampled_from([2, (1, 3)]))
def test_a_long_sum_in_parts_gives_the_same(channels, columns, batch):
    kinds_on_hopper(embedding(channels, 5, columns), noise(2, 8, 5, 5), batch)


@pytest.mark.parametrize(
    ("channels", "size", "batch", "split"),
    [(512, 2, 2, 1), (512, 2, (1, 3), 1), (256, 2, 2, 0), (521, 2, 2, 1), (512, 129, 129, 0)],
)
def test_only_a_few_long_sums_are_split(channels, size, batch, split):
    kinds, _ = kinds_on_hopper(embedding(channels, 4, 20), noise(size, 8, 4, 4), batch)
    assert (kinds["MatMul"], kinds["Gemm"]) == (split, 1 - split)


@pytest.mark.parametrize(
    ("size", "batch", "side", "counts"),
    [
        (32, 32, 12, [1, 0]),
        (2, 2, 50, [1, 1]),
        (2, 2, 46, [1, 1]),
        (2, 2, 12, [0, 1]),
        (2, (1, 3), 50, [0, 1]),
    ],
)
def test_only_a_large_map_is_pooled_through_a_window(size, batch, side, counts):
    kinds, _ = kinds_on_hopper(pooled(512), noise(size, 8, side, side + 1), batch)
    assert [kinds["AveragePool"], kinds["GlobalAveragePool"]] == counts


@given(
    st.lists(st.integers(14, 40), min_size=1, max_size=3), st.integers(1, 50), st.integers(1, 50)
)
def test_a_dilated_layer_on_smaller_images_gives_the_same(dilations, height, width):
    with patch.dict(shrink_dilations.__globals__, _CHANNELS=8, _MOST_GROWTH=np.inf):
        kinds, _ = kinds_on_hopper(pyramid(8, 8, dilations), noise(2, 8, height, width), 2)
    assert bool(kinds["Transpose"]) == (max(dilations) > 15)


@pytest.mark.parametrize(
    ("channels", "filters", "dilations", "batch", "side", "left", "copies"),
    [
        (128, 128, [12, 24, 36], 1, 41, [12, 8, 12], 1),
        (128, 128, [16, 27], 1, 30, [8, 9], 2),
        (128, 128, [15], 1, 30, [15], 0),
        (128, 128, [17], 1, 20, [17], 0),
        (128, 128, [16], (1, 3), 30, [16], 0),
        (64, 128, [16], 1, 30, [16], 0),
        (128, 128, [16], 8, 64, [16], 0),
        (128, 256, [16], 8, 64, [8], 1),
    ],
)
def test_dilations_shrink_where_that_gains(channels, filters, dilations, batch, side, left, copies):
    shapes = parse_shapes({"data": (batch, 8, side, side)})
    converted = convert(pyramid(channels, filters, dilations), shapes).in_precision("fp16")
    ops = shrink_dilations(converted.network).ops
    layers = [op for op in ops if op.kind == "Conv" and op.inputs[1].extents[2:] == (3, 3)]
    assert [op.attrs["dilations"][0] for op in layers] == left
    assert len({op.inputs[0] for op in layers if op.inputs[0].made_by("Transpose")}) == copies


def test_the_gate_of_one_sample_is_in_fp32_from_end_to_end():
    converted = convert(grouped(2, 8), parse_shapes({"data": (1, 16, 5, 6)})).in_precision("fp16")
    ops = apply(HOPPER_PASSES, converted.network)[0].ops
    types = [op.outputs[0].dtype.name for op in ops if op.kind in ("Gemm", "Sigmoid", "Mul")]
    assert types == ["float32"] * 3 + ["float16"] * 2


@pytest.mark.parametrize(("batch", "counts"), [(2, [0, 0, 5]), ((1, 3), [2, 3, 4])])
def test_a_concatenation_or_a_resize_never_takes_a_transposed_layers_activation(batch, counts):
    kinds, _ = kinds_on_hopper(joined_and_resized(64), noise(2, 64, 5, 6), batch)
    assert [kinds[kind] for kind in ("ConvTranspose", "LeakyRelu", "Conv")] == counts


@pytest.mark.parametrize(
    ("batch", "height", "is_pooled", "least"),
    [
        (1, (2, 9), False, None),
        (1, (3, 9), False, (1, 8, 3, 2)),
        ((2, 4), 2, False, (2, 8, 2, 2)),
        ((1, 4), (2, 9), False, (2, 8, 2, 2)),
        ((1, 4), 9, False, (1, 8, 9, 2)),
        ((1, 4), 9, True, (2, 8, 9, 2)),
        (1, (3, 9), True, None),
        ((3, 4), 9, True, (3, 8, 9, 2)),
    ],
)
def test_no_shape_is_specialised_at_which_a_layer_has_one_pixel(batch, height, is_pooled, least):
    net = nets.Net()
    x = net.conv(DATA, 8, 8, stride=(2, 2))
    if is_pooled:
        x = net("Pooling", x, global_pool=True, kernel=(1, 1))
        x = net("FullyConnected", x, net.normal(5, 8), net.normal(5), num_hidden=5)
    converted = convert(net.graph(x), parse_shapes({"data": (batch, 8, height, 2)}))
    (segment,) = assemble(converted, lambda *_: b"").segments
    assert segment.attrs["specialise_from"] == (least and {"data": least})
