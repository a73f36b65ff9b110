"""Detections drawn on a copy of their image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mxtrt.vision.images import pillow, read_image

# Light enough for black text, and apart from each other for colour-blind eyes too.
_COLOURS = ("#3ddc84", "#ffb000", "#56b4e9", "#ff7eb6", "#f0e442", "#be95ff", "#ff832b", "#3ddbd9")
_LANDMARKS = ("#56b4e9", "#56b4e9", "#ffb000", "#ff7eb6", "#ff7eb6")  # eyes, nose, mouth


def draw_boxes(
    image: Any,
    ids: np.ndarray,
    scores: np.ndarray,
    boxes: np.ndarray,
    classes: Sequence[str] | None = None,
) -> Any:
    """A Pillow image with what `Detector.detect` found. Arrays are taken as RGB."""
    sheet, names = _Sheet(image), dict(enumerate(classes or ()))
    colours = [_COLOURS[int(kind) % len(_COLOURS)] for kind in ids]
    for box, colour in zip(boxes, colours):
        sheet.outline(box, colour)
    for kind, score, box, colour in reversed(list(zip(map(int, ids), scores, boxes, colours))):
        sheet.label(box, f"{names.get(kind, kind)} {score:.2f}", colour)  # the best on top
    return sheet.picture


def draw_faces(image: Any, boxes: np.ndarray, landmarks: np.ndarray) -> Any:
    """A Pillow image with what `RetinaFace.detect` found. Arrays are taken as RGB."""
    sheet = _Sheet(image)
    for (*box, score), points in zip(boxes[::-1], landmarks[::-1]):
        width = box[2] - box[0]
        sheet.outline(box, _COLOURS[0])
        if width >= 3 * sheet.font.size:  # in a crowd, labels would hide the faces
            sheet.label(box, f"{score:.2f}", _COLOURS[0])
        radius = max(width / 45, 0.5)
        for (x, y), colour in zip(points, _LANDMARKS):
            sheet.pen.ellipse([x - radius, y - radius, x + radius, y + radius], colour)
    return sheet.picture


class _Sheet:
    """Lines and text grow with the picture."""

    def __init__(self, image: Any) -> None:
        self.picture = pillow().fromarray(read_image(image))
        from PIL import ImageDraw, ImageFont

        side = max(self.picture.size)
        self.pen = ImageDraw.Draw(self.picture)
        self.font: Any = ImageFont.load_default(max(side // 50, 11))
        self._line = max(side // 320, 2)

    def outline(self, box: Any, colour: str) -> None:
        x1, y1, x2, y2 = map(float, box)
        line = max(min(self._line, int(x2 - x1) // 16), 1)
        self.pen.rectangle([x1, y1, max(x1, x2), max(y1, y2)], outline=colour, width=line)

    def label(self, box: Any, text: str, colour: str) -> None:
        """Above the box, or as near to that as the picture's edges allow."""
        width, height = self.pen.textlength(text, self.font) + 6, self.font.size * 1.3
        x, y = max(min(box[0], self.picture.width - width), 0), max(box[1] - height, 0)
        self.pen.rectangle([x, y, x + width, y + height], colour)
        self.pen.text((x + 3, y + height / 2), text, "black", self.font, anchor="lm")
