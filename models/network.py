"""A symbol as a list of nodes that MXNet can run one at a time."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import mxnet as mx

from models.seeded_weights import Shapes

LAYERS = {
    "Convolution",
    "Deconvolution",
    "FullyConnected",
    "_contrib_DeformableConvolution",
    "_contrib_ModulatedDeformableConvolution",
}
BATCH_NORMS = {"BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm"}


@dataclass(eq=False, repr=False)
class Node:
    op: str
    name: str
    attrs: dict[str, str]
    inputs: list[tuple["Node", int]]  # the producer, and which of its outputs
    is_weight: bool
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    readers: list["Node"] = field(default_factory=list)

    @property
    def sources(self) -> list["Node"]:
        return [source for source, _ in self.inputs]

    @property
    def weights(self) -> list["Node"]:
        return [source for source in self.sources if source.is_weight]

    @property
    def is_layer(self) -> bool:
        """A convolution or dense layer that has a kernel of its own."""
        return self.op in LAYERS and any(len(w.shapes[0]) > 1 for w in self.weights)

    @property
    def channel_axis(self) -> int:
        return -1 if self.op == "FullyConnected" else int(self.attrs.get("axis", 1))

    def run(self, arrays: Sequence[mx.nd.NDArray]) -> list[mx.nd.NDArray]:
        if self.op == "_zeros":  # its attribute may leave the batch open
            return [mx.nd.zeros(self.shapes[0])]
        if self.op.startswith("_contrib_"):
            function = getattr(mx.nd.contrib, self.op.removeprefix("_contrib_"))
        else:
            function = getattr(mx.nd._internal if self.op[0] == "_" else mx.nd.op, self.op)
        if self.op == "_contrib_ROIAlign":
            # MXNet reads outside the batch for padding rows, whose index is -1.
            data, rois = arrays
            real = (rois[:, 0] >= 0).reshape((-1, 1, 1, 1))
            rois = mx.nd.concat(rois[:, :1].relu(), rois[:, 1:], dim=1)
            return [function(data, rois, **self.attrs) * real]
        result = function(*arrays, **self.attrs)
        return result if isinstance(result, list) else [result]


def read_nodes(symbol: mx.sym.Symbol, shapes: Shapes) -> list[Node]:
    """The nodes in running order, with shapes. Variables not in `shapes` are weights."""
    graph = json.loads(symbol.tojson())
    nodes: list[Node] = []
    for index, entry in enumerate(graph["nodes"]):
        attrs = {k: v for k, v in entry.get("attrs", {}).items() if not k.startswith("__")}
        inputs = [(nodes[source], output) for source, output, *_ in entry["inputs"]]
        is_weight = entry["op"] == "null" and entry["name"] not in shapes
        nodes.append(Node(entry["op"], entry["name"], attrs, inputs, is_weight))
        for source in nodes[-1].sources:
            source.readers.append(nodes[-1])
        entry["name"] = f"n{index}"  # names repeat in many models
    if unknown := set(shapes) - {node.name for node in nodes if node.op == "null"}:
        raise ValueError(f"the symbol has no input called {', '.join(sorted(unknown))}")

    given = {
        f"n{index}": tuple(shapes[node.name])
        for index, node in enumerate(nodes)
        if node.op == "null" and not node.is_weight
    }
    internals = mx.sym.load_json(json.dumps(graph)).get_internals()
    for name, shape in zip(internals.list_outputs(), internals.infer_shape_partial(**given)[1]):
        nodes[int(name.partition("_")[0][1:])].shapes.append(shape)
    for node in nodes:
        if node.is_weight and not (node.shapes[0] and all(node.shapes[0])):
            raise ValueError(f"the shape of {node.name} is unknown; if it is an input, give one")
        # MXNet does not check this, and reads past the end of the array.
        if node.op == "Reshape":
            source, output = node.inputs[0]
            before, after = source.shapes[output], node.shapes[0]
            if math.prod(before) != math.prod(after):
                raise ValueError(
                    f"{node.name} reshapes {before} to {after}; try another input size"
                )
    return nodes


def upstream(nodes: list[Node], ends: Collection[Node], stop: Collection[str] = ()) -> set[Node]:
    """The nodes that lead to one of `ends` without passing through an operator in `stop`."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if node in ends or (node in found and node.op not in stop):
            found.update(node.sources)
    return found
