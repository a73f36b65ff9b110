"""fp16 for an ONNX graph that mxtrt did not make, as casts that a strongly typed network obeys.

Convolutions and matrix products go to fp16, with the cheap operators that follow them. All else,
such as Exp, Softmax, sums, normalisation and box arithmetic, stays in fp32, as does any node with
a constant that fp16 cannot hold. Inputs and outputs keep their types.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mxtrt.export.protos import Names, TensorType, constants, drop_unread, infer_types

_FLOAT, _HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
_LEADERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_FOLLOWERS = {
    *("Add", "BatchNormalization", "Sum"),
    *("Clip", "HardSwish", "LeakyRelu", "PRelu", "Relu"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"),
    *("Concat", "Flatten", "Identity", "Pad", "Reshape", "Slice", "Split", "Transpose"),
    *("Squeeze", "Unsqueeze"),
}


def to_half(model: onnx.ModelProto) -> None:
    """Changes `model` in place. The bodies of loops and branches stay as they are."""
    graph = model.graph
    rewrite = _Rewrite(graph, infer_types(model))
    for node in graph.node:
        rewrite.add(node)
    del graph.node[:]
    graph.node.extend(rewrite.nodes)
    drop_unread(graph)


class _Rewrite:
    """Every tensor keeps its name and type, and some gain an fp16 twin."""

    def __init__(self, graph: onnx.GraphProto, types: dict[str, TensorType]) -> None:
        self.graph, self.types = graph, types
        self.constants, self.names = constants(graph), Names(graph)
        self.nodes: list[onnx.NodeProto] = []
        self.twins: dict[str, str] = {}
        self.born_half: set[str] = set()

    def add(self, original: onnx.NodeProto) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        # Resize's other float inputs are scales, which are always fp32.
        operands = node.input[:1] if node.op_type == "Resize" else node.input
        floats = {slot: name for slot, name in enumerate(operands) if self._is_float(name)}
        if not self._goes_half(node, list(floats.values())):
            self.nodes.append(node)
            return
        for slot, name in floats.items():
            node.input[slot] = self._twin(name)
        self.nodes.append(node)
        for slot, name in enumerate(original.output):
            if self._is_float(name):
                self.twins[name] = node.output[slot] = self.names.fresh(f"{name}_fp16")
                self.born_half.add(name)
                self._cast(self.twins[name], name, _FLOAT)

    def _is_float(self, name: str) -> bool:
        return self.types.get(name, TensorType()).element == _FLOAT

    def _goes_half(self, node: onnx.NodeProto, floats: list[str]) -> bool:
        varying = {name for name in floats if name not in self.constants}
        follows = node.op_type in _FOLLOWERS and varying <= self.born_half
        return (
            bool(varying)
            and not node.domain
            and (node.op_type in _LEADERS or follows)
            and all(name in self.types for name in (*node.input, *node.output) if name)
            and all(_fits(self.constants[name]) for name in floats if name not in varying)
        )

    def _twin(self, name: str) -> str:
        if name not in self.twins:
            self.twins[name] = twin = self.names.fresh(f"{name}_fp16")
            if name in self.constants:
                value = numpy_helper.to_array(self.constants[name]).astype(np.float16)
                self.graph.initializer.append(numpy_helper.from_array(value, twin))
            else:
                self._cast(name, twin, _HALF)
        return self.twins[name]

    def _cast(self, source: str, target: str, to: int) -> None:
        self.nodes.append(helper.make_node("Cast", [source], [target], f"{target}/Cast", to=to))


def _fits(tensor: onnx.TensorProto) -> bool:
    largest, half = np.abs(numpy_helper.to_array(tensor)).max(initial=0), np.finfo(np.float16)
    return bool(largest == 0 or half.tiny <= largest <= half.max)
