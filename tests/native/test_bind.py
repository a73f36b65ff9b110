"""NativeRunner on real MXNet, with the `default` subgraph backend in TensorRT's place."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mxtrt.errors import InputError, NativeError
from mxtrt.graph.core import variable
from mxtrt.graph.execute import run_in_mxnet, to_ndarray
from mxtrt.graph.outputs import graph_of
from mxtrt.graph.sources import read_source
from mxtrt.native.bind import NativeRunner
from mxtrt.native.target import TENSORRT
from tests.native.graphs import SHAPE, Layers, darknet
from tests.support.native import CpuTarget
from tests.support.paths import TINY_SYMBOL, shared

mx = pytest.importorskip("mxnet")


def bind(graph, shape=SHAPE, **options):
    return NativeRunner(graph, {"data": shape}, **{"target": CpuTarget(), **options})


def sample(seed, shape=SHAPE):
    return {"data": np.random.default_rng(seed).uniform(-1, 1, shape).astype("f4")}


def assert_close(outputs, expected):
    for output, array in zip(outputs, expected, strict=True):
        assert isinstance(output, mx.nd.NDArray)
        np.testing.assert_allclose(output.asnumpy(), array, rtol=0, atol=1e-4 * np.abs(array).max())


def test_the_tiny_detector_runs_partitioned():
    graph = read_source(TINY_SYMBOL).graph
    (nms,) = (node for node in graph.nodes if node.op == "_contrib_box_nms")
    graph = graph_of((*graph.outputs, *nms.inputs)).with_params(graph.params)
    runner, inputs = bind(graph, (2, 3, 64, 64)), sample(0, (2, 3, 64, 64))
    assert 3 <= runner.subgraphs <= 12 and "LeakyReLU" in runner.changes[0]
    assert_close(runner.run(inputs), run_in_mxnet(graph, inputs))


@pytest.mark.parametrize(
    ("path", "size"),
    [
        ("retinaface_mnet25/mnet.25", 64),
        ("insightface_genderage/model", 112),  # fix_gamma
        ("mtcnn_det2/det2", 24),  # MXNet 0.7, PReLU, full pooling, loss heads
    ],
)
def test_trained_checkpoints_run_partitioned(path, size):
    graph = read_source(shared(f"checkpoints/{path}-symbol.json")).graph
    runner = bind(graph, (1, 3, size, size))
    for seed in range(3):
        inputs = sample(seed, (1, 3, size, size))
        assert_close(runner.run(inputs), run_in_mxnet(graph, inputs))


def test_outputs_belong_to_the_caller_and_inputs_may_be_of_any_kind():
    graph = darknet(10)
    runner, inputs = bind(graph), [sample(seed) for seed in range(3)]
    kinds = (to_ndarray, lambda x: x.astype("f8"), np.asfortranarray)
    results = [runner.run({"data": kind(each["data"])}) for kind, each in zip(kinds, inputs)]
    for result, each in zip(results, inputs):
        assert_close(result, run_in_mxnet(graph, each))


def test_threads_get_their_own_results():
    runner = bind(darknet(10))

    def run(seed):
        return runner.run(sample(seed))[0].asnumpy()

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(run, range(40))), list(map(run, range(40))))


@pytest.mark.parametrize(("precision", "flag"), [("fp32", "0"), ("fp16", "1")])
@pytest.mark.parametrize("users", [None, "MKLDNN"])
def test_precision_is_explicit_and_the_environment_is_restored(monkeypatch, precision, flag, users):
    if users:
        monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", users)
        monkeypatch.setenv("MXNET_TENSORRT_USE_FP16", "7")
    before, seen, real_bind = dict(os.environ), [], mx.sym.Symbol.bind

    def watched_bind(*args, **kwargs):
        seen.append((os.environ["MXNET_TENSORRT_USE_FP16"], os.getenv("MXNET_SUBGRAPH_BACKEND")))
        return real_bind(*args, **kwargs)

    monkeypatch.setattr(mx.sym.Symbol, "bind", watched_bind)
    bind(darknet(2), precision=precision)
    assert seen in ([(flag, None)], [(flag, "NONE")])
    assert dict(os.environ) == before


def test_no_subgraph_is_an_error():
    make = Layers()
    with pytest.raises(NativeError, match="gave no part of the graph to TensorRT"):
        bind(make.graph(make.op("sin", variable("data"))))


def test_a_wheel_that_pretends_or_refuses_is_caught():
    """The real TensorRT calls, on a build without it: 1.5 raises, and 1.9 changes nothing."""

    class Unchecked(type(TENSORRT)):
        device_type = "cpu"

        def problem(self, device):
            return None

    before = dict(os.environ)
    with pytest.raises(NativeError, match=r"TensorRT is not found|gave no part of the graph"):
        bind(darknet(2), target=Unchecked())
    assert dict(os.environ) == before


def test_a_build_without_tensorrt_says_how_to_get_one():
    with pytest.raises(NativeError, match=r"built without TensorRT.*USE_TENSORRT=1"):
        NativeRunner(darknet(2), {"data": SHAPE})


def test_a_shape_that_does_not_bind_is_a_native_error():
    with pytest.raises(NativeError, match="MXNet could not"):
        bind(darknet(2), (1, 5, 4, 4))


def test_wrong_inputs_and_use_after_close_are_refused():
    runner = bind(darknet(2))
    for inputs in ({}, sample(0, (1, 3, 4, 4))):  # MXNet would broadcast the second.
        with pytest.raises(InputError, match="'data' must have the shape"):
            runner.run(inputs)
    runner.close()
    with pytest.raises(InputError, match="closed"):
        runner.run(sample(0))
