"""Times several callables in turns, so that a drift in the machine's speed touches them alike."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p99_ms: float
    calls: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Timing":
        median, p99 = np.percentile(seconds, (50, 99)) * 1e3
        return cls(float(median), float(p99), len(seconds))


def time_interleaved(
    functions: Mapping[str, Callable[[int], object]],
    *,
    calls: int = 200,
    turn: int = 10,
    warmup: int = 5,
    seconds: float = math.inf,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Timing]:
    """Times `calls` calls of each function, `turn` at a time, after `warmup` untimed ones.

    A function gets the number of the call, to rotate its inputs by, and must return only when its
    work is done. No new round of turns starts after `seconds`.
    """
    for function in functions.values():
        for index in range(warmup):
            function(index)
    samples: dict[str, list[float]] = {name: [] for name in functions}
    deadline = clock() + seconds
    for first in range(0, calls, turn):
        for name, function in functions.items():
            for index in range(first, min(first + turn, calls)):
                started = clock()
                function(index)
                samples[name].append(clock() - started)
        if clock() > deadline:
            break
    return {name: Timing.of(taken) for name, taken in samples.items()}
