"""Reading and tidying a finished ONNX graph: its types, constants and names."""

from collections.abc import Iterator
from itertools import count
from math import prod
from typing import NamedTuple

import onnx
from onnx import helper

_SHAPE_OPERAND_SIZE = 64  # inference reads the values of constants up to this size


class TensorType(NamedTuple):
    """An element type, 0 where unknown, and dimensions: None where free, or for an unknown rank."""

    element: int = 0
    dims: tuple[int | None, ...] | None = None


def tensor_type(info: onnx.ValueInfoProto) -> TensorType:
    tensor = info.type.tensor_type
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        for dim in tensor.shape.dim
    )
    return TensorType(tensor.elem_type, dims if tensor.HasField("shape") else None)


def infer_types(model: onnx.ModelProto) -> dict[str, TensorType]:
    """The types that ONNX can infer, by tensor name. Large weights are not copied."""
    graph = model.graph
    small = [t for t in graph.initializer if prod(t.dims) <= _SHAPE_OPERAND_SIZE]
    inputs = {info.name: info for info in graph.input}
    for t in graph.initializer:
        inputs[t.name] = helper.make_tensor_value_info(t.name, t.data_type, t.dims)
    outline = helper.make_model(
        helper.make_graph(graph.node, "outline", list(inputs.values()), [], small),
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    inferred = onnx.shape_inference.infer_shapes(outline).graph
    types = {info.name: tensor_type(info) for info in (*graph.value_info, *graph.output)}
    for scope in reversed(list(graphs_in(inferred))):  # where a name repeats, the outer one wins
        for info in (*scope.input, *scope.value_info, *scope.output):
            if info.type.tensor_type.elem_type:
                types[info.name] = tensor_type(info)
    return types


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Initializers and the tensors of Constant nodes, by name."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            found.update(zip(node.output, (a.t for a in node.attribute if a.name == "value")))
    return found


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph` and the bodies of its control flow, at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def drop_unread(graph: onnx.GraphProto) -> None:
    """Removes the nodes and initializers that no output depends on."""
    read = {info.name for info in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(node.output):
            del graph.node[index]
            continue
        read.update(filter(None, node.input))
        for body in (g for a in node.attribute if a.HasField("g") for g in graphs_in(a.g)):
            read.update(name for inner in body.node for name in inner.input)
            read.update(info.name for info in body.output)
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in read:
            del graph.initializer[index]


class Names:
    """Makes tensor names that a graph does not use yet."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._taken: set[str] = set()
        for scope in graphs_in(graph):
            self._taken.update(item.name for item in (*scope.input, *scope.initializer))
            self._taken.update(name for node in scope.node for name in node.output)

    def fresh(self, stem: str) -> str:
        name = next(n for n in (f"{stem}_{i}" for i in count()) if n not in self._taken)
        self._taken.add(name)
        return name
