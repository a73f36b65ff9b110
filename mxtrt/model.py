"""The object that `accelerate` and `load` return."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mxtrt.dispatch.describe import describe
from mxtrt.dispatch.factory import Stored
from mxtrt.dispatch.router import Router
from mxtrt.dispatch.routes import GraphRoutes, Routes, Settings
from mxtrt.dropin import DropIn
from mxtrt.engine.archive import archive_bytes, write_archive
from mxtrt.errors import InputError
from mxtrt.files import PathLike
from mxtrt.graph.gluon import regrouper
from mxtrt.html import card
from mxtrt.prepared import Prepared, Signature
from mxtrt.report import Report
from mxtrt.runtime.heap import returning_memory
from mxtrt.runtime.runner import Pipeline
from mxtrt.saved import Saved, restore


class Model(DropIn):
    """A model that is ready to call, from any number of threads.

    Outputs are of the first input's kind, and belong to the caller. `forward` and the rest of
    what MXNet scripts call come from `DropIn`.
    """

    def __init__(
        self,
        signature: Signature,
        routes: Routes,
        prepared: Prepared | None = None,
        settings: Settings | None = None,
    ) -> None:
        super().__init__(signature, settings is not None and settings.against_mxnet)
        self._prepared, self._settings = prepared, settings
        self._open_routes: Routes | None = routes
        # So many arrays, given by position, need no arranging.
        in_order = signature.positional == list(signature.input_types)
        self._arity = len(signature.positional) if in_order and not signature.nested_inputs else -1
        self._regroup = regrouper(signature.nesting)
        self._seconds: float | None = None

    @classmethod
    def _of(cls, prepared: Prepared, settings: Settings) -> Model:
        return cls(prepared.signature, _ready_routes(prepared, settings), prepared, settings)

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
        return self._regroup(self._run(arrays, named))

    def map(self, batches: Iterable[Any]) -> Iterator[Any]:
        """What `model(batch)` gives for each batch, in order, with several under way at once.

        A batch is one array, a tuple of arrays, or a dict of them by input name.
        """
        flying: deque[Callable[[], list[Any]]] = deque()
        signature, finishing = self._signature, False
        submit = partial(Router.submit, pipeline=Pipeline())
        try:
            try:
                for batch in batches:
                    arrays = signature.arrange(*_as_arguments(batch, signature.nested_inputs))
                    pending, depth = self._routes.call(submit, arrays)
                    flying.append(partial(_finish, pending, type(arrays[0])))
                    if finishing := len(flying) >= depth:
                        yield self._regroup(flying.popleft()())
                        finishing = False
            except Exception:  # the batches before a bad one are not lost; none takes its place
                while flying and not finishing:
                    yield self._regroup(flying.popleft()())
                raise
            while flying:
                yield self._regroup(flying.popleft()())
        finally:
            for pending in flying:  # the GPU must be done with their memory
                pending()

    def save(self, path: PathLike) -> None:
        """Write the graph, its weights and the engines so far to one file, for `mxtrt.load`."""
        write_archive(path, *self._saved().pack())

    def close(self) -> None:
        """Free the model's memory, as soon as any call under way has ended."""
        with returning_memory():
            self._open_routes = self._prepared = self._settings = None
            self._forget_calls()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A model pickles as its saved form, and loads on the device that it finds there."""
        return _unpickle, (archive_bytes(*self._saved().pack()),)

    def __repr__(self) -> str:
        state = self.backend if self._open_routes else "closed"
        return f"<mxtrt.Model {self.input_names} -> {self.output_names}, {state}>"

    def _repr_html_(self) -> str:
        if self._open_routes is None:
            return card("mxtrt.Model", "closed", [])
        names = [("takes", [", ".join(self.input_names)]), ("gives", self.output_names)]
        return card("mxtrt.Model", self.backend, [*names, *self.report.rows()])

    @property
    def _routes(self) -> Routes:
        if (routes := self._open_routes) is None:
            raise InputError("the model is closed; make a new one with accelerate() or load()")
        return routes

    def _run(self, arrays: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        started = time.perf_counter()
        if named or len(arrays) != self._arity:
            arrays = self._signature.arrange(arrays, named)
        outputs = (self._open_routes or self._routes).call(Router.run, arrays)
        self._seconds = time.perf_counter() - started
        return _in_mode_of(type(arrays[0]), outputs)

    def _source(self) -> tuple[Prepared, Settings]:
        if self._routes and self._prepared and self._settings:
            return self._prepared, self._settings
        raise InputError(
            "this model is an ONNX file or a plan as it is, with no MXNet graph to save or to "
            "give new weights; keep or change that file instead"
        )

    def _weights(self) -> Mapping[str, np.ndarray]:
        return self._source()[0].graph.params

    def _replace_weights(self, changed: Mapping[str, np.ndarray]) -> None:
        prepared, settings = self._source()
        graph = prepared.graph.with_params({**prepared.graph.params, **changed})
        prepared, settings = replace(prepared, graph=graph), replace(settings, stored=())
        self._open_routes = _ready_routes(prepared, settings)
        self._prepared, self._settings = prepared, settings

    def _saved(self) -> Saved:
        (prepared, settings), router = self._source(), self._routes.onnx
        saved = Saved(prepared, settings.precision)
        if router is None or not (gpu := router.factory.target.gpu):
            return saved
        kind = router.factory.target.engine_kind
        builds = [
            Stored(build.program, build.precision, build.findings, builds is router.chunks)
            for builds in (router.whole, router.chunks)
            for build in builds.all
        ]
        return replace(saved, builds=builds, engine_kind=kind, gpu=gpu.name)


def _unpickle(saved: bytes) -> Model:
    return Model._of(*restore(saved))


def _ready_routes(prepared: Prepared, settings: Settings) -> Routes:
    routes = GraphRoutes(prepared.graph, prepared.signature.input_types, settings)
    routes.prepare()
    return routes


def _in_mode_of(given: type, outputs: list[Any]) -> list[Any]:
    """MXNet's NumPy mode has an array class of its own."""
    return [x.as_np_ndarray() for x in outputs] if given.__module__ == "mxnet.numpy" else outputs


def _finish(pending: Callable[[], list[Any]], given: type) -> list[Any]:
    return _in_mode_of(given, pending())


def _as_arguments(batch: Any, nested: bool) -> tuple[Sequence[Any], dict[str, Any]]:
    if isinstance(batch, Mapping):
        return (), dict(batch)
    is_several = isinstance(batch, (tuple, list)) and all(hasattr(x, "shape") for x in batch)
    return (batch if is_several or nested else (batch,)), {}
