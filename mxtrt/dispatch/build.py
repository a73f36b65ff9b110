"""A program that is ready to run, and the interface of whatever makes one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mxtrt.dispatch.target import Target
from mxtrt.engine.cache import Cache
from mxtrt.program import TF32, Program
from mxtrt.runtime.cpu import CpuRunner
from mxtrt.runtime.runner import Runner
from mxtrt.shapes import Ranges, Shapes

Sample = Sequence[np.ndarray] | None  # the caller's real inputs, where there are any


@dataclass(frozen=True)
class Findings:
    """What verification found, and the settings that it chose. It is cached, and saved."""

    fp32_nodes: list[str] = field(default_factory=list)
    products: str = TF32
    limits: dict[str, float] = field(default_factory=dict)
    error: float | None = None
    mxnet_error: float | None = None
    references: list[str] = field(default_factory=list)
    on_real_input: bool = False

    def unverified(self) -> "Findings":
        return Findings(self.fp32_nodes, self.products, self.limits)


@dataclass(frozen=True)
class Build:
    """`final` is false while it waits to be verified on a real input."""

    program: Program
    runner: Runner
    precision: str
    findings: Findings = field(default_factory=Findings)
    final: bool = True
    seconds: float = 0
    reused: bool = False

    def serves(self, shapes: Shapes) -> bool:
        return all(r.holds(shape) for r, shape in zip(self.program.ranges.values(), shapes))


class Factory(ABC):
    """Makes builds of one model. `input_types` has the inputs in the order of a call."""

    input_types: dict[str, str]
    target: Target

    @abstractmethod
    def build(self, ranges: Ranges, precision: str, sample: Sample, last: Build | None) -> Build:
        """`last` is a build for the same ranges that is not final."""

    def may_widen(self, shapes: Shapes) -> bool:
        """Whether a range may be tried. Raises if the model cannot take `shapes` at all."""
        return False

    def check_fit(self, ranges: Ranges, shapes: Shapes) -> None:  # noqa: B027
        """Raises if `shapes` lie within `ranges`, yet the model cannot take them."""

    def sample_load(self, shapes: Shapes) -> Sequence[int] | None:
        """As `compiler.sample_load`: None unless the batch's samples are sure to be independent."""
        return None


def start_runner(
    program: Program, target: Target, cache: Cache, key: str, limits: dict[str, float] | None = None
) -> Runner:
    if target.gpu is None:
        return CpuRunner(program, limits)
    from mxtrt.runtime.gpu import GpuRunner  # needs cuda-bindings

    return GpuRunner(program, target.gpu, cache, key, limits)
