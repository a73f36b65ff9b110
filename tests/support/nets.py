"""Small graphs, real models, and what their outputs should be."""

import functools
import os
from pathlib import Path

import numpy as np
import pytest

from models import shapes
from models.seeded_weights import load_recipe
from mxtrt.graph.core import Graph, call, variable
from mxtrt.graph.execute import mxnet_problem, run_in_mxnet
from mxtrt.graph.sources import read_source
from tests.ops.harness import run_onnx, to_onnx
from tests.support.paths import TINY_SYMBOL, shared

# The relative error that each device and precision must stay within.
LIMITS = {
    ("cpu", "fp32"): 1e-4,
    ("cuda:0", "fp32"): 2e-3,
    ("cpu", "fp16"): 2e-2,
    ("cuda:0", "fp16"): 2e-2,
}


class Net:
    """Builds a graph whose weights are drawn as they are named."""

    def __init__(self, seed=0):
        self.rng, self.params, self.count = np.random.default_rng(seed), {}, 0

    def __call__(self, op, *inputs, name=None, **attrs):
        self.count += 1
        return call(op, name or f"{op.strip('_').lower()}{self.count}", *inputs, **attrs)

    def weight(self, values):
        name = f"w{len(self.params)}"
        self.params[name] = np.asarray(values, "float32")
        return variable(name)

    def normal(self, *shape, scale=1.0):
        return self.weight(self.rng.standard_normal(shape) * scale)

    def conv(self, x, channels, filters, kernel=3, gain=1.0, **attrs):
        scale = gain / np.sqrt(channels * kernel**2)
        weights = self.normal(filters, channels, kernel, kernel, scale=scale), self.normal(filters)
        attrs = {
            "kernel": (kernel, kernel),
            "num_filter": filters,
            "pad": (kernel // 2,) * 2,
        } | attrs
        return self("Convolution", x, *weights, **attrs)

    def batch_norm(self, x, channels, variance=1.0):
        statistics = (
            self.normal(channels),
            self.weight(self.rng.uniform(0.5, 2, channels) * variance),
        )
        affine = self.normal(channels), self.normal(channels)
        return self("BatchNorm", x, *affine, *statistics, fix_gamma=False)

    def graph(self, *outputs):
        names = tuple(f"{edge.node.name}_output" for edge in outputs)
        return Graph(outputs, names).with_params(self.params)


def small_cnn(seed=0):
    """Three channels in, at any size. Its outputs are ten logits and a feature map."""
    net = Net(seed)
    x = net("relu", net.batch_norm(net.conv(variable("data"), 3, 8, stride=(2, 2)), 8))
    features = net("relu", net.conv(x, 8, 16), name="features")
    pooled = net("Pooling", features, global_pool=True, pool_type="avg", kernel=(1, 1))
    weights = net.normal(10, 16), net.normal(10)
    return net.graph(net("FullyConnected", pooled, *weights, num_hidden=10, name="fc"), features)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def scenes(count, height=256, width=256):
    return shapes.to_batch(shapes.draw_scene(seed, height, width)[0] for seed in range(count))


@functools.cache
def tiny_detector():
    return read_source(TINY_SYMBOL).graph


def retinaface():
    return read_source(shared("checkpoints/retinaface_mnet25/mnet.25-symbol.json")).graph


def portrait(height, width):
    """A photo with one face, as RetinaFace takes it."""
    image = pytest.importorskip("PIL.Image").open(shared("checkpoints/grace_hopper.jpg"))
    return np.asarray(image.resize((width, height)), "float32").transpose(2, 0, 1)[None]


def from_recipe(name):
    """The graph and the recipe of a model that benchmarks/prepare.py wrote to $MXTRT_RECIPES."""
    path = Path(os.environ.get("MXTRT_RECIPES", "recipes"), f"{name}.npz")
    if not path.exists():
        pytest.skip(f"no {name}.npz in $MXTRT_RECIPES; benchmarks/prepare.py writes it")
    recipe = load_recipe(path)
    return read_source(path.with_name(f"{path.stem}-symbol.json"), recipe.weights()).graph, recipe


def expected(graph, **inputs):
    """MXNet's outputs or, without MXNet, those of the plain lowerings, which tests/ops checks."""
    if mxnet_problem():
        return run_onnx(to_onnx(graph, {name: x.shape for name, x in inputs.items()}), inputs)
    return run_in_mxnet(graph, inputs)


def assert_close(actual, wanted, limit):
    assert [a.shape for a in actual] == [w.shape for w in wanted]
    for got, want in zip(actual, wanted):
        assert np.linalg.norm(got.astype("float64") - want) <= limit * np.linalg.norm(want)


def assert_same_detections(actual, wanted, limit):
    """The same (class, score, box) rows in any order, but for scores at the edge of the cut."""
    assert [a.shape for a in actual] == [w.shape for w in wanted]
    for ours, theirs in zip(np.concatenate(actual, 2), np.concatenate(wanted, 2)):
        assert (np.diff(ours[:, 1]) <= 0).all()
        size = np.abs(theirs[:, 2:]).max()
        for rows, others in (ours, theirs), (theirs, ours):
            clear = rows[rows[:, 1] > 0.01 * (1 + 10 * limit)]
            assert len(clear)
            for row in clear:
                gaps = np.abs(others - row) / [limit, 1, size, size, size, size]
                assert gaps.max(1).min() <= limit
