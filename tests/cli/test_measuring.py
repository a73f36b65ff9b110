"""compare and bench."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import mxtrt
from mxtrt.errors import VerificationError
from mxtrt.graph.core import call, variable
from mxtrt.graph.execute import mxnet_problem
from mxtrt.ops.registry import LOWERINGS
from mxtrt.tools import comparison
from mxtrt.tools.benchmark import measure
from tests.cli.checkpoints import WEIGHT, dense, rows, small, write
from tests.support.paths import TINY_SYMBOL


def test_the_tiny_detector_agrees(cli):
    found = cli("compare", TINY_SYMBOL, "--shape data=2x3x64x64 --ctx cpu --json").json
    assert found["reference"] == ("the plain fp32 graph" if mxnet_problem() else "MXNet")
    assert (found["agrees"], found["first_node"]) == (True, None)
    assert all(check["error"] < 1e-4 for check in found["checks"])


NEARLY_ONE = 1.0002  # 1 in fp16


def cancelling():
    """The second layer takes the difference of two equal numbers, times weights that fp16 ties."""
    output = call("abs", "last", dense(call("relu", "act", dense(variable("data"))), "second"))
    second = np.array([[NEARLY_ONE, -1, 0]] * 3, "f4")
    return write(output, fc_weight=np.ones((3, 4), "f4"), second_weight=second)


@pytest.mark.parametrize("budget", [comparison.GROUP_BYTES, 1])
def test_the_first_node_that_parts_is_named(cli, monkeypatch, budget):
    monkeypatch.setattr(comparison, "GROUP_BYTES", budget)
    line = "compare", cancelling(), "--shape data=2x4 --ctx cpu"
    first = cli(*line, "--precision fp16 --json", status=1).json["first_node"]
    assert first.pop("error") == pytest.approx(1)
    assert first == {"node": "second", "op": "FullyConnected", "output": "second_output"}
    assert "they part at node 'second'" in cli(*line, "--precision fp16", status=1).out
    assert "agrees" in cli(*line).out


def test_the_input_is_the_users(cli):
    np.save("negative.npy", -np.abs(rows(3)))
    cli("compare", cancelling(), "--precision fp16 --ctx cpu --input negative.npy")


def near_tie():
    """Suppression of two boxes that fp16 puts in the other order, and the weight that does it."""
    np.save("boxes.npy", [[[0, 1.0001, 50, 50, 55, 55, 0], [0, 0, 0, 0, 5, 5, 1]]])
    weight = np.eye(6, 7, dtype="f4")
    weight[1, 6] = NEARLY_ONE
    layer = {"num_hidden": 6, "no_bias": True, "flatten": False}
    table = call("FullyConnected", "table", variable("data"), variable("mix"), **layer)
    return call("_contrib_box_nms", "nms", table), weight


def test_the_order_of_tied_scores_is_no_parting(cli):
    kept, mix = near_tie()
    symbol = write(kept, mix=mix)
    options = {"ctx": "cpu", "verify": False}
    models = (mxtrt.accelerate(symbol, precision=p, **options) for p in ("fp32", "fp16"))
    assert [model(np.load("boxes.npy"))[0, 0, 2] for model in models] == [0, 50]
    cli("compare net --precision fp16 --ctx cpu --input boxes.npy")


def test_a_parting_behind_tied_scores_is_found(cli):
    kept, mix = near_tie()
    weight = np.zeros((3, 12), "f4")
    weight[:, [4, 5, 10, 11]] = NEARLY_ONE, -1, NEARLY_ONE, -1
    write(dense(call("relu", "kept", kept), "late"), mix=mix, late_weight=weight)
    found = cli("compare net --precision fp16 --ctx cpu --input boxes.npy --json", status=1).json
    assert found["first_node"]["node"] == "late"


def test_mxnet_exposes_a_wrong_lowering(cli, monkeypatch):
    pytest.importorskip("mxnet")
    monkeypatch.setitem(LOWERINGS, "tanh", replace(LOWERINGS["sigmoid"], names=("tanh",)))
    write(call("exp", "last", call("tanh", "bent", dense(variable("data")))), fc_weight=WEIGHT)
    found = cli("compare net --shape data=2x4 --ctx cpu --json", status=1).json
    assert (found["reference"], found["first_node"]["node"]) == ("MXNet", "bent")


@pytest.mark.parametrize("model", ["net-symbol.json", "net.onnx", "net.mxtrt"])
def test_bench(cli, model):
    cli("export", small(), "--shape data=1:8x4 -o net.onnx")
    cli("build net --shape data=1x4 --ctx cpu -o net.mxtrt")
    found = cli("bench", model, "--shape data=1:2:8x4 --calls 3 --seconds 60 --json").json
    assert found["shapes"] == {"data": "2x4"}
    assert (list(found["speeds"]), found["speeds"]["model(x)"]["calls"]) == (
        ["model(x)", "model.map"],
        3,
    )
    for speed in found["speeds"].values():
        assert 0 < speed["median_ms"] <= speed["p99_ms"]
        assert speed["samples_per_second"] == pytest.approx(2000 / speed["median_ms"])


def test_bench_takes_a_file_and_draws(cli):
    pytest.importorskip("matplotlib")
    np.save("x.npy", rows(5))
    assert "data=5x4" in cli("bench", small(), "--input x.npy --calls 2 --plot chart.svg").out
    assert "model.map" in Path("chart.svg").read_text(encoding="utf-8")


def test_bench_refuses_answers_that_change(cli):
    class Drifting(dict):
        def keys(self):
            self["data"] = self["data"] + 1
            return super().keys()

        def __iter__(self):
            return iter(self.keys())

    model = mxtrt.accelerate(small(), ctx="cpu")
    with pytest.raises(VerificationError, match="act_output"):
        measure(model, [Drifting(data=rows(2))], calls=2, seconds=0)
