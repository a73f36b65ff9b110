"""What one ONNX node means: its output types by ONNX's inference, its values by ONNX Runtime."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mxtrt.export.dims import Term
from mxtrt.export.values import Value
from mxtrt.ort import cpu_session

OPSET = 17
OPSETS = [helper.make_opsetid("", OPSET)]
IR_VERSION = 8
_SHAPE_OPERAND_SIZE = 64  # inference reads the contents of constants up to this size

# A dtype, and for each axis an int, a symbol's name or None. No axes at all: the rank is unknown.
Inferred = tuple[np.dtype, list[int | str | None] | None]


@cache
def schema(kind: str) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(kind, OPSET)


@cache
def type_variable(kind: str, position: int) -> str:
    """Operands with the same type variable, such as 'T', must have the same dtype."""
    formals = schema(kind).inputs
    return formals[min(position, len(formals) - 1)].type_str


def element_type(dtype: np.dtype) -> int:
    if dtype.kind == "V":  # bfloat16, which onnx before 1.19 does not know from NumPy
        return onnx.TensorProto.BFLOAT16
    return helper.np_dtype_to_tensor_dtype(dtype)


def infer(
    kind: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> list[Inferred]:
    """Raises ValueError where the operands do not fit the operator."""
    node = _node(kind, inputs, attrs, count)
    named = {name: value for name, value in zip(node.input, inputs) if value}
    types = {
        name: helper.make_tensor_type_proto(
            element_type(value.dtype), [str(e) if isinstance(e, Term) else e for e in value.extents]
        )
        for name, value in named.items()
    }
    data = {
        name: numpy_helper.from_array(value.const)
        for name, value in named.items()
        if value.const is not None and value.const.size <= _SHAPE_OPERAND_SIZE
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema(kind), node, types, data, opset_imports=OPSETS, ir_version=IR_VERSION
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{kind}: {str(error).removeprefix('[ShapeInferenceError] ')}") from None
    return [_inferred(found[name].tensor_type) for name in node.output]


def evaluate(
    kind: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> list[np.ndarray] | None:
    """The outputs of a node on constants, or None where ONNX Runtime cannot compute them."""
    node = _node(kind, inputs, attrs, count)
    feeds = {n: np.require(v.const, requirements="C") for n, v in zip(node.input, inputs) if v}
    graph = helper.make_graph(
        [node],
        "constant",
        [helper.make_tensor_value_info(n, element_type(a.dtype), None) for n, a in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    model = helper.make_model(graph, opset_imports=OPSETS, ir_version=IR_VERSION)
    try:
        return _session(model.SerializeToString()).run(None, feeds)
    except Exception:  # ONNX Runtime's errors share no base class
        return None


@lru_cache(maxsize=256)
def _session(model: bytes) -> Any:
    return cpu_session(model, transient=True)


def make_node(
    kind: str, inputs: Sequence[str], outputs: Sequence[str], attrs: Mapping[str, Any]
) -> onnx.NodeProto:
    attrs = {
        k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in attrs.items()
    }
    return helper.make_node(kind, inputs, outputs, **attrs)


def _node(
    kind: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> onnx.NodeProto:
    names = [f"in{i}" if value else "" for i, value in enumerate(inputs)]
    return make_node(kind, names, [f"out{i}" for i in range(count)], attrs)


def _inferred(tensor: Any) -> Inferred:
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not tensor.HasField("shape"):
        return dtype, None
    dims = tensor.shape.dim
    return dtype, [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in dims]
