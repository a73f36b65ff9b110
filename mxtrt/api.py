"""The ways to get a Model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mxtrt.dispatch.foreign import OnnxFactory, PlanFactory
from mxtrt.dispatch.router import Router
from mxtrt.dispatch.routes import Routes, Settings, announce
from mxtrt.dispatch.target import choose_target
from mxtrt.engine.archive import looks_like_archive, read_archive
from mxtrt.engine.cache import open_cache
from mxtrt.engine.plans import looks_like_plan
from mxtrt.errors import InputError, ModelFileError, warn
from mxtrt.files import PathLike
from mxtrt.graph.sources import plain_nesting, read_source
from mxtrt.model import Model
from mxtrt.prepared import Signature, prepare
from mxtrt.preprocess import Preprocess
from mxtrt.program import check_precision
from mxtrt.saved import Saved
from mxtrt.shapes import ShapesArgument, parse_shapes
from mxtrt.version import __version__


def accelerate(
    model: Any,
    params: Any = None,
    aux_params: Any = None,
    *,
    shapes: ShapesArgument | None = None,
    precision: str = "fp32",
    ctx: Any = None,
    backend: str = "auto",
    outputs: str | Sequence[str] | None = None,
    preprocess: Preprocess | None = None,
    cache: bool | PathLike = True,
    verify: bool = True,
) -> Model:
    """Make an MXNet model run on TensorRT. What the caller passes is never changed.

    `model` is a Symbol or a `PREFIX-symbol.json`, with its weights in one or two dicts or a
    `.params` file; or a Gluon HybridBlock or a Module alone.

    - `shapes`: `{name: dims}`, where a dim is an int, `(min, max)` or `(min, opt, max)`. With it
      the model is built now, and takes no other shapes. Without, each call brings its own.
    - `precision`: `"fp32"` or `"fp16"`. Inputs and outputs keep their types.
    - `ctx`: `mx.gpu(1)`, `"cuda:1"` or `"cpu"`. By default GPU 0, else the CPU with a warning.
    - `backend`: `"auto"`, `"native"` (MXNet's own TensorRT route), `"tensorrt"` or `"cpu"`.
    - `outputs`: inner outputs to return, named as in `get_internals()`.
    - `preprocess`: a `Preprocess`, to take uint8 images and normalise them on the GPU.
    - `cache`: a folder for built engines, True for the user's own, or False.
    - `verify`: compare each build with the plain fp32 graph, and with MXNet if it is in use.
    """
    check_precision(precision)
    source = read_source(model, params, aux_params)
    prepared = prepare(source, shapes, outputs, preprocess)
    onnx_only = None
    if preprocess:
        onnx_only = "`preprocess`"
    elif not all(limit.is_static for limit in prepared.limits.values()):
        onnx_only = "a range in `shapes`"
    options = precision, ctx, backend, open_cache(cache), verify, source.from_mxnet, onnx_only
    return Model._of(prepared, Settings(prepared.limits, *options))


def load(
    source: PathLike | bytes,
    *,
    ctx: Any = None,
    cache: bool | PathLike = True,
    verify: bool = True,
    shapes: ShapesArgument | None = None,
    precision: str | None = None,
) -> Model:
    """Open what `model.save` wrote, a plain TensorRT plan, or an ONNX file. MXNet is not needed.

    A saved model is rebuilt from its graph, with a warning, where its engines do not fit.
    `shapes` and `precision` replace those of a saved model, and set those of an ONNX file.
    """
    check_precision(precision or "fp32")
    head = _head(source)
    if isinstance(source, bytes) or looks_like_archive(head):
        name = "the saved model" if isinstance(source, bytes) else os.fspath(source)
        saved = Saved.unpack(*read_archive(source), name)
        limits = saved.prepared.limits if shapes is None else parse_shapes(shapes)
        saved.prepared.signature.check_names(limits)
        options = precision or saved.precision, ctx, "auto", open_cache(cache), verify
        settings = Settings(limits, *options, onnx_only="a saved model")
        return _restore(saved, name, settings)

    path, factory = Path(source), None
    if looks_like_plan(head):
        if shapes or precision:
            raise InputError(f"{path} is a plan, which fixes its shapes and precision; omit them")
        target = choose_target(ctx, "tensorrt")
        factory = PlanFactory(path.read_bytes(), str(path), target, open_cache(cache))
    return _foreign(
        factory or OnnxFactory(path, choose_target(ctx, "auto"), open_cache(cache)),
        shapes,
        precision or "fp32",
    )


def _head(source: PathLike | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:8]
    if not isinstance(source, (str, os.PathLike)):
        raise InputError(f"load() takes a path, not a {type(source).__name__}")
    try:
        with Path(source).open("rb") as file:
            head = file.read(8)
    except (OSError, ValueError) as error:
        raise ModelFileError(f"cannot read {source}: {error}. Check the path") from None
    if os.fspath(source).endswith((".json", ".params")):
        raise ModelFileError(f"{source} is an MXNet file; open it with mxtrt.accelerate()")
    return head


def _restore(saved: Saved, name: str, settings: Settings) -> Model:
    target = choose_target(settings.ctx, settings.backend)
    builds = list(saved.builds)
    if not target.gpu or (settings.limits, settings.precision) != (
        saved.prepared.limits,
        saved.precision,
    ):
        builds = []
    elif saved.engine_kind and (saved.engine_kind, saved.version) != (
        target.engine_kind,
        __version__,
    ):
        builds = []
        warn(
            f"{name} has engines from {saved.engine_kind} and mxtrt {saved.version}, and this is "
            f"{target.engine_kind} and mxtrt {__version__}; rebuilding from its graph"
        )
    elif saved.gpu != target.gpu.name:  # what was verified on one GPU says little of another
        builds = [replace(build, findings=build.findings.unverified()) for build in builds]
    prepared = replace(saved.prepared, limits=settings.limits)
    return Model._of(prepared, replace(settings, stored=builds))


def _foreign(
    factory: PlanFactory | OnnxFactory, shapes: ShapesArgument | None, precision: str
) -> Model:
    names, outputs = list(factory.input_types), factory.output_names
    signature = Signature(factory.input_types, names, [], outputs, plain_nesting(len(outputs)))
    limits = factory.ranges | parse_shapes(shapes)
    signature.check_names(limits)
    router = Router(factory, precision, limits)
    routes = Routes(router, *announce(factory.target, "the file is run as it is"))
    routes.prepare()
    return Model(signature, routes)
