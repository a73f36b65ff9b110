"""MXNet's symbol JSON, as every release has written it."""

import json
import re
from typing import Any

from mxtrt.errors import ModelFileError
from mxtrt.graph.core import BATCH_NORMS, VARIABLE, Edge, Graph, Node, variable
from mxtrt.graph.files import HEAD_BYTES, lookalike
from mxtrt.graph.outputs import graph_of
from mxtrt.toposort import toposort

MAX_NODES = 500_000

_AUX_INPUTS_SINCE = 900
_OPTIONAL_AXIS_SINCE = 905
_ATTRS_KEY_SINCE = 10000
_MOVED_TO_CONTRIB = ("MultiBoxPrior", "MultiBoxTarget", "MultiBoxDetection", "Proposal")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

_Link = tuple[int, int]


class _Malformed(Exception):
    """The JSON is not a symbol; the argument says where."""


def parse_symbol(text: str | bytes, source: str) -> Graph:
    """The graph in a symbol file, upgraded to today's meaning. `source` names it in errors."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        advice = "It may be cut short or damaged: download or export it again."
        problem = lookalike(data[:HEAD_BYTES]) or f"is not valid JSON ({cause}). {advice}"
        raise ModelFileError(f"{source} {problem}") from None
    try:
        return _graph(document)
    except _Malformed as error:
        raise ModelFileError(
            f"{source} is not a usable MXNet symbol: {error}. "
            "Use the PREFIX-symbol.json that export() or save_checkpoint() wrote."
        ) from None


def dump_symbol(graph: Graph) -> str:
    """Symbol JSON that loads in the release that saved `graph` (from 0.12) and in later ones."""
    index = {node: position for position, node in enumerate(graph.nodes)}
    # An older stamp would make a reader upgrade the graph a second time.
    version = max(graph.mxnet_version, _OPTIONAL_AXIS_SINCE)

    def links(edges: tuple[Edge, ...]) -> list[list[int]]:
        return [[index[edge.node], edge.slot, 0] for edge in edges]

    def record(node: Node) -> str:
        fields: dict[str, Any] = {"op": node.op, "name": node.name}
        if node.attrs:
            fields["attrs" if version >= _ATTRS_KEY_SINCE else "attr"] = dict(node.attrs)
        fields["inputs"] = links(node.inputs)
        if node.subgraphs:
            fields["subgraphs"] = node.subgraphs
        return json.dumps(fields, ensure_ascii=False)  # MXNet cannot read \u escapes.

    nodes = ",\n    ".join(map(record, graph.nodes))
    return (
        f'{{\n  "nodes": [\n    {nodes}\n  ],\n'
        f'  "arg_nodes": {[index[node] for node in graph.nodes if node.is_variable]},\n'
        f'  "heads": {links(graph.outputs)},\n'
        f'  "attrs": {{"mxnet_version": ["int", {version}]}}\n}}\n'
    )


def _graph(document: Any) -> Graph:
    records = _field(document, "nodes", list, "the file")
    if len(records) > MAX_NODES:
        raise _Malformed(f"it has {len(records):,} nodes, and the limit is {MAX_NODES:,}")
    heads = _links(document, "heads", "the file", len(records))
    if not heads:
        raise _Malformed("it has no outputs")
    version = _version(document)
    labels = [_label(record, position) for position, record in enumerate(records)]
    inputs = [_links(r, "inputs", label, len(records)) for r, label in zip(records, labels)]
    nodes: dict[int, Node] = {}

    def edges(links: list[_Link]) -> tuple[Edge, ...]:
        for position, slot in links:
            if position not in nodes:
                raise _Malformed(f"{labels[position]} depends on its own output, a cycle")
            if slot and nodes[position].is_variable:
                raise _Malformed(f"{labels[position]} is a variable and has no output {slot}")
        return tuple(Edge(nodes[position], slot) for position, slot in links)

    for at in toposort((at for at, _ in heads), lambda at: (parent for parent, _ in inputs[at])):
        nodes[at] = _node(records[at], labels[at], edges(inputs[at]), version)
    return graph_of(edges(heads), version)


def _node(record: dict[str, Any], label: str, inputs: tuple[Edge, ...], version: int) -> Node:
    op, name = _field(record, "op", str, label), record["name"]
    attrs = _strings(record, "attr", label) | _strings(record, "attrs", label)
    if "param" in record:  # Then "attr" holds only the user's own notes.
        notes = {k if k.startswith("__") else f"__{k}__": text for k, text in attrs.items()}
        attrs = notes | _strings(record, "param", label)
    if _CONTROL.search(op + name):
        raise _Malformed(f"{label} has a control character in its name or operator")
    if op == VARIABLE and inputs:
        raise _Malformed(f"{label} is a variable, yet it has inputs")
    if op in _MOVED_TO_CONTRIB:
        op = f"_contrib_{op}"
    if version < _AUX_INPUTS_SINCE and op in BATCH_NORMS and len(inputs) == 3:
        prefix = f"{name}_" if name else ""
        inputs += (variable(f"{prefix}moving_mean"), variable(f"{prefix}moving_var"))
    if version < _OPTIONAL_AXIS_SINCE and op in ("argmax", "argmin") and attrs.get("axis") == "-1":
        del attrs["axis"]
    return Node(op, name, attrs, inputs, tuple(_field(record, "subgraphs", list, label, [])))


def _label(record: Any, position: int) -> str:
    return f"node {_field(record, 'name', str, f'node {position}')[:200]!r}"


def _field(record: Any, key: str, kind: type, label: str, default: Any = None) -> Any:
    value = record.get(key, default) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        noun = {"list": "list", "str": "string", "dict": "object"}[kind.__name__]
        raise _Malformed(f'{label} has no "{key}" {noun}')
    return value


def _strings(record: dict[str, Any], key: str, label: str) -> dict[str, str]:
    attrs = _field(record, key, dict, label, {})
    for name, text in attrs.items():
        if not isinstance(text, str):
            raise _Malformed(f"attribute {name[:200]!r} of {label} is not a string in quotes")
    return attrs


def _links(record: dict[str, Any], key: str, label: str, count: int) -> list[_Link]:
    links = []
    for link in _field(record, key, list, label):
        match link:
            case [int(position), int(slot), *_] if 0 <= position < count and slot >= 0:
                links.append((int(position), int(slot)))
            case _:
                raise _Malformed(f'an entry in "{key}" of {label} points to no node')
    return links


def _version(document: dict[str, Any]) -> int:
    match _field(document, "attrs", dict, "the file", {}).get("mxnet_version", ["int", 0]):
        case ["int", int(version)] if 0 <= version < 1 << 31:
            return int(version)
    raise _Malformed('its "mxnet_version" is not of the form ["int", 10901]')
