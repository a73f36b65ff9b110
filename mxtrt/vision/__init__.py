"""From a photo to faces or objects, with resizing, decoding and suppression on the GPU."""

from typing import Any

from mxtrt.graph.sources import read_source
from mxtrt.vision.drawing import draw_boxes, draw_faces
from mxtrt.vision.faces import Faces, RetinaFace, is_retinaface
from mxtrt.vision.images import read_image
from mxtrt.vision.objects import Detections, Detector, is_detector

__all__ = [
    "Detections",
    "Detector",
    "Faces",
    "RetinaFace",
    "detector_for",
    "draw_boxes",
    "draw_faces",
    "read_image",
]


def detector_for(
    model: Any,
    params: Any = None,
    aux_params: Any = None,
    *,
    classes: list[str] | None = None,
    **options: Any,
) -> RetinaFace | Detector | None:
    """The wrapper that suits the structure of the model's outputs, or None if neither does.

    `options` are those that both take: `size`, `bgr`, `precision`, `ctx`, `cache` and `verify`.
    """
    source = read_source(model, params, aux_params)
    if is_retinaface(source.graph):
        return RetinaFace(source.graph, **options)
    if is_detector(source.graph):
        return Detector(source.graph, classes=classes or source.classes, **options)
    return None
