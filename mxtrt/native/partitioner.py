"""A model of MXNet's subgraph partitioner that predicts its groups and its failures.

MXNet grows a group from each seed over adjacent selectable nodes. If an input of the group depends
on a reader of the group, it leaves out the last node that reads such an input, and tries again. Its
search for that dependency keeps no visited set and may take as many steps as the graph has nodes.
The model counts those steps in place of taking them.
"""

import graphlib
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from mxtrt.graph.core import Graph, Node
from mxtrt.native.selectors import WEIGHTED, Selector, op_of
from mxtrt.toposort import toposort

# Nodes looked at in failed tries before the model gives up. MXNet does far more work in each try.
MAX_RETRY_WORK = 3_000_000


class Overrun(NamedTuple):
    """A search that ran out of steps: the input that it began at, and the members that read it."""

    start: int
    readers: tuple[Node, ...]


@dataclass
class Partition:
    """What MXNet 1.8 and 1.9 make of a graph.

    Releases 1.5 to 1.7 make the same, but raise at the first of `overruns` ("Finding ancestor
    failed") or of `excluded_seeds` ("A cycle is found"). A cyclic result fails later in all.
    """

    groups: list[tuple[Node, ...]] = field(default_factory=list)
    overruns: list[Overrun] = field(default_factory=list)
    excluded_seeds: list[Node] = field(default_factory=list)
    is_cyclic: bool = False
    gave_up: bool = False

    @property
    def survives(self) -> bool:
        """Whether every release from 1.5 to 1.9 gets through, to a usable graph."""
        return not (self.overruns or self.excluded_seeds or self.is_cyclic or self.gave_up)


def partition(graph: Graph, selector: Selector, *, stop_at_fault: bool = False) -> Partition:
    """Predicts MXNet's partition of `graph` under `selector`."""
    return _Model(graph, selector, stop_at_fault).run()


class _Model:
    """Nodes are their positions in MXNet's order."""

    def __init__(self, graph: Graph, selector: Selector, stop_at_fault: bool) -> None:
        self.stop_at_fault = stop_at_fault
        self.nodes, self.is_tensorrt = graph.nodes, selector.is_tensorrt
        position = {node: at for at, node in enumerate(self.nodes)}
        self.parents = [[position[edge.node] for edge in node.inputs] for node in self.nodes]
        self.children: list[list[int]] = [[] for _ in self.nodes]
        self.budget = len(self.nodes)
        self.steps: list[int] = []  # Of a search from each node that nothing stops.
        for at, parents in enumerate(self.parents):
            self.steps.append(min(1 + sum(self.steps[p] for p in parents), self.budget + 1))
            for parent in parents:
                self.children[parent].append(at)
        self.selectable = [selector.takes(node) for node in self.nodes]
        self.joining = [
            [n for n in (*parents, *children) if self.selectable[n]] + self.absorbed_weights(at)
            for at, (parents, children) in enumerate(zip(self.parents, self.children))
        ]
        self.seed_of: dict[int, int] = {}  # For each node of a finished group.
        self.work = 0
        self.result = Partition()

    def run(self) -> Partition:
        for seed, is_selectable in enumerate(self.selectable):
            if not is_selectable or seed in self.seed_of:
                continue
            group = self.settle(seed)
            if self.is_done():
                return self.result
            operators = [self.nodes[at] for at in sorted(group) if self.selectable[at]]
            if len(operators) > 1 or not self.is_tensorrt:
                self.seed_of.update(dict.fromkeys(group, seed))
                self.result.groups.append(tuple(operators))
        self.result.is_cyclic = self.is_cyclic()
        return self.result

    def is_done(self) -> bool:
        return self.result.gave_up or (self.stop_at_fault and not self.result.survives)

    def settle(self, seed: int) -> set[int]:
        """The group that MXNet ends with after its retries."""
        excluded: set[int] = set()
        while True:
            work = self.work
            group = self.grow(seed, excluded)
            culprit = self.last_reader_in_cycle(group)
            if culprit is None:
                self.work = work
                return group
            if culprit == seed:
                self.result.excluded_seeds.append(self.nodes[seed])
            self.result.gave_up = self.work > MAX_RETRY_WORK
            if culprit in excluded or self.is_done():
                return {seed}
            excluded.add(culprit)

    def grow(self, seed: int, excluded: set[int]) -> set[int]:
        group, pending = {seed}, [seed]
        while pending:
            for other in self.joining[pending.pop()]:
                if other not in group and other not in excluded and other not in self.seed_of:
                    group.add(other)
                    pending.append(other)
        self.work += len(group)
        return group

    def absorbed_weights(self, at: int) -> list[int]:
        if not self.is_tensorrt or op_of(self.nodes[at]) not in WEIGHTED:
            return []
        data = [edge.node.name for edge in self.nodes[at].inputs[:1]]
        variables = (p for p in self.parents[at] if self.nodes[p].is_variable)
        return [p for p in variables if self.nodes[p].name not in data]

    def last_reader_in_cycle(self, group: set[int]) -> int | None:
        """The member that MXNet would exclude, if any. Records the searches that overrun."""
        readers: dict[int, list[int]] = defaultdict(list)  # Of each input to the group.
        after: set[int] = set()
        for at in sorted(group):
            for parent in self.parents[at]:
                if parent not in group and parent not in self.seed_of:
                    readers[parent].append(at)
            after.update(c for c in self.children[at] if c not in group and c not in self.seed_of)
        cyclic = after & readers.keys()
        targets = after - cyclic
        order = sorted(targets)
        starts = [start for start in sorted(readers) if order and start > order[0]]
        steps, dependent = self.count_steps(group, starts, targets)
        for start in starts:
            is_found = start in dependent
            if steps[start] > self.budget:
                found = self.search(start, group, steps) & targets if is_found else set()
                is_found = bool(found)
                if len(found) < bisect_left(order, start):
                    members = tuple(self.nodes[at] for at in readers[start])
                    self.result.overruns.append(Overrun(start, members))
            if is_found:
                cyclic.add(start)
        return max((readers[start][-1] for start in cyclic), default=None)

    def count_steps(
        self, group: set[int], starts: list[int], targets: set[int]
    ) -> tuple[dict[int, int], set[int]]:
        """The steps of whole searches that avoid `group`, and the nodes that reach a target."""
        first = min(group)

        def behind(at: int) -> list[int]:
            return [p for p in self.parents[at] if p not in group] if at > first else []

        steps: dict[int, int] = {}
        dependent = set()
        for at in toposort(starts, behind):
            parents = behind(at)
            count = 1 + sum(steps[p] for p in parents) if at > first else self.steps[at]
            steps[at] = min(count, self.budget + 1)
            if at in targets or any(p in dependent for p in parents):
                dependent.add(at)
        self.work += len(steps)
        return steps, dependent

    def search(self, start: int, group: set[int], steps: dict[int, int]) -> set[int]:
        """The nodes that MXNet's search meets before its steps run out."""
        first, taken, stack, seen = min(group), 0, [start], set()
        while stack and taken < self.budget:
            at = stack.pop()
            if at in seen or at < first:
                taken += steps[at]
            else:
                taken += 1
                seen.add(at)
                stack += [p for p in self.parents[at] if p not in group]
        self.work += len(seen)
        return seen

    def is_cyclic(self) -> bool:
        """Whether the graph has a cycle once each group is one node."""
        sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
        for at, parents in enumerate(self.parents):
            own = self.seed_of.get(at, at)
            sorter.add(own, *({self.seed_of.get(p, p) for p in parents} - {own}))
        try:
            sorter.prepare()
        except graphlib.CycleError:
            return True
        return False
