"""Computes values of a network on the CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mxtrt.compiler import Converted, assemble
from mxtrt.export.values import Network, Value
from mxtrt.runtime.cpu import CpuRunner


def evaluate(
    network: Network, values: Sequence[Value], feeds: Mapping[Value, np.ndarray]
) -> list[np.ndarray]:
    """`values`, each op just as it is written, given arrays for the inputs or any other values."""
    if not values:
        return []
    inputs = {f"in{i}": value for i, value in enumerate(feeds)}
    wanted = replace(network, inputs=inputs, outputs={f"out{i}": v for i, v in enumerate(values)})
    program = assemble(Converted(wanted.detached(), {}, [], [], []), None)
    tensors = CpuRunner(program, transient=True).trace(list(feeds.values()))
    return [tensors[name] for name in wanted.outputs]


def feeds_of(network: Network, inputs: Mapping[str, np.ndarray]) -> dict[Value, np.ndarray]:
    return {value: inputs[name] for name, value in network.inputs.items()}
