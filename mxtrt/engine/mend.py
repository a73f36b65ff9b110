"""Mends what MXNet's own exporter, up to MXNet 1.8, writes wrongly."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mxtrt.export.protos import Names, TensorType, constants, drop_unread, infer_types

_MXNET_GRAPH_NAME = "mxnet_converted_model"
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max"}
_NARROW_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


def mend(model: onnx.ModelProto) -> list[str]:
    """Changes `model` in place, and returns a line for each kind of fault that it had."""
    weights = _unlist_weights(model)
    counts = {
        "float64 constants took their operand's type": _narrow_scalars(model),
        "BatchNormalization nodes lost spatial=0": _drop_spatial(model),
        "PRelu slopes now follow the channel axis": _align_slopes(model),
    }
    if any(counts.values()):
        drop_unread(model.graph)
    if model.graph.name == _MXNET_GRAPH_NAME:  # elsewhere this is a choice, not a fault
        counts["weights are no longer listed as inputs"] = weights
    return [f"{change} ({count})" for change, count in counts.items() if count]


def _unlist_weights(model: onnx.ModelProto) -> int:
    weights = {tensor.name for tensor in model.graph.initializer}
    listed = [index for index, info in enumerate(model.graph.input) if info.name in weights]
    for index in reversed(listed):
        del model.graph.input[index]
    model.ir_version = max(model.ir_version, 4)  # version 3 wants them listed
    return len(listed)


def _narrow_scalars(model: onnx.ModelProto) -> int:
    known, names, count = constants(model.graph), Names(model.graph), 0
    doubles = {name for name, t in known.items() if t.data_type == onnx.TensorProto.DOUBLE}
    # A wrong type hides the types after it, so each round may uncover more.
    while suspects := [
        node for node in model.graph.node if node.op_type in _ARITHMETIC and doubles & {*node.input}
    ]:
        types, before = infer_types(model), count
        for node in suspects:
            elements = [types.get(name, TensorType()).element for name in node.input]
            narrow = next((element for element in elements if element in _NARROW_FLOATS), None)
            for slot, name in enumerate(node.input):
                if narrow and name in doubles:
                    value = numpy_helper.to_array(known[name])
                    value = value.astype(helper.tensor_dtype_to_np_dtype(narrow))
                    _set_input(model.graph, names, node, slot, value)
                    count += 1
        if count == before:
            break
    return count


def _drop_spatial(model: onnx.ModelProto) -> int:
    """The exporter meant statistics per channel, which is what the default, spatial=1, says."""
    known, count = constants(model.graph), 0
    for node in model.graph.node:
        if node.op_type != "BatchNormalization":
            continue
        per_channel = all(len(known[name].dims) == 1 for name in node.input[1:] if name in known)
        for attribute in list(node.attribute):
            if attribute.name == "spatial" and attribute.i == 0 and per_channel:
                node.attribute.remove(attribute)
                count += 1
    return count


def _align_slopes(model: onnx.ModelProto) -> int:
    """MXNet lays a vector of slopes along axis 1. ONNX broadcasts it along the last axis."""
    known = constants(model.graph)
    vectors = {name for name, t in known.items() if len(t.dims) == 1 and t.dims[0] > 1}
    nodes = [n for n in model.graph.node if n.op_type == "PRelu" and vectors & {*n.input[1:2]}]
    if not nodes:
        return 0
    types, names, count = infer_types(model), Names(model.graph), 0
    for node in nodes:
        slopes = numpy_helper.to_array(known[node.input[1]])
        dims = types.get(node.input[0], TensorType()).dims or ()
        if len(dims) < 3 or dims[1] not in (len(slopes), None):
            continue
        # Where the last axis fits too, only the file's origin tells which was meant.
        if model.graph.name == _MXNET_GRAPH_NAME or dims[-1] != dims[1] == len(slopes):
            _set_input(model.graph, names, node, 1, slopes.reshape(-1, *[1] * (len(dims) - 2)))
            count += 1
    return count


def _set_input(
    graph: onnx.GraphProto, names: Names, node: onnx.NodeProto, slot: int, value: np.ndarray
) -> None:
    """Gives one reader its own constant: others may need the old one as it is."""
    node.input[slot] = names.fresh(node.input[slot])
    graph.initializer.append(numpy_helper.from_array(value, node.input[slot]))
