"""GPU arrays in and out."""

import gc
import weakref

import numpy as np
import pytest

import mxtrt
from mxtrt.graph.core import variable
from tests.support import nets

pytestmark = pytest.mark.gpu
SHAPE = (2, 3, 32, 32)


@pytest.fixture(scope="module")
def model():
    return mxtrt.accelerate(nets.small_cnn(), precision="fp16", shapes={"data": SHAPE})


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Foreign:
    """An array of a library that mxtrt knows nothing of, but for DLPack."""

    def __init__(self, tensor):
        self.shape, self.dtype = tuple(tensor.shape), tensor.dtype
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def assert_equal(actual, wanted):
    assert len(actual) == len(wanted)
    for got, want in zip(actual, wanted):
        np.testing.assert_array_equal(got, want)


def test_torch_tensors_stay_on_the_gpu_and_belong_to_the_caller(model, torch):
    x = nets.noise(*SHAPE)
    wanted, outputs = model(x), model(torch.from_numpy(x).cuda())
    model(torch.randn(SHAPE, device="cuda"))
    assert all(output.is_cuda for output in outputs)
    assert_equal([output.cpu() for output in outputs], wanted)


def test_any_layout_and_type_will_do(model, torch):
    x = nets.noise(*SHAPE)
    odd = torch.from_numpy(x).cuda().double().to(memory_format=torch.channels_last)
    assert_equal([output.cpu() for output in model(odd)], model(x))
    assert_equal(model(torch.from_numpy(x)), model(x))


def test_an_input_need_not_be_aligned(torch):
    net, x = nets.Net(), torch.arange(5002.0, device="cuda")[1:]
    graph = net.graph(net("_plus_scalar", variable("data"), scalar=1))
    assert torch.equal(mxtrt.accelerate(graph)(x), x + 1)


def test_cupy(model):
    cupy, x = pytest.importorskip("cupy"), nets.noise(*SHAPE)
    with cupy.cuda.Stream(non_blocking=True):
        assert_equal(
            [output.get() for output in model(cupy.asfortranarray(cupy.array(x)))], model(x)
        )


def test_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax, x = pytest.importorskip("jax"), nets.noise(*SHAPE)
    model = mxtrt.accelerate(nets.small_cnn(), cache=False)
    outputs = model(jax.numpy.array(x))
    assert all(isinstance(output, jax.Array) for output in outputs)
    assert_equal(outputs, model(x))


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Foreign], ids=["torch", "dlpack"])
def test_waits_for_the_stream_that_fills_the_input(model, torch, wrap):
    x = nets.noise(*SHAPE, seed=5)
    wanted, values = model(x), torch.from_numpy(x).cuda()
    model(wrap(values))
    late = torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        outputs = [torch.from_dlpack(output) for output in model(wrap(late.copy_(values)))]
    gc.collect()
    model(wrap(torch.randn(SHAPE, device="cuda")))
    assert_equal([output.cpu() for output in outputs], wanted)


def test_a_first_call_with_a_gpu_array_is_verified_on_it(torch):
    model = mxtrt.accelerate(nets.small_cnn(1), cache=False)
    model(Foreign(torch.randn(SHAPE, device="cuda")))
    assert model.report.verified_on == "real input"


def test_a_strided_foreign_array_is_refused(model, torch):
    model(nets.noise(*SHAPE))
    with pytest.raises(mxtrt.MxtrtError, match="contiguous"):
        model(Foreign(torch.randn(SHAPE, device="cuda").transpose(2, 3)))


def test_an_overflow_on_the_gpu_runs_again_in_fp32(model, torch):
    x = nets.noise(*SHAPE)
    model(x)
    with pytest.warns(mxtrt.MxtrtWarning, match="fp32"):
        outputs = model(torch.from_numpy(x * 1e6).cuda())
    wanted = nets.expected(nets.small_cnn(), data=x * 1e6)
    nets.assert_close([output.cpu().numpy() for output in outputs], wanted, 2e-3)


@pytest.fixture
def all_are_large(monkeypatch):
    for name in "RELOCATED_BYTES", "FERRIED_INPUT_BYTES", "FERRIED_RESULT_BYTES":
        monkeypatch.setattr(f"mxtrt.runtime.lane.{name}", 0)


@pytest.mark.parametrize(
    "shapes", [None, {"data": ((1, 4), 3, (16, 64), 32)}], ids=["one", "range"]
)
def test_large_arrays_are_used_in_place_wherever_they_lie(torch, shapes, all_are_large):
    model = mxtrt.accelerate(nets.small_cnn(), precision="fp16", shapes=shapes, cache=False)
    inputs, kept = nets.noise(6, *SHAPE), []
    for turn, x in enumerate(inputs):
        wanted, skipped = model(x), turn % 3  # two of three are not aligned
        given = torch.empty(x.size + skipped, device="cuda")[skipped:].view(SHAPE)
        kept.append((model(given.copy_(torch.from_numpy(x))), wanted))
        assert_equal([given.cpu()], [x])
    for outputs, wanted in kept:
        assert_equal([output.cpu() for output in outputs], wanted)

    ((lane,),) = model._routes.current.latest.runner.lanes.idle.values()
    model(torch.from_numpy(inputs[0]).cuda())
    assert_equal([lane.read("data")], [inputs[-1]])
    with pytest.warns(mxtrt.MxtrtWarning, match="fp32"):
        model(torch.from_numpy(inputs[0] * 1e6).cuda())


def test_addresses_that_recur_get_the_same_results_as_new_ones(torch, all_are_large):
    model = mxtrt.accelerate(nets.small_cnn(), precision="fp16", cache=False)
    buffers = [torch.empty(SHAPE, device="cuda") for _ in range(20)]
    for turn in range(200):  # over two buffers at first, then over ever more
        x = nets.noise(*SHAPE, seed=turn)
        given = buffers[turn % (2 + turn // 40 * 4)].copy_(torch.from_numpy(x))
        assert_equal([output.cpu() for output in model(given)], model(x))


def test_results_that_the_caller_drops_are_freed_within_two_calls(torch):
    x = torch.randn(SHAPE, device="cuda")
    with mxtrt.accelerate(nets.small_cnn(), verify=False) as model:
        first = weakref.ref(model(x)[0])
        model(x)
        last = weakref.ref(model(x)[0])
        assert first() is None
    assert last() is None


def test_a_call_needs_room_for_its_own_results_only(torch):
    net, x = nets.Net(), torch.randn(1, 1 << 20, device="cuda")
    model = mxtrt.accelerate(net.graph(net("tile", variable("data"), reps=(64, 1))), verify=False)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 100 * x.nbytes
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        result = model(x)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    model(-x)
    assert (result == x).all()


def test_outputs_follow_the_mode_and_the_stream_of_their_own_call(model, torch):
    x = torch.randn(SHAPE, device="cuda")
    with torch.inference_mode():
        inside = model(x)
    outside = model(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        aside = model(x)
    assert [outputs[0].is_inference() for outputs in (inside, outside)] == [True, False]
    assert len({outputs[0].data_ptr() for outputs in (inside, outside, aside)}) == 3
    assert torch.equal(inside[1], outside[1])
    assert torch.equal(inside[1], aside[1])
