"""fp16, and what keeps it and fp32 right."""

import numpy as np
import pytest

import mxtrt
from mxtrt.compiler import convert
from mxtrt.export.precision import half_ops
from mxtrt.export.products import split_products
from mxtrt.export.values import FLOAT, HALF
from mxtrt.graph.core import variable
from mxtrt.program import KERNELS
from mxtrt.shapes import parse_shapes
from mxtrt.verify.evaluate import evaluate
from mxtrt.verify.half import drifting
from mxtrt.verify.measure import TOLERANCES
from tests.support import nets
from tests.support.nets import assert_close, expected, noise

X = noise(2, 4, 12, 12)


def network_of(graph, shape):
    return convert(graph, parse_shapes({"data": shape})).network


def cancelling_net():
    """Two nearly equal convolutions, and their difference."""
    net, weight = nets.Net(), noise(16, 16, 1, 1)
    x = net("relu", net.conv(variable("data"), 4, 16, name="harmless"))
    x = net("relu", net.conv(net("relu", net.conv(x, 16, 16)), 16, 16))
    attrs = {"kernel": (1, 1), "num_filter": 16, "no_bias": True}
    a = net("Convolution", x, net.weight(weight), name="a", **attrs)
    b = net(
        "Convolution",
        x,
        net.weight(weight + 0.003 * noise(16, 16, 1, 1, seed=1)),
        name="b",
        **attrs,
    )
    return net.graph(net("elemwise_sub", a, b, name="gap"))


def test_boxes_scores_and_exponentials_stay_fp32():
    network = network_of(nets.tiny_detector(), (1, 3, 64, 64))
    half = half_ops(network)
    assert all(op in half for op in network.ops if op.kind in ("Conv", "LeakyRelu"))
    assert not any(
        op in half for op in network.ops if op.kind in ("Exp", "Sigmoid", "Mul", *KERNELS)
    )


def test_inputs_and_outputs_keep_their_types():
    ranges = parse_shapes({"data": (1, 3, 8, 8)})
    network = convert(nets.small_cnn(), ranges).in_precision("fp16").network
    assert any(value.dtype == HALF for value in network.readers)
    assert {v.dtype.name for v in (*network.inputs.values(), *network.outputs.values())} == {
        "float32"
    }


def test_batch_norm_is_folded_before_the_cast(ctx):
    net = nets.Net()
    graph = net.graph(
        net.batch_norm(net.conv(variable("data"), 4, 8, gain=360), 8, variance=130_000)
    )
    model = mxtrt.accelerate(graph, ctx=ctx, precision="fp16")
    assert_close([model(X)], expected(graph, data=X), 2e-3)
    assert model.report.fp32_nodes == []


def test_softmax_on_logits_near_20(ctx):
    net = nets.Net()
    logits = net("_plus_scalar", net.conv(variable("data"), 4, 8), scalar=20)
    graph = net.graph(net("softmax", logits, axis=1))
    assert_close(
        [mxtrt.accelerate(graph, ctx=ctx, precision="fp16")(X)], expected(graph, data=X), 2e-2
    )


def test_nodes_that_overflow_move_to_fp32(ctx):
    net = nets.Net()
    x = net("relu", net.conv(variable("data"), 4, 8, gain=300, name="first"))
    x = net("relu", net.conv(x, 8, 8, gain=1000, name="huge"), name="huge_relu")
    x = net("relu", net.conv(x, 8, 8, gain=1e-3, name="tamer"))
    graph = net.graph(net.conv(x, 8, 8, name="last"))
    model = mxtrt.accelerate(graph, ctx=ctx, precision="fp16")
    assert_close([model(X)], expected(graph, data=X), 2e-2)
    assert model.report.fp32_nodes == ["huge", "huge_relu", "tamer"]


def test_drift_is_traced_to_the_nodes_that_cause_it():
    assert drifting(network_of(cancelling_net(), X.shape), {"data": X}, (), 1) >= {"a", "b"}
    assert "harmless" not in drifting(network_of(cancelling_net(), X.shape), {"data": X}, (), 1)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_cancellation_gets_the_precision_it_needs(ctx, precision):
    graph = cancelling_net()
    model = mxtrt.accelerate(graph, ctx=ctx, precision=precision)
    assert_close([model(X)], expected(graph, data=X), {"fp32": 2e-3, "fp16": 2e-2}[precision])
    assert model.report.products != "TF32"
    assert {"a", "b"} <= set(model.report.fp32_nodes) or precision == "fp32"


def test_an_error_that_is_spread_over_many_nodes_moves_them_all(monkeypatch):
    monkeypatch.setitem(TOLERANCES, "fp16", 1e-5)
    net, x = nets.Net(), variable("data")
    layers = [f"layer{depth}" for depth in range(24)]
    for name in layers:
        x = net.conv(x, 4, 4, name=name)
    model = mxtrt.accelerate(net.graph(x), ctx="cpu", precision="fp16", cache=False)
    assert_close([model(X)], expected(net.graph(x), data=X), 1e-5)
    assert model.report.fp32_nodes == sorted(layers)


@pytest.mark.parametrize("scale", [1e5, 1e9])
def test_a_later_overflow_runs_again_in_fp32(ctx, scale):
    graph, x = nets.small_cnn(), noise(1, 3, 16, 16)
    model = mxtrt.accelerate(graph, ctx=ctx, precision="fp16")
    before = model(x)
    with pytest.warns(mxtrt.MxtrtWarning, match="again in fp32"):
        assert_close(model(x * scale), expected(graph, data=x * scale), 2e-3)
    mapped = list(model.map([x, x * scale, x]))
    assert_close(mapped[1], expected(graph, data=x * scale), 2e-3)
    assert_close([*mapped[0], *mapped[2]], [*before, *before], 0)


@pytest.mark.gpu
def test_an_overflow_cannot_hide_behind_nms():
    """NaN scores pass no threshold, which would look like a picture with nothing in it."""
    model = mxtrt.accelerate(nets.tiny_detector(), precision="fp16", verify=False)
    with pytest.warns(mxtrt.MxtrtWarning, match="again in fp32"):
        model(nets.scenes(1, 64, 64) * 1e7)


def test_split_products_survive_tf32():
    def in_tf32(network):
        def visit(op, inputs):
            if op.kind in ("Conv", "Gemm"):
                g = network.g
                rounded = [g.cast(g.cast(x * 256, HALF), "float32") / 256 for x in inputs[:2]]
                return g.copy(op, [*rounded, *inputs[2:]])

        return network.rebuild(visit)

    x = noise(1, 3, 16, 16)
    plain = network_of(nets.small_cnn(), x.shape)
    exact, crude, split = (
        evaluate(network, list(network.outputs.values()), {plain.inputs["data"]: x})[1]
        for network in (plain, in_tf32(plain), in_tf32(split_products(plain)))
    )
    assert np.linalg.norm(crude - exact) > 1e-4 * np.linalg.norm(exact)
    assert_close([split], [exact], 2e-6)


def test_products_in_bfloat16_keep_16_bits_where_the_sums_stay_in_fp32():
    x = noise(1, 3, 16, 16)
    plain = network_of(nets.small_cnn(), x.shape)
    g, split = plain.g, split_products(plain, in_bfloat16=True)
    layers = [op.outputs[0].dtype.name for op in split.ops if op.kind in ("Conv", "Gemm")]
    assert layers == ["bfloat16", *["float32"] * 6]  # the second is an output, and is pooled

    def as_fused(op, inputs):
        if op.outputs[0].dtype.name == "bfloat16" and op.kind == "Conv":
            data = g.emit("Cast", inputs[:1], {"to": 1}, [(FLOAT, inputs[0].extents)])[0]
            return g.Conv(data, inputs[1].const.astype(FLOAT), **op.attrs)

    exact, found = (
        evaluate(network, list(network.outputs.values()), {plain.inputs["data"]: x})
        for network in (plain, split.rebuild(as_fused))
    )
    assert_close(found, exact, 2**-16)
