"""The latency and throughput of one model, as its caller sees them."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mxtrt.errors import VerificationError
from mxtrt.model import Model
from mxtrt.prepared import flattened
from mxtrt.program import KERNELS
from mxtrt.report import Report
from mxtrt.tools.charts import bar_chart
from mxtrt.tools.request import Request
from mxtrt.tools.samples import Batch, Inputs
from mxtrt.tools.text import columns, headed
from mxtrt.tools.timing import Timing, time_interleaved
from mxtrt.verify.measure import TOLERANCES, relative_error

CALL, MAP = "model(x)", "model.map"
_ROTATION = 4
_TURN_SECONDS = 0.05


@dataclass(frozen=True)
class Speed(Timing):
    """For `model.map`, times are per batch, averaged over each short run of batches."""

    samples_per_second: float


@dataclass(frozen=True)
class Benchmark:
    model: str
    shapes: dict[str, str]
    speeds: dict[str, Speed]
    report: Report

    def __str__(self) -> str:
        table = [("median", "p99", "throughput")] + [
            (
                f"{s.median_ms:.3f} ms",
                f"{s.p99_ms:.3f} ms",
                f"{s.samples_per_second:,.1f} samples/s",
            )
            for s in self.speeds.values()
        ]
        rows = {
            h: lines for h, lines in self.report.rows() if h in ("device", "precision", "error")
        }
        timed = {way: [line] for way, line in zip(["", *self.speeds], columns(table))}
        return headed({"model": [f"{self.model}, {self._inputs}"], **rows, **timed})

    def draw(self, path: Path) -> None:
        heading = f"{self._inputs}, {self.report.precision}, {self.report.device}"
        bar_chart({heading: self.speeds}, path, title=f"{self.model}: time per batch")

    @property
    def _inputs(self) -> str:
        return ", ".join(f"{name}={shape}" for name, shape in self.shapes.items())


def bench_model(request: Request, sample: Path | None, calls: int, seconds: float) -> Benchmark:
    with request.open() as model:
        first = Inputs.of(model, request).sample(sample)
        batches = [{n: _shifted(a, step) for n, a in first.items()} for step in range(_ROTATION)]
        speeds = measure(model, batches, calls, seconds)
        shapes = {name: "x".join(map(str, array.shape)) for name, array in first.items()}
        return Benchmark(request.name, shapes, speeds, model.report)


def measure(model: Model, batches: list[Batch], calls: int, seconds: float) -> dict[str, Speed]:
    """Raises VerificationError if a timed call gave other outputs than the first on its input."""
    count = len(batches)
    expected = {CALL: [model(**batch) for batch in batches], MAP: list(model.map(batches))}
    latest = {way: list(results) for way, results in expected.items()}

    def call(index: int) -> None:
        latest[CALL][index % count] = model(**batches[index % count])

    started = time.perf_counter()
    call(0)
    per_turn = int(_TURN_SECONDS / (time.perf_counter() - started))
    run = int(np.clip(per_turn, count, 64))

    def mapped(_: int) -> None:
        for index, outputs in enumerate(model.map(batches[i % count] for i in range(run))):
            latest[MAP][index % count] = outputs

    turn = int(np.clip(per_turn, 1, 20))
    ways = {CALL: call, MAP: mapped}
    timings = time_interleaved(ways, calls=calls, turn=turn, warmup=1, seconds=seconds)

    report = model.report
    # The two ways may use different engines, whose rounding orders near-tied scores differently.
    if not any(segment.kind in KERNELS for segment in report.segments):
        expected[MAP] = expected[CALL]
    for way in ways:
        _check(way, latest[way], expected[way], model.output_names, TOLERANCES[report.precision])
    size = (*next(iter(batches[0].values())).shape, 1)[0]
    return {CALL: _speed(timings[CALL], 1, size), MAP: _speed(timings[MAP], run, size)}


def _speed(timing: Timing, batches: int, size: int) -> Speed:
    median = timing.median_ms / batches
    return Speed(median, timing.p99_ms / batches, timing.calls * batches, size * 1e3 / median)


def _check(way: str, got: list[Any], expected: list[Any], names: list[str], limit: float) -> None:
    for results in zip(got, expected):
        for name, actual, first in zip(names, *map(flattened, results)):
            if (error := relative_error(actual, first, stepped=True)) > limit:
                raise VerificationError(
                    f"{way} gave two answers to one input: {name} differs by {error:.1e}, so the "
                    "timings are withheld. Run `mxtrt doctor` and `mxtrt compare`"
                )


def _shifted(array: np.ndarray, step: int) -> np.ndarray:
    """Another input that is just as realistic."""
    return np.roll(array, step, int(np.argmax(array.shape))) if array.ndim else array
