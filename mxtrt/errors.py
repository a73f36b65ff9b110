"""The errors that mxtrt raises on purpose. Each names the thing, the cause and the next step."""

import inspect
import warnings
from collections.abc import Sequence
from typing import NamedTuple


class MxtrtError(Exception):
    """Base of every error that mxtrt raises on purpose."""


class MxtrtWarning(UserWarning):
    """The answer is right, but it came by a slower route than the one asked for."""


def warn(message: str) -> None:
    """Issue an MxtrtWarning that points at the caller's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "mxtrt":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MxtrtWarning, stacklevel=level)


class ModelFileError(MxtrtError):
    """A symbol, weights, ONNX, plan or saved-model file cannot be read or written."""


class GraphError(MxtrtError):
    """The graph, its weights and its input shapes do not fit together."""


class TooLargeError(GraphError):
    """The weights are more than ONNX Runtime can take from memory."""


class InputError(MxtrtError):
    """An argument, or an array given to a model, is not usable."""


class BuildError(MxtrtError):
    """TensorRT is missing, or could not parse or build a network."""


class DeviceError(MxtrtError):
    """The GPU, its driver or a CUDA call failed."""


class NativeError(MxtrtError):
    """MXNet's built-in TensorRT route cannot run this model."""


class VerificationError(MxtrtError):
    """The accelerated model disagrees with its reference."""


class Blocker(NamedTuple):
    """A node that cannot be converted, and why."""

    name: str
    op: str
    reason: str


class UnsupportedGraphError(GraphError):
    """Some nodes have no TensorRT form. `blockers` lists them all."""

    def __init__(self, blockers: Sequence[Blocker], total: int) -> None:
        super().__init__(tuple(blockers), total)
        self.blockers, self.total = tuple(blockers), total

    def __str__(self) -> str:
        names = max(len(blocker.name) for blocker in self.blockers)
        ops = max(len(blocker.op) for blocker in self.blockers)
        rows = [f"  {b.name:{names}}  {b.op:{ops}}  {b.reason}" for b in self.blockers]
        return "\n".join([f"{len(rows)} of {self.total} nodes cannot run on TensorRT", *rows])


class StaticShapesOnly(UnsupportedGraphError):
    """The graph converts, but only for one shape at a time."""
