"""Shrinks images of any size into a frame of one size, on the GPU.

The places to sample are an input, not part of the graph. So one engine serves every image, and an
image can be padded to a common shape without any change in the result.
"""

import operator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mxtrt.errors import InputError
from mxtrt.graph.core import Edge, Graph, variable
from mxtrt.vision.images import pillow
from mxtrt.vision.nodes import Nodes, substitute

MIN_SIDE, MAX_SIDE = 32, 4096  # of a frame, and of an image as it goes to the GPU
OWN_SHAPES = 4  # so many sizes cross as they are; each shape costs an execution context
_MIN_PADDED = 512
_OUTSIDE = -9.0  # the image spans -1 to 1
_ROWS, _COLUMNS = "frame_rows", "frame_columns"


class Placed(NamedTuple):
    """A model's inputs for one image, and the frame's pixels for each of the image's."""

    inputs: tuple[np.ndarray, ...]
    scale: float


class Frame:
    """The image goes in the top left corner.

    Around it the network sees zeros or, with `repeat_edges`, the image's last row and column.
    """

    def __init__(self, size: Any, *, repeat_edges: bool = False) -> None:
        try:
            sides = [operator.index(side) for side in np.broadcast_to(size, 2)]
        except (TypeError, ValueError):
            sides = [0]
        if not all(MIN_SIDE <= side <= MAX_SIDE for side in sides):
            raise InputError(
                f"size={size!r} is not usable; give one side or (height, width), "
                f"from {MIN_SIDE} to {MAX_SIDE} pixels"
            )
        self.height, self.width = sides
        self._repeat_edges = repeat_edges
        self._own: set[tuple[int, int]] = set()

    def apply(self, graph: Graph, name: str) -> Graph:
        """`graph` with its input `name`, which is channels first, sampled into the frame."""
        nodes, plane = Nodes(graph), (1, 1, self.height, self.width)
        lines = [nodes.broadcast_to(variable(line), shape=plane) for line in (_COLUMNS, _ROWS)]
        sampled = nodes.BilinearSampler(variable(name), nodes.join(1, *lines))
        return substitute(
            graph, {n for n in graph.nodes if n.is_variable and n.name == name}, sampled
        )

    def filled(self, nodes: Nodes) -> Edge:
        """The width and height that the image takes up, in a frame of zeros."""
        inside = [nodes._greater_scalar(variable(line), scalar=-2) for line in (_COLUMNS, _ROWS)]
        return nodes.join(0, *(nodes.sum(line, axis=(1, 2, 3)) for line in inside))

    def shapes(self, name: str) -> dict[str, Any]:
        """The `shapes` of the model, in the order of `Placed.inputs`."""
        sides = [(MIN_SIDE, side, MAX_SIDE) for side in (self.height, self.width)]
        return {
            name: (1, *sides, 3),
            _COLUMNS: (1, 1, 1, self.width),
            _ROWS: (1, 1, self.height, 1),
        }

    def place(self, pixels: np.ndarray) -> Placed:
        height, width = pixels.shape[:2]
        scale = min(self.height / height, self.width / width, 1.0)
        step = -(-max(height, width) // MAX_SIDE)
        if step > 1:
            pixels = np.asarray(pillow().fromarray(pixels).reduce(step))
        pixels = self._padded(pixels)
        columns = _places(self.width, width, scale, step, pixels.shape[1], self._repeat_edges)
        rows = _places(self.height, height, scale, step, pixels.shape[0], self._repeat_edges)
        return Placed(
            (pixels[None], columns.reshape(1, 1, 1, -1), rows.reshape(1, 1, -1, 1)), scale
        )

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        """A camera's frames stay as they are. Photos of many sizes share 16 shapes."""
        height, width = pixels.shape[:2]
        if len(self._own) < OWN_SHAPES and min(height, width) >= MIN_SIDE:
            self._own.add((height, width))
        if (height, width) in self._own:
            return pixels
        sides = [max(1 << (side - 1).bit_length(), _MIN_PADDED) for side in (height, width)]
        canvas = np.zeros((*sides, 3), np.uint8)
        canvas[:height, :width] = pixels
        return canvas


@lru_cache(maxsize=64)
def _places(
    count: int, side: int, scale: float, step: int, padded: int, repeat: bool
) -> np.ndarray:
    """Where along one axis each pixel of the frame is read, as cv2.resize would read it."""
    centres = (np.arange(count) + 0.5) / (scale * step) - 0.5
    places = centres.clip(0, (side - 1) // step) * 2 / (padded - 1) - 1
    if not repeat:
        places[max(round(side * scale), 1) :] = _OUTSIDE
    return places.astype(np.float32)
