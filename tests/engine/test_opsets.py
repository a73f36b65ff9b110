import numpy as np
import onnx
import pytest

from models.seeded_weights import sample_inputs
from mxtrt.errors import GraphError, InputError
from mxtrt.export.opsets import convert_opset
from mxtrt.graph.sources import read_source
from tests.engine.graphs import RELU, model, noise, run
from tests.ops.harness import to_onnx
from tests.support.paths import TINY_SYMBOL, shared

X = noise(2, 3, 4, 4) * 3
CONSTANTS = {
    "w": noise(3, 3, 1, 1, seed=1),
    "row": noise(4, seed=2),
    "scales": np.float32([1, 1, 2, 2]),
    "sizes": [2, 3, 5, 7],
    "flat": [0, -1],
    "parts": [1, 2],
    "axis": [1],
    "two": 2,
    "low": -1,
    "yes": True,
}
INTEGERS = "i = Cast <to = 7> (x) j = {} y = Cast <to = 1> (j)".format


def graph(nodes):
    text = f"g (float[n,3,4,4] x) => (float[] y) {{ {nodes} }}"
    return onnx.shape_inference.infer_shapes(model(text, **CONSTANTS))


def assert_same_at(opset, proto, **feeds):
    old = convert_opset(proto, opset)
    assert [(i.domain, i.version) for i in old.opset_import] == [("", opset)]
    assert old.ir_version == {11: 6, 13: 7}[opset]
    onnx.shape_inference.infer_shapes(old, check_type=True, strict_mode=True)
    for got, wanted in zip(run(old, **feeds), run(proto, **feeds), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
    return old


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize(
    "nodes",
    [
        "a = Conv(x, w) b = LeakyRelu(a) c = Relu(b) y = Identity(c)",
        "y = Reshape <allowzero = 0> (x, flat)",
        "y = Resize(x, , scales)",
        'y = Resize <mode = "linear"> (x, , , sizes)',
        "y = Softmax(x)",
        "y = Softmax <axis = 1> (x)",
        "y = LogSoftmax <axis = -2> (x)",
        "a = Unsqueeze(x, parts) y = Squeeze(a, axis)",
        "a, y = Split <axis = 1> (x, parts)",
        "a, y = Split <axis = 2> (x)",
        "y = ReduceSum <keepdims = 0> (x, parts)",
        "y = ReduceSum(x)",
        "a = Shape <start = 0, end = 2> (x) y = Cast <to = 1> (a)",
        "a = Shape <start = -3> (x) y = Cast <to = 1> (a)",
        "y = LayerNormalization <epsilon = 0.1> (x, row, row)",
        "y = HardSwish(x)",
        "y = Pow(x, two)",
        "y, i = TopK(x, axis)",
        "a = Relu(x) b = GreaterOrEqual(x, a) y = Where(b, x, row)",
        "a = Relu(x) b = LessOrEqual(a, x) y = Where(b, x, row)",
        INTEGERS("Max(i, low, axis)"),
        INTEGERS("Min(i, two)"),
        INTEGERS("Clip(i, low, two)"),
        INTEGERS("Clip(i, , two)"),
        """y = Loop (two, yes, x) <body = b (int64 turn, bool go, float[n,3,4,4] s)
                => (bool more, float[n,3,4,4] t) {
            more = Identity(go) u = ReduceSum(s, axis) v = Softmax <axis = 1> (s)
            t = Add(u, v) }>""",
    ],
)
def test_computes_the_same(nodes, opset):
    assert_same_at(opset, graph(nodes), x=X)


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("a = Trilu(x) y = Trilu(a)", 13, r"layer0/Trilu \(Trilu\): .*\n  layer1/Trilu"),
        ('y = Einsum <equation = "abcd->ab"> (x)', 11, "Einsum.*the operator came later"),
        ("a = ArgMax <select_last_index = 1> (x) y = Cast <to = 1> (a)", 11, "select_last_index=1"),
        ("a = Neg(axis) y = ReduceSum(x, a)", 11, "ReduceSum.*axes must be constant"),
        ("a = Cast <to = 2> (x) b = Add(a, a) y = Cast <to = 1> (b)", 13, "Add.*not take uint8"),
    ],
)
def test_names_what_prevents_it(nodes, opset, message):
    with pytest.raises(GraphError, match=f"opset {opset}:\n.*{message}"):
        convert_opset(graph(nodes), opset)


def test_the_argument_is_checked_and_the_model_unchanged():
    proto = model(RELU)
    assert convert_opset(proto, 17) == proto
    assert convert_opset(proto, 11) != proto == model(RELU)
    with pytest.raises(InputError, match="opset=9"):
        convert_opset(proto, 9)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize(
    ("checkpoint", "side"),
    [
        (None, (32, 128)),
        ("retinaface_mnet25/mnet.25-symbol.json", (32, 128)),
        ("gluon_cifar_resnet20_v2/cifar_resnet20_v2-symbol.json", 32),
    ],
    ids=["YOLOv3 with NMS", "RetinaFace", "ResNet"],
)
def test_whole_models_with_dynamic_shapes(checkpoint, side, opset):
    source = read_source(shared(f"checkpoints/{checkpoint}") if checkpoint else TINY_SYMBOL)
    proto = onnx.load_from_string(to_onnx(source.graph, {"data": ((1, 4), 3, side, side)}))
    size = np.max(side)
    old = assert_same_at(opset, proto, **sample_inputs({"data": (2, 3, size, size)}))
    onnx.checker.check_model(old, full_check=True)
