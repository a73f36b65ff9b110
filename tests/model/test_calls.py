"""Calling a model: arguments, shapes, map, threads and closing."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxtrt
from mxtrt.dispatch.builds import MAX_BUILDS
from mxtrt.errors import InputError
from mxtrt.graph.core import variable
from tests.support import nets
from tests.support.nets import LIMITS, assert_close, expected, noise

X = noise(2, 3, 16, 16)


def test_outputs_belong_to_the_caller(ctx):
    model = mxtrt.accelerate(nets.small_cnn(), ctx=ctx)
    first = model(X)
    copies = [array.copy() for array in first]
    for array in model(-X):
        array[...] = 0
    assert_close(first, copies, 0)
    assert_close(model(X), copies, 0)


def test_an_input_a_constant_and_a_repeat_are_outputs_of_their_own(ctx):
    net, data = nets.Net(), variable("data")
    doubled = net("_mul_scalar", data, scalar=2)
    graph = net.graph(data, net("_ones", shape=(2,)), doubled, doubled, net("shape_array", data))
    outputs = mxtrt.accelerate(graph, ctx=ctx)(X)
    assert_close(outputs, [X, np.ones(2), X * 2, X * 2, np.array(X.shape)], 0)
    assert outputs[4].dtype == "int64"
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([X, *outputs], 2))


def test_any_numeric_array_will_do(ctx):
    model, x = mxtrt.accelerate(nets.small_cnn(), ctx=ctx), np.abs(X * 20).round()
    wanted, frozen = model(x), x.copy()
    frozen.flags.writeable = False
    wide = np.repeat(x, 2, 3)[..., ::2]
    for given in (
        x.astype("f8"),
        x.astype("u1"),
        x.astype(">f4"),
        np.asfortranarray(x),
        wide,
        frozen,
        x.tolist(),
    ):
        assert_close(model(given), wanted, 0)


def test_declared_types_come_back(ctx):
    net = nets.Net()
    data = variable("data", __dtype__=4)
    graph = net.graph(
        *(net("Cast", data, dtype=dtype) for dtype in ("float16", "float64", "uint8"))
    )
    model = mxtrt.accelerate(graph, ctx=ctx)
    outputs = model(np.arange(6))
    assert [output.dtype.name for output in outputs] == ["float16", "float64", "uint8"]
    assert_close(outputs, [np.arange(6)] * 3, 0)
    with pytest.raises(InputError, match="takes int32"):
        model(np.arange(6) + 0.5)


@pytest.mark.parametrize(("declared", "largest"), [({}, 2**24), ({"__dtype__": 4}, 2**31 - 1)])
def test_integers_are_never_rounded_on_the_way_in(declared, largest):
    net = nets.Net()
    model = mxtrt.accelerate(net.graph(net("_copy", variable("data", **declared))), ctx="cpu")
    assert model(np.array([1, largest])).tolist() == [1, largest]
    for beyond in largest + 1, -largest - 2:
        with pytest.raises(InputError, match="would change integers"):
            model(np.array([1, beyond]))


def test_ndarrays_in_give_ndarrays_out(ctx):
    mx = pytest.importorskip("mxnet")
    model = mxtrt.accelerate(nets.small_cnn(), ctx=ctx)
    # This array is still being computed, and is in MKLDNN's own layout where MXNet has that.
    late = mx.nd.Convolution(
        mx.nd.array(X), mx.nd.ones((3, 3, 1, 1)), kernel=(1, 1), num_filter=3, no_bias=True
    )
    outputs = model(late)
    assert all(isinstance(x, mx.nd.NDArray) and x.context == mx.cpu() for x in outputs)
    assert_close([x.asnumpy() for x in outputs], model(late.asnumpy()), 0)


def test_several_inputs_by_position_name_or_dict():
    net = nets.Net()
    model = mxtrt.accelerate(
        net.graph(net("elemwise_sub", variable("data1"), variable("data0"))), ctx="cpu"
    )
    a, b = noise(3), noise(3, seed=1)
    results = [model(a, b), model(a, data1=b), *model.forward(data1=b, data0=a)]
    results += model.map([(a, b), {"data0": a, "data1": b}])
    assert_close(results, [b - a] * 5, 0)


def test_new_shapes_widen_to_a_range_and_stay_bounded(ctx):
    graph = nets.small_cnn()
    model = mxtrt.accelerate(graph, ctx=ctx)
    seen = set()
    for side in range(16, 56):
        x = noise(1, 3, side, 20)
        assert_close(model(x), expected(graph, data=x), LIMITS[ctx, "fp32"])
        seen.add(model.report.shapes["data"])
    assert seen == {*(f"1x3x{side}x20" for side in (16, 17, 18)), "1x3x9:38x20", "1x3x9:78x20"}
    with pytest.raises(mxtrt.MxtrtError, match="wrong shape"):
        model(noise(1, 5, 16, 20))


def test_a_graph_that_needs_fixed_sizes_keeps_few_builds():
    net = nets.Net()
    model = mxtrt.accelerate(net.graph(net("sort", variable("data"))), ctx="cpu")
    for length in range(2, 14):
        assert_close([model(noise(length))], [np.sort(noise(length))], 0)
    assert model.report.builds == MAX_BUILDS


def test_map_keeps_the_order_and_copes_with_a_reused_buffer(ctx):
    model = mxtrt.accelerate(nets.small_cnn(), ctx=ctx)
    inputs = [noise(1 + i // 15, 3, 16, 16, seed=i) for i in range(20)]

    def reader(buffer):
        for x in inputs:
            buffer[: len(x)] = x
            yield buffer[: len(x)]

    for outputs, x in zip(model.map(reader(X.copy())), inputs, strict=True):
        assert_close(outputs, model(x), 0)


def test_map_is_lazy_and_loses_nothing_before_a_bad_batch(ctx):
    model = mxtrt.accelerate(nets.small_cnn(), ctx=ctx)
    assert len(list(itertools.islice(model.map(itertools.repeat(X)), 9))) == 9
    results = []
    with pytest.raises(InputError):
        results.extend(model.map([X, X, X, "photo.jpg"]))
    assert len(results) == 3


def test_two_models_serve_four_threads_from_their_first_call(ctx):
    graphs = [nets.small_cnn(3), nets.small_cnn(4)]
    models = [mxtrt.accelerate(graph, ctx=ctx) for graph in graphs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: models[i % 2](noise(1, 3, 9, 9, seed=i)), range(24)))
    for i, outputs in enumerate(results):
        wanted = expected(graphs[i % 2], data=noise(1, 3, 9, 9, seed=i))
        assert_close(outputs, wanted, LIMITS[ctx, "fp32"])
    assert [model.report.builds for model in models] == [1, 1]


@pytest.mark.parametrize("swap_rb", [False, True])
def test_preprocess_takes_uint8_images(ctx, swap_rb):
    graph, images = (
        nets.small_cnn(),
        np.random.default_rng(0).integers(0, 256, (2, 16, 20, 3), "uint8"),
    )
    mean, std = (120, 110, 100), (50, 60, 70)
    model = mxtrt.accelerate(graph, ctx=ctx, preprocess=mxtrt.Preprocess(mean, std, swap_rb))
    x = ((images[..., ::-1] if swap_rb else images) - np.float32(mean)) / np.float32(std)
    assert_close(model(images), expected(graph, data=x.transpose(0, 3, 1, 2)), LIMITS[ctx, "fp32"])
    with pytest.raises(InputError, match="takes uint8"):
        model(x)


def test_a_closed_model_says_so(ctx):
    with mxtrt.accelerate(nets.small_cnn(), ctx=ctx) as model:
        model(X)
    with pytest.raises(InputError, match="closed"):
        model(X)
