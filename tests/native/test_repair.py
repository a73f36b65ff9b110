import json

import numpy as np
import pytest

from mxtrt.errors import GraphError, InputError
from mxtrt.graph.core import variable
from mxtrt.graph.execute import mxnet_version, run_in_mxnet, to_ndarray, to_symbol
from mxtrt.graph.outputs import graph_of
from mxtrt.graph.params import dump_params, prefixed_params
from mxtrt.graph.sources import read_source
from mxtrt.graph.symbol_json import dump_symbol, parse_symbol
from mxtrt.native.repair import repair, repair_graph, rewrite_for_tensorrt, survives
from tests.native.graphs import (
    NAMED,
    Layers,
    assert_same_outputs,
    darknet,
    named_graph,
    random_graph,
    real_outcome,
)
from tests.support.gluoncv import seeded_model
from tests.support.native import partition_by_names, subgraphs_of
from tests.support.paths import TINY_SYMBOL, shared

PICTURE = (1, 3, 64, 64)


def before_nms(graph):
    (nms,) = (node for node in graph.nodes if node.op == "_contrib_box_nms")
    return graph_of(nms.inputs).with_params(graph.params)


def full_yolo():
    text, weights = seeded_model("yolo3_darknet53_coco", {"data": PICTURE})
    return parse_symbol(text, "yolo3").with_params(weights)


@pytest.mark.parametrize("load", [full_yolo, lambda: read_source(TINY_SYMBOL).graph])
def test_yolo_fails_before_and_runs_in_few_subgraphs_after(load, capfd):
    mx = pytest.importorskip("mxnet")
    graph = load()
    symbol = to_symbol(graph)
    if mxnet_version() < 10800:
        with pytest.raises(mx.MXNetError, match="There is probably a loop in the graph"):
            partition_by_names(symbol)
    if mxnet_version() < 10600:
        assert "Found a cycle when BFS from node" in capfd.readouterr().err
    mended, params = repair(symbol, graph.params)
    groups = subgraphs_of(partition_by_names(mended))
    assert len(groups) <= 12
    assert sum(op == "Convolution" for group in groups for op in group.values()) == 75
    assert mended.list_outputs() == symbol.list_outputs()
    assert_same_outputs(before_nms(graph), before_nms(read_source(mended, params).graph), PICTURE)


def test_the_report_needs_no_mxnet():
    result = repair_graph(read_source(TINY_SYMBOL).graph)
    assert (result.subgraphs, result.layers_inside, result.layers) == (6, 75, 75)
    assert result.changes[0].startswith("Rewrote LeakyReLU")
    assert result.changes[0].endswith("and 69 more")
    assert list(result.graph.inputs) == ["data"]


@pytest.mark.parametrize("name", NAMED)
def test_known_graphs_pass_the_real_partitioner_after(name):
    graph = named_graph(name)
    mended = repair_graph(graph).graph
    assert isinstance(real_outcome(mended), list)
    assert_same_outputs(graph, mended)


def test_random_graphs_pass_the_real_partitioner_after():
    broken = [graph for graph in map(random_graph, range(250)) if not survives(graph)]
    assert len(broken) > 30
    for graph in broken:
        mended = repair_graph(graph).graph
        assert isinstance(real_outcome(mended), list)
        assert_same_outputs(graph, mended)


def test_a_rewritten_graph_is_healthy_for_every_release_and_then_left_alone():
    for graph in map(random_graph, range(150)):
        mended = rewrite_for_tensorrt(graph).graph
        again = repair_graph(mended)
        assert again.graph is mended and again.changes == []
        assert list(mended.inputs) == ["data"]


def test_names_do_not_matter():
    graph = darknet(12)
    nameless = graph.rebuild(
        lambda _, n: n if n.is_variable else type(n)(n.op, "same", n.attrs, n.inputs)
    )
    ops = [[node.op for node in repair_graph(each).graph.nodes] for each in (graph, nameless)]
    assert ops[0] == ops[1]


def test_ten_thousand_nodes():
    graph = darknet(1430)
    assert len(graph.nodes) > 10_000
    result = repair_graph(graph)
    assert (result.subgraphs, result.layers_inside) == (2, result.layers)


def test_a_late_heavy_input_is_split_off():
    """Levels alone leave this group whole: its second input comes after one of its readers."""
    make, data = Layers(), variable("data")
    heavy = data
    for _ in range(8):
        heavy = make.op("broadcast_add", heavy, heavy)
    light = data
    for _ in range(8):
        light = make.op("sin", light)
    early = make.op("relu", make.conv(light))
    late = make.op("relu", make.op("elemwise_add", early, heavy))
    graph = make.graph(make.op("sin", early), late)
    assert not survives(graph)
    result = repair_graph(graph)
    assert result.subgraphs == 2 and survives(result.graph)


@pytest.mark.parametrize(
    "stem",
    [
        lambda make, x: make.op("LeakyReLU", x),
        lambda make, x: make.op("LeakyReLU", x, make.weight(3, low=-2, high=2), act_type="prelu"),
        lambda make, x: make.op("LeakyReLU", x, make.weight(1), act_type="prelu"),
        lambda make, x: make.leaky(make.norm(x, "_contrib_SyncBatchNorm", key=make.count, ndev=1)),
        lambda make, x: make.leaky(make.op("_copy", x)),
    ],
    ids=["default-slope", "prelu", "prelu-of-one", "sync-batch-norm", "copy"],
)
def test_operators_that_split_a_backbone_are_rewritten(stem):
    graph = darknet(10, stem)
    result = repair_graph(graph)
    assert (result.subgraphs, result.layers_inside) == (2, result.layers)
    assert_same_outputs(graph, result.graph)


def test_other_activations_are_not_taken_for_leaky():
    graph = darknet(10, lambda make, x: make.op("LeakyReLU", x, act_type="elu"))
    mended = repair_graph(graph).graph
    assert sum(node.attrs.get("act_type") == "elu" for node in mended.nodes) == 10
    assert_same_outputs(graph, mended)


@pytest.mark.parametrize("path", ["retinaface_mnet25/mnet.25", "insightface_genderage/model"])
def test_a_healthy_model_is_left_alone(path):
    graph = read_source(shared(f"checkpoints/{path}-symbol.json")).graph
    result = repair_graph(graph)
    assert result.graph is graph and result.changes == [] and result.subgraphs > 0


def test_a_healthy_symbol_comes_back_itself():
    pytest.importorskip("mxnet")
    make = Layers()
    graph = make.graph(make.leaky(make.norm(make.conv(variable("data")))))
    symbol, params = to_symbol(graph), {"unused": np.ones(1)}
    same, copied = repair(symbol, params)
    assert same is symbol and copied is not params and copied["unused"] is params["unused"]


@pytest.mark.parametrize("kind", ["numpy", "ndarray"])
@pytest.mark.parametrize("form", ["bare", "prefixed", "two"])
def test_the_form_given_is_the_form_returned(form, kind):
    mx = pytest.importorskip("mxnet")
    graph = darknet(10, lambda make, x: make.leaky(make.norm(x)))
    symbol = to_symbol(graph)
    convert, array_type = (np.copy, np.ndarray) if kind == "numpy" else (to_ndarray, mx.nd.NDArray)
    saved = {key: convert(array) for key, array in prefixed_params(graph).items()}
    given = {
        "bare": [{key[4:]: value for key, value in saved.items()}],
        "prefixed": [saved],
        "two": [{k[4:]: v for k, v in saved.items() if k[:3] == role} for role in ("arg", "aux")],
    }[form]
    text, keys = symbol.tojson(), [list(each) for each in given]

    mended, *dicts = repair(symbol, *given)

    args, aux = set(mended.list_arguments()) - {"data"}, set(mended.list_auxiliary_states())
    assert [set(each) for each in dicts] == {
        "bare": [args | aux],
        "prefixed": [{f"arg:{name}" for name in args} | {f"aux:{name}" for name in aux}],
        "two": [args, aux],
    }[form]
    assert all(type(value) is array_type for each in dicts for value in each.values())
    assert_same_outputs(graph, read_source(mended, *dicts).graph)
    assert (symbol.tojson(), [list(each) for each in given]) == (text, keys)
    untouched = read_source(symbol, *given).graph.params
    assert all(np.array_equal(untouched[name], array) for name, array in graph.params.items())


def test_repaired_files_load_in_mxnet_and_keep_their_release(tmp_path):
    mx = pytest.importorskip("mxnet")
    graph = read_source(TINY_SYMBOL).graph
    mended = repair_graph(graph).graph
    text = dump_symbol(mended)
    (tmp_path / "out-symbol.json").write_text(text)
    (tmp_path / "out-0000.params").write_bytes(dump_params(prefixed_params(mended)))
    assert json.loads(text)["attrs"]["mxnet_version"] == ["int", graph.mxnet_version]
    symbol, args, aux = mx.model.load_checkpoint(str(tmp_path / "out"), 0)
    assert set(aux) == set(symbol.list_auxiliary_states())
    loaded = before_nms(read_source(symbol, args, aux).graph)
    inputs = {"data": np.ones(PICTURE, "f4")}
    (expected,), (actual,) = (run_in_mxnet(g, inputs) for g in (before_nms(graph), loaded))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_wrong_arguments_point_to_the_command():
    with pytest.raises(InputError, match="mxtrt repair MODEL"):
        repair("model-symbol.json", "model-0000.params")


def test_a_bad_attribute_is_named():
    make = Layers()
    with pytest.raises(GraphError, match="'cat' has dim='last'"):
        repair_graph(make.graph(make.op("Concat", variable("data"), dim="last", name="cat")))
