import json

import pytest

from mxtrt.graph.attrs import operator_attrs
from mxtrt.graph.core import call, variable
from mxtrt.graph.execute import to_symbol
from mxtrt.graph.outputs import graph_of
from mxtrt.graph.params import aux_names
from mxtrt.graph.symbol_json import dump_symbol, parse_symbol
from tests.support.paths import SHARED, TINY_SYMBOL, shared

# MXNet can load neither a Python operator that is not registered nor the old name MultiBoxPrior.
UNLOADABLE = ("faster_rcnn_face_r50", "ssd300_vgg16_v093")
FILES = [
    path.relative_to(SHARED)
    for path in sorted(SHARED.glob("checkpoints/*/*-symbol.json"))
    if path.parent.name not in UNLOADABLE
] or ["checkpoints"]


def structure(graph):
    position = {node: index for index, node in enumerate(graph.nodes)}
    rows = [(n.op, n.name, n.attrs, n.subgraphs, n.inputs) for n in graph.nodes]
    return [
        (*row, [(position[edge.node], edge.slot) for edge in inputs])
        for *row, inputs in [*rows, (graph.output_names, graph.outputs)]
    ]


def one_node(op, version=None, inputs=1, **fields):
    variables = [{"op": "null", "name": f"x{i}", "inputs": []} for i in range(inputs)]
    node = {"op": op, "name": "n", "inputs": [[i, 0] for i in range(inputs)], **fields}
    document = {"nodes": [*variables, node], "heads": [[inputs, 0]]}
    if version:
        document["attrs"] = {"mxnet_version": ["int", version]}
    return parse_symbol(json.dumps(document), "test")


@pytest.mark.parametrize("release", ["0.11.0", "1.3.1", "1.9.1", "2.0.0beta1"])
def test_each_releases_file(release):
    graph = parse_symbol(shared(f"formats/{release}-symbol.json").read_bytes(), release)
    assert [node.op for node in graph.nodes if not node.is_variable] == [
        "elemwise_add",
        "BatchNorm",
    ]
    assert operator_attrs(graph.nodes[-1]) == {"eps": "0.01"}
    assert graph.output_names == ("bn_output",)
    assert aux_names(graph) == {"bn_moving_mean", "bn_moving_var"}


@pytest.mark.parametrize("file", FILES, ids=str)
def test_mxnet_reads_a_checkpoint_and_our_dump_as_we_do(file):
    mx = pytest.importorskip("mxnet")
    text = shared(file).read_text()
    graph = parse_symbol(text, "test")
    for symbol in (mx.sym.load_json(text), mx.sym.load_json(dump_symbol(graph)), to_symbol(graph)):
        assert tuple(symbol.list_outputs()) == graph.output_names
        assert symbol.list_inputs() == list(graph.inputs)
        assert set(symbol.list_auxiliary_states()) == aux_names(graph)


def test_an_ssd_from_before_contrib_loads_again():
    pytest.importorskip("mxnet")
    text = shared("checkpoints/ssd300_vgg16_v093/ssd_300-symbol.json").read_text()
    graph = parse_symbol(text, "ssd")
    assert tuple(to_symbol(graph).list_outputs()) == graph.output_names


def test_a_dump_reads_back_the_same():
    graph = parse_symbol(TINY_SYMBOL.read_text(), "tiny")
    again = parse_symbol(dump_symbol(graph), "dump")
    assert structure(again) == structure(graph) and again.mxnet_version == graph.mxnet_version


def test_old_batch_norm_gets_its_auxiliary_inputs():
    graph = one_node("BatchNorm", inputs=3, param={})
    assert list(graph.inputs) == ["x0", "x1", "x2", "n_moving_mean", "n_moving_var"]


@pytest.mark.parametrize(("version", "attrs"), [(None, {}), (904, {}), (905, {"axis": "-1"})])
def test_argmax_over_axis_minus_one_once_meant_no_axis(version, attrs):
    assert one_node("argmax", version, attr={"axis": "-1"}).nodes[-1].attrs == attrs


def test_a_dump_is_not_upgraded_again():
    graph = graph_of([call("argmax", "n", variable("x"), axis=-1)])
    assert parse_symbol(dump_symbol(graph), "dump").nodes[-1].attrs == {"axis": "-1"}


def test_user_notes_beside_param_are_not_operator_attributes():
    notes = {"mood": "calm", "act_type": "mine", "lr_mult": "2"}
    graph = one_node("Activation", param={"act_type": "relu"}, attr=notes)
    assert operator_attrs(graph.nodes[-1]) == {"act_type": "relu"}
    assert graph.nodes[-1].attrs["__lr_mult__"] == "2"


def test_bare_training_hints_load_in_mxnet():
    pytest.importorskip("mxnet")
    attrs = {"num_hidden": "2", "lr_mult": "2", "weight_wd_mult": "0"}
    assert to_symbol(one_node("FullyConnected", 903, 3, attr=attrs)).attr("__lr_mult__") == "2"


@pytest.mark.parametrize(("version", "key"), [(1200, "attr"), (10000, "attrs")])
def test_a_dump_uses_the_key_that_its_release_reads(version, key):
    dumped = json.loads(dump_symbol(one_node("clip", version, attr={"a_min": "0"})))
    assert dumped["nodes"][-1][key] == {"a_min": "0"}
    assert dumped["attrs"] == {"mxnet_version": ["int", version]}


def test_names_outside_ascii_reach_mxnet():
    pytest.importorskip("mxnet")
    graph = graph_of([call("relu", '层 "一"', variable("输入"))])
    assert to_symbol(graph).list_outputs() == ['层 "一"_output']


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
    ids=["bom", "bom-in-text", "crlf", "utf-16"],
)
def test_a_file_saved_by_a_windows_editor(save):
    text = TINY_SYMBOL.read_text()
    assert structure(parse_symbol(save(text), "a")) == structure(parse_symbol(text, "b"))


def test_a_very_deep_graph():
    edge = variable("data")
    for index in range(20_000):
        edge = call("relu", f"n{index}", edge)
    assert len(parse_symbol(dump_symbol(graph_of([edge])), "deep").nodes) == 20_001
