"""Blocks, types, shapes and attributes off the beaten path."""

import pickle

import numpy as np
import pytest

import mxtrt
from mxtrt.errors import GraphError, InputError, MxtrtWarning, VerificationError
from mxtrt.graph.core import variable
from mxtrt.graph.execute import to_ndarray
from tests.ops.harness import assert_same
from tests.support import nets
from tests.support.nets import assert_close, expected, noise

DATA = variable("data")


@pytest.fixture
def mx():
    return pytest.importorskip("mxnet")


def assert_alike(actual, wanted, limit=1e-5):
    """The same nesting, array classes, types and values."""
    if isinstance(wanted, (list, tuple)):
        for pair in zip(actual, wanted, strict=True):
            assert_alike(*pair, limit)
    else:
        assert (type(actual), actual.dtype) == (type(wanted), wanted.dtype)
        assert_close([actual.asnumpy()], [wanted.asnumpy()], limit)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    ("kind", "shape", "states"),
    [
        ("LSTM", (6, 2, 4), []),
        ("LSTM", (6, 2, 4), [(1, 2, 5)] * 2),
        ("LSTMCell", (2, 4), [(2, 5)] * 2),
        ("GRUCell", (2, 4), [(2, 5)]),
    ],
)
def test_a_recurrent_block_takes_its_states_as_a_list(mx, kind, shape, states, hybridize):
    block = getattr(mx.gluon.rnn, kind)(5)
    block.initialize(mx.init.Xavier())
    block.hybridize(hybridize)
    x, *states = (to_ndarray(noise(*s, seed=i)) for i, s in enumerate([shape, *states]))
    arguments = (x, states) if states else (x,)
    wanted, model = block(*arguments), mxtrt.accelerate(block, ctx="cpu")
    assert_alike(model(*arguments), wanted)
    assert_alike(list(model.map([arguments])), [wanted])


@pytest.mark.filterwarnings("ignore:running on the CPU")
def test_a_pickled_cell_still_takes_a_list(mx):
    cell, x = mx.gluon.rnn.GRUCell(4), to_ndarray(noise(2, 4))
    cell.initialize()
    wanted, model = cell(x, [x]), mxtrt.accelerate(cell, ctx="cpu")
    assert_alike(pickle.loads(pickle.dumps(model))(x, [x]), wanted, 2e-3)


def test_a_block_cast_after_its_first_call_answers_in_that_type(mx):
    block, x = mx.gluon.nn.Dense(3), to_ndarray(noise(2, 4))
    block.initialize()
    wanted = block(x).astype("float16")
    block.cast("float16")
    assert_alike(mxtrt.accelerate(block, ctx="cpu")(x.astype("float16")), wanted, 2e-3)


def test_numpy_mode_keeps_its_array_class(mx):
    if mx.__version__ < "1.6":
        pytest.skip("this release of MXNet has no NumPy mode")
    with mx.util.np_shape(True), mx.util.np_array(True):
        block, x = mx.gluon.nn.Dense(3), to_ndarray(noise(2, 4)).as_np_ndarray()
        block.initialize()
        wanted, model = block(x), mxtrt.accelerate(block, ctx="cpu")
        assert_alike([model(x), *model.map([x])], [wanted, wanted])


def test_an_int64_output_comes_back_as_an_ndarray(mx):
    x, symbol = to_ndarray(noise(2, 4)), mx.sym.shape_array(mx.sym.var("data"))
    assert_alike(mxtrt.accelerate(symbol, {}, ctx="cpu")(x), mx.nd.shape_array(x))


def test_a_scalar_input_passes_verification(mx):
    model = mxtrt.accelerate(mx.sym.var("data") * 2, {}, ctx="cpu")
    assert model(np.float32(3)) == 6
    assert "MXNet" in model.report.references


def test_a_graph_that_mxnet_cannot_run_on_the_cpu_is_still_verified(mx):
    weight, x = noise(2, 3, 3, 3), noise(1, 3, 4, 4)
    symbol = mx.sym.Convolution(
        mx.sym.var("data"),
        mx.sym.var("w"),
        kernel=(3, 3),
        num_filter=2,
        no_bias=True,
        layout="NHWC",
    )
    model = mxtrt.accelerate(symbol, {"w": weight.transpose(0, 2, 3, 1)}, ctx="cpu")
    with pytest.warns(MxtrtWarning, match="plain fp32 graph only, because MXNet could not"):
        y = model(x.transpose(0, 2, 3, 1))
    arrays = to_ndarray(x), to_ndarray(weight)
    wanted = mx.nd.Convolution(*arrays, kernel=(3, 3), num_filter=2, no_bias=True).asnumpy()
    assert_close([y.transpose(0, 3, 1, 2)], [wanted], 1e-5)
    assert model.report.references == ["the plain fp32 graph"]


def test_a_random_node_is_told_to_skip_verification(mx):
    symbol = mx.sym.Dropout(mx.sym.var("data"), mode="always")
    with pytest.raises(VerificationError, match="random numbers, pass verify=False"):
        mxtrt.accelerate(symbol, {}, ctx="cpu")(noise(8, 8))


# A graph, a height that it takes, and one within the same range that MXNet refuses.
LIMITED = {
    "too large": (lambda n: n("slice_like", n.normal(1, 2, 6, 4), DATA), 6, 8),
    "too small": (lambda n: n("slice_axis", DATA, axis=2, begin=1, end=4), 4, 3),
    "under a window": (lambda n: n("Pooling", DATA, kernel=(4, 4), stride=(2, 2)), 4, 3),
    "uneven": (lambda n: n("SliceChannel", DATA, axis=2, num_outputs=2), 4, 5),
    "under k": (lambda n: n("topk", DATA, axis=2, k=4, ret_typ="value"), 4, 3),
}


@pytest.mark.parametrize("kind", LIMITED)
def test_a_range_refuses_the_sizes_that_mxnet_refuses(kind):
    net, (make, good, bad) = nets.Net(), LIMITED[kind]
    graph, x = net.graph(make(net)), noise(1, 2, good, 4)
    model = mxtrt.accelerate(graph, ctx="cpu", shapes={"data": (1, 2, (2, 4, 8), 4)})
    assert_close([model(x)], expected(graph, data=x), 1e-6)
    for _ in range(2):
        with pytest.raises((GraphError, InputError), match=graph.outputs[0].node.name):
            model(noise(1, 2, bad, 4))


def test_widening_does_not_pass_the_models_own_limit():
    net = nets.Net()
    model = mxtrt.accelerate(net.graph(LIMITED["too large"][0](net)), ctx="cpu")
    for height in range(2, 7):
        assert model(noise(1, 2, height, 4)).shape == (1, 2, height, 4)
    assert model.report.builds == 4
    with pytest.raises(GraphError, match="does not lie within"):
        model(noise(1, 2, 8, 4))


@pytest.mark.parametrize("dims", [(1, 3, 10**5, 10**5), (1, 3, (8, 10**5), (8, 10**5)), (1,) * 40])
def test_an_absurd_shape_is_refused(dims):
    with pytest.raises(InputError, match="at most 8 dimensions and 2,147,483,647 elements"):
        mxtrt.accelerate(nets.small_cnn(), ctx="cpu", shapes={"data": dims})


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("tile", {"reps": (10**20, 1)}),
        ("slice", {"begin": (0,), "end": (1,), "step": (10**20,)}),
        ("_contrib_AdaptiveAvgPooling2D", {"output_size": 10**9}),
    ],
)
def test_an_absurd_attribute_is_refused(op, attrs, tmp_path):
    net = nets.Net()
    graph = net.graph(net(op, DATA, name="culprit", **attrs))
    with pytest.raises(GraphError, match="culprit"):
        mxtrt.export_onnx(graph, path=tmp_path / "m.onnx", shapes={"data": (1, 2, 4, 4)})


def test_sorting_the_columns_of_a_matrix():
    net, x = nets.Net(), noise(5, 4)
    model = mxtrt.accelerate(net.graph(net("sort", DATA, axis=0, is_ascend=False)), ctx="cpu")
    np.testing.assert_array_equal(model(x), np.sort(x, 0)[::-1])


@pytest.mark.parametrize(
    ("op", "kernel", "attrs"),
    [("Pooling_v1", 3, {}), ("Pooling", 2, {"pool_type": "avg", "count_include_pad": False})],
)
def test_pooling_past_the_edge(op, kernel, attrs):
    net, x = nets.Net(), noise(1, 2, 5, 8) - 3
    window = {"kernel": (kernel, kernel), "stride": (2, 2), "pad": (1, 1)}
    graph = net.graph(net(op, DATA, pooling_convention="full", **window, **attrs))
    assert_same([mxtrt.accelerate(graph, ctx="cpu")(x)], expected(graph, data=x))


def test_an_input_needs_a_name():
    net = nets.Net()
    with pytest.raises(GraphError, match="empty name"):
        mxtrt.accelerate(net.graph(net("relu", variable(""))), ctx="cpu")
