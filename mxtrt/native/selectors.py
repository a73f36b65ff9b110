"""Which nodes MXNet's releases hand to TensorRT, and which of those they convert correctly."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mxtrt.errors import GraphError
from mxtrt.graph.attrs import attr
from mxtrt.graph.core import Node

# Their inputs after the first are weights, which go into the subgraph with them.
WEIGHTED = ("BatchNorm", "Convolution", "Deconvolution", "FullyConnected")
OPERATORS = (
    *WEIGHTED,
    *("Activation", "Concat", "Dropout", "Flatten", "Pad", "Pooling", "SoftmaxOutput", "_copy"),
    *("clip", "elemwise_add", "elemwise_mul", "elemwise_sub", "mean", "relu", "rsqrt"),
)
_ALIASES = {
    **dict.fromkeys(("_Plus", "_plus", "_add"), "elemwise_add"),
    **dict.fromkeys(("_Minus", "_minus", "_sub"), "elemwise_sub"),
    **dict.fromkeys(("_Mul", "_mul"), "elemwise_mul"),
    "Softmax": "SoftmaxOutput",
    "concat": "Concat",
    "flatten": "Flatten",
    "identity": "_copy",
    "pad": "Pad",
}


class Selector(NamedTuple):
    """A backend's rules. TensorRT's also absorb weights and drop groups of one operator."""

    takes: Callable[[Node], bool]
    is_tensorrt: bool = True


def op_of(node: Node) -> str:
    """The name under which MXNet registers the node's operator, as far as selectors care."""
    return _ALIASES.get(node.op, node.op)


def setting(node: Node, key: str, kind: Any, default: Any = None) -> Any:
    """An attribute's value, or `default` where it is absent or None."""
    try:
        value = attr(node, key, kind | None)
    except ValueError as error:
        raise GraphError(
            f"Node {node.name!r} has {key}={node.attrs[key][:100]!r}: {error}. "
            "Export the symbol again."
        ) from None
    return default if value is None else value


def is_channels_first(node: Node) -> bool:
    """Whether axis 1 holds the channels that the node works on."""
    if op_of(node) == "BatchNorm":
        return setting(node, "axis", int, 1) == 1
    return setting(node, "layout", str, "NC").startswith("NC")


def is_listed(node: Node) -> bool:
    """Whether some release takes some form of the node's operator."""
    return op_of(node) in OPERATORS


def _takes_1_5(node: Node) -> bool:
    match op_of(node):
        case "Activation":
            return node.attrs.get("act_type") in ("relu", "tanh", "sigmoid")
        case "Pooling":
            return node.attrs.get("pool_type", "max") in ("avg", "max")
    return is_listed(node) and op_of(node) != "_copy"


def _takes_1_6(node: Node) -> bool:
    match op_of(node):
        case "_copy":
            return True
        case "BatchNorm" | "Convolution" | "Deconvolution":
            return is_channels_first(node)
        case "Concat":
            return setting(node, "dim", int, 1) != 0
        case "Dropout":
            is_plain = node.attrs.get("mode", "training") == "training"
            return is_plain and not setting(node, "axes", tuple[int, ...])
        case "FullyConnected":
            return not setting(node, "no_bias", bool)
        case "Pooling":
            is_plain = setting(node, "global_pool", bool) or (
                node.attrs.get("pooling_convention", "valid") == "valid"
                and not counts_padding(node)
            )
            return is_plain and is_channels_first(node) and _takes_1_5(node)
    return _takes_1_5(node)


def _takes_1_7(node: Node) -> bool:
    return _takes_1_6(node) and node.op != "mean"


def counts_padding(pooling: Node) -> bool:
    """Whether a Pooling is an average that includes its padding."""
    is_average = pooling.attrs.get("pool_type") == "avg"
    return is_average and setting(pooling, "count_include_pad", bool, True)


def is_sound(node: Node) -> bool:
    """Whether every release takes the node, and converts it without changing its meaning."""
    if not (_takes_1_5(node) and _takes_1_7(node)):
        return False
    if op_of(node) in WEIGHTED and not all(edge.node.is_variable for edge in node.inputs[1:]):
        return False
    match op_of(node):
        case "BatchNorm":
            return not setting(node, "output_mean_var", bool)
        case "Deconvolution":
            sizes = (setting(node, key, tuple[int, ...], ()) for key in ("adj", "target_shape"))
            return not any(map(any, sizes))
        case "FullyConnected":
            return setting(node, "flatten", bool, True)
        case "Pad":
            return node.attrs.get("mode") == "constant" and not setting(
                node, "constant_value", float
            )
    # rsqrt has no converter. SoftmaxOutput loses its mode, and finds its label only by name.
    return op_of(node) not in ("rsqrt", "SoftmaxOutput")


TENSORRT_1_5 = Selector(_takes_1_5)
TENSORRT_1_6 = Selector(_takes_1_6)
TENSORRT_1_7 = Selector(_takes_1_7)  # And 1.8 and 1.9.
# MXNet's "default" backend given OPERATORS: the way to try a graph on a build without TensorRT.
BY_NAME = Selector(is_listed, is_tensorrt=False)
SELECTORS = (TENSORRT_1_7, TENSORRT_1_6, TENSORRT_1_5, BY_NAME)  # The newest comes first.
