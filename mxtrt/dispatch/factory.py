"""Builds of an MXNet graph: from a saved file, from the cache, or new."""

import gc
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from mxtrt.dispatch.build import Build, Factory, Findings, Sample
from mxtrt.dispatch.programs import Programs
from mxtrt.dispatch.target import Target
from mxtrt.engine.cache import Cache, content_key
from mxtrt.errors import GraphError, InputError, UnsupportedGraphError, warn
from mxtrt.graph.core import Graph
from mxtrt.graph.symbol_json import dump_symbol
from mxtrt.program import MXNET, Program
from mxtrt.runtime.heap import return_free_memory
from mxtrt.shapes import Ranges, Shapes
from mxtrt.version import revision

if TYPE_CHECKING:
    from mxtrt.ops.lower import Lowered

_log = logging.getLogger(__name__)
_Fact = TypeVar("_Fact")


@dataclass(frozen=True)
class Stored:
    """A build as a saved file holds it."""

    program: Program
    precision: str
    findings: Findings
    for_chunks: bool = False


@dataclass
class GraphFactory(Factory):
    """`against_mxnet` adds MXNet itself to the references. `stored` must suit the target."""

    graph: Graph
    input_types: dict[str, str]
    target: Target
    cache: Cache
    verify: bool
    against_mxnet: bool
    stored: Sequence[Stored] = ()
    _warned: set[str] = field(default_factory=set)
    _facts: dict[str, Any] = field(default_factory=dict)
    _fitting: deque[Shapes] = field(default_factory=lambda: deque(maxlen=1024))

    def build(self, ranges: Ranges, precision: str, sample: Sample, last: Build | None) -> Build:
        started = time.perf_counter()
        gpu = self.target.gpu
        key = self._key(repr(ranges), precision, self.target.engine_kind, gpu.name if gpu else "")
        # Compiled kernels do not depend on the weights, so a model's checkpoints share them.
        kernels = content_key(self._symbol_digest, repr(ranges), precision)
        programs = Programs(self.graph, ranges, precision, self.target, self.cache, key, kernels)
        findings = Findings()
        known: list[Stored | Build] = [*self.stored, *([last] if last else [])]
        for earlier in known:
            if earlier.program.ranges == ranges and earlier.precision == precision:
                findings = earlier.findings
                programs.remember(findings, earlier.program)
        if entry := self.cache.get(key):
            findings = Findings(**entry[0])

        checked = findings.error is not None and (
            findings.mxnet_error is not None or not self.against_mxnet
        )
        if self.verify and not (checked and (findings.on_real_input or sample is None)):
            from mxtrt.dispatch.settle import settle

            build = settle(self, programs, sample, self.against_mxnet)
            self.cache.put(key, asdict(build.findings), {})
        else:
            build = programs.start(findings)
        _warn_of_mxnet_nodes(build.program, self._warned)
        seconds = time.perf_counter() - started + (last.seconds if last else 0)
        _log.info("ready for %s in %.1f s", {n: str(r) for n, r in ranges.items()}, seconds)
        final = build.findings.on_real_input or not self.verify
        reused = not programs.compiled and (last is None or last.reused)
        if programs.compiled:
            del programs
            gc.collect()  # a network is full of cycles, and holds a copy of the weights
            return_free_memory()
        return replace(build, final=final, seconds=seconds, reused=reused)

    def may_widen(self, shapes: Shapes) -> bool:
        return not self._lower(shapes).fallbacks

    def check_fit(self, ranges: Ranges, shapes: Shapes) -> None:
        """An engine for a range clips and broadcasts where MXNet would refuse a size.

        Only a lowering at fixed sizes refuses as MXNet does, and it is slow. So it is left out for
        a range that fits at both ends and one step from its start.
        """
        if all(limit.is_static for limit in ranges.values()) or shapes in self._fitting:
            return
        if not self._fact(lambda: all(map(self._fits, _probes(ranges))), "fits", repr(ranges)):
            with suppress(UnsupportedGraphError):
                self._lower(shapes)
            self._fitting.append(shapes)

    def sample_load(self, shapes: Shapes) -> Sequence[int] | None:
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            return None
        rest = {name: shape[1:] for name, shape in zip(self.input_types, shapes)}

        def prove() -> Sequence[int] | None:
            from mxtrt.compiler import sample_load

            return sample_load(self.graph, rest)

        return self._fact(prove, "apart", repr(rest))

    def _fact(self, find: Callable[[], _Fact], *about: str) -> _Fact:
        """Cached as JSON, so that a warm start need not import the compiler."""
        key = self._key(*about)
        if key not in self._facts:
            entry = self.cache.get(key)
            self._facts[key] = entry[0]["fact"] if entry else find()
            if not entry:
                self.cache.put(key, {"fact": self._facts[key]}, {})
        return self._facts[key]

    def _lower(self, shapes: Shapes) -> "Lowered":
        from mxtrt.ops.lower import lower

        return lower(self.graph, dict(zip(self.input_types, shapes)), fallback=True)

    def _fits(self, shapes: Shapes) -> bool:
        try:
            self._lower(shapes)
        except (GraphError, InputError):
            return False
        return True

    def _key(self, *parts: str) -> str:
        return content_key(revision(), self._digest, *parts)

    @cached_property
    def _digest(self) -> str:
        weights: list[Any] = [part for item in self.graph.params.items() for part in item]
        return content_key(self._symbol_digest, *weights)

    @cached_property
    def _symbol_digest(self) -> str:
        return content_key(dump_symbol(self.graph), *self.graph.output_names)


def _probes(ranges: Ranges) -> list[Shapes]:
    limits = list(ranges.values())
    above_min = tuple(tuple(min(a + 1, b) for a, b in zip(r.min, r.max)) for r in limits)
    return [tuple(r.min for r in limits), above_min, tuple(r.max for r in limits)]


def _warn_of_mxnet_nodes(program: Program, warned: set[str]) -> None:
    nodes = {s.attrs["node"]: s.attrs["reason"] for s in program.segments if s.kind == MXNET}
    if rows := [f"  {name}: {reason}" for name, reason in nodes.items() if name not in warned]:
        warned.update(nodes)
        heading = "these nodes run in MXNet on the CPU, which is slow:"
        warn("\n".join([heading, *rows]))
