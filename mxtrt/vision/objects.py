"""GluonCV's YOLOv3 and SSD, from an image to boxes in its own pixels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mxtrt.api import accelerate
from mxtrt.errors import GraphError
from mxtrt.files import PathLike
from mxtrt.graph.core import Edge, Graph, variable
from mxtrt.graph.sources import read_source
from mxtrt.preprocess import Preprocess
from mxtrt.rewrite.matching import Mismatch, match, require
from mxtrt.vision.frame import Frame
from mxtrt.vision.nodes import image_input, substitute, upstream
from mxtrt.vision.pipeline import Pipeline, check_share

DEFAULT_SIZE = 512


class Detections(NamedTuple):
    """Best first: class `ids` (N,), `scores` (N,) and `boxes` (N, 4) as x1, y1, x2, y2."""

    ids: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray


def is_detector(graph: Graph) -> bool:
    """Whether the outputs are the ids, scores and boxes of one suppressed table."""
    try:
        require(len(graph.outputs) == 3)
        cuts = [match(edge, "slice_axis", begin=i) for i, edge in enumerate(graph.outputs)]
        require(len({table for table, _ in cuts}) == 1)
    except Mismatch:
        return False
    return upstream(graph.outputs[0], "_contrib_box_nms") is not None


class Detector(Pipeline):
    """Finds objects with a GluonCV YOLOv3 or SSD, given as a block or as its exported files.

    - `size`: the side or (height, width) that the network runs at, by default 512. Larger images
      are shrunk to fit, and keep their proportions.
    - `classes`: the names of the ids, by default those of the block.
    - `bgr`: arrays are in OpenCV's channel order.

    The other arguments are those of `accelerate`.
    """

    def __init__(
        self,
        model: Any,
        params: Any = None,
        aux_params: Any = None,
        *,
        size: int | tuple[int, int] | None = None,
        classes: Sequence[str] | None = None,
        bgr: bool = False,
        precision: str = "fp32",
        ctx: Any = None,
        cache: bool | PathLike = True,
        verify: bool = True,
    ) -> None:
        super().__init__(bgr)
        # Against a plain fill, the corner of a small image would look like an object's.
        self._frame = Frame(DEFAULT_SIZE if size is None else size, repeat_edges=True)
        source = read_source(model, params, aux_params)
        if not is_detector(source.graph):
            raise GraphError(
                f"the outputs {list(source.graph.output_names)} are not ids, scores and boxes "
                "after box_nms. Pass a GluonCV YOLOv3 or SSD, or use accelerate()"
            )
        names = source.classes if classes is None else classes
        self.classes = None if names is None else list(names)
        name = image_input(source.graph)
        graph, preprocess = _split_off_preprocess(source.graph, name, bgr)
        self.model = accelerate(
            self._frame.apply(graph, name),
            shapes=self._frame.shapes(name),
            preprocess=preprocess,
            precision=precision,
            ctx=ctx,
            cache=cache,
            verify=verify,
        )

    def detect(self, image: Any, threshold: float = 0.5) -> Detections:
        """The objects that score `threshold` or more, with boxes clipped to the image."""
        check_share("threshold", threshold)
        pixels = self._pixels(image)
        inputs, scale = self._frame.place(pixels)
        ids, scores, boxes = self.model(*inputs)
        height, width = pixels.shape[:2]
        ends = np.array([width, height, width, height], np.float32)
        boxes = np.minimum(np.maximum(boxes[0] / scale, 0), ends)
        # A box that lies wholly in the frame's spare part has nothing left.
        kept = (scores[0, :, 0] >= threshold) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return Detections(ids[0, kept, 0].astype(np.int64), scores[0, kept, 0], boxes[kept])


def _split_off_preprocess(graph: Graph, name: str, bgr: bool) -> tuple[Graph, Preprocess]:
    """GluonCV's export_block puts (pixels - mean) / std and a transposition before the network."""
    for node in graph.nodes:
        try:
            (scaled,), _ = match(Edge(node), "transpose", axes=(0, 3, 1, 2))
            (centred, std), _ = match(scaled, "broadcast_div")
            (image, mean), _ = match(centred, "broadcast_sub")
            require(image.node.name == name and {mean.node.name, std.node.name} <= {*graph.params})
        except Mismatch:
            continue
        means, stds = (graph.params[edge.node.name].ravel().tolist() for edge in (mean, std))
        return substitute(graph, {node}, variable(name)), Preprocess(means, stds, bgr)
    return graph, Preprocess.imagenet(bgr)
