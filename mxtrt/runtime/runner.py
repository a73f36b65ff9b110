"""What every way of running a model offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mxtrt.runtime.arrays import Kind
from mxtrt.shapes import Shapes

if TYPE_CHECKING:
    from mxtrt.runtime.convoy import Convoys

Arrays = Sequence[np.ndarray]
Pending = Callable[[], list[np.ndarray]]  # waits for a submitted call, and gives its outputs


class Overflow(Exception):
    """An fp16 program left the range of its type on these inputs, or may have."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.inputs = inputs


@dataclass
class Pipeline:
    """What the calls of one `map` share. One thread uses it at a time."""

    shapes: Shapes = ()  # those of the last call
    convoys: Convoys | None = None


class Runner(ABC):
    """Inputs and outputs are in the program's order. Any thread may call at any time."""

    @abstractmethod
    def run(self, inputs: Arrays) -> list[np.ndarray]:
        """New arrays. Inputs may have any layout and any numeric type."""

    def submit(self, inputs: Arrays, shapes: Shapes, pipeline: Pipeline) -> tuple[Pending, int]:
        """Start a call, whose inputs may then change. Also how many are worth having under way."""
        outputs = self.run(inputs)
        return lambda: outputs, 1

    def run_on_device(self, kind: Kind, inputs: Sequence[Any], shapes: Shapes) -> list[Any]:
        """Run on arrays that are on the runner's own GPU."""
        raise NotImplementedError

    def run_in_chunks(self, inputs: Arrays, chunk: int) -> list[np.ndarray]:
        """Run a batch whose samples are independent, `chunk` at a time."""
        raise NotImplementedError

    def trace(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """Every named buffer after a run, for verification."""
        raise NotImplementedError
