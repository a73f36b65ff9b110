"""The same network with the same weights as a PyTorch module, for the PyTorch peers."""

from typing import Any

import numpy as np
import torch
from torch import fx
from torch.nn import functional as F

from mxtrt.export.values import Network, Op, Value

_SIMPLE = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Exp": torch.exp,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Gemm": F.linear,
}


def to_torch(network: Network) -> fx.GraphModule:
    """`network` must be static. A scale and a shift for each channel become one batch_norm."""
    root, graph = torch.nn.Module(), fx.Graph()
    nodes = {value: graph.placeholder(name) for name, value in network.inputs.items()}

    def node(value: Value | np.ndarray) -> Any:
        array = value if isinstance(value, np.ndarray) else value.const
        if array is None:
            return nodes[value]
        if array.ndim == 0:
            return array.item()
        name = f"constant{len(root._buffers)}"
        root.register_buffer(name, torch.tensor(array))
        return graph.get_attr(name)

    for op in network.ops:
        function, *arguments = _batch_norm(op) or _translate(op)
        operands = [node(x) if isinstance(x, Value | np.ndarray) else x for x in arguments]
        nodes[op.outputs[0]] = graph.call_function(function, tuple(operands))
    graph.output([nodes[value] for value in network.outputs.values()])
    module = fx.GraphModule(root, graph)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module.eval()


def _batch_norm(op: Op) -> tuple[Any, ...] | None:
    scaling = op.operands[0].made_by("Mul") if op.kind == "Add" else None
    if scaling is None:
        return None
    x, scale, shift = *scaling.operands, op.operands[1]
    if x.rank < 2 or any(v.const is None or v.const.size != x.shape[1] for v in (scale, shift)):
        return None
    zeros = np.zeros(x.shape[1], "float32")
    epsilon = 2.0**-10
    statistics = zeros, zeros + (1 - epsilon), scale.const.ravel(), shift.const.ravel()
    return F.batch_norm, x, *statistics, False, 0.0, epsilon


def _translate(op: Op) -> tuple[Any, ...]:
    x, *rest = op.operands
    attrs, shape = op.attrs, list(op.outputs[0].shape)
    match op.kind:
        case "Conv":
            geometry = attrs.get("strides", 1), attrs["pads"][:2], attrs.get("dilations", 1)
            return torch.conv2d, x, *(*rest, None)[:2], *geometry, attrs.get("group", 1)
        case "MaxPool":
            return F.max_pool2d, x, attrs["kernel_shape"], attrs["strides"], attrs["pads"][:2]
        case "GlobalAveragePool":
            return torch.mean, x, (2, 3), True
        case "LeakyRelu":
            return F.leaky_relu, x, attrs["alpha"]
        case "PRelu":
            return torch.prelu, x, rest[0].const.ravel()
        case "Clip":
            return torch.clamp, x, *rest
        case "Softmax":
            return torch.softmax, x, attrs["axis"]
        case "Reshape":
            return torch.reshape, x, shape
        case "Transpose":
            return torch.permute, x, attrs["perm"]
        case "Slice":
            start, axis = int(rest[0].const[0]), int(rest[2].const[0])
            return torch.narrow, x, axis, start, shape[axis]
        case "Concat":
            return _concat, attrs["axis"], *op.operands
        case "Resize":
            mode = ("bilinear", True) if attrs["mode"] == "linear" else ("nearest",)
            return F.interpolate, x, shape[2:], None, *mode
    return _SIMPLE[op.kind], *op.operands


def _concat(axis: int, *parts: torch.Tensor) -> torch.Tensor:
    return torch.cat(parts, axis)
