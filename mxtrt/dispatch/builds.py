"""The builds of one model in one precision, and which of them serves a shape."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mxtrt.dispatch.build import Build, Factory, Sample
from mxtrt.errors import BuildError, GraphError, InputError, StaticShapesOnly, warn
from mxtrt.shapes import Ranges, ShapeRange, Shapes, other_layouts

MAX_BUILDS = 6
WIDEN_AFTER = 3  # distinct shapes
_MAX_REMEMBERED = 1024
_PATIENCE = 32

_log = logging.getLogger(__name__)


class Builds:
    """`limits` are the ranges that the caller gave. Inputs that have none may take any shape."""

    def __init__(self, factory: Factory, precision: str, limits: Ranges) -> None:
        self.factory, self.precision, self.limits = factory, precision, limits
        self.all: list[Build] = []  # the most recently chosen last
        self.chosen: dict[Shapes, Build] = {}  # what `get` gives at once
        self._seen: list[Shapes] = []
        self._static_only = False
        self._waited = 0  # calls since the last real input that a build was verified on
        self._lock = threading.RLock()

    def get(self, shapes: Shapes, inputs: Callable[[], Sequence[np.ndarray]]) -> Build:
        """`inputs` is called only if a build wants verifying."""
        if build := self.chosen.get(shapes):
            return build
        self.check(shapes)
        with self._lock:
            found = self.existing(shapes)
            ranges = (
                found.program.ranges if found else self._ranges(map(ShapeRange.exactly, shapes))
            )
            self.factory.check_fit(ranges, shapes)
            if found and found.final:
                return self._keep(found, found, shapes)
            # A benchmark on constants must not pay for a look at each of its inputs.
            self._waited += 1
            if found and self._waited > _PATIENCE and self._waited % _PATIENCE:
                return found
            sample = _if_real(inputs())
            if sample is not None:
                self._waited = 0
            if found is None:
                return self._keep(self._make(shapes, sample), None, shapes)
            if sample is None:
                return found
            verified = self.factory.build(found.program.ranges, self.precision, sample, found)
            return self._keep(verified, found, shapes)

    def existing(self, shapes: Shapes) -> Build | None:
        """A build for exactly these shapes, else the latest whose ranges hold them."""
        fitting = [build for build in self.all if build.serves(shapes)]
        fitting.sort(key=lambda build: all(r.is_static for r in build.program.ranges.values()))
        return fitting[-1] if fitting else None

    def prepare(self, ranges: Ranges) -> None:
        """Build ahead of the first call."""
        ranges = {name: ranges[name] for name in self.factory.input_types}
        with self._lock:
            self._keep(self._within_limits(ranges, None), None, None)

    def check(self, shapes: Shapes) -> None:
        for name, shape in zip(self.factory.input_types, shapes):
            if 0 in shape:
                raise InputError(f"input {name!r} is empty: its shape is {shape}")
            limit = self.limits.get(name)
            if limit and not limit.holds(shape):
                hints = [hint for hint, guess in other_layouts(shape).items() if limit.holds(guess)]
                advice = hints[0] if hints else "give a range that holds it, or leave `shapes` out"
                raise InputError(
                    f"input {name!r} has shape {shape}, but the model was built for {limit}: "
                    + advice
                )

    def _make(self, shapes: Shapes, sample: Sample) -> Build:
        for ranges in self._widened(shapes):
            try:
                return self.factory.build(ranges, self.precision, sample, None)
            except (GraphError, BuildError, InputError) as error:
                _log.info("no engine for a range: %s", error)
                self._static_only |= isinstance(error, StaticShapesOnly)
        build = self._within_limits(self._ranges(map(ShapeRange.exactly, shapes)), sample, shapes)
        self._seen = [*self._seen[-2 * WIDEN_AFTER :], shapes]
        return build

    def _within_limits(self, ranges: Ranges, sample: Sample, shapes: Shapes | None = None) -> Build:
        """A build for `ranges` or, where the graph needs fixed sizes, for one shape in them."""
        if not self._static_only:
            try:
                return self.factory.build(ranges, self.precision, sample, None)
            except StaticShapesOnly as error:
                if all(limit.is_static for limit in ranges.values()):
                    raise
                self._static_only = True
                message = (
                    f"each new shape will need a build of its own, because with ranges {error}"
                )
                warn(message)
        fixed = map(ShapeRange.exactly, shapes or [limit.opt for limit in ranges.values()])
        return self.factory.build(dict(zip(ranges, fixed)), self.precision, sample, None)

    def _widened(self, shapes: Shapes) -> Iterator[Ranges]:
        """Ranges over the sizes that have varied: first with room to spare, then without."""
        ranks = list(map(len, shapes))
        history = [seen for seen in self._seen if list(map(len, seen)) == ranks]
        if len(history) < WIDEN_AFTER or self._static_only or not self.factory.may_widen(shapes):
            return
        for build in self.all:
            ranges = list(build.program.ranges.values())
            if [len(limit.min) for limit in ranges] == ranks:
                history += [tuple(r.min for r in ranges), tuple(r.max for r in ranges)]
        for spare in (2, 1):
            if not self._static_only:
                yield self._ranges(
                    _hull(now, before, spare) for now, *before in zip(shapes, *history)
                )

    def _ranges(self, found: Iterator[ShapeRange]) -> Ranges:
        return {name: self.limits.get(name, r) for name, r in zip(self.factory.input_types, found)}

    def _keep(self, build: Build, replaced: Build | None, shapes: Shapes | None) -> Build:
        self.all = [*(other for other in self.all if other is not replaced), build][-MAX_BUILDS:]
        recent = list(self.chosen.items())[-_MAX_REMEMBERED:]
        self.chosen = {key: old for key, old in recent if any(old is kept for kept in self.all)}
        if shapes is not None and build.final:
            self.chosen[shapes] = build
        return build


def _hull(now: tuple[int, ...], before: list[tuple[int, ...]], spare: int) -> ShapeRange:
    """Around `now` and `before`, with a factor of `spare` to spare on each side that has moved."""
    bounds = []
    for size, *sizes in zip(now, *before):
        low, high = min(sizes), max(sizes)
        if low == high == size:
            bounds.append((size, size))
        else:
            bounds.append((min(low, max(size // spare, 1)), max(high, size * spare)))
    return ShapeRange(tuple(low for low, _ in bounds), now, tuple(high for _, high in bounds))


def _if_real(inputs: Sequence[np.ndarray]) -> Sample:
    """None for a warm-up call on constants, or for NaNs: neither says anything of precision."""
    varied = any(array.min() != array.max() for array in inputs) or all(a.size == 1 for a in inputs)
    return inputs if varied and all(np.isfinite(array).all() for array in inputs) else None
