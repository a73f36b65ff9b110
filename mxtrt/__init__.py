"""Run MXNet models on TensorRT with one call."""

import importlib
from typing import TYPE_CHECKING, Any

from mxtrt.errors import MxtrtError, MxtrtWarning
from mxtrt.version import __version__

if TYPE_CHECKING:
    from mxtrt.api import accelerate, load
    from mxtrt.engine.onnx_file import build_engine
    from mxtrt.exporting import export_onnx
    from mxtrt.model import Model
    from mxtrt.native.detect import has_native_tensorrt
    from mxtrt.native.repair import repair
    from mxtrt.preprocess import Preprocess

# Imported at first use, so that `import mxtrt` and `mxtrt --help` are quick.
_HOMES = {
    "accelerate": "api",
    "load": "api",
    "build_engine": "engine.onnx_file",
    "export_onnx": "exporting",
    "Model": "model",
    "has_native_tensorrt": "native.detect",
    "repair": "native.repair",
    "Preprocess": "preprocess",
}

__all__ = [
    "Model",
    "MxtrtError",
    "MxtrtWarning",
    "Preprocess",
    "__version__",
    "accelerate",
    "build_engine",
    "export_onnx",
    "has_native_tensorrt",
    "load",
    "repair",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mxtrt' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mxtrt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
