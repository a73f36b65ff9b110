import numpy as np
import pytest

from mxtrt.errors import InputError
from mxtrt.graph.core import Edge, call, variable
from mxtrt.graph.execute import mxnet_version, to_symbol
from mxtrt.graph.outputs import graph_of, output_count, output_name, select_outputs
from mxtrt.graph.sources import read_source
from tests.support.paths import TINY_SYMBOL

RNN = {"state_size": 2, "num_layers": 1, "state_outputs": True}
OPERATORS = [
    ("relu", {}),
    ("BatchNorm", {}),
    ("BatchNorm", {"output_mean_var": True}),
    ("LayerNorm", {"output_mean_var": True}),
    ("Dropout", {}),
    ("SliceChannel", {"num_outputs": 1}),
    ("SliceChannel", {"num_outputs": 3}),
    ("_split_v2", {"indices": (0, 2), "axis": 0}),
    ("_split_v2", {"indices": (), "sections": 3}),
    *(("topk", {"ret_typ": kind}) for kind in ("indices", "value", "both", "mask")),
    ("sort", {}),
    ("moments", {}),
    ("make_loss", {}),
    ("MakeLoss", {}),
    ("RNN", {**RNN, "mode": "lstm"}),
    ("RNN", {**RNN, "mode": "gru"}),
    ("_contrib_box_nms", {}),
    ("_contrib_MultiBoxTarget", {}),
    ("_contrib_Proposal", {}),
    ("_contrib_Proposal", {"output_score": True}),
]


@pytest.mark.parametrize(("op", "attrs"), OPERATORS)
def test_names_and_counts_are_mxnets(op, attrs):
    mx = pytest.importorskip("mxnet")
    make = getattr(mx.sym, op, None) or getattr(mx.sym._internal, op, None)
    make = make or getattr(mx.sym.contrib, op.removeprefix("_contrib_"))
    symbol = make(name="n", **attrs)
    graph = read_source(symbol).graph
    names = symbol.list_outputs()
    assert select_outputs(graph_of(graph.outputs[:1]), names).outputs == graph.outputs
    if op != "RNN" or mxnet_version() >= 10900:
        node = graph.outputs[0].node
        assert [output_name(Edge(node, slot)) for slot in range(output_count(node))] == names


def test_every_internal_of_the_tiny_detector():
    pytest.importorskip("mxnet")
    graph = read_source(TINY_SYMBOL).graph
    names = to_symbol(graph).get_internals().list_outputs()
    assert to_symbol(select_outputs(graph, names)).list_outputs() == names


@pytest.fixture
def graph():
    first = call("broadcast_add", "first", variable("data"), variable("w1"))
    twin = call("relu", "twin", call("relu", "twin", first))
    last = call("broadcast_add", "last", twin, variable("w2"))
    return graph_of([last]).with_params({"w1": np.ones(1), "w2": np.ones(1)})


def test_order_is_the_callers_and_unused_weights_go(graph):
    cut = select_outputs(graph, ["first_output", "data"])
    assert cut.output_names == ("first_output", "data") and list(cut.params) == ["w1"]
    assert select_outputs(graph, "first_output").outputs == cut.outputs[:1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["first"], "Did you mean 'first_output'[?]"),
        (["frist_output"], "Did you mean 'first_output'"),
        (["zzz"], "get_internals"),
        (["twin_output"], "2 nodes have an output named 'twin_output'"),
        ([], "not a list of names"),
        ([0], "not a list of names"),
    ],
)
def test_bad_names(graph, names, message):
    with pytest.raises(InputError, match=message):
        select_outputs(graph, names)
