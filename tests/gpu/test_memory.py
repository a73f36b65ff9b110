"""Host and GPU memory over many calls, shapes and models."""

import ctypes
import os

import numpy as np
import pytest

import mxtrt
from mxtrt.errors import DeviceError
from mxtrt.graph.core import variable
from tests.support import nets

pytestmark = pytest.mark.gpu


class HeapFigures(ctypes.Structure):
    _fields_ = [("values", ctypes.c_size_t * 10)]


def memory():
    """This process's MiB of host memory and of GPU memory."""
    psutil = pytest.importorskip("psutil")
    from mxtrt.runtime.cuda import check, context, driver

    with context(0):
        free, total = check(driver.cuMemGetInfo())
    return np.array([psutil.Process().memory_info().rss, total - free]) / 2**20


def heap():
    """The MiB that malloc has handed out. Unlike the process's size, this has no noise."""
    if not (mallinfo2 := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("needs glibc 2.33")
    mallinfo2.restype = HeapFigures
    figures = mallinfo2().values
    return (figures[4] + figures[7]) / 2**20  # in mappings of their own, and in arenas


alone = pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU to itself")


@alone
def test_100_000_calls_leave_memory_flat():
    model, x = mxtrt.accelerate(nets.small_cnn(), precision="fp16"), nets.noise(1, 3, 16, 16)
    for _ in range(1000):
        model(x)
    before = memory()
    for _ in range(100_000):
        model(x)
    assert (memory() - before < 4).all()


@pytest.fixture(scope="module")
def growth_over_50_builds():
    """The MiB of host memory, of GPU memory and of the heap that 50 closed models leave."""
    x, kept, used = nets.noise(2, 3, 256, 256), [], []
    for turn in range(55):
        with mxtrt.accelerate(nets.small_cnn(turn), verify=False, cache=False) as model:
            model(x)
        kept.append(model)
        used.append([*memory(), heap()])
    print(np.array(used)[[4, 30, -1]].round(1).tolist())
    return np.subtract(used[-1], used[4])


@pytest.fixture(scope="module")
def growth_over_50_contexts():
    """The MiB of the heap that TensorRT itself loses over as many execution contexts."""
    from mxtrt.runtime.cuda import context

    model = mxtrt.accelerate(nets.small_cnn(), verify=False, cache=False)
    model(nets.noise(2, 3, 256, 256))
    (engine,), used = model._routes.current.latest.runner.lanes.loaded.engines, []
    with context(0):
        for _ in range(55):
            engine.contexts_for(()).take(())
            used.append(heap())
    print(used[-1] - used[4])
    return used[-1] - used[4]


@alone
def test_50_builds_and_closes_leave_memory_flat(growth_over_50_builds):
    assert (growth_over_50_builds[:2] < [32, 4]).all()


@alone
def test_50_builds_lose_no_memory_but_tensorrts(growth_over_50_builds, growth_over_50_contexts):
    assert growth_over_50_builds[2] - growth_over_50_contexts < 2


def test_the_heap_stays_bounded_over_many_shapes(monkeypatch):
    """TensorRT-RTX takes 40 MiB for each of these shapes, until its engine is renewed."""
    monkeypatch.setattr("mxtrt.runtime.pool.FORGET_AFTER", 24)
    net, x = nets.Net(), variable("data")
    for channels in range(8, 136, 8):
        x = net("relu", net.conv(x, channels, channels + 8))
    graph, used = net.graph(x), []
    model = mxtrt.accelerate(graph, shapes={"data": (1, 8, (8, 64), 8)}, verify=False, cache=False)
    inputs = [nets.noise(1, 8, height, 8) for height in [*range(8, 48), 8, 47]]
    for x, result in zip(inputs, model.map(inputs), strict=True):  # so that lanes are in flight
        nets.assert_close([result], nets.expected(graph, data=x), 2e-3)
        used.append(heap())
    print(np.round(used).astype(int).tolist())
    assert max(used) - used[0] < 800


@pytest.mark.parametrize("least", [1, 2])
def test_more_shapes_than_lanes_use_their_contexts_again_and_stay_right(least, monkeypatch):
    """Each specialised shape has a context. A classifier's batches of one share theirs."""
    monkeypatch.setattr("mxtrt.runtime.pool.MAX_SHAPES", 2)
    monkeypatch.setattr("mxtrt.runtime.pool.RENEW_AFTER", 8)
    graph = nets.small_cnn()
    model = mxtrt.accelerate(graph, shapes={"data": ((least, 3), 3, (8, 40), 24)}, verify=False)
    contexts = []
    for batch, height in [(least, 8), (3, 40), (2, 17), (least, 30), (3, 9)] * 3:
        x = nets.noise(batch, 3, height, 24, seed=len(contexts))
        nets.assert_close(model(x), nets.expected(graph, data=x), 2e-3)
        (lane,) = model._routes.current.latest.runner.lanes.idle[x.shape,]
        contexts.append(lane._executions[0]._context)
        del lane
    assert len(set(map(id, contexts))) == 5


@alone
def test_running_out_of_memory_is_an_error_and_the_process_goes_on():
    net = nets.Net()
    model = mxtrt.accelerate(net.graph(net.conv(variable("data"), 1, 512, 1)), verify=False)
    from mxtrt.runtime.cuda import check, context, driver

    hog = nets.Net()
    with context(0):
        hog.address = check(driver.cuMemAlloc(check(driver.cuMemGetInfo())[0] - (1 << 30)))
    try:
        with pytest.raises(DeviceError, match="out of memory"):
            model(nets.noise(1, 1, 1024, 1024))
    finally:
        with context(0):
            driver.cuMemFree(hog.address)
    assert model(nets.noise(1, 1, 8, 8)).shape == (1, 512, 8, 8)
