import warnings

import numpy as np
import onnx
import pytest

from mxtrt.engine.onnx_file import build_engine, read_onnx
from mxtrt.engine.plans import looks_like_plan
from mxtrt.errors import MxtrtWarning
from tests.engine.graphs import model, needs_rtx, noise, run

X, SLOPES = noise(1, 4, 4, 4), np.float32([0.1, 0.2, 0.3, 0.4])


def old_export(opset):
    return model(
        """mxnet_converted_model (float[1,4,4,4] x, float[4] v) => (float[1,4,4,4] y) {
            a = Sub(shift, x)
            b = Mul(a, scale)
            c = BatchNormalization <spatial = 0, epsilon = 0.0> (b, v, v, v, v)
            y = PRelu(c, v) }""",
        opset,
        shift=[0.5],
        scale=[2.0],
        v=SLOPES,
    )


@pytest.mark.parametrize("opset", [8, 11])
def test_the_old_exporters_faults_are_mended_and_reported(opset):
    original = old_export(opset)
    with pytest.warns(MxtrtWarning, match=r"float64.*\(2\).*spatial=0.*PRelu.*listed as inputs"):
        mended = read_onnx(original)
    onnx.checker.check_model(mended, full_check=True)
    v = SLOPES.reshape(4, 1, 1)
    normal = ((0.5 - X) * 2 - v) / np.sqrt(v) * v + v
    np.testing.assert_allclose(
        run(mended, x=X)[0], np.where(normal > 0, normal, normal * v), atol=1e-6
    )
    assert [info.name for info in mended.graph.input] == ["x"]
    assert original == old_export(opset)


@needs_rtx
def test_the_mended_graph_builds(tmp_path):
    with pytest.warns(MxtrtWarning):
        assert looks_like_plan(build_engine(old_export(11), tmp_path / "plan").read_bytes())


def test_slopes_that_fit_only_the_channels_are_mended_in_any_file():
    proto = model("g (float[1,4,5] x) => (float[1,4,5] y) { y = PRelu(x, v) }", v=SLOPES)
    with pytest.warns(MxtrtWarning, match="PRelu"):
        (y,) = run(read_onnx(proto), x=-np.ones((1, 4, 5), np.float32))
    np.testing.assert_array_equal(y[0, :, 0], -SLOPES)


@pytest.mark.parametrize(
    "proto",
    [
        model("g (float[1,4,4,4] x) => (float[1,4,4,4] y) { y = PRelu(x, v) }", v=SLOPES),
        model("mxnet_converted_model (float[2,4] x) => (float[2,4] y) {y = PRelu(x, v)}", v=SLOPES),
        model("g (double[2] x) => (double[2] y) { y = Mul(x, k) }", k=[0.1]),
        model(
            """g (float[1,4,4,4] x) => (float[1,4,4,4] y) {
                y = BatchNormalization <spatial = 0> (x, v, v, v, v) }""",
            8,
            v=np.abs(X[0]),
        ),
    ],
)
def test_a_valid_graph_is_left_alone(proto):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read_onnx(proto) == proto
