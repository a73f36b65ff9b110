"""Runs a small graph through our lowerings and compares it with real MXNet.

Cases are plain data, so that a machine with a GPU and no MXNet can run the same tables.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest

from mxtrt.export import primitives, serialize
from mxtrt.graph.core import Edge, Graph, call, variable
from mxtrt.graph.execute import mxnet_problem, mxnet_version, run_in_mxnet
from mxtrt.ops.lower import extents_of, lower
from mxtrt.ort import cpu_session
from mxtrt.shapes import parse_shapes


@dataclass
class Case:
    """`inputs` maps a name to a function from a random generator and a shape to an array.

    `shapes` are the first sizes tried. `resized` are other sizes, which one dynamic network must
    serve as well: a dimension is dynamic where the two differ. `since` is the oldest MXNet that
    can be the reference, as in 10600.
    """

    name: str
    graph: Graph
    shapes: dict
    resized: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=dict)
    since: int = 0

    def feeds(self, resized=False):
        rng = np.random.default_rng(int(resized))
        shapes = {**self.shapes, **self.resized} if resized else self.shapes
        return {name: self.inputs.get(name, normal)(rng, shape) for name, shape in shapes.items()}

    def ranges(self):
        return {
            name: [sorted(sizes) for sizes in zip(shape, self.resized.get(name, shape))]
            for name, shape in self.shapes.items()
        }


def normal(rng, shape):
    return rng.standard_normal(shape).astype("float32")


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape).astype("float32")


def integers(low, high):
    """Whole numbers in [low, high), as floats, which is how MXNet passes indices."""
    return lambda rng, shape: rng.integers(low, high, shape).astype("float32")


@dataclass
class Input:
    shape: tuple
    resized: tuple | None = None
    draw: object = normal


@dataclass
class Weight:
    shape: tuple
    draw: object = normal


def case(op, /, *operands, slots=1, since=0, **attrs):
    """One node. An operand is an Input, a Weight, or an array, which is a weight too."""
    rng = np.random.default_rng(2)
    named = {f"x{i}": operand for i, operand in enumerate(operands)}
    inputs = {name: x for name, x in named.items() if isinstance(x, Input)}
    params = {
        name: x.draw(rng, x.shape) if isinstance(x, Weight) else x
        for name, x in named.items()
        if name not in inputs
    }
    node = call(op, "node", *map(variable, named), **attrs).node
    outputs = tuple(Edge(node, slot) for slot in range(slots))
    words = [op, *("x".join(map(str, x.shape)) for x in inputs.values())]
    return Case(
        "-".join([*words, *(f"{key}={value}" for key, value in attrs.items())]).replace(" ", ""),
        Graph(outputs, tuple(f"out{slot}" for slot in range(slots)), params),
        {name: x.shape for name, x in inputs.items()},
        {name: x.resized for name, x in inputs.items() if x.resized},
        {name: x.draw for name, x in inputs.items()},
        since,
    )


def to_onnx(graph, shapes):
    network = lower(graph, extents_of(parse_shapes(shapes))).network
    model = serialize.to_bytes(primitives.portable(network))
    onnx.checker.check_model(model, full_check=True)
    return model


def run_onnx(model, feeds):
    session = cpu_session(model, transient=True)
    return session.run(None, {given.name: feeds[given.name] for given in session.get_inputs()})


def assert_same(actual, expected, tolerance=1e-5):
    """Every element agrees, relative to itself or to the tensor's typical size."""
    assert [a.shape for a in actual] == [e.shape for e in expected]
    for got, want in zip(actual, expected):
        sizes = np.abs(want[np.isfinite(want)].astype("float64"))
        typical = np.sqrt(np.mean(sizes**2)) if sizes.size else 0
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * typical)


def check(case):
    """The case agrees with MXNet as a static network and, if it is resized, as a dynamic one."""
    if problem := mxnet_problem():
        pytest.skip(problem)
    if mxnet_version() < case.since:
        pytest.skip("this release of MXNet is too old to be the reference")
    feeds = case.feeds()
    expected = run_in_mxnet(case.graph, feeds)
    assert_same(run_onnx(to_onnx(case.graph, case.shapes), feeds), expected)
    if case.resized:
        dynamic, others = to_onnx(case.graph, case.ranges()), case.feeds(resized=True)
        assert_same(run_onnx(dynamic, feeds), expected)
        assert_same(run_onnx(dynamic, others), run_in_mxnet(case.graph, others))
