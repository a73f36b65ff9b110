"""InsightFace's RetinaFace, from an image to boxes and landmarks."""

import threading
from typing import Any, NamedTuple

import numpy as np

from mxtrt.api import accelerate
from mxtrt.errors import GraphError
from mxtrt.files import PathLike
from mxtrt.graph.core import Edge, Graph, variable
from mxtrt.graph.sources import read_source
from mxtrt.model import Model
from mxtrt.preprocess import Preprocess
from mxtrt.vision.frame import Frame, Placed
from mxtrt.vision.nodes import Nodes, image_input, upstream
from mxtrt.vision.pipeline import Pipeline, check_share

LARGEST = 2048  # with no `size`, a longer side is shrunk to this

# By stride, the sides of the two square anchors of each cell. The first cell's centre is 7.5.
_ANCHORS = {32: (512, 256), 16: (128, 64), 8: (32, 16)}
_FIRST_CENTRE = 7.5
_HEAD_CHANNELS = ["4", "8", "20"] * len(_ANCHORS)  # scores, boxes, landmarks
_SCORE, _COLUMNS = 4, 15  # a row of the table is a box, its score and five landmarks
_FIRST_ROWS, _CROWD_ROWS, _CANDIDATES_PER_ROW = 128, 2048, 8


class Faces(NamedTuple):
    """Best first. `boxes` is (N, 5): x1, y1, x2, y2, score. `landmarks` is (N, 5, 2)."""

    boxes: np.ndarray
    landmarks: np.ndarray


def is_retinaface(graph: Graph) -> bool:
    heads = [upstream(edge, "Convolution") for edge in graph.outputs]
    return [head and head.attrs.get("num_filter") for head in heads] == _HEAD_CHANNELS


class RetinaFace(Pipeline):
    """Finds faces as InsightFace's MXNet detector does, with mnet.25 or R50.

    - `size`: shrink larger images to fit this side or (height, width), and run all at that size.
      By default an image runs at its own size, up to 2,048 pixels a side.
    - `nms`: the overlap above which the weaker of two boxes goes.
    - `bgr`: arrays are in OpenCV's channel order, as InsightFace takes them.

    The other arguments are those of `accelerate`.
    """

    def __init__(
        self,
        model: Any,
        params: Any = None,
        aux_params: Any = None,
        *,
        size: int | tuple[int, int] | None = None,
        nms: float = 0.4,
        bgr: bool = False,
        precision: str = "fp32",
        ctx: Any = None,
        cache: bool | PathLike = True,
        verify: bool = True,
    ) -> None:
        super().__init__(bgr)
        check_share("nms", nms)
        self._graph, self._nms = read_source(model, params, aux_params).graph, float(nms)
        if not is_retinaface(self._graph):
            raise GraphError(
                f"the outputs {list(self._graph.output_names)} are not RetinaFace's: scores, "
                "boxes and landmarks at three strides. Pass mnet.25 or R50, or use accelerate()"
            )
        self._frame, self._always_framed = (
            Frame(LARGEST if size is None else size),
            size is not None,
        )
        self._options: dict[str, Any] = {
            "precision": precision,
            "ctx": ctx,
            "cache": cache,
            "verify": verify,
        }
        self._models: dict[tuple[bool, int], Model] = {}
        self._lock = threading.Lock()
        self.model = self._model(self._always_framed, _FIRST_ROWS)
        if self.model.backend == "cpu":  # later models need not warn of it again
            self._options["ctx"] = "cpu"

    def detect(self, image: Any, threshold: float = 0.5) -> Faces:
        """Every face that scores `threshold` or more, in the image's own pixels."""
        check_share("threshold", threshold)
        pixels = self._pixels(image)
        framed = self._always_framed or max(pixels.shape) > LARGEST
        inputs, scale = self._frame.place(pixels) if framed else Placed((pixels[None],), 1.0)
        height, width = (self._frame.height, self._frame.width) if framed else pixels.shape[:2]

        rows = _FIRST_ROWS
        while True:
            self.model = model = self._model(framed, rows)
            table = model(*inputs)[0]
            count = np.count_nonzero(table[:, _SCORE] >= threshold)
            # Boxes come best first. If a weaker one follows, or all took part, none is missing.
            if count < rows and (
                table[count, _SCORE] >= 0
                or rows * _CANDIDATES_PER_ROW >= _anchor_count(height, width)
            ):
                break
            rows = max(rows * 4, _CROWD_ROWS)

        boxes, landmarks = table[:count, :5].copy(), table[:count, 5:].copy().reshape(-1, 5, 2)
        boxes[:, 2:4] -= 1
        if scale != 1:
            last = np.tile(pixels.shape[1::-1], 2) - 1
            boxes[:, :4] = np.minimum(boxes[:, :4] / scale, last)
            landmarks /= scale
        return Faces(boxes, landmarks)

    def _model(self, framed: bool, rows: int) -> Model:
        with self._lock:
            if (framed, rows) not in self._models:
                frame, name = self._frame if framed else None, image_input(self._graph)
                self._models[framed, rows] = accelerate(
                    _with_table(self._graph, name, frame, self._nms, rows),
                    shapes=frame.shapes(name) if frame else None,
                    preprocess=Preprocess(swap_rb=self._bgr),
                    **self._options,
                )
            return self._models[framed, rows]


def _anchor_count(height: int, width: int) -> int:
    return sum(2 * -(-height // stride) * -(-width // stride) for stride in _ANCHORS)


def _with_table(graph: Graph, name: str, frame: Frame | None, nms: float, rows: int) -> Graph:
    """`graph` with one output: the best `rows` boxes that suppression keeps, however weak."""
    graph = frame.apply(graph, name) if frame else graph
    nodes = Nodes(graph)
    if frame:
        extent = frame.filled(nodes)
    else:
        sides = nodes.slice_axis(nodes.shape_array(variable(name)), axis=0, begin=2, end=4)
        extent = nodes.Cast(nodes.reverse(sides, axis=0), dtype="float32")
    anchors = _decoded(nodes, graph.outputs, nodes.Reshape(extent, shape=(1, 2, 1)))
    filler = nodes._full(shape=(1, rows, _COLUMNS), value=-1)  # a small image has fewer anchors
    kept = nodes._contrib_box_nms(
        nodes.join(1, anchors, filler),
        overlap_thresh=nms,
        valid_thresh=-1,
        topk=rows * _CANDIDATES_PER_ROW,
        coord_start=0,
        score_index=_SCORE,
    )
    return nodes.finish(faces=nodes.slice_axis(kept, axis=1, begin=0, end=rows))


def _decoded(nodes: Nodes, heads: tuple[Edge, ...], extent: Edge) -> Edge:
    """A row for each anchor. Until the end, values are laid out (2 anchors, columns, cells).

    InsightFace counts both end pixels in a box's width. Here x2 and y2 are one larger than its
    own, so that box_nms measures the same overlaps.
    """
    faces = [nodes.slice_axis(head, axis=1, begin=2, end=4) for head in heads[0::3]]
    scores, deltas, marks = (
        nodes.join(2, *(nodes.Reshape(head, shape=(2, columns, -1)) for head in levels))
        for levels, columns in ((faces, 1), (heads[1::3], 4), (heads[2::3], 10))
    )
    priors = [_priors(nodes, head, stride) for head, stride in zip(faces, _ANCHORS)]
    centres, sides = (nodes.join(2, *levels) for levels in zip(*priors))

    def moved(offsets: Edge, start: Edge) -> Edge:
        return nodes.broadcast_add(nodes.broadcast_mul(offsets, sides), start)

    middle = moved(nodes.slice_axis(deltas, axis=1, begin=0, end=2), centres)
    growth = nodes.exp(nodes.slice_axis(deltas, axis=1, begin=2, end=4))
    reach = nodes._mul_scalar(moved(growth, nodes.constant(-1, 1, 1, 1)), scalar=0.5)
    last = nodes._minus_scalar(extent, scalar=1)
    low, high = (
        nodes.relu(nodes.broadcast_minimum(corner, last))
        for corner in (nodes.elemwise_sub(middle, reach), nodes.elemwise_add(middle, reach))
    )
    landmarks = moved(marks, nodes.tile(centres, reps=(1, 5, 1)))
    columns = nodes.join(1, low, nodes._plus_scalar(high, scalar=1), scores, landmarks)
    return nodes.Reshape(nodes.transpose(columns, axes=(2, 0, 1)), shape=(1, -1, _COLUMNS))


def _priors(nodes: Nodes, faces: Edge, stride: int) -> tuple[Edge, Edge]:
    """One level's anchor centres (1, 2, cells) and sides (2, 1, cells)."""
    zeros = nodes.zeros_like(nodes.slice_axis(faces, axis=1, begin=0, end=1))
    planes = []
    for axis, shape in (3, (1, 1, 1, -1)), (2, (1, 1, -1, 1)):
        line = nodes._contrib_arange_like(zeros, axis=axis, start=_FIRST_CENTRE, step=stride)
        planes.append(nodes.broadcast_add(zeros, nodes.Reshape(line, shape=shape)))
    sides = nodes.broadcast_add(zeros, nodes.constant(_ANCHORS[stride], 2, 1, 1, 1))
    return (
        nodes.Reshape(nodes.join(1, *planes), shape=(1, 2, -1)),
        nodes.Reshape(sides, shape=(2, 1, -1)),
    )
