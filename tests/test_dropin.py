"""Scripts as MXNet's users write them. Each runs as it is, and again with one line swapped."""

import threading

import numpy as np
import pytest

import mxtrt
from models.shapes import draw_scene, to_batch
from mxtrt.errors import InputError
from mxtrt.graph.execute import mxnet_version
from tests.support.gluoncv import seeded_block
from tests.support.paths import TINY_PARAMS, TINY_SYMBOL

SHAPE = (4, 3, 8, 8)


@pytest.fixture
def mx(monkeypatch):
    mx = pytest.importorskip("mxnet")
    # With MKLDNN's fusion on, MXNet itself goes on using the old weights after copy_params_from.
    if mxnet_version() >= 10600:
        monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")
    return mx


def seeded(symbol, seed, **shapes):
    import mxnet as mx

    rng = np.random.RandomState(seed)
    arg_shapes, _, aux_shapes = symbol.infer_shape(**shapes)
    arg_params = {
        name: mx.nd.array(rng.randn(*shape) * 0.3)
        for name, shape in zip(symbol.list_arguments(), arg_shapes)
        if name not in shapes and not name.endswith("label")
    }
    names = symbol.list_auxiliary_states()
    return arg_params, {n: mx.nd.array(rng.rand(*s) + 0.5) for n, s in zip(names, aux_shapes)}


@pytest.fixture
def world(mx):
    """What a script has at hand: a classifier's checkpoint, another epoch of it, and data."""
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    net = mx.sym.relu(mx.sym.BatchNorm(net, fix_gamma=False, name="bn"))
    sym = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=5), name="softmax")
    arg_params, aux_params = seeded(sym, 0, data=SHAPE)
    rng = np.random.RandomState(1)
    return {
        "mx": mx,
        "mxtrt": mxtrt,
        "sym": sym,
        "arg_params": arg_params,
        "aux_params": aux_params,
        "later": seeded(sym, 2, data=SHAPE),
        "shape": SHAPE,
        "images": rng.randn(10, *SHAPE[1:]).astype("float32"),
        "labels": rng.randint(5, size=10).astype("float32"),
    }


def assert_same(actual, expected):
    if isinstance(expected, (list, tuple)):
        assert isinstance(actual, (list, tuple)) and len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair)
    elif hasattr(expected, "asnumpy"):
        assert type(actual) is type(expected)
        assert_same(actual.asnumpy(), expected.asnumpy())
    elif isinstance(expected, np.ndarray):
        assert type(actual) is np.ndarray and actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    else:
        assert actual == expected


def swapped(script, line, replacement, world):
    """Checks that the script's `result` survives the swap. Returns the swapped run's variables."""
    assert script.count(line) == 1
    runs = [dict(world), dict(world)]
    for text, variables in zip((script, script.replace(line, replacement)), runs):
        exec(text, variables)
    assert runs[0]["result"]
    assert_same(runs[1]["result"], runs[0]["result"])
    return runs[1]


BIND = "sym.simple_bind(ctx=mx.cpu(), data=shape, grad_req='null')"
EXECUTOR = f"""
executor = {BIND}
executor.copy_params_from(arg_params, aux_params)
x = mx.nd.array(images[:4])
y = executor.forward(is_train=False, data=x)
y[0].wait_to_read()
result = [y[0].copy(), executor.outputs[0].asnumpy(), list(executor.output_dict)]
result.append(executor.forward(False, data=images[4:8])[0].asnumpy())
result.append(executor.forward()[0].asnumpy())

held = executor.arg_dict['data']
held[:] = x
executor.arg_dict['softmax_label'][:] = labels[:4]
executor.forward()
result.append(executor.output_dict['softmax_output'].asnumpy())
executor.forward(data=x * 2)
result.append(executor.outputs[0].asnumpy())
held[:] = images[2:6]
result.append(executor.forward(is_train=False)[0].asnumpy())

executor.copy_params_from(*later)
result.append(executor.forward(data=x)[0].asnumpy())
executor.copy_params_from({{'conv_bias': arg_params['conv_bias']}})
result += [executor.forward()[0].asnumpy(), executor.arg_dict['conv_bias'].asnumpy()]
"""


@pytest.mark.parametrize("shapes", ["", ", shapes={'data': shape}"])
def test_an_executor_script(world, shapes):
    swapped(
        EXECUTOR, BIND, f"mxtrt.accelerate(sym, arg_params, aux_params, ctx='cpu'{shapes})", world
    )


def test_with_shapes_an_input_is_a_real_ndarray(world):
    script = f"""
executor = {BIND}
executor.copy_params_from(arg_params, aux_params)
mx.nd.array(images[:4]).copyto(executor.arg_dict['data'])
executor.arg_dict['data'][1] = images[9]
result = executor.forward()
"""
    line = "mxtrt.accelerate(sym, arg_params, aux_params, ctx='cpu', shapes={'data': shape})"
    swapped(script, BIND, line, world)


MODULE_LINE = "mx.mod.Module(symbol=sym, context=mx.cpu())"
MODULE = f"""
from collections import namedtuple
Batch = namedtuple('Batch', ['data', 'label'], defaults=[None])
batches = mx.io.NDArrayIter(images, labels, batch_size=4)

mod = {MODULE_LINE}
mod.bind(for_training=False, data_shapes=batches.provide_data, label_shapes=batches.provide_label)
mod.set_params(arg_params, aux_params, allow_missing=True)
mod.forward(Batch([mx.nd.array(images[:4])]))
result = [mod.get_outputs()[0].copy(), mod.get_outputs(merge_multi_context=False)[0][0].copy()]
result += [
    mod.predict(batches),
    mod.predict(batches, num_batch=2),
    mod.predict(batches, merge_batches=False),
    mod.predict(batches, always_output_list=True),
    mod.predict(batches, reset=False),
    mod.predict(mx.nd.array(images[:4])).copy(),
    [(len(outputs[0]), number) for outputs, number, _ in mod.iter_predict(batches)],
    mod.score(batches, 'acc'),
    mod.score(batches, ['acc', mx.metric.TopKAccuracy(2)], num_batch=2),
]
mod.set_params(*later)
mod.forward(mx.io.DataBatch([mx.nd.array(images[:3])], [mx.nd.zeros(3)]), is_train=False)
result.append(mod.get_outputs())
"""


def test_a_module_script(world):
    line = "mxtrt.accelerate(sym, arg_params, aux_params, ctx='cpu')"
    assert swapped(MODULE, MODULE_LINE, line, world)["result"][2].shape == (10, 5)


def test_a_module_with_two_inputs_and_two_outputs(mx):
    first, second = mx.sym.var("a"), mx.sym.var("b")
    sym = mx.sym.Group([first - second * 2, first * second])
    rng = np.random.RandomState(0)
    line = "mx.mod.Module(sym, data_names=['b', 'a'], label_names=None)"
    script = f"""
mod = {line}
mod.bind([('b', (4, 2)), ('a', (4, 2))], for_training=False)
mod.set_params({{}}, {{}})
mod.forward(mx.io.DataBatch([mx.nd.array(x[:4]), mx.nd.array(y[:4])]), is_train=False)
result = [output.copy() for output in mod.get_outputs()]
"""
    world = {"mx": mx, "mxtrt": mxtrt, "sym": sym, "x": rng.rand(6, 2), "y": rng.rand(6, 2)}
    swapped(script, line, "mxtrt.accelerate(sym, {}, ctx='cpu')", world)

    x, y = world["x"], world["y"]
    model = mxtrt.accelerate(sym, {}, ctx="cpu")
    results = model.predict(mx.io.NDArrayIter({"b": x, "a": y}, batch_size=4))
    assert_same([array.asnumpy() for array in results], [y - 2 * x, x * y])


def test_a_gluon_script_with_nested_outputs(mx):
    class Net(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.dense = mx.gluon.nn.Dense(3, in_units=4)

        def hybrid_forward(self, F, x, y):
            hidden = self.dense(x)
            return hidden, [F.relu(hidden), (hidden * y, y + 1)]

    net = Net()
    net.initialize()
    x = mx.nd.arange(8).reshape(2, 4)
    script = "net = block\nresult = [net(x, x[:, :3])]\nnet.hybridize(static_alloc=True)\n"
    script += "result.append(net(x, x[:, 1:]))"
    world = {"mxtrt": mxtrt, "block": net, "x": x}
    assert not mxtrt.accelerate(net, ctx="cpu").classes and not net._active
    swapped(script, "= block", "= mxtrt.accelerate(block, ctx='cpu')", world)


def test_a_gluoncv_detection_script(mx):
    net = seeded_block("yolo3_mobilenet0.25_voc", {"data": (1, 3, 96, 96)})
    x = mx.nd.array(to_batch([draw_scene(0, 96, 96)[0]]))
    script = """
net.set_nms(nms_thresh=0.45, nms_topk=200, post_nms=10)
net.hybridize()
class_ids, scores, boxes = net(x)
result = [list(net.classes), class_ids, scores, boxes / 96]
"""
    world = {"mxtrt": mxtrt, "net": net, "x": x}
    swapped(script, "net.hybridize()", "net = mxtrt.accelerate(net, ctx='cpu')", world)


@pytest.fixture
def model(world):
    return mxtrt.accelerate(world["sym"], world["arg_params"], world["aux_params"], ctx="cpu")


def test_the_same_weights_keep_the_build_and_new_ones_are_saved(world, model, tmp_path):
    x = world["images"]
    before, seconds = model(x), model.report.build_seconds
    model.copy_params_from(world["arg_params"], world["aux_params"])
    assert (model.report.builds, model.report.build_seconds) == (1, seconds)

    model.copy_params_from(*world["later"])
    model.save(tmp_path / "later.mxtrt")
    assert not np.allclose(model(x), before)
    assert_same(mxtrt.load(tmp_path / "later.mxtrt", ctx="cpu")(x), model(x))


def test_weights_that_do_not_fit_change_nothing(world, model):
    x, bias = world["images"], np.ones(4, "float32")
    before = model(x)
    with pytest.raises(InputError, match=r"conv_bais.*allow_extra_params"):
        model.copy_params_from({"conv_bias": bias, "conv_bais": bias})
    with pytest.raises(InputError, match=r"'bn_beta' has shape \(4,\).*\(3,\)"):
        model.copy_params_from({"conv_bias": bias, "bn_beta": bias[:3]})
    with pytest.raises(InputError, match="copy_params_from"):
        model.arg_dict["conv_bias"][:] = bias
    model.copy_params_from({"conv_bais": bias}, allow_extra_params=True)
    assert_same(model(x), before)


def test_numpy_outputs_stay_numpy(world, model):
    (output,) = model.forward(data=world["images"])
    assert isinstance(output, np.ndarray) and isinstance(output.max(), np.float32)
    assert type(output * 2) is np.ndarray and type(model(world["images"])) is np.ndarray


@pytest.fixture(scope="module")
def tiny():
    return mxtrt.accelerate(TINY_SYMBOL, TINY_PARAMS, ctx="cpu", verify=False)


def scene(seed):
    return to_batch([draw_scene(seed, 64, 64)[0]])


def test_inputs_and_outputs_are_per_thread(tiny):
    written, ran, found = threading.Barrier(3), threading.Barrier(3), {}

    def work(seed):
        tiny.arg_dict["data"][:] = scene(seed)
        written.wait(60)
        tiny.forward()
        ran.wait(60)
        found[seed] = tiny.get_outputs()

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for seed in range(3):
        assert_same(found[seed], tiny(scene(seed)))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda model: model.outputs, "call forward"),
        (lambda model: model.forward(), r"missing \['data'\]"),
        (lambda model: model.forward(True, data=scene(0)), "inference only"),
        (lambda model: model.forward(is_train=True, data=scene(0)), "inference only"),
        (lambda model: model.forward(scene(0)), r"call model\(x\)"),
        (lambda model: model.predict([scene(0)]), "model.map"),
        (lambda model: model.bind([("image", (1, 3, 64, 64))]), "no input is named"),
        (lambda model: model.arg_dict["data"].__setitem__(0, scene(0)[0]), "shapes="),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(mxtrt.accelerate(TINY_SYMBOL, TINY_PARAMS, ctx="cpu"))
