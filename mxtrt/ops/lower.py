"""Turns a graph into a network, node by node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mxtrt.errors import (
    Blocker,
    GraphError,
    InputError,
    MxtrtError,
    StaticShapesOnly,
    UnsupportedGraphError,
)
from mxtrt.export.builder import Builder, compute_type
from mxtrt.export.dims import NeedsStaticSize, Term, Unsupported
from mxtrt.export.values import FLOAT, UINT8, Network, Value
from mxtrt.graph.attrs import DTYPES, declared_dtype
from mxtrt.graph.core import Edge, Graph, Node
from mxtrt.ops.fallback import leave_to_mxnet
from mxtrt.ops.inputs import live_nodes, roles
from mxtrt.ops.registry import LABEL, lowering_of
from mxtrt.shapes import Ranges, other_layouts

Extents = Mapping[str, Sequence[int | Term]]


@dataclass(frozen=True)
class Lowered:
    network: Network
    output_types: list[np.dtype]  # as MXNet has them
    fallbacks: list[Blocker]
    values: Mapping[Edge, Value] = field(repr=False)


def extents_of(ranges: Ranges) -> Extents:
    return {
        name: [
            low if low == high else Term(1, (f"{name}_dim{axis}",))
            for axis, (low, high) in enumerate(zip(limits.min, limits.max))
        ]
        for name, limits in ranges.items()
    }


def input_type(variable: Node) -> np.dtype:
    """The type in which a network takes this input."""
    declared = declared_dtype(variable)
    dtype = FLOAT if declared is None else declared
    return dtype if dtype == UINT8 else compute_type(dtype)


def lower(graph: Graph, shapes: Extents, *, fallback: bool = False, loops: bool = True) -> Lowered:
    """The plain fp32 network. With `fallback`, a node that has no lowering is left to MXNet.

    Without `loops`, recurrent layers are unrolled, so that a CUDA graph can hold them.
    """
    try:
        return _Lowerer(graph, shapes, fallback, loops).run()
    except UnsupportedGraphError:
        raise
    except GraphError as error:
        _explain_layout(graph, shapes, fallback, str(error).splitlines()[:-1])
        raise


def _explain_layout(graph: Graph, shapes: Extents, fallback: bool, cause: list[str]) -> None:
    """Raise a plainer error if the graph works once one input is laid out another way."""
    for name, given in shapes.items():
        shape = tuple(given)
        for advice, guess in other_layouts(shape).items():
            try:
                _Lowerer(graph, {**shapes, name: guess}, fallback).run()
            except GraphError:
                continue
            raise InputError(
                f"input {name!r} of shape {shape} does not fit this model, but {guess} would: "
                f"{advice}\nAs it is, " + "\n".join(cause)
            ) from None


class _Lowerer:
    def __init__(self, graph: Graph, shapes: Extents, fallback: bool, loops: bool = True) -> None:
        self.graph, self.shapes, self.fallback = graph, shapes, fallback
        self.g = Builder(loops)
        self.nodes = live_nodes(graph)
        self.values: dict[Edge, Value] = {}
        self.inputs: dict[str, Value] = {}
        self.variables: dict[str, Value] = {}
        self.blockers: list[Blocker] = []
        self.fallbacks: list[Blocker] = []
        self.needs_static = False
        self.slots: dict[Node, set[int]] = defaultdict(set)
        for edge in (*graph.outputs, *(edge for node in self.nodes for edge in node.inputs)):
            self.slots[edge.node].add(edge.slot)

    def run(self) -> Lowered:
        for node in self.nodes:
            self.g.origin = node.name
            if node.is_variable:
                self.values[Edge(node)] = self._variable(node)
            else:
                self._operator(node)
        self._raise_misfits()
        if self.blockers:
            kind = StaticShapesOnly if self.needs_static else UnsupportedGraphError
            raise kind(self.blockers, sum(not node.is_variable for node in self.nodes))

        outputs: dict[str, Value] = {}
        for name, edge in zip(self.graph.output_names, self.graph.outputs):
            while name in outputs or name in self.inputs:
                name += f"_{len(outputs)}"
            outputs[name] = self.values[edge]
        network = Network(self.g, self.inputs, outputs)
        return Lowered(network, self._output_types(), self.fallbacks, self.values)

    def _variable(self, node: Node) -> Value:
        g, name = self.g, node.name
        if name in self.variables:
            return self.variables[name]
        if name in self.graph.params:
            array = self.graph.params[name]
            value = g.const(array, compute_type(array.dtype))
        elif name in self.shapes:
            value = self.inputs[name] = g.input(input_type(node), self.shapes[name])
            if value.dtype == UINT8:  # TensorRT casts uint8 to floats only
                value = g.cast(g.cast(value, FLOAT), compute_type(UINT8))
        else:
            raise InputError(f"the model also needs input {name!r}; it got {list(self.shapes)}")
        self.variables[name] = value
        return value

    def _operator(self, node: Node) -> None:
        needed = [edge for role, edge in roles(node) if role != LABEL]
        ready = all(edge in self.values for edge in needed)  # false downstream of a blocker
        inputs = [None if role == LABEL else self.values.get(e) for role, e in roles(node)]
        try:
            lowering = lowering_of(node)
            arguments = lowering.arguments(node)
            if not ready:
                return
            lowering.check_call(inputs, arguments)
            result = lowering.function(self.g, *inputs, **arguments)
            results = dict(enumerate([result] if isinstance(result, Value) else result))
            if absent := self.slots[node] - results.keys():
                raise Unsupported(f"its output {min(absent)} is not available at inference")
        except Unsupported as reason:
            results = self._unsupported(node, inputs if ready else None, reason)
        except (ValueError, ArithmeticError, IndexError, MemoryError) as error:
            self._raise_misfits()
            shapes = ", ".join(str(value.shape) for value in inputs if value)
            raise GraphError(
                f"node {node.name!r} ({node.op}) does not fit its inputs {shapes}: {error}\n"
                f"Check the shapes that the model was given: {self._given()}"
            ) from None
        self.values.update((Edge(node, slot), value) for slot, value in results.items())

    def _unsupported(
        self, node: Node, inputs: list[Value | None] | None, reason: Unsupported
    ) -> dict[int, Value]:
        op = f"Custom(op_type={node.attrs.get('op_type')!r})" if node.op == "Custom" else node.op
        blocker = Blocker(node.name, op, str(reason))
        self.needs_static |= isinstance(reason, NeedsStaticSize)
        if self.fallback and inputs is not None and not isinstance(reason, NeedsStaticSize):
            try:
                slots, why = sorted(self.slots[node]), f"{op}, {reason}"
                results = leave_to_mxnet(self.g, node, inputs, slots, why)
            except NeedsStaticSize:
                self.needs_static = True
            except MxtrtError as error:
                blocker = blocker._replace(reason=f"{reason} ({str(error).splitlines()[0]})")
            else:
                self.fallbacks.append(blocker)
                return results
        self.blockers.append(blocker)
        return {}

    def _raise_misfits(self) -> None:
        if not self.g.misfits:
            return
        names = {value: edge.node.name for edge, value in reversed(self.values.items())}
        rows = [
            f"  {names.get(value, 'a weight')} is {value.shape}, but its node needs {expected}"
            for value, expected in self.g.misfits
        ]
        raise GraphError(
            "\n".join([f"{len(rows)} weights have the wrong shape for {self._given()}:", *rows])
            + "\nCheck the input's shape, and that the weights belong to this symbol."
        )

    def _given(self) -> str:
        return ", ".join(f"{name}={value.shape}" for name, value in self.inputs.items())

    def _output_types(self) -> list[np.dtype]:
        """A type that the symbol declares flows on, until a node declares another."""
        by_name = {dtype.name: dtype for dtype in DTYPES}
        declared: dict[Node, np.dtype | None] = {}
        for node in self.nodes:
            inherited = (declared.get(edge.node) for edge in node.inputs)
            own = (
                declared_dtype(node)
                if node.is_variable
                else by_name.get(node.attrs.get("dtype", ""))
            )
            declared[node] = next((t for t in (own, *inherited) if t is not None), None)
        types = []
        for edge in self.graph.outputs:
            dtype, held = declared[edge.node], self.values[edge].dtype
            types.append(dtype if dtype is not None and compute_type(dtype) == held else held)
        return types
