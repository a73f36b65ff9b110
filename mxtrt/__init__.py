"""Run MXNet models on TensorRT with one call."""

from mxtrt.errors import MxtrtError, MxtrtWarning
from mxtrt.version import __version__

__all__ = ["MxtrtError", "MxtrtWarning", "__version__"]
