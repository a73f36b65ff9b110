"""Files, Pillow images and arrays as 8-bit colour pixels."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mxtrt.errors import InputError
from mxtrt.files import PATH_TYPES, PathLike

MAX_PIXELS = 80_000_000
_strictness = threading.Lock()


def read_image(image: Any) -> np.ndarray:
    """A path, a Pillow image or an array as uint8 RGB (height, width, 3).

    EXIF rotation is applied, alpha is dropped, and 16 bits become 8. The limit is 80 megapixels.
    """
    if isinstance(image, PATH_TYPES):
        return _from_file(image)
    if is_array(image):
        return _from_array(image.asnumpy() if hasattr(image, "asnumpy") else image)
    if isinstance(image, pillow().Image):
        return _from_picture(image, "the image")
    raise InputError(
        f"the image is a {type(image).__name__}; pass a path, a Pillow image, or a NumPy array. "
        "(cv2.imread gives None for a file that it cannot read)"
    )


def is_array(image: Any) -> bool:
    return isinstance(image, np.ndarray) or hasattr(image, "asnumpy")


def pillow() -> Any:
    """`PIL.Image`, which arrays can do without."""
    try:
        from PIL import Image
    except ImportError:
        raise InputError("reading and drawing pictures needs Pillow: pip install pillow") from None
    return Image


@contextmanager
def _whole_files_only() -> Iterator[None]:
    """Importing GluonCV tells Pillow to fill in the missing part of a cut file, silently."""
    from PIL import ImageFile

    if not (ImageFile.LOAD_TRUNCATED_IMAGES or _strictness.locked()):
        yield
        return
    with _strictness:
        lenient, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = lenient


def _from_file(path: PathLike) -> np.ndarray:
    images = pillow()
    try:
        with _whole_files_only(), images.open(path) as picture:
            return _from_picture(picture, os.fspath(path))
    except images.DecompressionBombError:
        raise _too_large(os.fspath(path)) from None
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises each for a damaged file
        raise InputError(
            f"cannot read {path} as an image: {error}. Check the path, and that the file is whole"
        ) from None


def _from_picture(picture: Any, name: str) -> np.ndarray:
    from PIL import ImageOps

    if picture.width * picture.height > MAX_PIXELS:
        raise _too_large(name)
    if picture.mode == "F":
        raise InputError(f"{name} holds floats of unknown range; convert it to 8 or 16 bits")
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # convert() would clip these at 255
        return _from_array(np.clip(picture, 0, 65535).astype(np.uint16))
    return _from_array(np.array(picture.convert("RGBA" if picture.mode == "P" else "RGB")))


def _from_array(array: np.ndarray) -> np.ndarray:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise InputError(
            f"the image has shape {array.shape}; pass one image as (height, width) or "
            "(height, width, channels), with 1 to 4 channels"
        )
    height, width, channels = pixels.shape
    if height * width > MAX_PIXELS:
        raise _too_large("the image")
    if pixels.dtype != np.uint8:
        if pixels.dtype.newbyteorder("=") != np.uint16:
            raise InputError(
                f"the image holds {array.dtype}; scale it to 0..255 and pass astype('uint8')"
            )
        pixels = (pixels >> 8).astype(np.uint8)
    if channels == 3:
        return pixels
    return pixels[..., :3] if channels == 4 else pixels[..., :1].repeat(3, axis=2)


def _too_large(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_PIXELS:,} pixels; shrink it or cut it up")
