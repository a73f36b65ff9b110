import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.engine.half import to_half
from mxtrt.engine.onnx_file import build_engine
from mxtrt.export.protos import infer_types
from tests.engine.graphs import model, needs_rtx, noise, run

X = noise(1, 4, 6, 6)
WEIGHTS = {
    "w": noise(4, 4, 3, 3, seed=1) / 6,
    "one": np.ones(4, np.float32),
    "huge": np.full(4, 130_000, np.float32),
    "tiny": np.float32(1e-9),
    "scales": np.ones(4, np.float32),
    "yes": True,
}
LAYERS = [
    "Conv <pads = [1,1,1,1]> ({a}, w)",
    "Relu({a})",
    "Add({a}, {b})",
    "Mul({a}, {b})",
    "Softmax({a})",
    "MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]> ({a})",
    "Resize({a}, , scales)",
    "BatchNormalization({a}, one, one, one, huge)",
    """If (yes) <then_branch = t () => (float[1,4,6,6] p{n}) {{ p{n} = Neg({a}) }},
                 else_branch = e () => (float[1,4,6,6] q{n}) {{ q{n} = Abs({b}) }}>""",
]


def network(*layers):
    """Layer n makes t{n + 1} from t{n} and t{n // 2}. The last two tensors are the outputs."""
    count = len(layers)
    lines = [
        f"t{n + 1} = " + text.format(a=f"t{n}", b=f"t{n // 2}", n=n)
        for n, text in enumerate(layers)
    ]
    outputs = f"float[1,4,6,6] t{count - 1}, float[1,4,6,6] t{count}"
    return model(f"g (float[1,4,6,6] t0) => ({outputs}) {{ {' '.join(lines)} }}", **WEIGHTS)


def halved(proto):
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    to_half(copy)
    onnx.checker.check_model(copy, full_check=True)
    return copy


def half_operators(proto):
    types = infer_types(proto)
    nodes = [node for node in proto.graph.node if node.op_type != "Cast"]
    return [n.op_type for n in nodes if types[n.output[0]].element == onnx.TensorProto.FLOAT16]


@given(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=6))
def test_random_graphs_agree_with_fp32(layers):
    proto = network(LAYERS[0], *layers)
    half = halved(proto)
    assert "Conv" in half_operators(half)
    assert (half.graph.input, half.graph.output) == (proto.graph.input, proto.graph.output)
    for got, wanted in zip(run(half, t0=X), run(proto, t0=X)):
        np.testing.assert_allclose(got, wanted, atol=5e-3 * np.abs(wanted).max())


def test_a_trunk_has_casts_only_at_its_ends():
    half = halved(network(LAYERS[0], LAYERS[1], LAYERS[0], LAYERS[2], LAYERS[6]))
    assert half_operators(half) == ["Conv", "Relu", "Conv", "Add", "Resize"]
    assert [node.op_type for node in half.graph.node].count("Cast") == 3


@pytest.mark.parametrize("layer", [LAYERS[4], LAYERS[7], "Exp({a})", "Add({a}, tiny)"])
def test_what_needs_range_stays_in_fp32(layer):
    assert half_operators(halved(network(LAYERS[0], layer))) == ["Conv"]


@needs_rtx
def test_the_plan_holds_weights_of_half_the_size(tmp_path):
    proto = model(
        "g (float[1,1024] x) => (float[1,1024] y) { y = MatMul(x, w) }", w=noise(1024, 1024)
    )
    full, half = (
        build_engine(proto, tmp_path / name, precision=name).stat().st_size
        for name in ("fp32", "fp16")
    )
    assert full - half > 0.9 * 1024 * 1024 * 2
