"""Each rewrite happens where it should, and keeps MXNet's answers."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.compiler import assemble, convert, sample_load
from mxtrt.graph.core import variable
from mxtrt.graph.symbol_json import parse_symbol
from mxtrt.rewrite.fold_input_scales import fold_input_scales
from mxtrt.rewrite.select_first import select_first
from mxtrt.runtime.cpu import CpuRunner
from mxtrt.shapes import parse_shapes
from tests.ops.harness import assert_same
from tests.support import nets
from tests.support.gluoncv import seeded_model
from tests.support.nets import expected, noise

DATA = variable("data")


def rewritten(graph, x, then=lambda network: network):
    """How many ops of each kind are left, and the list of rewrites, once the outputs agree."""
    converted = convert(graph, parse_shapes({"data": x.shape}))
    converted = replace(converted, network=then(converted.network))
    outputs = CpuRunner(assemble(converted, None), transient=True).run([x])
    assert_same(outputs, expected(graph, data=x), 2e-5)
    return Counter(op.kind for op in converted.network.ops), " ".join(converted.rewrites)


@pytest.mark.parametrize("layer", ["Convolution", "grouped", "Deconvolution", "FullyConnected"])
def test_scales_fold_into_the_layer_before(layer):
    net, attrs = nets.Net(), {"kernel": (3, 3), "num_filter": 6, "no_bias": True}
    x = {
        "Convolution": lambda: net.conv(DATA, 4, 6),
        "grouped": lambda: net("Convolution", DATA, net.normal(6, 2, 3, 3), num_group=2, **attrs),
        "Deconvolution": lambda: net(layer, DATA, net.normal(4, 3, 3, 3), num_group=2, **attrs),
        "FullyConnected": lambda: net(layer, DATA, net.normal(6, 144), net.normal(6), num_hidden=6),
    }[layer]()
    x = net("_minus_scalar", net("_div_scalar", net.batch_norm(x, 6), scalar=3), scalar=1)
    kinds, _ = rewritten(net.graph(x), noise(2, 4, 6, 6))
    assert not kinds.keys() & {"Mul", "Add", "Div", "Sub"}


def test_what_is_no_channel_scale_stays():
    net = nets.Net()
    by_column = net("broadcast_mul", net.conv(DATA, 4, 6), net.normal(1, 1, 1, 6))
    from_scalar = net("_rminus_scalar", net.conv(DATA, 4, 6), scalar=2)
    shared = net.conv(DATA, 4, 6)
    graph = net.graph(by_column, from_scalar, shared, net("_mul_scalar", shared, scalar=2))
    kinds, _ = rewritten(graph, noise(2, 4, 6, 6))
    assert (kinds["Mul"], kinds["Sub"], kinds["Conv"]) == (2, 1, 3)


@given(st.integers(1, 3), st.integers(0, 2), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_batch_norm_folds_into_the_convolution_after(kernel, pad, stride, dilate, padded_too):
    net = nets.Net()
    x = net.batch_norm(net("relu", net.conv(DATA, 5, 6)), 6)
    x = net.conv(x, 6, 4, kernel, pad=(pad, 0), stride=(stride, 1), dilate=(dilate, dilate))
    fold = partial(fold_input_scales, padded_too=padded_too)
    kinds, _ = rewritten(net.graph(x), noise(2, 5, 7, 6), fold)
    assert (kinds["Mul"], kinds["Add"]) == (int(pad > 0 and not padded_too), int(pad > 0))


@given(
    st.tuples(st.integers(1, 7), st.integers(1, 7)),
    st.tuples(st.integers(0, 3), st.integers(0, 3)),
    st.tuples(st.integers(7, 12), st.integers(7, 12)),
    st.integers(1, 4),
    st.booleans(),
)
def test_a_strided_stem_keeps_its_meaning(kernel, pad, size, channels, is_video):
    net, frames = nets.Net(), (3,) * is_video
    weight = net.normal(5, channels, *frames, *kernel)
    geometry = {"pad": (1,) * is_video + pad, "stride": (1,) * is_video + (2, 2)}
    x = net(
        "Convolution", DATA, weight, kernel=frames + kernel, num_filter=5, no_bias=True, **geometry
    )
    rewritten(net.graph(x), noise(2, channels, *(4,) * is_video, *size))


@pytest.mark.parametrize("kernel", [3, 7])
def test_the_usual_stems_lose_their_stride(kernel):
    net = nets.Net()
    graph = net.graph(net.conv(DATA, 3, 8, kernel, stride=(2, 2)))
    converted = convert(graph, parse_shapes({"data": ((1, 2), 3, (8, 32), (8, 32))}))
    assert ("space to depth" in " ".join(converted.rewrites)) == (kernel > 3)
    for x in noise(1, 3, 16, 20), noise(2, 3, 15, 20), noise(1, 3, 9, 31):
        assert "space to depth" in rewritten(graph, x)[1]
        assert_same(CpuRunner(assemble(converted, None)).run([x]), expected(graph, data=x))


def test_heads_of_one_feature_map_merge():
    net = nets.Net()
    heads = [
        net.conv(DATA, 8, 4, 1),
        net("Flatten", net.conv(DATA, 8, 9, 1)),
        net.conv(DATA, 8, 4, 3),
    ]
    kinds, _ = rewritten(net.graph(*heads, net("relu", net.conv(DATA, 8, 4, 1))), noise(2, 8, 5, 5))
    assert kinds["Conv"] == 3


def test_only_private_channels_widen():
    net = nets.Net()
    private = net("relu", net.conv(DATA, 8, 45))
    public = net("relu", net.conv(net.conv(private, 45, 60), 60, 30))
    graph = net.graph(public, net.conv(public, 30, 4))
    assert "multiple of 32" in rewritten(graph, noise(2, 8, 5, 5))[1]
    network = convert(graph, parse_shapes({"data": (2, 8, 5, 5)})).network
    assert [op.outputs[0].shape[1] for op in network.ops if op.kind == "Conv"] == [64, 64, 30, 4]


@pytest.mark.parametrize(
    ("op", "scalar", "last", "guards"),
    [
        ("_div_scalar", 41, "floor", 1),
        ("_mul_scalar", 0.23, "ceil", 1),
        ("_div_scalar", 16, "floor", 0),
        ("_mul_scalar", 0.25, "floor", 0),
        ("_div_scalar", 41, "abs", 0),
    ],
)
def test_only_inexact_products_before_a_step_keep_their_rounding(op, scalar, last, guards):
    net, x = nets.Net(), np.append(np.arange(-500, 500), [np.nan, np.inf, -np.inf]).astype("f4")
    graph = net.graph(net(last, net("_plus_scalar", net(op, DATA, scalar=scalar), scalar=3)))
    assert rewritten(graph, x)[0]["Where"] == guards


@pytest.mark.parametrize(
    ("shape", "axis", "stops"),
    [((2, 30, 6), 1, True), ((30, 6), 0, True), ((30, 6), 1, False), ((2, 7, 30, 6), 1, False)],
)
def test_suppression_stops_early_only_along_its_rows(shape, axis, stops):
    net, x = nets.Net(), np.abs(noise(*shape)).cumsum(-1)
    graph = net.graph(net("slice_axis", net("_contrib_box_nms", DATA), axis=axis, begin=0, end=5))
    rewritten(graph, x)
    network = convert(graph, parse_shapes({"data": shape})).network
    assert [op.attrs["count"] for op in network.ops if op.kind == "suppress"] == [
        5 if stops else 30
    ]


@pytest.mark.parametrize(("axis", "count"), [(1, 3), (0, 40)])
def test_sorting_stops_early_only_along_its_axis(axis, count):
    net = nets.Net()
    order = net("argsort", DATA, axis=1, is_ascend=False)
    graph = net.graph(net("slice_axis", order, axis=axis, begin=0, end=3))
    rewritten(graph, noise(4, 40))
    network = convert(graph, parse_shapes({"data": (4, 40)})).network
    assert [op.attrs["count"] for op in network.ops if op.kind == "select"] == [count]


def with_heads_as_input(graph, shape, scale):
    """What follows the last convolutions, fed from one input, so that both get equal scores."""
    from mxtrt.ops.lower import lower

    values, net, used = lower(graph, {"data": shape}).values, nets.Net(), 0
    convolutions = [node for node in graph.nodes if node.op == "Convolution"]
    heads = set(convolutions) & {
        e.node for n in graph.nodes if n.op in ("transpose", "Reshape") for e in n.inputs
    }

    def visit(original, node):
        nonlocal used
        if original not in heads:
            return node
        size = values[original, 0].shape
        used, start = used + int(np.prod(size)), used
        return [
            net(
                "Reshape",
                net("slice_axis", variable("logits"), axis=0, begin=start, end=used),
                shape=size,
            )
        ]

    graph = graph.rebuild(visit)
    return graph, lambda logits: {
        "data": noise(*shape),
        "logits": (logits(used) * scale).astype("f"),
    }


@pytest.mark.parametrize("tied", [False, True], ids=["distinct", "tied"])
@pytest.mark.parametrize("family", ["yolo", "ssd"])
def test_selecting_first_gives_mxnets_rows_in_mxnets_order(family, tied):
    if family == "yolo":
        graph, shape = nets.tiny_detector(), (2, 3, 96, 64)
    else:
        shape = (1, 3, 300, 300)
        text, weights = seeded_model("ssd_300_mobilenet0.25_voc", {"data": shape})
        graph = parse_symbol(text, family).with_params(weights)
    graph, feeds = with_heads_as_input(graph, shape, 1)
    inputs = feeds(lambda size: np.zeros(size) if tied else noise(size))
    assert any(node.op == "_mxtrt_class_nms" for node in select_first(graph).nodes)
    converted = convert(graph, parse_shapes({name: x.shape for name, x in inputs.items()}))
    outputs = CpuRunner(assemble(converted, None)).run([inputs[n] for n in converted.ranges])
    assert_same(outputs, expected(graph, **inputs), 2e-5)


@pytest.mark.parametrize("attrs", [{"background_id": "0"}, {"out_format": "center"}, {"topk": "0"}])
def test_another_meaning_of_nms_is_left_alone(attrs):
    def visit(_, node):
        is_nms = node.op == "_contrib_box_nms"
        return replace(node, attrs={**node.attrs, **attrs}) if is_nms else node

    graph = nets.tiny_detector().rebuild(visit)
    assert select_first(graph) is graph


def mixers(net):
    size = net(
        "Cast", net("slice_axis", net("shape_array", DATA), axis=0, begin=0, end=1), dtype="float32"
    )
    turned = net("transpose", DATA)
    return {
        "softmax": net("softmax", DATA, axis=0),
        "mean": net("broadcast_sub", DATA, net("mean", DATA, axis=0, keepdims=True)),
        "reverse": net("reverse", DATA, axis=0),
        "gram": net("dot", net("dot", DATA, turned), DATA),
        "size": net("broadcast_div", DATA, size),
        "scramble": net("Reshape", turned, shape=(-1, 4)),
        "cumsum": net("_np_cumsum", DATA, axis=0),
        "sort": net("sort", DATA, axis=0),
        "take": net("take", DATA, net("argmax", DATA, axis=1)),
        "position": net("broadcast_add", turned, net("_contrib_arange_like", DATA, axis=0)),
        "per-sample weights": net("broadcast_add", DATA, net.normal(8, 4)),
        "batch last": turned,
    }


@pytest.mark.parametrize("name", mixers(nets.Net()))
def test_graphs_that_mix_samples_are_recognised(name):
    net = nets.Net()
    graph = net.graph(mixers(net)[name])
    convert(graph, parse_shapes({"data": (8, 4)}))
    assert not sample_load(graph, {"data": (4,)})


def test_real_models_treat_samples_apart():
    assert sample_load(nets.small_cnn(), {"data": (3, 16, 16)})
    assert sample_load(nets.tiny_detector(), {"data": (3, 64, 64)})
