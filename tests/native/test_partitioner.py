"""The model of the partitioner against the real one, in whichever MXNet is installed."""

from collections import Counter

import pytest

from mxtrt.graph.core import variable
from mxtrt.graph.execute import mxnet_version
from mxtrt.graph.sources import read_source
from mxtrt.native.partitioner import partition
from mxtrt.native.repair import repair_graph, survives
from mxtrt.native.selectors import BY_NAME, TENSORRT_1_5, TENSORRT_1_6, TENSORRT_1_7
from tests.native.graphs import NAMED, Layers, darknet, named_graph, random_graph, real_outcome
from tests.support.paths import TINY_SYMBOL


def predicted_outcome(graph):
    pytest.importorskip("mxnet")
    predicted = partition(graph, BY_NAME)
    if predicted.overruns and mxnet_version() < 10800:
        return "overrun"
    return "cyclic" if predicted.is_cyclic else names(predicted)


def names(predicted):
    return sorted(sorted(node.name for node in group) for group in predicted.groups)


def test_random_graphs_get_the_real_groups_and_failures():
    kinds = Counter()
    for seed in range(250):
        graph = random_graph(seed)
        real = real_outcome(graph)
        assert predicted_outcome(graph) == real, seed
        kinds[real if isinstance(real, str) else "groups"] += 1
    assert kinds["groups"] > 100
    assert kinds["overrun" if mxnet_version() < 10800 else "cyclic"] >= 3


@pytest.mark.parametrize("name", NAMED)
def test_known_graphs_get_the_real_outcome(name):
    graph = named_graph(name)
    assert predicted_outcome(graph) == real_outcome(graph)


@pytest.mark.parametrize("name", NAMED)
def test_known_graphs_are_found_unhealthy(name):
    assert not survives(named_graph(name))


def test_the_tiny_detector_gets_the_real_outcome_before_and_after_repair():
    graph = read_source(TINY_SYMBOL).graph
    for each in (graph, repair_graph(graph).graph):
        assert predicted_outcome(each) == real_outcome(each, (1, 3, 64, 64))


def test_the_first_depth_that_overruns_is_the_real_one():
    graphs = [darknet(blocks) for blocks in range(1, 13)]
    assert list(map(predicted_outcome, graphs)) == list(map(real_outcome, graphs))
    overruns = [bool(partition(graph, BY_NAME).overruns) for graph in graphs]
    assert not overruns[0] and overruns[-1]


def test_a_dropped_single_operator_makes_the_next_seed_fail():
    make, data = Layers(), variable("data")
    first = make.op("elemwise_add", make.leaky(data), data)
    graph = make.graph(make.op("elemwise_add", make.leaky(first), first, name="second"))
    assert {node.name for node in partition(graph, TENSORRT_1_5).excluded_seeds} == {"second"}
    assert partition(graph, BY_NAME).survives


def test_a_shared_weight_joins_its_readers_only_for_tensorrt():
    make = Layers()
    weight = make.weight(3, 3, 1, 1)
    graph = make.graph(*(make.conv(variable(name), weight=weight, name=name * 2) for name in "ab"))
    assert names(partition(graph, TENSORRT_1_7)) == [["aa", "bb"]]
    assert names(partition(graph, BY_NAME)) == [["aa"], ["bb"]]


@pytest.mark.parametrize(
    ("op", "attrs", "taken"),
    [
        ("_Plus", {}, (True, True, True)),
        ("_copy", {}, (False, True, True)),
        ("mean", {}, (True, True, False)),
        ("Activation", {"act_type": "softrelu"}, (False, False, False)),
        ("Concat", {"dim": 0}, (True, False, False)),
        ("Convolution", {"layout": "None"}, (True, True, True)),
        ("Convolution", {"layout": "NHWC"}, (True, False, False)),
        ("FullyConnected", {"no_bias": True}, (True, False, False)),
        ("Pooling", {"pool_type": "avg"}, (True, False, False)),
        ("Pooling", {"pool_type": "avg", "global_pool": True}, (True, True, True)),
        ("Pooling", {"pool_type": "max", "pooling_convention": "full"}, (True, False, False)),
        ("Pooling", {"pool_type": "sum", "global_pool": True}, (False, False, False)),
    ],
)
def test_what_each_release_selects(op, attrs, taken):
    node = Layers().op(op, variable("data"), **attrs).node
    assert tuple(s.takes(node) for s in (TENSORRT_1_5, TENSORRT_1_6, TENSORRT_1_7)) == taken
