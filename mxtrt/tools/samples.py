"""A model's inputs from image, .npy and .npz files, or made up."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from mxtrt.dispatch.settle import made_up
from mxtrt.errors import InputError
from mxtrt.model import Model
from mxtrt.preprocess import Preprocess
from mxtrt.runtime.arrays import on_host
from mxtrt.shapes import Ranges, require_shapes
from mxtrt.tools.request import SYMBOL, Request
from mxtrt.vision.images import pillow, read_image

ARRAY_SUFFIXES = (".npy", ".npz")
_CHANNELS = (1, 3)
_DAMAGE = (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)

Batch = dict[str, np.ndarray]


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


@dataclass(frozen=True)
class Inputs:
    """What a model takes. `limits` need not cover every input."""

    types: dict[str, str]
    limits: Ranges
    pixels: Preprocess | None = None

    @classmethod
    def of(cls, model: Model, request: Request) -> "Inputs":
        built = model._routes.current.whole.limits
        limits = request.shaped().limits if request.kind == SYMBOL else built
        return cls(model._signature.input_types, limits, request.pixels)

    def read(self, path: Path) -> Batch:
        """Arrays are taken as they are. An image becomes a batch of one."""
        if not path.is_file():
            raise InputError(f"{path} is not a file that can be read; check the path")
        if not holds_arrays(path):
            return self._image(path)
        arrays = _arrays(path)
        if len(arrays) == len(self.types) == 1:
            arrays = dict(zip(self.types, arrays.values()))
        if not arrays.keys() >= self.types.keys():
            raise InputError(
                f"{path} does not hold an array for each of {list(self.types)}; "
                "write one file with numpy.savez, under those names"
            )
        return dict(zip(self.types, on_host(list(self.types), [arrays[n] for n in self.types])))

    def sample(self, path: Path | None) -> Batch:
        """One whole batch: a file's arrays, an image repeated, or seeded noise."""
        if path is None:
            require_shapes(self.types, self.limits)
            return dict(zip(self.types, made_up(self.types, self.limits)))
        batch = {}
        for name, array in self.read(path).items():
            limit = self.limits.get(name)
            if limit and not holds_arrays(path):
                array = array.repeat(limit.opt[0], axis=0)
            batch[name] = array.astype(self.types[name], copy=False)
        return batch

    def _image(self, path: Path) -> Batch:
        (name, dtype), *others = self.types.items()
        limit = self.limits.get(name)
        if others or (limit and (len(limit.opt) != 4 or not {*limit.opt[1::2]} & {*_CHANNELS})):
            raise InputError(f"{path} is not .npy or .npz, and the model does not take one image")
        pixels = read_image(path)
        channels_last = dtype == "uint8" or bool(limit and limit.opt[1] not in _CHANNELS)
        if limit:
            low, high = (s[1:] if channels_last else (*s[2:], s[1]) for s in (limit.min, limit.max))
            pixels = _fitted(pixels, *np.clip(pixels.shape, low, high).tolist())
        if self.pixels:
            pixels = _normalised(pixels, self.pixels, dtype)
        return {name: (pixels if channels_last else pixels.transpose(2, 0, 1))[None].astype(dtype)}


def _fitted(pixels: np.ndarray, height: int, width: int, channels: int) -> np.ndarray:
    images = pillow()
    picture = images.fromarray(pixels).resize((width, height), images.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(picture.convert("L" if channels == 1 else "RGB")))


def _normalised(pixels: np.ndarray, how: Preprocess, dtype: str) -> np.ndarray:
    mean, std = np.array(how.mean, np.float32), np.array(how.std, np.float32)
    if dtype == "uint8" and (mean.any() or (std != 1).any()):
        raise InputError("the model takes uint8 pixels; leave --mean, --std and --imagenet out")
    if max(mean.size, std.size) > pixels.shape[2]:
        raise InputError("the model takes grey images; give --mean and --std one number each")
    return ((pixels[..., ::-1] if how.swap_rb else pixels) - mean) / std


def _arrays(path: Path) -> Batch:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE:
        raise InputError(
            f"{path} is damaged, or does not hold arrays of numbers; write it with numpy.save"
        ) from None
