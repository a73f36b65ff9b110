"""Image normalisation as part of the graph, so that a quarter of the bytes cross to the GPU."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mxtrt.errors import InputError
from mxtrt.graph.attrs import DTYPES
from mxtrt.graph.core import Edge, Graph, Node, call, variable
from mxtrt.graph.names import Namer


@dataclass(frozen=True)
class Preprocess:
    """Makes a model take uint8 images (batch, height, width, channels) for its first input.

    The network then sees `(pixel - mean) / std`, channels first. `mean` and `std` are on the scale
    0 to 255, in the network's channel order. `swap_rb` reverses the channels first: BGR to RGB.
    """

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    swap_rb: bool = False

    @classmethod
    def imagenet(cls, swap_rb: bool = False) -> "Preprocess":
        """What GluonCV's models expect."""
        return cls((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), swap_rb)

    def apply(self, graph: Graph, name: str) -> Graph:
        """`graph` with the input `name` turned into such an image."""
        fresh, params = Namer(graph), dict(graph.params)
        image = variable(name, __dtype__=DTYPES.index(np.dtype("uint8")))
        x = call("Cast", fresh("pixels"), image, dtype="float32")
        x = call("transpose", fresh("channels_first"), x, axes=(0, 3, 1, 2))
        if self.swap_rb:
            x = call("reverse", fresh("swap_rb"), x, axis=1)
        for op, field in ("broadcast_sub", "mean"), ("broadcast_div", "std"):
            constant = fresh(f"pixel_{field}")
            params[constant] = self._per_channel(field)
            x = call(op, fresh(f"apply_{field}"), x, variable(constant))

        def visit(_: Node, node: Node) -> Node | list[Edge]:
            return [x] if node.is_variable and node.name == name else node

        return graph.rebuild(visit).with_params(params)

    def _per_channel(self, field: str) -> np.ndarray:
        given = getattr(self, field)
        try:
            values = np.array(given, np.float32).reshape(1, -1, 1, 1)
        except (TypeError, ValueError):
            values = np.array([])
        if not (values.size and np.isfinite(values).all() and (field == "mean" or values.all())):
            raise InputError(
                f"Preprocess({field}={given!r}) is not usable; "
                "give one finite number, or one for each channel, and no std of 0"
            )
        return values
