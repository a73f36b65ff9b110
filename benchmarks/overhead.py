"""The microseconds that a call with data on the GPU takes over the launch of its bare graph."""

import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

from mxtrt.runtime.lane import Lane
from mxtrt.tools.timing import time_interleaved

Way = Callable[[int], Any]  # from the number of the call


def in_all(call: Way, bare: Way, rotation: int) -> tuple[float, float]:
    """The median, and its standard error.

    So small a difference needs the two in close turns. A turn's first call, which finds the graph
    as the other left it, is not timed.
    """

    def turn(way: Way) -> float:
        way(rotation - 1)
        return time_interleaved({"": way}, calls=rotation, warmup=0)[""].median_ms * 1e3

    gaps, deadline = [], time.perf_counter() + 3
    while len(gaps) < 100 and time.perf_counter() < deadline:
        gaps.append(turn(call) - turn(bare))
    low, median, high = np.percentile(gaps, (16, 50, 84)).tolist()
    return median, 1.25 * (high - low) / 2 / len(gaps) ** 0.5


def on_host(call: Way, bare: Way, lane: Lane) -> float:
    """The same without the time from launch to completion, whose noise hides it in long rows."""
    marks: list[float] = []

    def marked(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (method(*arguments), marks.append(time.perf_counter()))[0]

    def outside(way: Way, number: int) -> float:
        marks.clear()
        started = time.perf_counter()
        way(number)
        ended, (launched, completed) = time.perf_counter(), marks
        return (launched - started + ended - completed) * 1e6

    with patch.multiple(lane, launch=marked(lane.launch), wait=marked(lane.wait)):
        ours, floor = (np.median([outside(way, n) for n in range(15)]) for way in (call, bare))
    return float(ours - floor)
