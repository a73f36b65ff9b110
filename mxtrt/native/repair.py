"""Turning a graph into one that computes the same and that MXNet's partitioner survives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxtrt.errors import InputError
from mxtrt.graph.core import Graph
from mxtrt.graph.execute import to_ndarray, to_symbol
from mxtrt.graph.params import aux_names
from mxtrt.graph.sources import read_source
from mxtrt.graph.weights import PREFIXES, bare_name, is_mxnet_object
from mxtrt.native.barriers import add_barriers
from mxtrt.native.draft import Draft
from mxtrt.native.partitioner import Partition, partition
from mxtrt.native.selectors import SELECTORS, WEIGHTED
from mxtrt.native.traps import defuse, lacks_pool_type, rename_duplicates
from mxtrt.native.widen import widen


@dataclass(frozen=True)
class Repair:
    """A graph for MXNet's TensorRT route, and one line for each kind of change that made it.

    It is expected to give `subgraphs` engines, which hold `layers_inside` of its `layers`
    convolutions and fully connected layers.
    """

    graph: Graph
    changes: list[str]
    subgraphs: int
    layers_inside: int
    layers: int


def repair_graph(graph: Graph) -> Repair:
    """`graph` itself if every release's partitioner survives it, else its rewrite."""
    expected = _healthy_partition(graph)
    return _outcome(graph, [], expected) if expected else rewrite_for_tensorrt(graph)


def survives(graph: Graph) -> bool:
    """Whether the partitioner of each release from 1.5.1 to 1.9 gets through `graph`."""
    return _healthy_partition(graph) is not None


def _healthy_partition(graph: Graph) -> Partition | None:
    """The partition that the newest releases make, if the graph survives them all."""
    if any(map(lacks_pool_type, graph.nodes)):
        return None
    # On most graphs the releases select the same nodes, and one prediction serves them all.
    distinct = {(s.is_tensorrt, *map(s.takes, graph.nodes)): s for s in SELECTORS}
    found = []
    for selector in distinct.values():
        found.append(partition(graph, selector, stop_at_fault=True))
        if not found[-1].survives:
            return None
    return found[0]


def rewrite_for_tensorrt(graph: Graph) -> Repair:
    """`graph` in few subgraphs that partition safely and hold nothing that converts wrongly."""
    plain, widened = _rewrite(graph, wide=False), _rewrite(graph, wide=True)
    return min(plain, widened, key=lambda r: r.subgraphs + r.layers - r.layers_inside)


def _rewrite(graph: Graph, *, wide: bool) -> Repair:
    draft = Draft(graph)
    rename_duplicates(draft)
    if wide:
        widen(draft)
    defuse(draft)
    expected = add_barriers(draft)
    return _outcome(draft.graph.with_params(draft.params), draft.changes, expected)


def _outcome(graph: Graph, changes: list[str], expected: Partition) -> Repair:
    layers = {node for node in graph.nodes if node.op in WEIGHTED and node.op != "BatchNorm"}
    inside = sum(node in layers for group in expected.groups for node in group)
    return Repair(graph, changes, len(expected.groups), inside, len(layers))


def repair(
    sym: Any, params: Mapping[str, Any], aux_params: Mapping[str, Any] | None = None
) -> tuple[Any, ...]:
    """A Symbol and weights that compute the same, and that MXNet's TensorRT partitioner survives.

    Returns `(sym, params)`, or `(sym, arg_params, aux_params)` when given two dicts. The new dicts
    have keys and values of the kind given. A healthy symbol comes back as it is.
    """
    dicts = [params] if aux_params is None else [params, aux_params]
    is_symbol = is_mxnet_object(sym) and hasattr(sym, "tojson")
    if not is_symbol or not all(hasattr(given, "items") for given in dicts):
        raise InputError(
            f"repair() got a {type(sym).__name__} and a {type(params).__name__}. Pass a Symbol and "
            "one or two dicts of weights; for files, run: mxtrt repair MODEL -o PREFIX"
        )
    before = read_source(sym, *dicts).graph
    after = repair_graph(before).graph
    outdated = {
        name for name, array in before.params.items() if after.params.get(name) is not array
    }
    kept = [{k: v for k, v in given.items() if bare_name(k) not in outdated} for given in dicts]
    entries = [entry for given in dicts for entry in given.items()]
    is_prefixed = any(key.startswith(PREFIXES) for key, _ in entries)
    sample = entries[0][1] if entries else None
    aux = aux_names(after)
    for name, array in after.params.items():
        if before.params.get(name) is not array:
            key = PREFIXES[name in aux] + name if is_prefixed else name
            kept[-1 if name in aux else 0][key] = _like(sample, array)
    return (sym if after is before else to_symbol(after), *kept)


def _like(sample: Any, array: np.ndarray) -> Any:
    if isinstance(sample, np.ndarray):
        return array.copy()
    return to_ndarray(array, getattr(sample, "context", None))
