"""Threads, memory, chunks, plans and processes on a real GPU."""

import itertools
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest

import mxtrt
from mxtrt.dispatch import chunking
from mxtrt.dispatch.build import Findings
from mxtrt.engine.library import is_rtx
from mxtrt.errors import DeviceError, InputError
from mxtrt.exporting import write_plan, write_saved
from mxtrt.graph.core import variable
from mxtrt.graph.sources import read_source
from mxtrt.prepared import prepare
from mxtrt.program import BF16X3, EXACT
from mxtrt.runtime import convoy
from tests.support import nets

pytestmark = pytest.mark.gpu


def as_bytes(outputs):
    return b"".join(output.tobytes() for output in outputs)


def test_eight_threads_match_the_serial_results():
    model = mxtrt.accelerate(nets.tiny_detector(), precision="fp16")
    inputs = list(nets.scenes(16, 128, 128)[:, None])
    serial = [as_bytes(model(x)) for x in inputs]
    assert len(set(serial)) == 16

    def work(thread):
        turns = ((turn + 2 * thread) % 16 for turn in range(1000))
        return all(as_bytes(model(inputs[i])) == serial[i] for i in turns)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.parametrize("kept_shapes", [1, 16])
def test_every_lane_of_a_range_gives_the_same_bits(kept_shapes, monkeypatch):
    monkeypatch.setattr("mxtrt.runtime.pool.MAX_SHAPES", kept_shapes)
    net = nets.Net()
    graph = net.graph(net("relu", net.conv(variable("data"), 3, 8, stride=(2, 2))))
    shapes = {"data": ((1, 8), 3, (32, 640), (32, 640))}
    model = mxtrt.accelerate(graph, shapes=shapes, precision="fp16", verify=False, cache=False)
    inputs = [nets.noise(4, 3, side, side) for side in (640, 320, 400)]
    serial = [model(x).tobytes() for x in inputs]
    order = [0] * 9 + [1, 2] * 6 + [0, 1]
    mapped = model.map(inputs[i] for i in order)
    assert [result.tobytes() == serial[i] for result, i in zip(mapped, order)] == [True] * 23


@pytest.fixture(scope="module")
def large():
    """A model, inputs that are large enough for `map` to start them in convoys, and its results."""
    net, x = nets.Net(), variable("data")
    for channels in 3, *[64] * 12:
        x = net("relu", net.conv(x, channels, 64))
    model = mxtrt.accelerate(net.graph(net.conv(x, 64, 2, 1)), precision="fp16")
    inputs = [nets.noise(1, 3, 300 + 20 * (seed > 4), 300, seed=seed) for seed in range(7)]
    with patch("mxtrt.runtime.gpu._HEAVY_BYTES", 0):
        return model, inputs, [model(x).tobytes() for x in inputs]


@pytest.mark.parametrize("threads", [1, 3])
def test_convoys_give_the_serial_results_in_order(large, threads):
    model, inputs, serial = large

    def work(seed):
        rng = np.random.default_rng(seed)
        order = rng.choice(7, rng.integers(1, 60), p=[0.18] * 5 + [0.05] * 2)
        mapped = model.map(inputs[i] for i in order)
        return [result.tobytes() for result in mapped] == [serial[i] for i in order]

    with ThreadPoolExecutor(threads) as pool:
        assert all(pool.map(work, range(12)))


def test_a_convoy_outlives_an_overflow_a_bad_batch_and_an_early_end(large):
    model, inputs, serial = large
    results, batches = [], [*inputs[:5], inputs[0] * 1e6, *inputs[:5], "photo.jpg"]
    with pytest.warns(mxtrt.MxtrtWarning, match="fp32"), pytest.raises(InputError):
        results.extend(model.map(batches))
    assert np.isfinite(results.pop(5)).all()
    assert [result.tobytes() for result in results] == serial[:5] * 2
    read = []
    mapped = model.map(read.append(x) or x for x in inputs[:5] * 9)
    assert [next(mapped).tobytes() for _ in range(5)] == serial[:5]
    assert len(read) < 5 + 8
    mapped.close()
    assert [result.tobytes() for result in model.map(inputs)] == serial


def test_a_call_whose_convoy_failed_to_leave_goes_alone(large, monkeypatch):
    model, inputs, serial = large
    failures, go = iter([False] * 3 + [True]), convoy.Member.go

    def failing(member, *event):
        if next(failures, False):
            raise DeviceError("no more page-locked memory")
        return go(member, *event)

    monkeypatch.setattr(convoy.Member, "go", failing)
    results = []
    with pytest.raises(DeviceError, match="page-locked"):
        results.extend(model.map(inputs[:5] * 4))
    assert len(results) >= 3
    assert [result.tobytes() for result in results] == (serial[:5] * 4)[: len(results)]


@pytest.mark.parametrize(("filters", "joined"), [(8, 0), (4400, 8)])
def test_only_a_model_with_many_weights_goes_in_convoys(filters, joined):
    net = nets.Net()
    x = net("relu", net.conv(variable("data"), 4096, filters, 1))
    model, x = mxtrt.accelerate(net.graph(x), precision="fp16"), nets.noise(1, 4096, 9, 9)
    serial, join = model(x).tobytes(), convoy.Convoys.join
    with patch.object(convoy.Convoys, "join", autospec=True, side_effect=join) as spy:
        assert [result.tobytes() for result in model.map([x] * 9)] == [serial] * 9
    assert spy.call_count == joined


def test_maps_that_take_turns_have_convoys_of_their_own(large):
    model, inputs, serial = large
    join = convoy.Convoys.join
    with patch.object(convoy.Convoys, "join", autospec=True, side_effect=join) as spy:
        pairs = list(zip(model.map([inputs[0]] * 20), model.map([inputs[6]] * 20)))
    assert {(a.tobytes(), b.tobytes()) for a, b in pairs} == {(serial[0], serial[6])}
    assert list(Counter(call.args[0] for call in spy.call_args_list).values()) == [19, 19]


def test_map_holds_back_one_result_of_a_slow_source(large):
    model, inputs, _ = large
    model(inputs[0])
    next(model.map(inputs[:1]))
    read = []

    def camera():
        while True:
            time.sleep(0.2)
            read.append(1)
            yield inputs[0]

    assert [len(read) for _ in itertools.islice(model.map(camera()), 3)] == [2, 3, 4]


def test_kept_results_outlive_the_pool_and_the_model():
    graph, inputs = nets.small_cnn(), nets.noise(80, 1, 3, 16, 16)
    with mxtrt.accelerate(graph) as model:
        copies = [as_bytes(model(x)) for x in inputs]
        kept = [model(x) for x in inputs]
    assert list(map(as_bytes, kept)) == copies


@pytest.mark.parametrize("batch", [4, 11, 21])
def test_a_batch_in_chunks_gives_what_it_gives_whole(batch, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", [2 * 3 * 128 * 128 * 4] * 2)
    graph, x = nets.tiny_detector(), nets.scenes(batch, 128, 128)
    model = mxtrt.accelerate(graph)
    nets.assert_same_detections(model(x), nets.expected(graph, data=x), 2e-3)
    assert model.report.shapes == {"data": "2x3x128x128"}


@pytest.mark.parametrize("batch", [4, 7, 21])
def test_chunks_with_large_results_keep_their_places(batch, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", [2 * 3 * 128 * 128 * 4] * 2)
    net = nets.Net()
    model = mxtrt.accelerate(net.graph(net("_mul_scalar", variable("data"), scalar=2)))
    for seed in range(3):
        x = nets.noise(batch, 3, 128, 128, seed=seed)
        np.testing.assert_array_equal(model(x), x * 2)
    assert model.report.shapes == {"data": "2x3x128x128"}


def test_a_graph_that_mixes_samples_is_never_split(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", (64, 64))
    net, x = nets.Net(), nets.noise(16, 8)
    graph = net.graph(net("softmax", variable("data"), axis=0))
    nets.assert_close(mxtrt.accelerate(graph).forward(data=x), nets.expected(graph, data=x), 1e-5)


def test_a_large_input_of_any_layout_arrives_whole():
    net, x = nets.Net(), nets.noise(1, 3, 701, 999)
    model = mxtrt.accelerate(net.graph(net("_mul_scalar", variable("data"), scalar=2)))
    for given in x, x.astype("float64"), np.asfortranarray(x), x[..., ::-1]:
        np.testing.assert_array_equal(model(given), given * 2)


@pytest.mark.parametrize("write", [write_plan, write_saved])
def test_a_file_that_was_built_ahead_runs(write, tmp_path):
    graph, x = nets.small_cnn(), nets.noise(3, 3, 20, 24)
    write(prepare(read_source(graph), {"data": ((1, 4), 3, 20, 24)}), tmp_path / "model", "fp16")
    model = mxtrt.load(tmp_path / "model", cache=False)
    nets.assert_close(model(x), nets.expected(graph, data=x), 2e-2)
    assert model.report.from_cache


def test_a_plan_with_a_loop_is_right_or_refused(tmp_path):
    graph, x = nets.tiny_detector(), nets.scenes(1, 128, 128)
    write_plan(prepare(read_source(graph), {"data": x.shape}), tmp_path / "model.engine", "fp32")
    try:
        outputs = mxtrt.load(tmp_path / "model.engine")(x)
    except DeviceError as error:
        assert is_rtx()
        assert "Install standard TensorRT" in str(error)
        print("refused")
    else:
        nets.assert_same_detections(outputs, nets.expected(graph, data=x), 2e-3)


def test_use_after_a_fork_is_explained():
    model, x = mxtrt.accelerate(nets.small_cnn()), nets.noise(1, 3, 16, 16)
    before = model(x)
    fork = multiprocessing.get_context("fork")
    queue = fork.SimpleQueue()

    def child():
        try:
            model(x)
        except DeviceError as error:
            queue.put((str(error), as_bytes(before)))

    process = fork.Process(target=child)
    process.start()
    process.join(30)
    assert not queue.empty()
    message, seen = queue.get()
    assert "forked" in message
    assert as_bytes(model(x)) == as_bytes(before) == seen


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(DeviceError, match="no GPU 99"):
        mxtrt.accelerate(nets.small_cnn(), ctx="cuda:99")


@pytest.mark.parametrize(("products", "limit"), [(BF16X3, 1e-4), (EXACT, 2e-5)])
@pytest.mark.parametrize("shapes", [None, {"data": ((1, 4), 8, (8, 40), (8, 40))}])
def test_split_products_are_as_fine_as_they_claim(products, limit, shapes, monkeypatch):
    monkeypatch.setattr("mxtrt.dispatch.factory.Findings", lambda: Findings(products=products))
    net, x = nets.Net(), nets.noise(2, 8, 20, 24) * 1e5  # beyond what fp16 could hold
    first = net("relu", net.conv(variable("data"), 8, 256))
    second = net("LeakyReLU", net("_plus", net.conv(first, 256, 256, 1), first))
    graph = net.graph(net.conv(second, 256, 16))
    model = mxtrt.accelerate(graph, shapes=shapes, verify=False, cache=False)
    small = x / 1e5
    nets.assert_close([model(small)], nets.expected(graph, data=small), limit)
    nets.assert_close([model(x)], nets.expected(graph, data=x), 2e-3)
