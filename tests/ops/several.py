"""Rows that hold many nodes, since building an engine costs far more than one more output."""

from dataclasses import replace

from mxtrt.graph.core import Edge, call
from tests.ops.harness import Input, case


def node(op, /, *operands, slots=1, **attrs):
    """`operands` are places in the row's operands; none means all of them."""
    return op, operands, slots, attrs


def several(name, operands, *nodes, since=0):
    """Many nodes on the same operands. A node that has no attributes may be just its name."""
    row = case("several", *operands, since=since)
    variables = row.graph.outputs[0].node.inputs
    outputs = {}
    for i, entry in enumerate(nodes):
        op, places, slots, attrs = node(entry) if isinstance(entry, str) else entry
        inputs = [variables[place] for place in places or range(len(variables))]
        made = call(op, f"{op}{i}", *inputs, **attrs).node
        outputs.update({f"{made.name}_{slot}": Edge(made, slot) for slot in range(slots)})
    graph = replace(row.graph, outputs=tuple(outputs.values()), output_names=tuple(outputs))
    return replace(row, name=name, graph=graph)


def fixed(values):
    """An input that always holds `values`, a float32 array."""
    return Input(values.shape, draw=lambda rng, shape: values)


def typed(row, dtype, *names):
    """`row` with the named inputs, or all, cast to `dtype` on their way in."""

    def visit(_, current):
        if not current.is_variable or current.name not in (names or row.shapes):
            return current
        return [call("Cast", f"{current.name}_cast", Edge(current), dtype=dtype)]

    return replace(row, name=f"{row.name}-{dtype}", graph=row.graph.rebuild(visit))
