"""Barriers that leave MXNet's partitioner nothing to get wrong.

Each sound node gets a tier, and a barrier goes on every edge between selectable nodes of different
tiers. No path leaves a tier and comes back to it, so the groups are acyclic and need no retry.
"""

from dataclasses import replace

from mxtrt.graph.core import Edge, Graph, Node
from mxtrt.native.draft import Draft
from mxtrt.native.partitioner import Overrun, Partition, partition
from mxtrt.native.selectors import TENSORRT_1_7, WEIGHTED, is_listed, is_sound
from mxtrt.native.traps import LABEL

Tiers = dict[str, int]


def add_barriers(draft: Draft) -> Partition:
    """Adds the barriers, and returns the partition that follows from them in every release."""
    tiers = _levels(draft.graph)
    while True:
        trial = Draft(draft.graph)
        _insert(trial, tiers)
        overruns = partition(trial.graph, TENSORRT_1_7).overruns
        if not overruns:
            _insert(draft, tiers)
            return partition(draft.graph, TENSORRT_1_7)
        tiers = _split(draft.graph, tiers, overruns)


def _levels(graph: Graph) -> Tiers:
    """For each node that is to go to TensorRT, the most other operators on any path to it."""
    level: dict[Node, int] = {}
    tiers = {}
    for node in graph.nodes:
        level[node] = max((level[edge.node] for edge in node.inputs), default=0)
        weights = [edge.node for edge in node.inputs[1:]] if node.op in WEIGHTED else []
        if is_sound(node) and not any(LABEL in named.name for named in (node, *weights)):
            tiers[node.name] = level[node]
        elif not node.is_variable:
            level[node] += 1
    return tiers


def _split(graph: Graph, tiers: Tiers, overruns: list[Overrun]) -> Tiers:
    """Moves what follows from each overrun's input to a tier of its own.

    MXNet searches from an input only if a reader of the group comes before it. The member which
    that reader reads does not follow from the input, so each round splits a group.
    """
    latest = {reader.name: start for start, readers in overruns for reader in readers}
    numbers: dict[tuple[int, int], int] = {}
    split = {}
    for node in graph.nodes:
        if (tier := tiers.get(node.name)) is not None:
            peers = [edge.node.name for edge in node.inputs if tiers.get(edge.node.name) == tier]
            latest[node.name] = max(latest.get(name, 0) for name in (node.name, *peers))
            split[node.name] = numbers.setdefault((tier, latest[node.name]), len(numbers))
    return split


def _insert(draft: Draft, tiers: Tiers) -> None:
    barriers: dict[Edge, Edge] = {}

    def guarded(edge: Edge, reader: Node) -> Edge:
        source, tier = edge.node, tiers.get(reader.name)
        if tier is not None and tiers.get(source.name) == tier:
            return edge
        if not is_listed(source) and (tier is None or LABEL not in source.name):
            return edge
        if edge not in barriers:
            draft.note("Put a barrier after", source)
            barriers[edge] = draft.barrier(edge)
        return barriers[edge]

    def rule(draft: Draft, node: Node) -> Node:
        if not is_listed(node):
            return node
        inputs = tuple(guarded(edge, node) for edge in node.inputs)
        return node if inputs == node.inputs else replace(node, inputs=inputs)

    draft.apply(rule)
