"""Chooses between MXNet's own TensorRT route and ours, and falls back from the first."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mxtrt.dispatch.factory import GraphFactory, Stored
from mxtrt.dispatch.router import Router
from mxtrt.dispatch.target import Target, choose_target, wanted_gpu
from mxtrt.engine.cache import Cache
from mxtrt.errors import NativeError, warn
from mxtrt.graph.core import Graph
from mxtrt.runtime.arrays import NDArrays, kind_of
from mxtrt.runtime.devices import Gpu
from mxtrt.shapes import Ranges

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `accelerate`. `onnx_only` names what rules the native route out."""

    limits: Ranges
    precision: str
    ctx: Any
    backend: str
    cache: Cache
    verify: bool
    against_mxnet: bool = False
    onnx_only: str | None = None
    stored: Sequence[Stored] = field(default=(), repr=False)


class Routes:
    """`current` is the route that calls take, and `reason` says why."""

    def __init__(self, current: Router, backend: str, reason: str) -> None:
        self.current, self.backend, self.reason = current, backend, reason

    def call(self, action: Callable[[Router, Sequence[Any]], T], arrays: Sequence[Any]) -> T:
        return action(self.current, arrays)

    def prepare(self) -> None:
        """Build now, if the shapes of all inputs are known."""
        self.call(lambda router, _: router.prepare(), ())

    @property
    def onnx(self) -> Router | None:
        """Our own route, if it has been needed."""
        return self.current


class GraphRoutes(Routes):
    def __init__(self, graph: Graph, input_types: dict[str, str], settings: Settings) -> None:
        self._graph, self._types, self._settings = graph, input_types, settings
        self._onnx: Router | None = None
        self._lock = threading.RLock()
        index = wanted_gpu(settings.ctx, settings.backend)
        obstacle = _native_obstacle(settings, index)
        if obstacle is None:
            super().__init__(self._native(index or 0), "native", "MXNet has TensorRT built in")
        elif settings.backend == "native":
            from mxtrt.native.bind import HOW_TO_GET_IT

            advice = "Leave `backend` out" if settings.onnx_only else HOW_TO_GET_IT
            raise NativeError(f"MXNet's own TensorRT route cannot be taken: {obstacle}. {advice}")
        else:
            self._take_onnx(obstacle, unexpected=False)

    @property
    def onnx(self) -> Router | None:
        return self._onnx

    def prepare(self) -> None:
        for stored in self._settings.stored:
            builds = self.current.chunks if stored.for_chunks else self.current.whole
            builds.prepare(stored.program.ranges)
        if not self._settings.stored:
            super().prepare()

    def call(self, action: Callable[[Router, Sequence[Any]], T], arrays: Sequence[Any]) -> T:
        router = self.current
        if router is self._onnx:
            return action(router, arrays)
        if any(
            kind.gpu is not None and type(kind) is not NDArrays for kind in map(kind_of, arrays)
        ):
            return action(self._onnx_router(), arrays)
        try:
            return action(router, arrays)
        except NativeError as error:
            if self._settings.backend == "native":
                raise
            with self._lock:
                if self.current is router:
                    self._take_onnx(f"MXNet's own TensorRT route failed: {error}", unexpected=True)
        return action(self.current, arrays)

    def _native(self, index: int) -> Router:
        from mxtrt.dispatch.native import NativeFactory

        settings, target = self._settings, Target(Gpu(index, "through MXNet", (0, 0), 0))
        factory = NativeFactory(self._graph, self._types, target, settings.verify)
        return Router(factory, settings.precision, settings.limits)

    def _onnx_router(self) -> Router:
        with self._lock:
            if self._onnx is None:
                s = self._settings
                target = choose_target(s.ctx, s.backend)
                options = s.cache, s.verify, s.against_mxnet, s.stored
                factory = GraphFactory(self._graph, self._types, target, *options)
                self._onnx = Router(factory, s.precision, s.limits)
            return self._onnx

    def _take_onnx(self, why: str, unexpected: bool) -> None:
        self.current = self._onnx_router()
        self.backend, self.reason = announce(self.current.factory.target, why, unexpected)


def announce(target: Target, why: str, unexpected: bool = False) -> tuple[str, str]:
    """The backend's name and the reason for it, with one warning if it is not what was wanted."""
    backend, reason = "tensorrt" if target.gpu else "cpu", why.rstrip(".")
    if target.unwanted:
        reason += f"; running on the CPU because {target.unwanted}"
    if unexpected or target.unwanted:
        instead = f"running on the CPU because {target.unwanted}"
        if unexpected:
            instead = reason if target.unwanted else f"{reason}; going through ONNX instead"
        warn(f"{instead}. `mxtrt doctor` can help")
    return backend, reason


def _native_obstacle(settings: Settings, index: int | None) -> str | None:
    if index is None:
        return "the CPU was asked for"
    if settings.backend == "tensorrt":
        return "backend='tensorrt' was asked for"
    if settings.onnx_only:
        return f"{settings.onnx_only} needs the ONNX route"
    if settings.backend == "auto" and sys.modules.get("mxnet") is None:
        return "MXNet is not in use"  # and importing it takes a second
    from mxtrt.native import target

    return target.TENSORRT.problem(index)
