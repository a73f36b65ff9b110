"""Choosing MXNet's own TensorRT route, and leaving it. Its `default` backend stands in."""

import warnings

import pytest

import mxtrt
from mxtrt.errors import NativeError
from mxtrt.graph.execute import to_ndarray, to_symbol
from mxtrt.native.bind import NativeRunner
from tests.support import nets
from tests.support.native import CpuTarget
from tests.support.nets import assert_close, expected, noise

mx = pytest.importorskip("mxnet")
X = noise(2, 3, 16, 16)
GRAPH = nets.small_cnn()


@pytest.fixture
def built_in(monkeypatch):
    monkeypatch.setattr("mxtrt.native.target.TENSORRT", CpuTarget())


def accelerate(graph=GRAPH, **options):
    return mxtrt.accelerate(to_symbol(graph), graph.params, **options)


def warnings_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    return result, [str(w.message) for w in caught if w.category is mxtrt.MxtrtWarning]


def test_retinaface_works_on_a_pip_wheel_and_the_report_says_why():
    graph, x = nets.retinaface(), nets.portrait(96, 80)
    model, _ = warnings_of(lambda: accelerate(graph))
    assert_close(model(x), expected(graph, data=x), 1e-4 if model.backend == "cpu" else 2e-3)
    assert f"MXNet {mx.__version__} was built without TensorRT" in model.report.reason


def test_backend_native_says_how_to_get_it():
    with pytest.raises(NativeError, match=r"without TensorRT.*(source|container)"):
        accelerate(backend="native")


def test_the_built_in_route_has_the_same_interface(built_in):
    model = accelerate()
    for x in X, X[:1]:
        assert_close(model(x), expected(GRAPH, data=x), 1e-5)
    outputs = model.forward(is_train=False, data=to_ndarray(X))
    assert_close([output.asnumpy() for output in outputs], next(model.map([X])), 0)
    report = model.report
    assert (model.backend, report.references, report.verified_on) == (
        "native",
        ["MXNet"],
        "real input",
    )
    assert report.segments


def test_the_detector_that_crashes_the_partitioner_runs(built_in):
    graph, x = nets.tiny_detector(), nets.scenes(1, 96, 96)
    model = accelerate(graph)
    nets.assert_same_detections(model(x), expected(graph, data=x), 1e-4)
    assert model.backend == "native"
    assert model.report.rewrites


@pytest.mark.parametrize(
    "options",
    [{"shapes": {"data": ((1, 2), 3, 16, 16)}}, {"preprocess": mxtrt.Preprocess()}],
    ids=["range", "preprocess"],
)
def test_some_options_need_the_onnx_route(built_in, options):
    model, _ = warnings_of(lambda: accelerate(**options))
    assert model.backend != "native"
    assert "needs the ONNX route" in model.report.reason
    with pytest.raises(NativeError, match="needs the ONNX route"):
        accelerate(backend="native", **options)


def test_a_native_model_saves_for_the_onnx_route(built_in, tmp_path):
    accelerate().save(tmp_path / "model")
    assert_close(mxtrt.load(tmp_path / "model", ctx="cpu")(X), expected(GRAPH, data=X), 1e-5)


def takes_nothing(monkeypatch):
    monkeypatch.setattr("mxtrt.native.target.TENSORRT", CpuTarget(["erf"]))
    return "no part of the graph"


def gives_other_answers(monkeypatch):
    run = NativeRunner.run
    monkeypatch.setattr(NativeRunner, "run", lambda *given: [x * 1.01 for x in run(*given)])
    return "outputs are off by 1.0e-02"


@pytest.mark.parametrize("shapes", [None, {"data": X.shape}], ids=["lazy", "eager"])
@pytest.mark.parametrize("fault", [takes_nothing, gives_other_answers])
def test_a_failure_falls_back_with_one_warning(built_in, monkeypatch, fault, shapes):
    cause = fault(monkeypatch)

    def use():
        model = accelerate(shapes=shapes)
        return model, model(X), model(X)

    (model, outputs, _), messages = warnings_of(use)
    assert_close(outputs, expected(GRAPH, data=X), 2e-3)
    assert model.backend != "native"
    assert len(messages) == 1
    assert cause in messages[0]
    assert cause in model.report.reason
    with pytest.raises(NativeError, match=cause):
        accelerate(shapes=shapes, backend="native")(X)
