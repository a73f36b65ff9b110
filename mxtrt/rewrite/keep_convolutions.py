"""TensorRT-RTX makes a matrix product of a wide 1x1 convolution.

For a range of shapes it then runs the bias and the activation apart, and often those of the layer
before too. For one shape it does not, and the product can be the faster form.
"""

from typing import Any

from mxtrt.export.values import Network, Op, Value

_WIDE = 256  # channels, in and out


def keep_convolutions(network: Network) -> Network:
    """Dilate wide 1x1 convolutions, which changes nothing but keeps them convolutions."""

    def visit(op: Op, inputs: list[Any]) -> tuple[Value, ...] | None:
        if op.kind != "Conv" or inputs[0].is_static or inputs[1].const is None:
            return None
        (filters, channels, *kernel), strides = inputs[1].extents, op.attrs.get("strides", [1])
        if min(filters, channels) < _WIDE or kernel != [1, 1] or max(strides) > 1:
            return None
        return network.g.copy(op, inputs, dilations=[2, 2])

    return network.rebuild(visit)
