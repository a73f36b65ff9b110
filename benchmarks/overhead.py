"""The microseconds that a call with data on the GPU takes over the launch of its bare graph."""

import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

from mxtrt.runtime.lane import Lane

Way = Callable[[int], Any]  # from the number of the call


def gaps(call: Way, bare: Way, lane: Lane, rotation: int) -> list[tuple[float, float]]:
    """The median and its standard error: in all, and on the host. Both ways must use `lane`.

    The second leaves out the time from launch to completion, whose noise hides it in long rows.
    So small a difference needs the two ways in close turns.
    """
    marks: list[float] = []

    def marked(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (method(*arguments), marks.append(time.perf_counter()))[0]

    def timed(way: Way, number: int) -> tuple[float, float]:
        marks.clear()
        started = time.perf_counter()
        way(number)
        taken, (launched, completed) = time.perf_counter() - started, marks
        return taken, taken - (completed - launched)

    def turn(way: Way) -> np.ndarray:
        way(rotation - 1)  # it finds the graph as the other way left it
        return np.median([timed(way, number) for number in range(rotation)], axis=0) * 1e6

    found, deadline = [], time.perf_counter() + 3
    with patch.multiple(lane, launch=marked(lane.launch), wait=marked(lane.wait)):
        while len(found) < 100 and time.perf_counter() < deadline:
            found.append(turn(call) - turn(bare))
    low, median, high = np.percentile(found, (16, 50, 84), axis=0)
    errors = 1.25 * (high - low) / 2 / len(found) ** 0.5
    return list(zip(median.tolist(), errors.tolist()))
