import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mxtrt.errors import GraphError, InputError
from mxtrt.graph.core import Edge, call, variable
from mxtrt.graph.execute import MxnetRunner, infer_in_mxnet, run_in_mxnet
from mxtrt.graph.outputs import graph_of
from mxtrt.graph.sources import read_source
from tests.support.paths import shared

mx = pytest.importorskip("mxnet")

DATA = variable("data")
X = np.linspace(-1, 1, 8, dtype="f4").reshape(2, 4)
W = np.arange(12, dtype="f4").reshape(3, 4) / 8


def dense(data=DATA):
    return call("FullyConnected", "fc", data, variable("w"), num_hidden=3, no_bias=True)


def graph(*outputs, w=W):
    return graph_of(outputs).with_params({"w": w})


def test_cpu_fusion_is_avoided_and_the_environment_untouched():
    """MXNet 1.9.1's executor gets this model wrong. Operator by operator it is right."""
    path = shared("checkpoints/gluon_cifar_resnet20_v2/cifar_resnet20_v2-symbol.json")
    model = read_source(path).graph
    picture = np.random.default_rng(0).random((2, 3, 32, 32), "f4")
    values = {name: mx.nd.array(a) for name, a in {**model.params, "data": picture}.items()}
    for node in model.nodes:
        if not node.is_variable:
            attrs = {key: text for key, text in node.attrs.items() if not key.startswith("__")}
            inputs = [values[edge.node.name] for edge in node.inputs]
            values[node.name] = getattr(mx.nd, node.op)(*inputs, **attrs)
    before = dict(os.environ)
    (actual,) = run_in_mxnet(model, {"data": picture})
    np.testing.assert_allclose(actual, values[model.nodes[-1].name].asnumpy(), atol=1e-4)
    assert dict(os.environ) == before


def test_it_is_quiet_and_infers_even_while_the_caller_trains(capfd):
    with mx.autograd.record():
        (actual,) = run_in_mxnet(graph(call("Dropout", "drop", DATA, p=0.5)), {"data": X})
    assert np.array_equal(actual, X) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("head", ["LinearRegressionOutput", "SVMOutput"])
def test_labels_are_not_needed(head):
    target = call("Reshape", "flat", variable("target"), shape=(-1,))
    (actual,) = run_in_mxnet(graph(call(head, "loss", dense(), target)), {"data": X})
    np.testing.assert_allclose(actual, X @ W.T, atol=1e-6)


def test_a_label_that_is_read_is_zeros_unless_given():
    model = graph(call("elemwise_add", "sum", DATA, variable("label")))
    assert np.array_equal(run_in_mxnet(model, {"data": X})[0], X)
    assert np.array_equal(run_in_mxnet(model, {"data": X, "label": X})[0], 2 * X)


def test_a_missing_weight_is_not_made_up():
    with pytest.raises(InputError, match="needs a value for 'w'"):
        run_in_mxnet(graph_of([dense()]), {"data": X})


@pytest.mark.parametrize("given", ["f8", "u1", "i8", "f2"])
@pytest.mark.parametrize("weights", ["f4", "f8"])
def test_inputs_take_the_type_of_the_weights(given, weights):
    (actual,) = run_in_mxnet(graph(dense(), w=W.astype(weights)), {"data": np.ones((1, 4), given)})
    assert actual.dtype == weights and np.array_equal(actual, [W.sum(1)])


def test_an_input_keeps_a_type_that_suits_unless_one_is_declared():
    inputs = {"data": np.array([2**24 + 1], "i4")}
    assert run_in_mxnet(graph(call("_copy", "c", DATA)), inputs)[0].tolist() == [2**24 + 1]
    declared = graph(call("_copy", "c", variable("data", __dtype__=1)))
    assert run_in_mxnet(declared, inputs)[0].dtype == np.float64


def test_float16_weights_run_in_float32():
    model = graph(dense(call("Cast", "half", DATA, dtype="float16")), w=W.astype("f2"))
    np.testing.assert_allclose(run_in_mxnet(model, {"data": X})[0], X @ W.T, atol=1e-6)


def test_any_edges_as_outputs_and_repeated_names():
    twice = call("elemwise_add", "data", DATA, variable("data"))
    split = call("SliceChannel", "data", twice, num_outputs=2).node
    model = graph(Edge(split, 1), DATA, twice, twice, variable("w"), call("sign", "data", DATA))
    expected = [2 * X[:, 2:], X, 2 * X, 2 * X, W, np.sign(X)]
    for actual, array in zip(run_in_mxnet(model, {"data": X, "spare": X}), expected, strict=True):
        assert np.array_equal(actual, array)


def test_a_graph_with_no_inputs():
    model = graph(call("_arange", "range", start=0, stop=3))
    assert run_in_mxnet(model, {})[0].tolist() == [0, 1, 2]


def test_padding_rois_give_zeros():
    rois = np.array([[-1, 0, 0, 3, 3], [1, 0, 0, 3, 3], [-1, -1, -1, -1, -1]], "f4")
    attrs = {"pooled_size": (2, 2), "spatial_scale": 1}
    model = graph(call("_contrib_ROIAlign", "align", DATA, variable("rois"), **attrs))
    features = np.stack([np.full((2, 4, 4), value, "f4") for value in (3, 5)])
    (actual,) = run_in_mxnet(model, {"data": features, "rois": rois})
    np.testing.assert_allclose(actual.reshape(3, -1), [[0] * 8, [5] * 8, [0] * 8], rtol=1e-6)


def test_control_flow_and_python_operators():
    @mx.operator.register("mxtrt_test_triple")
    class Triple(mx.operator.CustomOpProp):
        def list_outputs(self):
            return ["tripled"]

        def create_operator(self, ctx, shapes, dtypes):
            class Operator(mx.operator.CustomOp):
                def forward(self, is_train, req, in_data, out_data, aux):
                    self.assign(out_data[0], req[0], in_data[0] * 3)

            return Operator()

    data = mx.sym.var("data")
    sums, _ = mx.sym.contrib.foreach(lambda row, total: (row + total,) * 2, data, mx.sym.zeros(4))
    model = read_source(mx.sym.Custom(sums, op_type="mxtrt_test_triple", name="c")).graph
    assert model.output_names == ("c_tripled",)
    np.testing.assert_allclose(run_in_mxnet(model, {"data": X})[0], 3 * X.cumsum(0), atol=1e-6)
    assert infer_in_mxnet(model, {"data": ((5, 4), "f4")}) == [((5, 4), np.float32)]


def test_one_runner_serves_many_shapes_and_threads():
    runner = MxnetRunner(graph(dense()))
    batches = [np.full((1 + index % 3, 4), index, "f4") for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda batch: runner.run({"data": batch})[0], batches))
    assert all(np.array_equal(result, batch @ W.T) for result, batch in zip(results, batches))


def test_shapes_and_types_are_inferred():
    model = graph(dense(), call("Cast", "cast", DATA, dtype="int32"))
    specs = infer_in_mxnet(model, {"data": ((5, 4), np.dtype("f8"))})
    assert specs == [((5, 3), np.float32), ((5, 4), np.int32)]


def test_mxnets_errors_become_ours():
    with pytest.raises(GraphError, match=r"could not run the graph.*Shape inconsistent") as caught:
        run_in_mxnet(graph(dense()), {"data": np.ones((2, 5), "f4")})
    assert "libmxnet" not in str(caught.value)
    with pytest.raises(GraphError, match=r"could not load the graph.*NoSuchOperator"):
        run_in_mxnet(graph(call("NoSuchOperator", "n", DATA)), {"data": X})
    with pytest.raises(GraphError, match="could not infer the shapes"):
        infer_in_mxnet(graph(dense()), {"data": ((2, 5), "f4")})
