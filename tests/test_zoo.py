"""One small GluonCV model of each family, and the sweep that checks them all."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import zoo
from benchmarks.agreement import TOLERANCE, build, engine_count, error_against_mxnet
from models import shapes as scenes
from models.seeded_weights import sample_inputs
from mxtrt.compiler import convert
from mxtrt.errors import GraphError
from mxtrt.graph.core import Graph, call, variable
from mxtrt.graph.execute import mxnet_version
from mxtrt.graph.sources import read_source
from mxtrt.graph.symbol_json import parse_symbol
from mxtrt.shapes import parse_shapes
from tests.engine.graphs import needs_rtx
from tests.support.gluoncv import seeded_model
from tests.support.paths import ROOT, TINY_PARAMS, TINY_SYMBOL

MODELS = json.loads((ROOT / "benchmarks" / "families.json").read_text())


def seeded_graph(name):
    pytest.importorskip("gluoncv")
    if mxnet_version() < 10700:
        pytest.skip("GluonCV's zoo needs operators of MXNet 1.7")
    text, weights = seeded_model(name, MODELS[name])
    return parse_symbol(text, name).with_params(weights)


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_mxnet(name):
    assert error_against_mxnet(seeded_graph(name), sample_inputs(MODELS[name], 1)) <= TOLERANCE


@needs_rtx
@pytest.mark.parametrize("name", MODELS)
def test_builds(name):
    assert engine_count(build(seeded_graph(name), MODELS[name])) >= 1


def test_every_family_has_a_model():
    assert set(map(zoo.family, MODELS)) == set(zoo.FAMILIES)


def test_a_size_at_which_mxnet_reads_past_an_array_is_refused():
    shapes = parse_shapes({"data0": (1, 3, 127, 127), "data1": (1, 3, 255, 255)})
    with pytest.raises(GraphError, match=r"cannot reshape \(1, 256, 20, 20\)"):
        convert(seeded_graph("siamrpn_alexnet_v2_otb15"), shapes)


def test_a_learned_factor_before_a_convolution_as_in_danet():
    pytest.importorskip("mxnet")

    def convolved(name, x):
        return call("Convolution", name, x, variable("w"), kernel=(1, 1), num_filter=3, no_bias=1)

    features = convolved("first", variable("data"))
    scaled = call("broadcast_mul", "scaled", variable("gamma"), call("tanh", "gate", features))
    result = convolved("second", call("elemwise_add", "sum", scaled, features))
    params = {"w": np.arange(9, dtype="f4").reshape(3, 3, 1, 1), "gamma": np.float32([0.5])}
    inputs = sample_inputs({"data": (1, 3, 4, 4)})
    assert error_against_mxnet(Graph((result,), ("result",), params), inputs) <= TOLERANCE


@pytest.mark.parametrize("fault", ["weight", "suppression"])
def test_the_comparison_sees_a_fault_on_either_side_of_its_cut(fault):
    pytest.importorskip("mxnet")
    graph = read_source(TINY_SYMBOL, TINY_PARAMS).graph
    inputs = {"data": scenes.to_batch([scenes.draw_scene(0)[0]])}
    assert error_against_mxnet(graph, inputs) <= TOLERANCE

    def loosen(_, node):
        loose = {**node.attrs, "overlap_thresh": "0.99"}
        return replace(node, attrs=loose) if "box_nms" in node.op else node

    name = next(name for name, array in graph.params.items() if array.ndim == 4)
    scaled = graph.with_params({**graph.params, name: graph.params[name] * np.float32(1.01)})
    broken = scaled if fault == "weight" else graph.rebuild(loosen)
    assert error_against_mxnet(broken, inputs, reference=graph) > TOLERANCE


@needs_rtx
def test_the_sweep_outlives_a_failure_and_resumes(tmp_path):
    pytest.importorskip("gluoncv")
    models, results, page = (tmp_path / name for name in ("list.json", "out.jsonl", "page.md"))
    shapes = {"data": [1, 3, 32, 32]}
    models.write_text(json.dumps({"no_such_model": shapes, "cifar_resnet20_v1": shapes}))
    page.write_text("Before\n<!-- zoo -->\nold\n<!-- /zoo -->\nAfter\n")
    for options in ([], [], ["--table", page]):
        command = [sys.executable, zoo.__file__, models, results, *options]
        assert subprocess.run(command, capture_output=True).returncode == 1

    lines = [json.loads(line) for line in results.read_text().splitlines()]
    assert [(line["name"], line["passed"]) for line in lines] == [
        ("no_such_model", False),
        ("cifar_resnet20_v1", True),
        ("no_such_model", False),
    ]
    text = page.read_text()
    assert "| Classification | 2 | 1 | 1 | 0 |" in text
    assert text.endswith("Failed: `no_such_model`.\n<!-- /zoo -->\nAfter\n")
