"""The object that `accelerate` and `load` return."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mxtrt.dispatch.describe import describe
from mxtrt.dispatch.factory import Stored
from mxtrt.dispatch.router import Router
from mxtrt.dispatch.routes import GraphRoutes, Routes, Settings
from mxtrt.engine.archive import archive_bytes, write_archive
from mxtrt.errors import InputError
from mxtrt.files import PathLike
from mxtrt.graph.sources import regroup
from mxtrt.prepared import Prepared, Signature
from mxtrt.report import Report
from mxtrt.saved import Saved


class Model:
    """A model that is ready to call, from any number of threads.

    Outputs are of the first input's kind, and belong to the caller.
    """

    def __init__(
        self,
        signature: Signature,
        routes: Routes,
        prepared: Prepared | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._signature, self._prepared, self._settings = signature, prepared, settings
        self._open_routes: Routes | None = routes
        self._in_order = signature.positional == list(signature.input_types)
        self._seconds: float | None = None

    @classmethod
    def _of(cls, prepared: Prepared, settings: Settings) -> Model:
        routes = GraphRoutes(prepared.graph, prepared.signature.input_types, settings)
        routes.prepare()
        return cls(prepared.signature, routes, prepared, settings)

    @property
    def backend(self) -> str:
        """One of "native", "tensorrt" and "cpu"."""
        return self._routes.backend

    @property
    def input_names(self) -> list[str]:
        return list(self._signature.input_types)

    @property
    def output_names(self) -> list[str]:
        return list(self._signature.output_names)

    @property
    def classes(self) -> list[str] | None:
        """The class names of a GluonCV network."""
        return self._signature.classes

    @property
    def report(self) -> Report:
        return describe(self._routes, self._seconds)

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Run like a Gluon block: one output comes back bare, several nested as the block's."""
        return regroup(self._signature.nesting, self._run(arrays, named))

    def forward(self, is_train: bool = False, **named: Any) -> list[Any]:
        """Run like an Executor: always a flat list."""
        if is_train:
            raise InputError("mxtrt runs inference only; pass is_train=False, and train in MXNet")
        return self._run((), named)

    def map(self, batches: Iterable[Any]) -> Iterator[Any]:
        """What `model(batch)` gives for each batch, in order, with several under way at once.

        A batch is one array, a tuple of arrays, or a dict of them by input name.
        """
        flying: deque[Callable[[], list[Any]]] = deque()
        nesting = self._signature.nesting
        try:
            try:
                for batch in batches:
                    arrays = self._arrange(*_as_arguments(batch))
                    pending, depth = self._routes.call(Router.submit, arrays)
                    flying.append(pending)
                    if len(flying) >= depth:
                        yield regroup(nesting, flying.popleft()())
            except Exception:  # the batches before a bad one are not lost
                while flying:
                    yield regroup(nesting, flying.popleft()())
                raise
            while flying:
                yield regroup(nesting, flying.popleft()())
        finally:
            for pending in flying:  # the GPU must be done with their memory
                pending()

    def save(self, path: PathLike) -> None:
        """Write the graph, its weights and the engines so far to one file, for `mxtrt.load`."""
        write_archive(path, *self._saved().pack())

    def close(self) -> None:
        """Free the model's GPU memory, as soon as any call under way has ended."""
        self._open_routes = self._prepared = self._settings = None

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A model pickles as its saved form, and loads on the device that it finds there."""
        from mxtrt.api import load

        return load, (archive_bytes(*self._saved().pack()),)

    def __repr__(self) -> str:
        state = self.backend if self._open_routes else "closed"
        return f"<mxtrt.Model {self.input_names} -> {self.output_names}, {state}>"

    @property
    def _routes(self) -> Routes:
        if (routes := self._open_routes) is None:
            raise InputError("the model is closed; make a new one with accelerate() or load()")
        return routes

    def _run(self, arrays: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        started = time.perf_counter()
        outputs = self._routes.call(Router.run, self._arrange(arrays, named))
        self._seconds = time.perf_counter() - started
        return outputs

    def _arrange(self, arrays: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        if self._in_order and not named and len(arrays) == len(self._signature.positional):
            return arrays
        return self._signature.arrange(arrays, named)

    def _saved(self) -> Saved:
        router = self._routes.onnx
        if self._prepared is None or self._settings is None:
            raise InputError(
                "this model is an ONNX file or a plan as it is; keep that file instead"
            )
        saved = Saved(self._prepared, self._settings.precision)
        if router is None or not router.factory.target.gpu:
            return saved
        target = router.factory.target
        builds = [
            Stored(build.program, build.precision, build.findings, builds is router.chunks)
            for builds in (router.whole, router.chunks)
            for build in builds.all
        ]
        return replace(saved, builds=builds, engine_kind=target.engine_kind, gpu=target.gpu.name)


def _as_arguments(batch: Any) -> tuple[Sequence[Any], dict[str, Any]]:
    if isinstance(batch, Mapping):
        return (), dict(batch)
    is_several = isinstance(batch, (tuple, list)) and all(hasattr(x, "shape") for x in batch)
    return (batch if is_several else (batch,)), {}
