"""What MXNet's TensorRT converter gets wrong must be rewritten, or stay out of every subgraph."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from mxtrt.errors import GraphError
from mxtrt.graph.core import variable
from mxtrt.native.partitioner import partition
from mxtrt.native.repair import repair_graph, rewrite_for_tensorrt
from mxtrt.native.selectors import TENSORRT_1_5, TENSORRT_1_6, TENSORRT_1_7
from tests.native.graphs import Layers, assert_same_outputs

DATA = variable("data")
WINDOW = {"kernel": (3, 3), "stride": (2, 2)}
DECONVOLUTION = {**WINDOW, "num_filter": 3}


def between_relus(layer):
    make = Layers()
    head = make.op("relu", make.conv(DATA))
    return make.graph(make.op("relu", make.op("relu", layer(make, head))))


def rewritten(graph):
    return rewrite_for_tensorrt(graph).graph


def node_named(graph, name):
    (node,) = (node for node in graph.nodes if node.name == name)
    return node


def in_tensorrt(graph):
    """The nodes that each release's rules put in a subgraph."""
    partitions = [partition(graph, s) for s in (TENSORRT_1_5, TENSORRT_1_6, TENSORRT_1_7)]
    assert all(each.survives for each in partitions)
    return [{node for group in each.groups for node in group} for each in partitions]


def trap(op, *weights, **attrs):
    return lambda make, x: make.op(op, x, *(make.weight(*w) for w in weights), name="trap", **attrs)


KEPT_OUT = {
    "full-pooling": trap("Pooling", pool_type="max", pooling_convention="full", **WINDOW),
    "counted-padding": trap("Pooling", pool_type="avg", pad=(1, 1), **WINDOW),
    "adj": trap("Deconvolution", (3, 3, 3, 3), adj=(1, 1), **DECONVOLUTION),
    "target-shape": trap("Deconvolution", (3, 3, 3, 3), target_shape=(9, 9), **DECONVOLUTION),
    "mean": trap("mean", axis=1),
    "rsqrt": lambda make, x: make.op("rsqrt", make.op("clip", x, a_min=1, a_max=9), name="trap"),
    "no-flatten": trap("FullyConnected", (2, 4), (2,), num_hidden=2, flatten=False),
    "reflection": trap("Pad", mode="reflect", pad_width=(0, 0, 0, 0, 1, 1, 1, 1)),
    "batch-concat": lambda make, x: make.op("Concat", x, x, dim=0, num_args=2, name="trap"),
    "computed-weight": lambda make, x: make.conv(
        x, weight=make.op("relu", make.weight(3, 3, 1, 1)), name="trap"
    ),
}


@pytest.mark.parametrize("layer", KEPT_OUT.values(), ids=KEPT_OUT)
def test_kept_out_of_tensorrt(layer):
    graph = between_relus(layer)
    assert node_named(graph, "trap") in in_tensorrt(graph)[0]
    safe = rewritten(graph)
    for inside in in_tensorrt(safe):
        assert node_named(safe, "trap") not in inside and len(inside) >= 4
    assert_same_outputs(graph, safe)


REWRITTEN = {
    "fix-gamma": (
        lambda make, x: make.norm(x, name="trap"),
        lambda node, params: (params[node.inputs[1].node.name] == 1).all(),
    ),
    "no-bias": (
        trap("FullyConnected", (48, 48), num_hidden=48, no_bias=True),
        lambda node, params: not params[node.inputs[2].node.name].any(),
    ),
    "unpadded-average": (
        trap("Pooling", pool_type="avg", **WINDOW),
        lambda node, params: node.attrs["count_include_pad"] == "False",
    ),
    "no-pool-type": (
        trap("Pooling", **WINDOW),
        lambda node, params: node.attrs["pool_type"] == "max",
    ),
}


@pytest.mark.parametrize(("layer", "is_safe"), REWRITTEN.values(), ids=REWRITTEN)
def test_rewritten_and_taken_by_every_release(layer, is_safe):
    graph = between_relus(layer)
    result = rewrite_for_tensorrt(graph)
    node = node_named(result.graph, "trap")
    assert is_safe(node, result.graph.params)
    assert all(node in inside for inside in in_tensorrt(result.graph))
    assert result.subgraphs == 1 and len(result.changes) == 1
    assert_same_outputs(graph, result.graph)


def test_a_missing_pool_type_is_enough_for_a_repair():
    assert repair_graph(between_relus(trap("Pooling", **WINDOW))).changes


def test_an_old_symbol_gets_no_attribute_that_its_release_lacks():
    graph = between_relus(trap("Pooling", pool_type="avg", **WINDOW))
    safe = rewritten(replace(graph, mxnet_version=10200))
    assert "count_include_pad" not in node_named(safe, "trap").attrs


def test_fix_gamma_does_not_touch_another_reader_of_gamma():
    make = Layers()
    first = make.norm(DATA)
    graph = make.graph(make.op("BatchNorm", first, *first.node.inputs[1:], fix_gamma=False))
    assert_same_outputs(graph, rewritten(graph))


def test_every_weight_has_one_reader():
    make = Layers()
    weight, top = make.weight(3, 3, 1, 1), DATA
    for _ in range(3):
        top = make.op("sin", make.op("relu", make.conv(top, weight=weight)))
    graph = make.graph(top, make.op("sum", weight))
    result = rewrite_for_tensorrt(graph)
    uses = Counter(edge.node.name for node in result.graph.nodes for edge in node.inputs)
    assert [uses[name] for name in result.graph.params] == [1] * 4
    assert result.subgraphs == 3
    assert_same_outputs(graph, result.graph)


def test_a_shared_batch_norm_with_no_values_asks_for_the_weights():
    make = Layers()
    first = make.norm(DATA)
    graph = make.graph(make.op("BatchNorm", first, *first.node.inputs[1:]))
    with pytest.raises(GraphError, match="Give the weights"):
        rewritten(graph.with_params({}))


def test_an_input_in_a_weights_place_is_not_absorbed():
    graph = between_relus(lambda make, x: make.conv(x, weight=variable("kernel"), name="trap"))
    safe = rewritten(graph)
    assert all(node_named(safe, "trap") not in inside for inside in in_tensorrt(safe))
    assert list(safe.inputs) == ["data", "kernel"]


def test_repeated_names_become_unique():
    make = Layers()
    first = make.conv(DATA, name="same")
    graph = make.graph(make.op("relu", first, name="same"), make.op("relu", DATA, name="data"))
    safe = rewritten(graph)
    assert len({node.name for node in safe.nodes}) == len(graph.nodes)
    assert safe.output_names == graph.output_names
    assert_same_outputs(graph, safe)


def test_no_subgraph_reads_anything_called_label():
    make = Layers()
    weight = make.weight(3, 3, 1, 1, name="label_weight")
    inner = make.conv(variable("label_map"), weight=weight, name="label_conv")
    shown = make.op("relu", make.op("relu", make.op("sin", inner, name="label_sin")), name="labels")
    graph = make.graph(shown, make.op("relu", make.op("relu", shown)), make.op("relu", inner))
    safe = rewritten(graph)
    for inside in in_tensorrt(safe):
        assert any(node.op == "Convolution" for node in inside)
        assert not [e.node.name for n in inside for e in n.inputs if "label" in e.node.name]
    assert list(safe.inputs) == ["label_map"] and safe.outputs[0].node.name == "labels"
    assert_same_outputs(graph, safe)


def test_the_callers_weights_stay_as_they_were():
    graph = between_relus(lambda make, x: make.norm(x))
    before = {name: array.copy() for name, array in graph.params.items()}
    rewritten(graph)
    assert all(np.array_equal(graph.params[name], array) for name, array in before.items())
