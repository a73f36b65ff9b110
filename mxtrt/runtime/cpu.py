"""Runs a program with no GPU."""

import numpy as np

from mxtrt.program import Program
from mxtrt.runtime.host import host_function
from mxtrt.runtime.runner import Arrays, Overflow, Runner


class CpuRunner(Runner):
    """`limits` holds, for an fp16 program, the magnitude that each input may safely reach."""

    def __init__(
        self, program: Program, limits: dict[str, float] | None = None, *, transient: bool = False
    ) -> None:
        self._program, self._limits = program, limits or {}
        self._steps = [(s.inputs, host_function(s, transient), s.outputs) for s in program.segments]

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        tensors = self.trace(inputs)
        outputs = [tensors[name] for name in self._program.outputs]
        if self._program.uses_fp16 and not (
            all(np.abs(tensors[name]).max() <= limit for name, limit in self._limits.items())
            and all(np.isfinite(array).all() for array in outputs)
            and not any(np.isnan(array).any() for array in tensors.values())
        ):
            raise Overflow(inputs)
        return outputs

    def trace(self, inputs: Arrays) -> dict[str, np.ndarray]:
        tensors = {
            name: np.require(array, dtype, "C")
            for (name, dtype), array in zip(self._program.input_types.items(), inputs)
        }
        for reads, function, writes in self._steps:
            tensors.update(zip(writes, function([tensors[name] for name in reads])))
        return tensors
