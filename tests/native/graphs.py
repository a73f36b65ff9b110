"""Graphs for the partitioner, and what the real one makes of them."""

import random

import numpy as np
import pytest

from mxtrt.graph.core import call, variable
from mxtrt.graph.execute import run_in_mxnet, to_symbol
from mxtrt.graph.outputs import graph_of
from mxtrt.graph.sources import read_source
from tests.support.native import partition_by_names, subgraphs_of
from tests.support.paths import shared

SHAPE = (2, 3, 4, 4)
NAMED = ["barrier_not_enough", "budget_13", "fpn3", "group_cycle", "seed_cycle_5"]


class Layers:
    """Makes nodes on three channels, with seeded weights."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.params = {}
        self.count = 0

    def op(self, op, *inputs, name=None, **attrs):
        self.count += 1
        return call(op, name or f"n{self.count}", *inputs, **attrs)

    def weight(self, *shape, low=-0.6, high=0.6, name=None):
        name = name or f"w{len(self.params)}"
        self.params[name] = self.rng.uniform(low, high, shape).astype("f4")
        return variable(name)

    def conv(self, data, channels=3, weight=None, **attrs):
        weight = weight or self.weight(3, channels, 1, 1)
        attrs = {"kernel": (1, 1), "num_filter": 3, "no_bias": True, **attrs}
        return self.op("Convolution", data, weight, **attrs)

    def norm(self, data, op="BatchNorm", **attrs):
        weights = [self.weight(3, low=0.3, high=0.9) for _ in range(4)]
        return self.op(op, data, *weights, **attrs)

    def leaky(self, data, **attrs):
        return self.op("LeakyReLU", data, slope=0.1, **attrs)

    def graph(self, *outputs):
        return graph_of(outputs, 10501).with_params(self.params)


def random_graph(seed, size=None):
    """Residuals, concats and several kinds of operator that no selector takes."""
    rng, make = random.Random(seed), Layers(seed)
    tied = make.weight(3, 3, 1, 1)
    kinds = [
        (3, lambda a, b: make.conv(a)),
        (6, lambda a, b: make.op("elemwise_add", a, b)),
        (2, lambda a, b: make.op("relu", a)),
        (1, lambda a, b: make.norm(a)),
        (1, lambda a, b: make.conv(make.op("Concat", a, b, num_args=2), channels=6)),
        (3, lambda a, b: make.leaky(a)),
        (2, lambda a, b: make.op("sin", a)),
        (1, lambda a, b: make.op("broadcast_sub", a, make.op("_mul_scalar", b, scalar=0.5))),
        (0.3, lambda a, b: make.conv(a, weight=tied)),
        (0.3, lambda a, b: make.op("_copy", a)),
        (0.3, lambda a, b: make.op("Activation", a, act_type="softrelu")),
    ]
    odds, makers = zip(*kinds)
    edges = [variable("data")]
    for _ in range(size or rng.randint(10, 60)):
        inputs = [rng.choice(edges[-2:]), rng.choice(edges[-rng.choice([3, 6, 30]) :])]
        rng.shuffle(inputs)
        edges.append(rng.choices(makers, odds)[0](*inputs))
    return make.graph(edges[-1], *rng.sample(edges[1:-1], rng.randint(0, 2)))


def darknet(blocks, stem=Layers.leaky):
    """Residual blocks with LeakyReLU, and a feature pyramid's concat over the later half."""
    make = Layers()
    top = route = make.leaky(make.conv(variable("data")))
    for block in range(blocks):
        top = make.op("elemwise_add", make.leaky(make.conv(stem(make, make.conv(top)))), top)
        if block == blocks // 4:
            route, top = top, make.leaky(make.conv(top))
    upsampled = make.op("sin", make.conv(top))
    return make.graph(make.conv(make.op("Concat", upsampled, route, num_args=2), channels=6))


def named_graph(name):
    """A graph of the third-party test data, with seeded weights."""
    graph = read_source(shared(f"graphs/{name}-symbol.json")).graph
    rng = np.random.default_rng(0)
    shapes = {
        node.inputs[1].node.name: (3, 6 if node.inputs[0].node.op == "Concat" else 3, 1, 1)
        for node in graph.nodes
        if node.op == "Convolution"
    }
    return graph.with_params({n: rng.uniform(-1, 1, s).astype("f4") for n, s in shapes.items()})


def real_outcome(graph, shape=SHAPE):
    """MXNet's groups as sorted lists of names, or the kind of its failure."""
    mx = pytest.importorskip("mxnet")
    try:
        partitioned = partition_by_names(to_symbol(graph))
    except mx.MXNetError as error:
        return "overrun" if "Finding ancestor failed" in str(error) else str(error)
    try:
        partitioned.infer_shape_partial(**{next(iter(graph.inputs)): shape})
    except mx.MXNetError:
        return "cyclic"
    return sorted(sorted(group) for group in subgraphs_of(partitioned))


def assert_same_outputs(before, after, shape=SHAPE):
    pytest.importorskip("mxnet")
    rng = np.random.default_rng(1)
    inputs = {name: rng.uniform(-1, 1, shape).astype("f4") for name in before.inputs}
    pairs = zip(run_in_mxnet(before, inputs), run_in_mxnet(after, inputs), strict=True)
    for expected, actual in pairs:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
