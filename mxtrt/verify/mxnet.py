"""Compares our lowerings with MXNet itself."""

from collections.abc import Mapping

import numpy as np

from mxtrt.export.values import Network, Value
from mxtrt.graph.core import Edge, Graph
from mxtrt.graph.execute import run_in_mxnet
from mxtrt.graph.outputs import output_name, with_outputs
from mxtrt.ops.lower import lower
from mxtrt.program import KERNELS
from mxtrt.verify.evaluate import evaluate, feeds_of
from mxtrt.verify.measure import Deviation, relative_error
from mxtrt.verify.plain import stepped_values


def against_mxnet(graph: Graph, inputs: Mapping[str, np.ndarray]) -> Deviation:
    """The plain fp32 network against MXNet on the CPU.

    Where a node selects by score, as NMS does, its inputs are compared, and both sides go on from
    MXNet's selection: near-tied scores would otherwise send them different ways.
    """
    shapes = {name: array.shape for name, array in inputs.items()}
    lowered = lower(graph, shapes, fallback=True)
    entering, chosen = selections(lowered.network, lowered.values)
    compared = [*entering, *graph.outputs]
    results = run_in_mxnet(with_outputs(graph, [*compared, *chosen]), inputs)

    values = [lowered.values[edge] for edge in compared]
    handed = {lowered.values[edge]: array for edge, array in zip(chosen, results[len(compared) :])}
    ours = evaluate(lowered.network, values, feeds_of(lowered.network, inputs) | handed)
    ours = [np.atleast_1d(a) if b.ndim else a for a, b in zip(ours, results)]  # MXNet has no rank 0
    stepped = stepped_values(lowered.network)
    return max(
        Deviation(relative_error(a, b, stepped=value in stepped), output_name(edge))
        for edge, value, a, b in zip(compared, values, ours, results)
    )


def selections(network: Network, values: Mapping[Edge, Value]) -> tuple[list[Edge], list[Edge]]:
    """The computed edges that enter the nodes that select by score, and the edges that leave."""
    names = {op.origin for op in network.ops if op.kind in KERNELS}
    used = {*network.readers}
    leaving = [e for e, value in values.items() if e.node.name in names and value in used]
    entering = dict.fromkeys(e for edge in leaving for e in edge.node.inputs if e in values)
    return [edge for edge in entering if values[edge].op], leaving
