"""An opset-17 model at opset 13 or 11, for the parsers of old TensorRT releases.

onnx's own converter has no way down for Identity, Resize and others that every model has. Most
operators only gained types or attributes, which their schemas show; the rest are respelled here.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, defs, helper, numpy_helper

from mxtrt.errors import GraphError, InputError
from mxtrt.export.protos import Names, TensorType, constants, drop_unread, graphs_in, infer_types

OPSETS = (11, 13, 17)


def convert_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy of `model` that computes the same at `opset`. GraphError names what prevents it."""
    if opset not in OPSETS:
        raise InputError(f"opset={opset!r} is not offered; pass one of {OPSETS}")
    converted = onnx.ModelProto()
    converted.CopyFrom(model)
    if opset == OPSETS[-1]:
        return converted
    converter = _Converter(converted, opset)
    for graph in reversed(list(graphs_in(converted.graph))):  # a body before the node that holds it
        nodes = [new for node in graph.node for new in converter.convert(node)]
        del graph.node[:]
        graph.node.extend(nodes)
    if converter.obstacles:
        raise GraphError(
            f"this model cannot be written at opset {opset}:\n  "
            + "\n  ".join(converter.obstacles)
            + "\nChoose a higher opset, or end the model before these nodes with outputs=[...]"
        )
    drop_unread(converted.graph)
    del converted.opset_import[:]
    converted.opset_import.append(helper.make_opsetid("", opset))
    converted.ir_version = helper.find_min_ir_version_for(list(converted.opset_import))
    return converted


class _NoOlderForm(Exception):
    """Says what about a node the older opset lacks."""


class _Converter:
    def __init__(self, model: onnx.ModelProto, opset: int) -> None:
        self.graph, self.opset = model.graph, opset
        self.types, self.constants = infer_types(model), constants(model.graph)
        self.names = Names(model.graph)
        self.obstacles: list[str] = []
        self._nodes: list[NodeProto] = []
        self._origin = ""

    def convert(self, original: NodeProto) -> list[NodeProto]:
        node = NodeProto()
        node.CopyFrom(original)
        self._nodes, self._origin = [], node.name
        since, respell = _RESPELLINGS.get(node.op_type, (0, None))
        try:
            if respell and self.opset < since and respell(self, node):
                self._nodes[-1].output[:] = node.output
            else:
                self._fit_schema(node)
                self._nodes.append(node)
        except _NoOlderForm as reason:
            self.obstacles.append(f"{node.name} ({node.op_type}): {reason}")
        return self._nodes

    def op(self, kind: str, *inputs: str, **attrs: Any) -> str:
        name = self.names.fresh(f"{self._origin}/{kind}")
        self._nodes.append(helper.make_node(kind, inputs, [name], name, **attrs))
        return name

    def const(self, value: Any, dtype: Any = np.int64) -> str:
        name = self.names.fresh(f"{self._origin}/const")
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def dtype(self, name: str) -> np.dtype:
        element = self.types.get(name, TensorType()).element
        if not element:
            raise _NoOlderForm("its older form needs the input's type, which is not known")
        return helper.tensor_dtype_to_np_dtype(element)

    def rank(self, name: str) -> int:
        dims = self.types.get(name, TensorType()).dims
        if dims is None:
            raise _NoOlderForm("its older form needs the input's rank, which is not known")
        return len(dims)

    def _fit_schema(self, node: NodeProto) -> None:
        """Drops the newer attributes that are at their defaults, and checks what is left."""
        try:
            old = defs.get_schema(node.op_type, self.opset, node.domain)
        except defs.SchemaError:
            raise _NoOlderForm("the operator came later") from None
        new = defs.get_schema(node.op_type, OPSETS[-1])
        for name in new.attributes.keys() - old.attributes.keys():
            default = new.attributes[name].default_value
            # RoiAlign's newer default is the one that differs from what it did before.
            before = b"output_half_pixel" if node.op_type == "RoiAlign" else _value(default)
            if (value := _pop(node, name, _value(default))) != before:
                raise _NoOlderForm(f"{name}={value!r} came later")
        if len(node.input) > old.max_input:
            raise _NoOlderForm(f"it takes only {old.max_input} inputs there")
        for name, formal in zip(node.input, old.inputs):
            if element := self.types.get(name, TensorType()).element:
                kind = onnx.TensorProto.DataType.Name(element).lower()
                if f"tensor({kind})" not in formal.types:
                    raise _NoOlderForm(f"it does not take {kind} there")


def _value(attribute: onnx.AttributeProto) -> Any:
    return helper.get_attribute_value(attribute) if attribute.type else None


def _pop(node: NodeProto, name: str, default: Any = None) -> Any:
    for attribute in node.attribute:
        if attribute.name == name:
            value = _value(attribute)
            node.attribute.remove(attribute)
            return value
    return default


# A respelling either changes the node and returns None, or returns the value that replaces it.


def _operand_to_attribute(c: _Converter, node: NodeProto) -> None:
    attribute = "split" if node.op_type == "Split" else "axes"
    for name in filter(None, node.input[1:]):
        if name not in c.constants:
            raise _NoOlderForm(f"its {attribute} must be constant there")
        if values := numpy_helper.to_array(c.constants[name]).tolist():
            node.attribute.append(helper.make_attribute(attribute, values))
    del node.input[1:]


def _resize(c: _Converter, node: NodeProto) -> None:
    for slot in (1, 2):
        node.input[slot] = node.input[slot] or c.const([], np.float32)


def _softmax(c: _Converter, node: NodeProto) -> str:
    """The older operator works on all axes from `axis` on, so the axis goes last."""
    order = list(range(c.rank(node.input[0])))
    axis, last = order[_pop(node, "axis", -1)], order[-1]
    if axis == last:
        return c.op(node.op_type, node.input[0], axis=last)
    order[axis], order[last] = last, axis
    swapped = c.op("Transpose", node.input[0], perm=order)
    return c.op("Transpose", c.op(node.op_type, swapped, axis=last), perm=order)


def _shape(c: _Converter, node: NodeProto) -> str | None:
    if not node.attribute:
        return None
    start, end = _pop(node, "start", 0), _pop(node, "end", 2**31 - 1)
    return c.op("Slice", c.op("Shape", node.input[0]), c.const([start]), c.const([end]))


def _layer_normalization(c: _Converter, node: NodeProto) -> str:
    x, scale, *bias = filter(None, node.input)
    if len(node.output) > 1:
        raise _NoOlderForm("its extra outputs came later")
    axes = list(range(c.rank(x)))[_pop(node, "axis", -1) :]
    wide = c.op("Cast", x, to=onnx.TensorProto.FLOAT)
    centred = c.op("Sub", wide, c.op("ReduceMean", wide, axes=axes))
    variance = c.op("ReduceMean", c.op("Mul", centred, centred), axes=axes)
    epsilon = c.const(_pop(node, "epsilon", 1e-5), np.float32)
    normal = c.op("Div", centred, c.op("Sqrt", c.op("Add", variance, epsilon)))
    scaled = c.op("Mul", c.op("Cast", normal, to=c.types[x].element), scale)
    return c.op("Add", scaled, *bias) if bias else scaled


def _hard_swish(c: _Converter, node: NodeProto) -> str:
    return c.op("Mul", node.input[0], c.op("HardSigmoid", node.input[0], alpha=1 / 6, beta=0.5))


def _or_equal(c: _Converter, node: NodeProto) -> str:
    strict = c.op(node.op_type.removesuffix("OrEqual"), *node.input)
    return c.op("Or", strict, c.op("Equal", *node.input))


def _integer_bounds(c: _Converter, node: NodeProto) -> str | None:
    """Min, Max, Clip and Relu took only floats."""
    x, *others = node.input
    if c.dtype(x).kind == "f":
        return None
    if node.op_type == "Relu":
        others = [c.const(0, c.dtype(x))]
    tests = {"Max": ["Less"] * len(others), "Min": ["Greater"] * len(others)}
    bounds = [b for b in zip(tests.get(node.op_type, ["Less", "Greater"]), others) if b[1]]
    if not bounds:
        return c.op("Identity", x)
    return reduce(lambda y, b: c.op("Where", c.op(b[0], y, b[1]), b[1], y), bounds, x)


def _pow(c: _Converter, node: NodeProto) -> None:
    if c.dtype(node.input[0]) != c.dtype(node.input[1]):
        node.input[1] = c.op("Cast", node.input[1], to=c.types[node.input[0]].element)


# For each operator: the first opset that has today's form, and how to spell it before that.
_RESPELLINGS: dict[str, tuple[int, Callable[[_Converter, NodeProto], str | None]]] = {
    "LayerNormalization": (17, _layer_normalization),
    "Shape": (15, _shape),
    "HardSwish": (14, _hard_swish),
    "Relu": (14, _integer_bounds),
    "Resize": (13, _resize),
    **dict.fromkeys(["ReduceSum", "Split", "Squeeze", "Unsqueeze"], (13, _operand_to_attribute)),
    **dict.fromkeys(["Hardmax", "LogSoftmax", "Softmax"], (13, _softmax)),
    **dict.fromkeys(["GreaterOrEqual", "LessOrEqual"], (12, _or_equal)),
    **dict.fromkeys(["Clip", "Max", "Min"], (12, _integer_bounds)),
    "Pow": (12, _pow),
}
