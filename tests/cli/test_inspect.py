from pathlib import Path

import pytest

from mxtrt.graph.core import call, variable
from mxtrt.graph.execute import mxnet_problem
from tests.cli.checkpoints import WEIGHT, dense, small, write
from tests.support.paths import TINY_SYMBOL


def test_the_tiny_detector(cli):
    found = cli("inspect", TINY_SYMBOL, "--shape data=1:4x3x64x64 --json").json
    assert found["inputs"] == [{"name": "data", "dtype": "float32", "shape": "1:4x3x64x64"}]
    assert [output["shape"] for output in found["outputs"]] == ["?x100x1", "?x100x1", "?x100x4"]
    assert found["operators"]["Convolution"] == 75
    kinds = [segment["kind"] for segment in found["segments"]]
    assert [kind for kind in kinds if kind != "engine"] == ["select", "suppress"]
    assert any("BatchNorm" in rewrite for rewrite in found["rewrites"])
    assert (found["blockers"], found["runs"]) == ([], True)


def test_declared_shapes_serve_where_they_are_whole(cli):
    found = cli("inspect", small(__shape__=(2, 4)), "--json").json
    assert (found["outputs"][0]["shape"], found["parameters"]) == ("2x3", 12)
    found = cli("inspect", small(__shape__=(0, 4)), "--json").json
    assert (found["inputs"][0]["shape"], found["runs"]) == ("?x4", None)
    assert "--shape data=" in found["notes"][0]


def test_inner_outputs(cli):
    found = cli("inspect", small(), "--outputs fc_output --shape data=5x4 --json").json
    assert found["outputs"] == [{"name": "fc_output", "dtype": "float32", "shape": "5x3"}]
    assert found["operators"] == {"FullyConnected": 1}


@pytest.mark.parametrize("options", ["", "--shape data=1x4"])
def test_every_blocker_is_listed(cli, options):
    custom = call("Custom", "[bold]rois", dense(variable("data")), op_type="unregistered")
    symbol = write(call("relu", "act", custom, sparkle=3), fc_weight=WEIGHT)
    blockers = cli("inspect", symbol, options, "--json").json["blockers"]
    assert [blocker["name"] for blocker in blockers] == ["[bold]rois", "act"]
    assert "sparkle=3" in blockers[1]["reason"]
    assert "[bold]rois" in cli("inspect", symbol, options).out


def test_a_blocker_becomes_a_segment_where_mxnet_is_installed(cli):
    inner = call("_contrib_quadratic", "odd", dense(variable("data")), a=1)
    symbol = write(call("relu", "act", inner), fc_weight=WEIGHT)
    found = cli("inspect", symbol, "--shape data=1x4 --json").json
    kinds = [] if mxnet_problem() else ["engine", "mxnet", "engine"]
    assert [segment["kind"] for segment in found["segments"]] == kinds
    assert (found["blockers"][0]["name"], found["runs"]) == ("odd", bool(kinds))


def test_a_symbol_with_no_weights(cli):
    Path("alone-symbol.json").write_bytes(TINY_SYMBOL.read_bytes())
    found = cli("inspect alone-symbol.json --json").json
    assert [tensor["name"] for tensor in found["inputs"]] == ["data"]
    assert found["operators"]["BatchNorm"] == 72
    assert ".params" in found["notes"][0]


def test_an_onnx_file(cli):
    cli("export", small(), "--shape data=1:8x4 -o net.onnx")
    found = cli("inspect net.onnx --json").json
    assert (found["inputs"][0]["shape"], found["outputs"][0]["shape"]) == ("?x4", "?x3")
    assert found["operators"]["Relu"] == 1


def test_the_plot_names_each_segment(cli):
    pytest.importorskip("matplotlib")
    cli("inspect", TINY_SYMBOL, "--shape data=1x3x64x64 --plot segments.svg")
    text = Path("segments.svg").read_text(encoding="utf-8")
    assert all(part in text for part in ("TensorRT engine", "(select)", "(suppress)", "1x100x4"))
    assert "--shape" in cli("inspect", small(), "--plot none.png", status=1).err
