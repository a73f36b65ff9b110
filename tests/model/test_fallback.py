"""Nodes with no lowering run in MXNet, between our segments."""

import functools

import numpy as np
import pytest

import mxtrt
from mxtrt.errors import UnsupportedGraphError
from mxtrt.graph.core import variable
from tests.support import nets
from tests.support.nets import LIMITS, assert_close, noise

X = noise(2, 3, 8, 8)


@functools.cache
def mxnet():
    mx = pytest.importorskip("mxnet")

    class Cube(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] ** 3)

    @mx.operator.register("cube")
    class CubeProperties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Cube()

    return mx


def two_custom_branches(op_type="cube"):
    net = nets.Net()
    x = net.conv(variable("data"), 3, 4)
    left = net("Custom", x, op_type=op_type, name="left")
    right = net("Custom", net("relu", x), op_type=op_type, name="right")
    return net.graph(net.conv(net("elemwise_add", left, right), 4, 4))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_python_operators_share_one_stop_between_two_segments(ctx, precision):
    mxnet()
    graph = two_custom_branches()
    model = mxtrt.accelerate(graph, ctx=ctx, precision=precision)
    with pytest.warns(mxtrt.MxtrtWarning, match=r"left: Custom\(op_type='cube'\)(.|\n)*right"):
        model(X)
    assert_close([model(-X)], nets.expected(graph, data=-X), LIMITS[ctx, precision])
    ours = "onnx" if ctx == "cpu" else "engine"
    assert [segment.kind for segment in model.report.segments] == [ours, "mxnet", "mxnet", ours]


@pytest.mark.filterwarnings("ignore::mxtrt.MxtrtWarning")
def test_control_flow(ctx):
    mx = mxnet()
    data, start = mx.sym.var("data"), mx.sym.var("start")
    sums, _ = mx.sym.contrib.foreach(lambda row, state: (row + state, row + state), data * 2, start)
    x, first = noise(4, 3), noise(3)
    model = mxtrt.accelerate(mx.sym.exp(sums), {"start": first}, ctx=ctx)
    assert_close([model(x)], [np.exp(np.cumsum(x * 2, 0) + first)], 1e-5)


def test_a_range_over_such_a_node_builds_for_each_shape(ctx):
    mxnet()
    graph = two_custom_branches()
    with pytest.warns(mxtrt.MxtrtWarning) as caught:
        model = mxtrt.accelerate(graph, ctx=ctx, shapes={"data": ((1, 4), 3, 8, 8)})
    assert "a build of its own" in str(caught[0].message)
    assert_close([model(X)], nets.expected(graph, data=X), LIMITS[ctx, "fp32"])


def test_one_error_lists_every_node_that_cannot_run():
    net = nets.Net()
    x = net("Custom", variable("data"), op_type="unregistered", name="rois")
    x = net("Activation", x, act_type="wobble", name="act")
    graph = net.graph(net("WarpCTC", x, name="ctc0"))
    with pytest.raises(UnsupportedGraphError, match="3 of 3 nodes") as caught:
        mxtrt.accelerate(graph, ctx="cpu")(X)
    reasons = {blocker.name: blocker.reason for blocker in caught.value.blockers}
    assert "import the module" in reasons["rois"]
    assert "act_type=wobble" in reasons["act"]
    assert "outputs=" in reasons["ctc0"]
