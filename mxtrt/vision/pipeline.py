"""What the face and object detectors share."""

from numbers import Real
from typing import Any

import numpy as np

from mxtrt.errors import InputError
from mxtrt.model import Model
from mxtrt.report import Report
from mxtrt.vision.images import is_array, read_image


class Pipeline:
    """`model` is the accelerated model that ran last, with pre- and post-processing in it."""

    model: Model

    def __init__(self, bgr: bool) -> None:
        self._bgr = bgr

    @property
    def report(self) -> Report:
        return self.model.report

    def _pixels(self, image: Any) -> np.ndarray:
        """In the channel order that the model takes. Only arrays are ever given as BGR."""
        pixels = read_image(image)
        return pixels[..., ::-1] if self._bgr and not is_array(image) else pixels


def check_share(name: str, value: Any) -> None:
    if not (isinstance(value, (float, Real)) and 0 <= float(value) <= 1):
        raise InputError(f"{name}={value!r} is not usable; give a number from 0 to 1")
