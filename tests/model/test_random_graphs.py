"""Random graphs keep MXNet's answers through the rewrites, with ranges, and sample by sample."""

import random

import numpy as np
import pytest

from mxtrt.compiler import assemble, convert, sample_load
from mxtrt.graph.core import variable
from mxtrt.runtime.cpu import CpuRunner
from mxtrt.shapes import parse_shapes
from tests.support import nets
from tests.support.nets import assert_close, expected, noise

BATCH = 3


class Layers:
    """Each public method adds a layer to (x, channels, how often its size was halved)."""

    def __init__(self, seed):
        self.net, self.rng, self.kernels = nets.Net(seed), random.Random(seed), {}
        self.made = [(variable("data"), 3, 0)]

    def _partner(self, *like):
        return self.rng.choice([x for x in self.made if x[-len(like) :] == like])

    def convolution(self, x, channels, level):
        pick, net = self.rng.choice, self.net
        kernel, stride, dilate = pick([1, 3, 5]), pick([1, 1, 2]), pick([1, 1, 1, 2])
        filters, groups = pick([(3, 1), (4, 1), (24, 1), (channels, channels)])
        shape = filters, channels // groups, kernel, kernel
        if shape not in self.kernels or pick([True, False]):  # else the weights are shared
            weight = net.normal(*shape, scale=np.prod(shape[1:]) ** -0.5)
            self.kernels[shape] = [weight, net.normal(filters)][: pick([1, 2])]
        sizes = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": kernel // 2 * dilate}
        attrs = {key: (size, size) for key, size in sizes.items()}
        attrs |= {"num_group": groups, "no_bias": len(self.kernels[shape]) == 1}
        x = net("Convolution", x, *self.kernels[shape], num_filter=filters, **attrs)
        return x, filters, level + stride - 1

    def deconvolution(self, x, channels, level):
        weight = self.net.normal(channels, 4, 3, 3, scale=(9 * channels) ** -0.5)
        return (
            self.net("Deconvolution", x, weight, kernel=(3, 3), pad=(1, 1), num_filter=4),
            4,
            level,
        )

    def batch_norm(self, x, channels, level):
        return self.net.batch_norm(x, channels), channels, level

    def activation(self, x, *rest):
        return self.net(self.rng.choice(["relu", "LeakyReLU", "sigmoid", "BlockGrad"]), x), *rest

    def scalar(self, x, *rest):
        op = self.rng.choice(["plus", "minus", "rminus", "mul", "div"])
        return self.net(f"_{op}_scalar", x, scalar=self.rng.choice([-2, 0.5, 1])), *rest

    def constant(self, x, channels, level):
        pair = [x, self.net.normal(1, self.rng.choice([1, channels]), 1, 1)]
        self.rng.shuffle(pair)
        op = self.rng.choice(["add", "sub", "mul"])
        return self.net(f"broadcast_{op}", *pair), channels, level

    def pooling(self, x, channels, level):
        attrs = {"kernel": (3, 3), "pad": (1, 1), "pool_type": self.rng.choice(["max", "avg"])}
        return self.net("Pooling", x, stride=(2, 2), **attrs), channels, level + 1

    def join(self, x, *like):
        op = self.rng.choice(["add", "sub", "mul"])
        return self.net(f"elemwise_{op}", x, self._partner(*like)[0]), *like

    def concat(self, x, channels, level):
        other, more, _ = self._partner(level)
        return self.net("Concat", x, other, dim=1, num_args=2), channels + more, level


def random_network(seed):
    layers = Layers(seed)
    kinds = [name for name in vars(Layers) if name[0] != "_"] + ["convolution", "batch_norm"] * 2
    for _ in range(14):
        source = layers.rng.choice(layers.made[-1:] * 5 + layers.made[-4:])
        layers.made.append(getattr(layers, layers.rng.choice(kinds))(*source))
    outputs = [layers.made[-1], *layers.rng.sample(layers.made[1:-1], 2)]
    return layers.net.graph(*(x for x, *_ in outputs))


def random_shuffle(seed):
    """Moves and mixes the axes of a cube, whose sizes cannot tell one axis from another."""
    net, rng, made = nets.Net(seed), random.Random(seed), [variable("data")]
    for _ in range(rng.randint(1, 4)):
        x, other, axis = made[-1], rng.choice(made), rng.randrange(3)
        steps = [
            ("transpose", [x], {"axes": tuple(rng.sample(range(3), 3))}),
            ("SwapAxis", [x], {"dim1": 0, "dim2": axis}),
            ("softmax", [x], {"axis": axis}),
            ("reverse", [x], {"axis": axis}),
            ("sort", [x], {"axis": axis}),
            ("elemwise_add", [x, other], {}),
            ("dot", [x, net("mean", other, axis=axis)], {}),
            ("broadcast_add", [x, net("dot", *[net("mean", other, axis=axis)] * 2)], {}),
            ("broadcast_mul", [x, net("max", other, axis=axis, keepdims=True)], {}),
            ("broadcast_add", [x, net("mean", other, axis=axis)], {}),
            ("batch_dot", [x, other], {"transpose_a": axis == 1}),
            ("dot", [x, net.normal(BATCH, BATCH)], {}),
            ("dot", [net.normal(BATCH, BATCH), x], {}),
            ("reshape_like", [x, other], {}),
            ("Reshape", [x], {"shape": tuple(rng.sample([-1, BATCH, BATCH], 3))}),
            ("slice_like", [net("tile", x, reps=(2, 2, 1)), other], {}),
            ("take", [x, net.weight([1, 0, 1])], {"axis": axis}),
            ("LayerNorm", [x, net.normal(BATCH), net.normal(BATCH)], {"axis": axis}),
            ("L2Normalization", [x], {"mode": ["instance", "channel", "spatial"][axis]}),
            ("SequenceReverse", [x], {}),
        ]
        op, inputs, attrs = rng.choice(steps)
        made.append(net(op, *inputs, **attrs))
    return net.graph(made[-1])


@pytest.mark.parametrize("seed", range(12))
def test_rewrites_keep_the_answers(seed):
    graph, x = random_network(seed), noise(2, 3, 9 + seed % 2, 12 + seed % 3)
    wanted, ranged = expected(graph, data=x), ((1, 4), 3, (8, 32), (8, 32))
    for dims, precision in (x.shape, "fp32"), (ranged, "fp32"), (x.shape, "fp16"):
        converted = convert(graph, parse_shapes({"data": dims})).in_precision(precision)
        outputs = CpuRunner(assemble(converted, None), transient=True).run([x])
        assert_close(outputs, wanted, nets.LIMITS["cpu", precision])


def test_a_graph_that_is_called_per_sample_is():
    x = noise(BATCH, BATCH, BATCH)
    graphs = [g for g in map(random_shuffle, range(150)) if sample_load(g, {"data": x.shape[1:]})]
    assert len(graphs) > 10
    for graph in graphs:
        parts = [expected(graph, data=part)[0] for part in (x[:1], x[1:])]
        assert_close([np.concatenate(parts)], expected(graph, data=x), 1e-5)
