import json
import shutil

import numpy as np
import pytest

from mxtrt.errors import GraphError, InputError, ModelFileError
from mxtrt.graph.core import call, variable
from mxtrt.graph.execute import run_in_mxnet
from mxtrt.graph.gluon import regroup
from mxtrt.graph.outputs import graph_of
from mxtrt.graph.params import dump_params
from mxtrt.graph.sources import read_source, read_weights
from mxtrt.graph.symbol_json import dump_symbol
from tests.support.paths import TINY_PARAMS, TINY_SYMBOL

SCALE = graph_of([call("broadcast_mul", "scale", variable("data"), variable("w"))])
X = np.linspace(-1, 1, 8, dtype="f4").reshape(2, 4)


@pytest.fixture
def mx():
    return pytest.importorskip("mxnet")


def write(folder, name="m", graph=SCALE, **epochs):
    (folder / f"{name}-symbol.json").write_text(dump_symbol(graph))
    for suffix, value in epochs.items():
        (folder / f"{name}{suffix}.params").write_bytes(dump_params({"arg:w": np.full(1, value)}))
    return folder / f"{name}-symbol.json"


def small_net(mx, kind="HybridSequential"):
    net = getattr(mx.gluon.nn, kind)()
    net.add(mx.gluon.nn.Dense(3), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Dropout(0.5))
    net.initialize()
    return net


def assert_computes(source, expected, *arrays):
    outputs = run_in_mxnet(source.graph, dict(zip(source.input_order, arrays, strict=True)))
    np.testing.assert_allclose(regroup(source.nesting, outputs), expected.asnumpy(), atol=1e-6)


def test_every_spelling_of_a_path(tmp_path):
    folder = tmp_path / "我的 模型 [1]"
    folder.mkdir()
    symbol = shutil.copy(TINY_SYMBOL, folder / "v1.0 (新)-symbol.json")
    params = shutil.copy(TINY_PARAMS, folder / "v1.0 (新)-0007.params")
    for arguments in (
        [symbol],
        [str(symbol), str(params)],
        [symbol, params],
        [folder / "v1.0 (新)"],
    ):
        source = read_source(*arguments)
        assert list(source.graph.inputs) == ["data"]
        assert (source.nesting, source.from_mxnet, source.input_order) == ([0, 1, 2], False, ())


def test_the_newest_epoch_of_this_model_is_taken(tmp_path):
    write(tmp_path, "m-big", **{"-99999": 0})
    path = write(tmp_path, **{"": 1, "-0002": 2, "-9999": 3, "-10000": 4, "-best": 5})
    assert read_source(path).graph.params["w"] == 4
    assert read_source(path, tmp_path / "m-0002.params").graph.params["w"] == 2


def test_a_symbol_with_no_weights(tmp_path):
    source = read_source(write(tmp_path))
    assert list(source.graph.inputs) == ["data", "w"] and source.nesting == 0


def test_weights_are_copied_and_unused_ones_dropped(tmp_path):
    given = {"arg:w": np.ones(4, "f4"), "aux:other": np.ones(1), "arg:data": X}
    graph = read_source(write(tmp_path), given).graph
    given["arg:w"][:] = 5
    assert list(graph.params) == ["w"] and graph.params["w"].tolist() == [1] * 4


def test_a_graph_passes_through():
    graph = read_source(SCALE.with_params({"w": np.ones(1)})).graph
    assert graph.outputs == SCALE.outputs and list(graph.params) == ["w"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ([np.ones(1)], "weights are a list"),
        ({"w": [1.0]}, "'w' is a list"),
        ({"w": np.array(["a"])}, "'w' is an array of <U1"),
        ({1: np.ones(1)}, "the key 1"),
    ],
)
def test_unusable_weights(params, message):
    with pytest.raises(InputError, match=message):
        read_weights(params)


def test_an_unusable_model():
    with pytest.raises(InputError, match="The model is a dict"):
        read_source({})


@pytest.mark.parametrize("op", ["_sg_mkldnn_conv", "_contrib_quantized_pooling"])
def test_a_quantised_graph_asks_for_the_float_model(tmp_path, op):
    with pytest.raises(GraphError, match="Use the float model"):
        read_source(write(tmp_path, graph=graph_of([call(op, "n", variable("data"))])))


def test_save_parameters_beside_a_symbol_says_how_to_export(mx, tmp_path):
    net = small_net(mx)
    net.hybridize()
    net(mx.nd.array(X))
    net.export(str(tmp_path / "m"))
    assert list(read_source(tmp_path / "m").graph.inputs) == ["data"]
    net.save_parameters(str(tmp_path / "m-0001.params"))
    with pytest.raises(ModelFileError, match=r"m-0001\.params.*save_parameters.*export\("):
        read_source(tmp_path / "m")


def test_a_symbol_with_weights_in_every_form(mx):
    symbol, args, aux = mx.model.load_checkpoint(str(TINY_PARAMS)[: -len("-0000.params")], 0)
    expected = read_source(TINY_SYMBOL).graph.params
    as_numpy = {name: array.asnumpy() for name, array in (args | aux).items()}
    forms = [args, aux], [args | aux], [mx.nd.load(str(TINY_PARAMS))], [as_numpy], [TINY_PARAMS]
    for form in forms:
        source = read_source(symbol, *form)
        assert source.from_mxnet and list(source.graph.params) == list(expected)
        assert all(np.array_equal(source.graph.params[n], a) for n, a in expected.items())
    assert read_source(TINY_SYMBOL, args, aux).from_mxnet


@pytest.mark.parametrize("kind", ["HybridSequential", "hybridized", "Sequential"])
def test_a_block_is_read_for_inference_and_left_as_it_was(mx, kind):
    net = small_net(mx, "Sequential" if kind == "Sequential" else "HybridSequential")
    if kind == "hybridized":
        net.hybridize()
    expected = net(mx.nd.array(X))
    before = dict(vars(net))
    with mx.autograd.record():
        source = read_source(net)
    assert all(vars(net)[key] is value for key, value in before.items())
    net[0].weight.set_data(mx.nd.zeros((3, 4)))
    assert source.from_mxnet and source.input_order == ("data",)
    assert_computes(source, expected, X)


def test_a_block_has_the_names_that_export_writes(mx, tmp_path):
    net = small_net(mx)
    net.hybridize()
    net(mx.nd.array(X))
    net.export(str(tmp_path / "m"))
    graphs = read_source(net).graph, read_source(tmp_path / "m").graph
    assert [node.name for node in graphs[0].nodes] == [node.name for node in graphs[1].nodes]
    weights = read_weights(net.collect_params())
    assert all(np.array_equal(weights[name], a) for name, a in graphs[1].params.items())


def test_nested_outputs_several_inputs_and_classes(mx):
    class Nested(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.classes = ["cat", "dog"]
            self.shift = self.params.get_constant("shift", np.ones((2, 4)))

        def hybrid_forward(self, F, a, b, extra=None, *, shift):
            return b - a, (None, [F.split(a + shift, 2)]), a if extra is None else extra

    net = Nested()
    net.initialize()
    source = read_source(net)
    assert source.input_order == ("data0", "data1") and source.classes == ("cat", "dog")
    assert json.loads(json.dumps(source.nesting)) == [0, [None, [[1, 2]]], 3]
    flat = run_in_mxnet(source.graph, {"data0": X, "data1": 3 * X})
    difference, (nothing, [[_, right]]), same = regroup(source.nesting, flat)
    assert nothing is None and np.array_equal(same, X)
    np.testing.assert_allclose([difference[:, 2:], right], [2 * X[:, 2:], X[:, 2:] + 1], atol=1e-6)
    assert read_source(net, input_count=3).input_order == ("data0", "data1", "data2")
    with pytest.raises(InputError, match="Nested cannot be traced with 1 symbolic"):
        read_source(net, input_count=1)


def test_a_symbol_block_keeps_its_input_names_and_needs_no_label(mx):
    first, second = mx.sym.var("z"), mx.sym.var("a")
    dense = mx.sym.FullyConnected(second - first, num_hidden=2, no_bias=True, name="fc")
    net = mx.gluon.SymbolBlock(mx.sym.SoftmaxOutput(dense, name="softmax"), [first, second])
    weight = net.collect_params()["fc_weight"]
    weight.shape = (2, 4)
    weight.initialize()
    source = read_source(net)
    assert source.input_order == ("z", "a")
    assert_computes(source, mx.nd.dot(mx.nd.array(X), weight.data().T).softmax(), X, 2 * X)


def test_blocks_that_cannot_be_read(mx):
    class Imperative(mx.gluon.Block):
        def forward(self, x):
            return mx.nd.relu(x)

    with pytest.raises(InputError, match="Gluon waits for its shape"):
        read_source(small_net(mx))
    with pytest.raises(InputError, match=r"call initialize\(\)"):
        read_source(mx.gluon.nn.Dense(3, in_units=2))
    with pytest.raises(InputError, match="Make it a HybridBlock"):
        read_source(Imperative())
    with pytest.raises(InputError, match="brings its own weights"):
        read_source(small_net(mx), {})


def test_a_module_bound_or_only_loaded(mx, tmp_path):
    dense = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=3)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(dense, name="softmax"), data_names=["x"])
    with pytest.raises(InputError, match="has no weights yet"):
        read_source(module)
    module.bind([("x", X.shape)], [("softmax_label", (2,))])
    module.init_params(mx.init.Uniform(1))
    module.forward(mx.io.DataBatch([mx.nd.array(X)]), is_train=False)
    module.save_checkpoint(str(tmp_path / "m"), 1)
    loaded = mx.mod.Module.load(str(tmp_path / "m"), 1, data_names=["x"])
    for source, shapes in ((read_source(module), {"x": (2, 4)}), (read_source(loaded), {})):
        assert source.shapes == shapes
        assert_computes(source, module.get_outputs()[0], X)
