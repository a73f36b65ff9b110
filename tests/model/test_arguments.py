"""Every form of argument that `accelerate` takes, and what it says to the others."""

import numpy as np
import pytest

import mxtrt
from mxtrt.dispatch.target import choose_target
from mxtrt.errors import DeviceError, GraphError, InputError
from mxtrt.graph.core import variable
from mxtrt.graph.execute import to_ndarray, to_symbol
from mxtrt.graph.params import dump_params, prefixed_params
from mxtrt.graph.symbol_json import dump_symbol
from tests.support import nets
from tests.support.nets import assert_close, expected, noise

X = noise(2, 3, 16, 16)
GRAPH = nets.small_cnn()
no_gpu = pytest.mark.skipif(choose_target(None, "auto").gpu is not None, reason="there is a GPU")


@pytest.fixture
def prefix(tmp_path):
    (tmp_path / "我的 net-symbol.json").write_text(dump_symbol(GRAPH))
    (tmp_path / "我的 net-0003.params").write_bytes(dump_params(prefixed_params(GRAPH)))
    return tmp_path / "我的 net"


def test_files(prefix):
    symbol, params = (
        prefix.with_name(prefix.name + end) for end in ("-symbol.json", "-0003.params")
    )
    for arguments in (
        (symbol, params),
        (str(symbol), str(params)),
        (symbol,),
        (symbol, GRAPH.params),
    ):
        assert_close(mxtrt.accelerate(*arguments, ctx="cpu")(X), expected(GRAPH, data=X), 1e-5)


def test_mxnet_objects_work_and_are_left_as_they_were(prefix):
    mx = pytest.importorskip("mxnet")
    symbol = to_symbol(GRAPH)
    merged = {name: to_ndarray(array) for name, array in prefixed_params(GRAPH).items()}
    args, aux = ({k[4:]: v for k, v in merged.items() if k.startswith(p)} for p in ("arg", "aux"))
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", X.shape)], for_training=False)
    module.set_params(args, aux)
    block = mx.gluon.SymbolBlock(symbol, mx.sym.var("data"))
    block.collect_params().load(f"{prefix}-0003.params")
    before = (
        symbol.tojson(),
        [(dict(given), [v.asnumpy() for v in given.values()]) for given in (merged, args, aux)],
    )

    for arguments in (
        (symbol, merged),
        (symbol, args | aux),
        (symbol, args, aux),
        (module,),
        (block,),
    ):
        model = mxtrt.accelerate(*arguments, ctx=mx.cpu())
        assert_close(model(X), expected(GRAPH, data=X), 1e-5)
        assert "MXNet" in model.report.references
    assert symbol.tojson() == before[0]
    for given, (items, values) in zip((merged, args, aux), before[1]):
        assert [(k, id(v)) for k, v in given.items()] == [(k, id(v)) for k, v in items.items()]
        assert_close([v.asnumpy() for v in given.values()], values, 0)


def test_later_changes_to_the_callers_weights_do_not_reach_the_model(prefix):
    weights = {name: array.copy() for name, array in GRAPH.params.items()}
    model = mxtrt.accelerate(f"{prefix}-symbol.json", weights, ctx="cpu")
    for array in weights.values():
        array[...] = 0
    assert_close(model(X), expected(GRAPH, data=X), 1e-5)


def test_outputs_picks_inner_ones():
    model = mxtrt.accelerate(GRAPH, ctx="cpu", outputs=["features_output"])
    assert_close([model(X)], expected(GRAPH, data=X)[1:], 1e-5)


def test_a_label_is_not_asked_for_but_may_be_given():
    net = nets.Net()
    graph = net.graph(net("SoftmaxOutput", variable("data"), variable("softmax_label")))
    model = mxtrt.accelerate(graph, ctx="cpu", shapes={"data": (2, 5), "softmax_label": (2,)})
    assert model.input_names == ["data"]
    outputs = model.forward(is_train=False, data=noise(2, 5), softmax_label=np.zeros(2))
    assert_close(outputs, [np.exp(noise(2, 5)) / np.exp(noise(2, 5)).sum(1, keepdims=True)], 1e-6)


@no_gpu
def test_with_no_gpu_one_warning_says_why():
    with pytest.warns(mxtrt.MxtrtWarning, match="running on the CPU because") as caught:
        model = mxtrt.accelerate(GRAPH)
        model(X), model(X[:1])
    assert [warning.filename for warning in caught if warning.category is mxtrt.MxtrtWarning] == [
        __file__
    ]
    assert model.backend == "cpu"


@no_gpu
@pytest.mark.parametrize("options", [{"ctx": "cuda:0"}, {"ctx": "gpu(1)"}, {"backend": "tensorrt"}])
def test_a_gpu_that_is_asked_for_and_unusable_is_an_error(options):
    with pytest.raises(DeviceError, match="mxtrt doctor"):
        mxtrt.accelerate(GRAPH, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ctx": "tpu"}, "names no one device"),
        ({"ctx": ["cuda:0", "cuda:1"]}, "names no one device"),
        ({"ctx": "cpu", "backend": "tensorrt"}, "cannot run on"),
        ({"backend": "onnx"}, "choose from"),
        ({"precision": "int8"}, "'fp32' or 'fp16'"),
        ({"shapes": (1, 3, 16, 16)}, "does not name its inputs"),
        ({"shapes": {"image": (1, 3, 16, 16)}}, r"no input is named \['image'\].*\['data'\]"),
        ({"shapes": {"data": (1, 3, -1, 16)}}, "positive int"),
        ({"shapes": {"data": (1, 3, (32, 16), 16)}}, "rising order"),
        ({"shapes": {"data": (1, 3, 16.5, 16)}}, "positive int"),
        ({"shapes": {"data": "1x3x16x16"}}, "positive int"),
        ({"shapes": {"data": (1, 16, 16, 3)}}, "channels-last"),
        ({"outputs": ["feature_output"]}, "features_output"),
        ({"preprocess": {"mean": 1}}, "mxtrt.Preprocess"),
        ({"preprocess": mxtrt.Preprocess(std=0)}, "std of 0"),
        ({"cache": 5}, "pass a folder"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(mxtrt.MxtrtError, match=message):
        mxtrt.accelerate(GRAPH, **{"ctx": None if "backend" in options else "cpu", **options})


@pytest.mark.parametrize("shapes", [None, {"data": ((1, 2), 3, 16, 16)}], ids=["free", "limited"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model(X.transpose(0, 2, 3, 1)), "channels-last"),
        (lambda model: model(X[0]), "no batch axis"),
        (lambda model: model(X[:0]), "is empty"),
        (lambda model: model(np.float32(1)), r"\(\)"),
        (lambda model: model(image=X), r"no input is named \['image'\]"),
        (lambda model: model(), r"missing \['data'\]"),
        (lambda model: model(X, X), "got 2 arrays"),
        (lambda model: model(X, data=X), "by position and by name"),
        (lambda model: model(None), "NoneType"),
        (lambda model: model(X * 1j), "real numbers"),
        (lambda model: model([[1], [1, 2]]), "real numbers"),
        (lambda model: model.forward(is_train=True, data=X), "inference only"),
    ],
)
def test_a_bad_call_is_explained_and_the_model_goes_on(shapes, call, message):
    model = mxtrt.accelerate(GRAPH, ctx="cpu", shapes=shapes, verify=False)
    with pytest.raises(mxtrt.MxtrtError, match=message):
        call(model)
    assert model(X)[0].shape == (2, 10)


def test_a_shape_outside_the_given_range_is_refused():
    model = mxtrt.accelerate(GRAPH, ctx="cpu", shapes={"data": (1, 3, (16, 32), 16)})
    with pytest.raises(InputError, match=r"\(1, 3, 33, 16\).*1x3x16:32x16"):
        model(noise(1, 3, 33, 16))


def test_an_input_too_small_for_the_network_is_refused():
    net = nets.Net()
    graph = net.graph(net.conv(variable("data"), 3, 4, 5, pad=(0, 0), name="stem"))
    with pytest.raises(GraphError, match="stem"):
        mxtrt.accelerate(graph, ctx="cpu")(noise(1, 3, 4, 4))


def test_all_missing_weights_are_listed_at_once(prefix):
    weights = {
        name: array for name, array in GRAPH.params.items() if name not in ("w1", "w2", "w8")
    }
    with pytest.raises(GraphError, match="3 weights are missing") as caught:
        mxtrt.accelerate(f"{prefix}-symbol.json", weights, ctx="cpu")
    assert all(name in str(caught.value) for name in ("w1", "w2", "w8"))


def test_all_misshapen_weights_are_listed_at_once():
    wrong = {
        "w0": np.zeros((8, 3, 5, 5), "f"),
        "w2": np.zeros(7, "f"),
        "w8": np.zeros((16, 10), "f"),
    }
    with pytest.raises(GraphError, match="3 weights have the wrong shape") as caught:
        mxtrt.accelerate(GRAPH, wrong, ctx="cpu")(X)
    assert "w8 is (16, 10), but its node needs (10, 16)" in str(caught.value)
