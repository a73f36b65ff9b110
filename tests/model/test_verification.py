"""A model that disagrees with its references is an error."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import mxtrt
from mxtrt import rewrite
from mxtrt.dispatch.programs import Programs
from mxtrt.errors import BuildError, VerificationError
from mxtrt.graph.execute import to_symbol
from mxtrt.ops.registry import LOWERINGS
from mxtrt.verify.measure import relative_error, score_error
from tests.support import nets
from tests.support.nets import noise

X = noise(4, 3, 16, 16)


def faulty(kind, factor):
    """A rewrite that scales every op of one kind."""

    def visit(op, inputs):
        return inputs[0].g.copy(op, inputs)[0] * factor if op.kind == kind else None

    return lambda network: network.rebuild(visit)


@pytest.fixture
def with_fault(monkeypatch):
    def inject(*fault):
        passes = [*rewrite.NETWORK_PASSES, faulty(*fault)]
        monkeypatch.setattr("mxtrt.compiler.NETWORK_PASSES", passes)

    return inject


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_wrong_build_gives_no_result(with_fault, precision):
    with_fault("Relu", 1.1)
    model = mxtrt.accelerate(nets.small_cnn(), ctx="cpu", precision=precision, cache=False)
    for _ in range(2):
        with pytest.raises(VerificationError, match=r"plain fp32 graph: f\w+_output"):
            model(X)


@pytest.mark.parametrize("kind", ["Sigmoid", "Exp"], ids=["scores", "boxes"])
def test_a_fault_before_nms_is_found(with_fault, kind):
    with_fault(kind, 0.9)
    with pytest.raises(VerificationError):
        mxtrt.accelerate(nets.tiny_detector(), ctx="cpu", cache=False)(nets.scenes(1, 96, 96))


def test_verify_false_skips_it(with_fault):
    with_fault("Relu", 1.1)
    model = mxtrt.accelerate(nets.small_cnn(), ctx="cpu", verify=False, cache=False)
    model(X)
    assert (model.report.error, model.report.references) == (None, [])


def test_a_wrong_lowering_is_caught_by_mxnet(monkeypatch):
    pytest.importorskip("mxnet")
    graph = nets.small_cnn()
    model = mxtrt.accelerate(to_symbol(graph), graph.params, ctx="cpu", cache=False)
    model(X)
    assert model.report.references == ["the plain fp32 graph", "MXNet"]
    assert model.report.mxnet_error < 1e-5

    monkeypatch.setitem(
        LOWERINGS, "relu", replace(LOWERINGS["relu"], function=lambda g, x: g.Abs(x))
    )
    with pytest.raises(VerificationError, match="disagrees with MXNet"):
        mxtrt.accelerate(to_symbol(graph), graph.params, ctx="cpu", cache=False)(X)


def test_made_up_input_serves_until_a_real_one_comes():
    model = mxtrt.accelerate(nets.small_cnn(), ctx="cpu", shapes={"data": X.shape}, cache=False)
    assert model.report.verified_on == "made-up input"
    for warm_up in np.zeros_like(X), X * np.nan:
        model(warm_up)
        assert model.report.verified_on == "made-up input"
    model(X)
    assert model.report.verified_on == "real input"


def test_reordered_near_ties_upset_nothing():
    """On a nearly even picture the scores differ by less than fp16 rounds."""
    graph, x = nets.tiny_detector(), noise(1, 3, 96, 96) * 1e-3
    biases = {n: np.zeros_like(a) for n, a in graph.params.items() if "output" in n and "bias" in n}
    graph = graph.with_params({**graph.params, **biases})
    graph = graph.rebuild(
        lambda _, n: replace(n, attrs={**n.attrs, "valid_thresh": "1e-9"}) if "nms" in n.op else n
    )
    half, full = (mxtrt.accelerate(graph, ctx="cpu", precision=p) for p in ("fp16", "fp32"))
    assert relative_error(half(x)[2], full(x)[2]) > 2e-2
    assert half.report.fp32_nodes == []


@pytest.mark.parametrize(
    ("actual", "wanted", "error"),
    [
        ([3, 4.5], [3, 4], 0.1),
        ([np.nan, 1], [1, 1], np.inf),
        ([1, 1], [np.nan, 1], np.inf),
        ([np.inf, 1], [-np.inf, 1], np.inf),
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 1], 0),
        ([0.5, 0], [0, 0], 0.5),
        ([1], [1, 1], np.inf),
    ],
)
def test_relative_error(actual, wanted, error):
    assert relative_error(np.array(actual, "f"), np.array(wanted, "f")) == pytest.approx(error)


def test_only_scores_that_matter_count():
    assert score_error(np.array([1e-4, 0.5]), np.array([1e-6, 0.5]), 0.01) == 0
    assert score_error(np.array([0.4, 0.5]), np.array([1e-6, 0.5]), 0.01) > 0.3
    assert score_error(np.array([np.nan, 0.5]), np.array([1e-6, 0.5]), 0.01) == np.inf


@pytest.mark.parametrize("refused", ["bf16x3", "exact"])
def test_only_products_in_bfloat16_may_fail_to_build(refused, monkeypatch):
    def trials(programs, inputs, findings):
        return [replace(findings, products=products) for products in (refused, "TF32")]

    def start(programs, findings, start=Programs.start):
        if findings.products == refused:
            raise BuildError("no kernel")
        return start(programs, findings)

    monkeypatch.setattr("mxtrt.dispatch.settle._trials", trials)
    monkeypatch.setattr(Programs, "start", start)
    graph, x = nets.small_cnn(), nets.noise(1, 3, 8, 8)
    with nullcontext() if refused == "bf16x3" else pytest.raises(BuildError, match="no kernel"):
        outputs = mxtrt.accelerate(graph, ctx="cpu", cache=False)(x)
        nets.assert_close(outputs, nets.expected(graph, data=x), 1e-4)
